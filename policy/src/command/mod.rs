//! Judges a command by what it means.
//!
//! The data files say how each program reads its arguments (`arguments`), what it does with them
//! (`effects`) and which uses ask or are denied (`rules`). `judge` puts the three together.

mod arguments;
mod circumstances;
mod effects;
mod finders;
mod inline;
mod judge;
mod pattern;
mod rules;
mod searches;
mod targets;

use bstr::BString;

pub(crate) use judge::Judge;
pub use judge::{Exec, Judgement};
pub(crate) use pattern::{Role, quoted, words};
pub(crate) use rules::{CommandRules, validate_patterns};

use crate::verdict::{Subject, Word};

/// One reading of what a process is: a program's name and its arguments.
struct View<'a> {
    /// The program's name as found, and the name that its rules use.
    name: &'a [u8],
    canonical: &'a [u8],
    /// The file, where that is known.
    path: Option<&'a [u8]>,
    words: &'a [BString],
    arguments: arguments::Arguments,
    folder: BString,
}

impl View<'_> {
    fn subject(&self) -> Subject {
        let words = [self.name.into()]
            .into_iter()
            .chain(self.words.iter().cloned());
        Subject::Command {
            words: words.map(Word::Exact).collect(),
            folder: Word::Exact(self.folder.clone()),
        }
    }
}
