//! Reads the named values in INI, TOML, YAML, HCL, JSON and XML. It needs no more of their structure than that.

use super::field::{Fields, bare_end, closing_quote, is_name, line_end, skip, skip_blanks};

/// These say nothing by themselves, so the value goes by the name of what holds it.
const GENERIC_NAMES: [&str; 2] = ["value", "default"];
/// How far from a value in Terraform's state the mark is looked for that it is sensitive.
const SENSITIVE_RANGE: usize = 80;

/// Reads from the bracket at `at` to the one that closes it, and returns where that ends.
fn bracketed(text: &str, mut at: usize, outer: &str, fields: &mut Fields) -> usize {
    let mut holders: Vec<&str> = Vec::new();
    let mut name = outer;
    while let Some(first) = text[at..].chars().next() {
        let (token, end) = match first {
            '{' | '[' => {
                holders.push(name);
                at += 1;
                continue;
            }
            '}' | ']' if holders.len() <= 1 => return at + 1,
            '}' | ']' => {
                name = holders.pop().unwrap_or(outer);
                at += 1;
                continue;
            }
            '#' => {
                at = line_end(text, at);
                continue;
            }
            '"' | '\'' => match closing_quote(text, at) {
                Some(close) => (at + 1..close, close + 1),
                None => break,
            },
            _ => {
                let end = skip(text, at, |next| {
                    !next.is_whitespace() && !",:=[]{}\"".contains(next)
                });
                (at..end, end.max(at + 1))
            }
        };
        at = end;
        if token.is_empty() {
            continue;
        }
        let after = &text[skip_blanks(text, end)..];
        let nearby = after[..after.len().min(SENSITIVE_RANGE)]
            .split(['{', '}'])
            .next()
            .unwrap_or_default();
        if after.starts_with([':', '=']) {
            let is_generic = GENERIC_NAMES.contains(&&text[token.clone()]);
            name = if is_generic {
                holders.last().copied().unwrap_or(outer)
            } else {
                &text[token]
            };
        } else if name == "result" || (nearby.contains("\"sensitive\": true") && name != "type") {
            fields.add(&format!("{name}.secret"), token, false);
        } else {
            fields.add(name, token, false);
        }
    }
    fields.has_doubt = true;
    text.len()
}

/// The end of the lines after `at` that are indented further than `indentation`.
fn block_end(text: &str, at: usize, indentation: usize) -> usize {
    let mut end = line_end(text, at);
    loop {
        let next = skip(text, end, char::is_whitespace);
        let line_start = text[..next]
            .rfind(['\n', '\r'])
            .map_or(0, |before| before + 1);
        if next == text.len() || next - line_start <= indentation {
            return end;
        }
        end = line_end(text, next);
    }
}

/// Reads the value at `at`, whose name is indented so far, and returns where it ends.
fn value(text: &str, name: &str, at: usize, indentation: usize, fields: &mut Fields) -> usize {
    let line = &text[at..bare_end(text, at)];
    let closed_by =
        |start: usize, mark: &str| text[start..].find(mark).map(|length| start..start + length);
    let (range, closing) = match line.as_bytes() {
        [b'{' | b'[', ..] => return bracketed(text, at, name, fields),
        [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => (closed_by(at + 3, &line[..3]), 3),
        [b'<', b'<', ..] => (
            closed_by(at + line.len(), line.trim_start_matches(['<', '-'])),
            0,
        ),
        [b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'] => {
            (Some(at + line.len()..block_end(text, at, indentation)), 0)
        }
        [b'"' | b'\'', ..] => (closing_quote(text, at).map(|close| at + 1..close), 1),
        _ => (Some(at..at + line.len()), 0),
    };
    let Some(range) = range else {
        fields.has_doubt = true;
        return at;
    };
    let end = range.end + closing;
    fields.add(name, range, true);
    end
}

/// Reads the `name = value` or `name: value` at `at`, and returns where it ends.
fn setting(text: &str, at: usize, indentation: usize, fields: &mut Fields) -> Option<usize> {
    let line = &text[at..line_end(text, at)];
    // npm's names have colons in them, and Yarn 1 writes no sign at all.
    let signs = [line.find('='), line.find(": "), line.find(" \"")];
    let sign = signs.into_iter().flatten().min()?;
    let name = line[..sign].trim().trim_matches(['"', '\'']);
    if name.is_empty() || name.contains([' ', '[']) {
        return None;
    }
    Some(value(
        text,
        name,
        skip_blanks(text, at + sign + 1),
        indentation,
        fields,
    ))
}

fn lines(text: &str) -> Fields {
    let mut fields = Fields::default();
    let mut at = skip(text, 0, char::is_whitespace);
    while at < text.len() {
        let mut end = line_end(text, at);
        let start = skip(text, at, |character| "#;- \t".contains(character));
        let indentation = start
            - text[..at]
                .rfind(['\n', '\r'])
                .map_or(0, |before| before + 1);
        if text[at..].starts_with(['#', ';']) {
            let mut commented = Fields::default();
            setting(&text[..end], start, indentation, &mut commented);
            fields.list.append(&mut commented.list);
        } else if let Some(value_end) = setting(text, start, indentation, &mut fields) {
            end = line_end(text, value_end);
        }
        at = skip(text, end, char::is_whitespace);
    }
    fields
}

/// The text of each element that has no other in it.
fn elements(text: &str) -> Fields {
    let mut fields = Fields::default();
    for (at, _) in text.match_indices('<') {
        let name_end = skip(text, at + 1, is_name);
        if name_end == at + 1 || !text[name_end..].starts_with('>') {
            continue;
        }
        let mut start = skip(text, name_end + 1, char::is_whitespace);
        let mut closing = "<";
        if let Some(rest) = text[start..].strip_prefix("<![CDATA[") {
            start = text.len() - rest.len();
            closing = "]]>";
        }
        let content = text[start..]
            .split(closing)
            .next()
            .unwrap_or_default()
            .trim_end();
        if !content.is_empty() && !content.contains('<') {
            fields.add(&text[at + 1..name_end], start..start + content.len(), true);
        }
    }
    fields
}

pub fn settings(text: &str) -> Fields {
    let start = skip(text, 0, char::is_whitespace);
    if text[start..].starts_with('<') {
        return elements(text);
    }
    if !text[start..].starts_with('{') {
        return lines(text);
    }
    let mut fields = Fields::default();
    let end = bracketed(text, start, "", &mut fields);
    fields.has_doubt |= !text[end..].trim().is_empty();
    fields
}
