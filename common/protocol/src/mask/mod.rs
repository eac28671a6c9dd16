//! Hides tokens and passwords in a command line before it is shown or stored.
//!
//! The owner approves what a card shows, so a mask must not hide what a command does. It never covers a
//! character that a shell acts on, and [`values`] leaves alone what reads as a path, an address or code.

mod commands;
mod marks;
mod names;
mod patterns;
mod scan;
mod shell;
#[cfg(test)]
mod tests;
mod tokens;
mod urls;
mod values;
mod variables;

use self::marks::{Mark, Marks};
pub use self::tokens::token_prefix;
pub use self::values::{is_path, looks_random};
pub use self::variables::{is_secret_setting, is_secret_variable, is_unnamed_secret};
use crate::Details;
use std::ops::Range;

const MASK: &str = "***";
/// How many levels of quoting are undone, as in `ssh host "sh -c 'psql -c ...'"`.
const MAX_DEPTH: usize = 4;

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

/// The parts of `text` that [`masked`] hides.
pub fn secret_ranges(text: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (at, mark) in find_secrets(text, 0).0.into_iter().enumerate() {
        match ranges.last_mut() {
            _ if mark != Mark::Secret => {}
            Some(last) if last.end == at => last.end += 1,
            _ => ranges.push(at..at + 1),
        }
    }
    ranges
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
