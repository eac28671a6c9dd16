//! Turns an agent's bytes into text that is safe on a terminal, in a log and in JSON.

use std::fmt::Write;

use bstr::ByteSlice;

/// The most bytes of one command line that a card or the journal holds.
pub const MAX_SHOWN: usize = 8192;

/// Whether a character controls a terminal, reorders text or cannot be seen.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// `bytes` on one line, with hidden characters and invalid UTF-8 written as escapes.
pub fn visible(bytes: impl AsRef<[u8]>) -> String {
    let mut shown = String::with_capacity(bytes.as_ref().len());
    for chunk in <[u8]>::utf8_chunks(bytes.as_ref()) {
        for character in chunk.valid().chars() {
            let _ = match character {
                '\n' => shown.write_str("\\n"),
                '\t' => shown.write_str("\\t"),
                '\r' => shown.write_str("\\r"),
                _ if !is_hidden(character) => shown.write_char(character),
                '\0'..='\x7f' => write!(shown, "\\x{:02x}", character as u32),
                '\u{80}'..='\u{ffff}' => write!(shown, "\\u{:04x}", character as u32),
                _ => write!(shown, "\\U{:08x}", character as u32),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// A path as text.
pub fn path(path: impl AsRef<std::path::Path>) -> String {
    visible(path.as_ref().as_os_str().as_encoded_bytes())
}

/// The word by which JSON knows a value.
pub fn name_of(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(String::from))
        .unwrap_or_default()
}

/// One argument as a shell would take it.
pub fn quoted(word: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=/.,:@%^".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        visible(word)
    } else if word
        .to_str()
        .is_ok_and(|text| !text.contains(|c| is_hidden(c) || c == '\''))
    {
        format!("'{}'", visible(word))
    } else {
        format!(
            "$'{}'",
            visible(word.replace(b"\\", b"\\\\").replace(b"'", b"\\'"))
        )
    }
}

/// A time with no offset is local.
pub fn parse_time(written: &str) -> Option<jiff::Timestamp> {
    let local = || {
        written
            .parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    written
        .parse()
        .ok()
        .or_else(|| local().map(|time| time.timestamp()))
}

/// One argument for any shell to run, and not for people to read.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/._-:@,+".contains(&byte));
    if is_plain {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `text` within `limit` bytes, saying how much was left out.
pub fn shortened(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let end = (0..=limit)
            .rev()
            .find(|&end| text.is_char_boundary(end))
            .unwrap_or(0);
        let omitted = text.len() - end;
        text.truncate(end);
        let _ = write!(text, " … [{omitted} more bytes]");
    }
    text
}

/// Arguments as one command line, however long.
pub fn whole_command_line<T: AsRef<[u8]>>(words: &[T]) -> String {
    words
        .iter()
        .map(|word| quoted(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The same within [`MAX_SHOWN`]. It is cut at a space where one is near, since half a secret would not be masked.
pub fn command_line<T: AsRef<[u8]>>(words: &[T]) -> String {
    const LONGEST_SECRET: usize = 1024;
    let line = whole_command_line(words);
    if line.len() <= MAX_SHOWN {
        return line;
    }
    let space = (MAX_SHOWN - LONGEST_SECRET..=MAX_SHOWN)
        .rev()
        .find(|at| line.as_bytes()[*at] == b' ');
    shortened(line, space.unwrap_or(MAX_SHOWN))
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The first `most` of these names, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let named: Vec<&str> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len().saturating_sub(most) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string()
}

/// Rows in columns as wide as their widest cell.
pub fn table(rows: &[impl AsRef<[String]>]) -> String {
    let rows: Vec<&[String]> = rows.iter().map(AsRef::as_ref).collect();
    let columns = rows.first().map_or(0, |row| row.len());
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let cells = rows
        .iter()
        .flat_map(|row| row.iter().zip(widths.iter().copied()).enumerate());
    cells
        .map(|(column, (cell, width))| {
            if column + 1 < columns {
                format!("{cell:width$}  ")
            } else {
                format!("{cell}\n")
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_marks_are_shown_as_what_they_are() {
        assert_eq!(
            visible("a\x1b[2J\n\u{202e}é\u{9b}"),
            "a\\x1b[2J\\n\\u202eé\\u009b"
        );
        assert_eq!(visible(b"caf\xe9"), "caf\\xe9");
    }

    #[test]
    fn a_command_line_keeps_its_word_boundaries() {
        let words: [&[u8]; 5] = [b"git", b"a b", b"", b"it's", b"\xff\\"];
        assert_eq!(command_line(&words), r"git 'a b' '' $'it\'s' $'\xff\\'");
    }

    #[test]
    fn a_cut_is_admitted() {
        assert_eq!(shortened("aéb".into(), 2), "a … [3 more bytes]");
        assert_eq!(shortened("ab".into(), 2), "ab");
    }

    #[test]
    fn a_long_command_is_not_cut_within_a_secret() {
        let padding = "x".repeat(MAX_SHOWN - "git push  https://me:hunter".len());
        let line = command_line(&[
            "git",
            "push",
            &padding,
            "https://me:hunter2@example.com/x.git",
        ]);
        assert!(line.ends_with("x … [37 more bytes]"), "{line}");
    }
}
