//! Reads TOML, and says where a mistake is and what may have been meant.

use serde::de;
use warden_protocol::{Source, text};

/// The longest policy file, in bytes.
pub const MAX_SIZE: usize = 4 << 20;

/// A mistake in a policy file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub cause: String,
}

pub(crate) fn line_at(source: &Source, offset: usize) -> usize {
    source
        .text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
        + 1
}

impl Error {
    pub fn at(source: &Source, offset: usize, cause: impl AsRef<str>) -> Self {
        Self {
            file: source.name.clone(),
            line: line_at(source, offset),
            cause: text::visible(cause.as_ref()),
        }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.map(|candidate| {
        (
            strsim::jaro_winkler(&word.to_lowercase(), candidate),
            candidate,
        )
    });
    scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`", and adds a suggestion.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(word) = quoted.next().filter(|_| message.starts_with("unknown ")) else {
        return message.into();
    };
    let what = if message.starts_with("unknown field") {
        "key"
    } else {
        "value"
    };
    let known: Vec<&str> = quoted
        .filter(|known| !known.contains(char::is_uppercase))
        .collect();
    match nearest(word, known.iter().copied()) {
        Some(suggestion) => format!("unknown {what} `{word}`; did you mean `{suggestion}`?"),
        None => format!(
            "unknown {what} `{word}`; expected one of: {}",
            known.join(", ")
        ),
    }
}

/// Reads any of warden's TOML files. An error names the line, and suggests the key that was meant.
pub fn parse<T: de::DeserializeOwned>(source: &Source) -> Result<T, Error> {
    if source.text.len() > MAX_SIZE {
        return Err(Error::at(
            source,
            0,
            format!("a policy file may hold at most {MAX_SIZE} bytes"),
        ));
    }
    toml::from_str(&source.text).map_err(|error: toml::de::Error| {
        let (span, message) = (error.span().unwrap_or_default(), error.message().trim());
        let line = source
            .text
            .lines()
            .nth(line_at(source, span.start) - 1)
            .unwrap_or_default();
        let key = source.text.get(span.clone()).unwrap_or_default();
        // Both come of pasting the line that a refusal shows.
        let message = match message {
            "duplicate key" => {
                format!("`{key}` is set twice; keep all of its entries in one place")
            }
            _ if message.starts_with("unknown field") && toml::from_str::<T>(line).is_ok() => {
                format!(
                    "`{key}` is no key of the table above it; move this line above the first table"
                )
            }
            _ => with_suggestion(message),
        };
        Error::at(source, span.start, message)
    })
}
