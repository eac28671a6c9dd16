//! Shell text as a tree, reduced to what decides which commands run and with what.

use std::cell::OnceCell;
use std::rc::Rc;

pub type Word = Vec<Part>;

#[derive(Debug)]
pub enum Part {
    Text {
        bytes: Vec<u8>,
        quoted: bool,
    },
    /// `$name` or `${name<operator><argument>}`.
    Parameter {
        name: String,
        operator: Vec<u8>,
        argument: Word,
        quoted: bool,
    },
    /// `$(…)` or backticks.
    Output {
        command: Node,
        quoted: bool,
    },
    /// `<(…)`, or `>(…)` when it `consumes`.
    Process {
        command: Node,
        consumes: bool,
    },
    /// `$((…))`: a number, though substitutions inside it still run.
    Arithmetic(Word),
    /// `(…)` in an assignment.
    Array(Vec<Word>),
}

#[derive(Debug)]
pub enum Redirect {
    Read(Word),
    /// `stdout` is false where another descriptor is redirected.
    Write {
        target: Word,
        stdout: bool,
    },
    /// A here-string, or a here-document, whose body comes only after the end of the line.
    Text(Rc<OnceCell<Word>>),
}

#[derive(Debug)]
pub enum Node {
    Simple(Vec<Word>),
    Sequence(Vec<Node>),
    Pipeline(Vec<Node>),
    /// Its changes of folder and variables do not last.
    Subshell(Box<Node>),
    /// It may or may not run.
    Maybe(Box<Node>),
    For {
        name: String,
        values: Option<Vec<Word>>,
        body: Box<Node>,
    },
    Function {
        name: Vec<u8>,
        body: Rc<Node>,
    },
    Redirected(Box<Node>, Vec<Redirect>),
    /// Words that are expanded and start nothing themselves, as in `[[ … ]]`.
    Expand(Vec<Word>),
}

impl Node {
    pub fn maybe(self) -> Self {
        Self::Maybe(Box::new(self))
    }
}

/// The word's text, if it is written with no quote or expansion.
pub fn plain(word: &Word) -> Option<&[u8]> {
    match word.as_slice() {
        [
            Part::Text {
                bytes,
                quoted: false,
            },
        ] => Some(bytes),
        _ => None,
    }
}

pub fn is_name(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// Whether the word begins `NAME=`, `NAME+=` or `NAME[…]=`.
pub fn is_assignment(word: &Word) -> bool {
    let Some(Part::Text {
        bytes,
        quoted: false,
    }) = word.first()
    else {
        return false;
    };
    let end = bytes.iter().position(|byte| b"=+[".contains(byte));
    end.is_some_and(|end| is_name(&bytes[..end]) && bytes[end..].contains(&b'='))
}
