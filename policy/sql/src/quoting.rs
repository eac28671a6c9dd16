//! Finds the ends of comments, strings and quoted names, by each dialect's rules.

use bstr::ByteSlice;
use warden_policy::sql::Dialect;

/// Text in which a semicolon ends no statement. Each has its length.
#[derive(Debug, PartialEq)]
pub enum Span {
    Comment(usize),
    String(usize),
    Name(usize),
    /// It is never closed.
    Open,
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80
}

pub fn line_length(text: &[u8]) -> usize {
    text.find_byte(b'\n').unwrap_or(text.len())
}

#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    Escapes,
    IsPlain,
}

/// The length of text from its opening byte to `close`. A doubled `close` is part of the text.
fn quoted(text: &[u8], close: u8, backslash: Backslash) -> Option<usize> {
    let mut at = 1;
    loop {
        let byte = *text.get(at)?;
        let is_doubled = byte == close && close != b']' && text.get(at + 1) == Some(&close);
        if is_doubled || (byte == b'\\' && backslash == Backslash::Escapes) {
            at += 2;
        } else if byte == close {
            return Some(at + 1);
        } else {
            at += 1;
        }
    }
}

fn nested_comment(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// PostgreSQL's `$tag$ … $tag$`. `$1` is a parameter.
fn dollar_quoted(text: &[u8]) -> Option<Span> {
    let is_in_tag = |byte: &&u8| is_word_byte(**byte) && **byte != b'$';
    let end = 1 + text[1..].iter().take_while(is_in_tag).count();
    if text.get(end) != Some(&b'$') || text[1].is_ascii_digit() {
        return None;
    }
    let (tag, body) = text.split_at(end + 1);
    let length = body.find(tag).map(|length| length + 2 * tag.len());
    Some(length.map_or(Span::Open, Span::String))
}

/// The span that `text` starts with, if any. `text` does not start inside a word.
pub fn span(dialect: Dialect, text: &[u8]) -> Option<Span> {
    use Backslash::{Escapes, IsPlain};
    use Dialect::{Generic, Mysql, Postgresql, Sqlite};
    let closed = |length: Option<usize>, kind: fn(usize) -> Span| length.map_or(Span::Open, kind);
    Some(match (dialect, text) {
        (Mysql, [b'-', b'-', next, ..]) if !next.is_ascii_whitespace() => return None,
        // A carriage return alone ends a comment too.
        (Postgresql, [b'-', b'-', ..]) => {
            Span::Comment(text.find_byteset(b"\r\n").unwrap_or(text.len()))
        }
        (_, [b'-', b'-', ..]) | (Mysql, [b'#', ..]) => Span::Comment(line_length(text)),
        (Postgresql, [b'/', b'*', ..]) => closed(nested_comment(text), Span::Comment),
        (_, [b'/', b'*', rest @ ..]) => closed(rest.find("*/").map(|end| end + 4), Span::Comment),
        (Postgresql, [b'e' | b'E', b'\'', ..]) => {
            let length = quoted(&text[1..], b'\'', Escapes);
            closed(length.map(|length| length + 1), Span::String)
        }
        (Postgresql, [b'$', ..]) => return dollar_quoted(text),
        (Mysql, [quote @ (b'\'' | b'"'), ..]) => {
            closed(quoted(text, *quote, Escapes), Span::String)
        }
        (Generic, [b'\'', ..]) => {
            // Some servers of this kind take a backslash for an escape, and some do not.
            let length = quoted(text, b'\'', IsPlain);
            let is_certain = length == quoted(text, b'\'', Escapes);
            closed(if is_certain { length } else { None }, Span::String)
        }
        (_, [b'\'', ..]) => closed(quoted(text, b'\'', IsPlain), Span::String),
        (_, [b'"', ..]) => closed(quoted(text, b'"', IsPlain), Span::Name),
        (Mysql | Sqlite | Generic, [b'`', ..]) => closed(quoted(text, b'`', IsPlain), Span::Name),
        (Sqlite, [b'[', ..]) => closed(quoted(text, b']', IsPlain), Span::Name),
        _ => return None,
    })
}
