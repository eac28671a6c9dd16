//! How far shell text is followed, and what stands for the rest.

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
