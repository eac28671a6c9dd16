//! Reads shell text, and works out what it would start and touch without running any of it.
//!
//! The parser is warden's own because the ready-made ones reject what agents write every day:
//! brush-parser 0.4 fails on an apostrophe in a here-document inside `"$(…)"`, the usual form of a
//! commit message, and tree-sitter-bash 0.25 on `python - <<END 2>&1 | tail`.

mod builtins;
mod evaluate;
mod expand;
mod output;
mod parser;
mod syntax;
mod words;

pub(crate) use evaluate::{World, run};
pub(crate) use output::{Stream, printed};

/// The longest text that is judged, in bytes.
pub const MAX_TEXT: usize = 1 << 20;
/// How deep commands, substitutions and wrappers may nest.
pub const MAX_DEPTH: usize = 48;

/// Stands in a word for text that only running the command would reveal. No real argument can hold
/// a zero byte, so these marks pass through wrappers and nested shells unmistaken.
pub(crate) const UNKNOWN: &[u8] = b"\0U";
/// Stands for text that was downloaded.
pub(crate) const DOWNLOADED: &[u8] = b"\0D";

/// About how many bytes a copy of these words takes.
pub(crate) fn size_of_words<'a>(words: impl IntoIterator<Item = &'a bstr::BString>) -> usize {
    words.into_iter().map(|word| word.len() + 16).sum()
}

/// Checks that `text` is valid shell.
pub fn validate(text: &[u8]) -> Result<(), String> {
    parser::parse(text, 0).map(drop)
}
