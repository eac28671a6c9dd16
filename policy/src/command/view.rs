//! One reading of what a process is: a program's name and its arguments.

use bstr::BString;

use super::arguments::Arguments;
use crate::verdict::{Subject, Word};

pub(super) struct View<'a> {
    /// The program's name as found, and the name that its rules use.
    pub name: &'a [u8],
    pub canonical: &'a [u8],
    /// The file, where that is known.
    pub path: Option<&'a [u8]>,
    pub words: &'a [BString],
    pub arguments: Arguments,
    pub folder: BString,
}

impl View<'_> {
    /// Whether it is one of the few commands that are known to change no file and no repository.
    pub fn only_looks(&self) -> bool {
        let subcommand = self
            .arguments
            .operands
            .first()
            .map(|operand| operand.text.as_slice());
        match self.canonical {
            b"git" => matches!(
                subcommand,
                Some(b"status" | b"diff" | b"log" | b"show" | b"rev-parse")
            ),
            name => matches!(name, b"ls" | b"cat" | b"grep" | b"head" | b"tail" | b"wc"),
        }
    }

    /// Whether it is known to start no server.
    pub fn starts_nothing(&self) -> bool {
        self.only_looks() || matches!(self.canonical, b"echo" | b"printf")
    }

    pub fn subject(&self) -> Subject {
        let words = [self.name.into()]
            .into_iter()
            .chain(self.words.iter().cloned());
        Subject::Command {
            words: words.map(Word::Exact).collect(),
            folder: Word::Exact(self.folder.clone()),
        }
    }
}
