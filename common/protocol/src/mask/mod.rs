//! Hides tokens and passwords in a command line before it is shown or stored.
//!
//! The owner approves what a card shows, so a mask must not hide what a command does. It never covers a
//! character that a shell acts on, and [`values`] leaves alone what reads as a path, an address or code.

mod commands;
mod names;
mod patterns;
mod shell;
#[cfg(test)]
mod tests;
mod tokens;
mod urls;
mod values;
mod variables;

use std::ops::Range;

pub use self::variables::is_secret_variable;
use crate::Details;

const MASK: &str = "***";
/// How many levels of quoting are undone, as in `ssh host "sh -c 'psql -c ...'"`.
const MAX_DEPTH: usize = 4;

/// Where rules disagree about a byte, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Plain,
    Secret,
    /// It names what a command acts on, whatever it looks like.
    Operand,
}

/// A mark for each byte of a text.
struct Marks(Vec<Mark>);

impl Marks {
    fn new(text: &str) -> Self {
        Self(vec![Mark::Plain; text.len()])
    }

    fn set(&mut self, at: usize, mark: Mark) {
        self.0[at] = self.0[at].max(mark);
    }

    fn hide(&mut self, text: &str, range: Range<usize>) {
        for at in range {
            if !shell::is_syntax(char::from(text.as_bytes()[at])) {
                self.set(at, Mark::Secret);
            }
        }
    }

    /// Takes over the marks that were made on a word without its quotes.
    fn merge(&mut self, word: &shell::Word, marks: &Self) {
        for (origin, mark) in word.origins.iter().zip(&marks.0) {
            self.set(*origin, *mark);
        }
    }
}

fn find_secrets(text: &str, depth: usize) -> Marks {
    let mut marks = Marks::new(text);
    let commands = shell::split(text);
    patterns::mark(text, &commands, &mut marks);
    urls::mark(text, &mut marks);
    tokens::mark(text, &mut marks);
    commands::mark(&commands, &mut marks);
    if depth < MAX_DEPTH {
        for word in commands
            .iter()
            .flat_map(shell::Command::texts)
            .filter(|word| word.is_quoted())
        {
            marks.merge(word, &find_secrets(&word.text, depth + 1));
        }
    }
    marks
}

/// `text` with `***` for each secret in it.
pub fn masked(text: &str) -> String {
    let marks = find_secrets(text, 0);
    let mut shown = String::with_capacity(text.len());
    let mut was_secret = false;
    for (at, character) in text.char_indices() {
        let is_secret = marks.0[at] == Mark::Secret;
        if !is_secret {
            shown.push(character);
        } else if !was_secret {
            shown.push_str(MASK);
        }
        was_secret = is_secret;
    }
    shown
}

/// Masks each field of a journal entry that can quote a command, an address or a setting.
pub fn mask_details(details: &mut Details) {
    for text in [&mut details.what, &mut details.reason, &mut details.remedy]
        .into_iter()
        .flatten()
    {
        *text = masked(text);
    }
}

/// Whether `word` is in a list that is written with spaces between its entries.
fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// Where the run of characters that starts at `start` ends.
fn end_of_run(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> usize {
    text[start..]
        .find(|character| !belongs(character))
        .map_or(text.len(), |length| start + length)
}

/// Each longest run of characters that belong together. The letter of an escape such as `\n` is in none.
fn runs(text: &str, belongs: fn(char) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let mut start = end + text[end..].find(belongs)?;
        end = end_of_run(text, start, belongs);
        if text[..start].ends_with('\\') && text[start..].starts_with(['n', 'r', 't']) {
            start += 1;
        }
        Some(start..end)
    })
}
