//! What the readers find, and the steps of reading that they share.

use std::ops::Range;

/// A name and its value.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// Without its quotes.
    pub value: Range<usize>,
    /// Whether `$NAME` in it stands for a variable.
    pub expands: bool,
}

#[derive(Default)]
pub struct Fields {
    /// In the order of the file.
    pub list: Vec<Field>,
    /// Whether some of the file was not understood, and so may hold a secret.
    pub has_doubt: bool,
}

impl Fields {
    pub fn add(&mut self, name: &str, value: Range<usize>, expands: bool) {
        self.list.push(Field {
            name: name.into(),
            value,
            expands,
        });
    }
}

/// The content as ASCII text in which each byte keeps its place, whatever its encoding.
pub fn ascii(content: &[u8]) -> String {
    let mark = if content.starts_with("\u{feff}".as_bytes()) {
        3
    } else {
        0
    };
    let plain = |byte: &u8| {
        if byte.is_ascii() {
            char::from(*byte)
        } else {
            '?'
        }
    };
    " ".repeat(mark) + &content[mark..].iter().map(plain).collect::<String>()
}

pub fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.-".contains(character)
}

/// The first offset from `at` on whose character is not `skipped`.
pub fn skip(text: &str, at: usize, skipped: impl Fn(char) -> bool) -> usize {
    text.len() - text[at..].trim_start_matches(skipped).len()
}

pub fn skip_blanks(text: &str, at: usize) -> usize {
    skip(text, at, |character| character == ' ' || character == '\t')
}

pub fn line_end(text: &str, at: usize) -> usize {
    skip(text, at, |character| character != '\n' && character != '\r')
}

/// The offset of the quote that closes the one at `at`.
pub fn closing_quote(text: &str, at: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = *bytes.get(at).filter(|byte| b"'\"`".contains(byte))?;
    let mut next = at + 1;
    while *bytes.get(next)? != quote {
        next += if bytes[next] == b'\\' && quote == b'"' {
            2
        } else {
            1
        };
    }
    Some(next)
}

/// The end of a value with no quotes that starts at `at`: before a comment, and before the blanks that end its line.
pub fn bare_end(text: &str, at: usize) -> usize {
    let line = &text[at..line_end(text, at)];
    let comment = [" #", "\t#"]
        .iter()
        .filter_map(|mark| line.find(mark))
        .min();
    at + line[..comment.unwrap_or(line.len())].trim_end().len()
}
