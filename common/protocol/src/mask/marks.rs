//! What the rules have found out about each byte of a text.

use std::ops::Range;

use super::shell;

/// Where rules disagree about a byte, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Plain,
    Secret,
    /// It names what a command acts on, whatever it looks like.
    Operand,
}

/// A mark for each byte of a text.
pub struct Marks(pub Vec<Mark>);

impl Marks {
    pub fn new(text: &str) -> Self {
        Self(vec![Mark::Plain; text.len()])
    }

    pub fn set(&mut self, at: usize, mark: Mark) {
        self.0[at] = self.0[at].max(mark);
    }

    pub fn hide(&mut self, text: &str, range: Range<usize>) {
        for at in range {
            if !shell::is_syntax(char::from(text.as_bytes()[at])) {
                self.set(at, Mark::Secret);
            }
        }
    }

    /// Takes over the marks that were made on a word without its quotes.
    pub fn merge(&mut self, word: &shell::Word, marks: &Self) {
        for (origin, mark) in word.origins.iter().zip(&marks.0) {
            self.set(*origin, *mark);
        }
    }
}
