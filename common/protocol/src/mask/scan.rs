//! Small helpers for scanning text.

use std::ops::Range;

/// Whether `word` is in a list that is written with spaces between its entries.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// Where the run of characters that starts at `start` ends.
pub fn end_of_run(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> usize {
    text[start..]
        .find(|character| !belongs(character))
        .map_or(text.len(), |length| start + length)
}

/// Each longest run of characters that belong together. The letter of an escape such as `\n` is in none.
pub fn runs(text: &str, belongs: fn(char) -> bool) -> impl Iterator<Item = Range<usize>> {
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
