//! Reads the assignments in `.env` files and in shell scripts.

use warden_protocol::mask::looks_random;

use super::field::{Fields, bare_end, closing_quote, is_name, line_end, skip, skip_blanks};

/// Reads the assignment that starts at `at`, and returns where it ends.
fn dotenv_assignment(text: &str, at: usize, fields: &mut Fields) -> Option<usize> {
    let mut start = at;
    if text[at..].starts_with("export") && skip_blanks(text, at + 6) > at + 6 {
        start = skip_blanks(text, at + 6);
    }
    let name = &text[start..skip(text, start, is_name)];
    let sign = skip_blanks(text, start + name.len());
    if name.is_empty() || !(text[sign..].starts_with('=') || text[sign..].starts_with(": ")) {
        return None;
    }
    let value = skip_blanks(text, sign + 1);
    if value > sign + 1 && text[value..].starts_with('#') {
        return Some(value);
    }
    if !text[value..].starts_with(['"', '\'', '`']) {
        let mut end = bare_end(text, value);
        while text[..end].ends_with('\\') && end < text.len() {
            end = bare_end(text, skip(text, end, char::is_whitespace));
        }
        fields.add(name, value..end, true);
        return Some(end);
    }
    let Some(close) = closing_quote(text, value) else {
        fields.has_doubt = true;
        fields.add(name, value + 1..line_end(text, value), true);
        return Some(line_end(text, value));
    };
    // Programs differ on what follows a closing quote, so all of it counts.
    let end = bare_end(text, close);
    let inner = if end == close + 1 {
        value + 1..close
    } else {
        value..end
    };
    fields.add(name, inner, !text[value..].starts_with('\''));
    Some(end)
}

/// An assignment in a comment counts too, since old secrets are often kept so.
pub fn dotenv(text: &str) -> Fields {
    let mut fields = Fields::default();
    let mut at = skip(text, 0, char::is_whitespace);
    while at < text.len() {
        let mut end = line_end(text, at);
        if text[at..].starts_with('#') {
            let start = skip(text, at, |character| "# \t".contains(character));
            let mut commented = Fields::default();
            dotenv_assignment(&text[..end], start, &mut commented);
            // With a colon it is more likely a sentence.
            commented
                .list
                .retain(|field| text[start..field.value.start].contains('='));
            fields.list.append(&mut commented.list);
        } else if let Some(value_end) = dotenv_assignment(text, at, &mut fields) {
            end = line_end(text, value_end);
        } else {
            // A name alone passes a variable on, as in Docker's files.
            let line = text[at..bare_end(text, at)].trim_start_matches("export ");
            fields.has_doubt |= !line.chars().all(is_name) || looks_random(line);
        }
        at = skip(text, end, char::is_whitespace);
    }
    fields
}

/// Adds the parts of the shell word at `at`, and returns where it ends.
fn shell_word(text: &str, name: &str, mut at: usize, fields: &mut Fields) -> usize {
    loop {
        if text[at..].starts_with("$(") || text[at..].starts_with('`') {
            return at;
        }
        if let Some(close) = closing_quote(text, at) {
            fields.add(name, at + 1..close, text[at..].starts_with('"'));
            at = close + 1;
            continue;
        }
        let mut end = at;
        while let Some(byte) = text.as_bytes().get(end)
            && !byte.is_ascii_whitespace()
            && !b"'\"`;&|<>()".contains(byte)
        {
            end = text.len().min(end + if *byte == b'\\' { 2 } else { 1 });
        }
        if end == at {
            return at;
        }
        fields.add(name, at..end, true);
        at = end;
    }
}

/// `NAME=value` at the start of any word, and the forms of fish and csh.
pub fn shell(text: &str) -> Fields {
    let is_variable = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let mut fields = Fields::default();
    let mut at = 0;
    while at < text.len() {
        let start = skip(text, at, |character| !is_variable(character));
        at = skip(text, start, is_variable);
        let word = &text[start..at];
        // A quote in a comment ends with its line.
        let line_start = text[..start].rfind('\n').map_or(0, |before| before + 1);
        let is_comment = text[skip_blanks(text, line_start)..].starts_with('#');
        let scope = if is_comment {
            &text[..line_end(text, at)]
        } else {
            text
        };
        if text[at..].starts_with('=') && !text[..start].ends_with(['-', '$', '{', '?', '&']) {
            at = shell_word(scope, word, at + 1, &mut fields);
        } else if word == "set" || word == "setenv" {
            let mut name = skip_blanks(text, at);
            while text[name..].starts_with('-') {
                name = skip_blanks(
                    text,
                    skip(text, name, |character| !character.is_whitespace()),
                );
            }
            let name_end = skip(text, name, is_variable);
            if name_end > name && text[name_end..].starts_with(' ') {
                at = shell_word(
                    scope,
                    &text[name..name_end],
                    skip_blanks(text, name_end),
                    &mut fields,
                );
            }
        }
    }
    fields
}
