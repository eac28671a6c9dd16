//! Which bytes of a file are secret.

use std::ops::Range;

use warden_protocol::mask::{is_secret_setting, is_unnamed_secret, secret_ranges, token_prefix};

use super::field::{Field, Fields, ascii, line_end, skip};
use super::format::Format;
use super::{assignments, sign_in, structured};
use crate::hosts::is_loopback;

/// The largest file that is masked, in bytes, and the most secrets in it.
pub const MAX_MASKED: usize = 1 << 20;
const MAX_SECRETS: usize = 4096;
/// The readers of scripts and comments go back over a line, so its length is limited.
const MAX_LINE: usize = 64 << 10;
/// Bundlers build variables with these prefixes into what every visitor downloads.
const PUBLIC_PREFIXES: &str =
    "NEXT_PUBLIC_ NUXT_PUBLIC_ EXPO_PUBLIC_ PUBLIC_ VITE_ REACT_APP_ VUE_APP_ GATSBY_ STORYBOOK_";
/// The tokens that are made to be published.
const PUBLIC_TOKENS: [&str; 2] = ["eyJ", "AIza"];
/// These say how a secret is to be read, and stay before its placeholder.
const SCHEMES: [&str; 5] = ["bearer ", "basic ", "token ", "bot ", "base64:"];

/// A secret, or one line of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Empty outside any field.
    pub key: String,
    pub range: Range<usize>,
}

pub struct Survey {
    fields: Vec<Field>,
    /// In order, and apart.
    pub findings: Vec<Finding>,
    /// The logins of loopback URLs, which stay real.
    pub local_logins: Vec<Range<usize>>,
    /// Whether no secret can have been missed for want of understanding the file.
    pub is_certain: bool,
}

fn is_public_build_variable(name: &str, value: &str) -> bool {
    let is_mistake = ["SECRET", "PASSWORD", "PRIVATE"]
        .iter()
        .any(|word| name.contains(word))
        || token_prefix(value).is_some_and(|prefix| !PUBLIC_TOKENS.contains(&prefix));
    !is_mistake
        && PUBLIC_PREFIXES
            .split(' ')
            .any(|prefix| name.starts_with(prefix))
}

/// Git's `user.signingKey` holds a fingerprint, a public key or a path, though it looks like a secret.
fn names_gits_signing_key(text: &str, field: &Field) -> bool {
    let section = || {
        text[..field.value.start]
            .lines()
            .map(str::trim)
            .rfind(|line| line.starts_with('['))
    };
    field.name.eq_ignore_ascii_case("signingkey")
        && section().is_some_and(|line| line.eq_ignore_ascii_case("[user]"))
}

/// What lies between the scheme of a URL and its path, if `value` is one.
fn authority(value: &str) -> Option<Range<usize>> {
    let (scheme, rest) = value.split_once("://")?;
    if !scheme
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "+:-".contains(character))
    {
        return None;
    }
    let start = value.len() - rest.len();
    Some(start..start + rest.find(['/', '?']).unwrap_or(rest.len()))
}

fn is_local(authority: &str) -> bool {
    let place = authority.rsplit('@').next().unwrap_or_default();
    let host = place
        .rsplit_once(':')
        .filter(|_| !place.ends_with(']'))
        .map_or(place, |(host, _)| host);
    is_loopback(&host.to_ascii_lowercase()) || host == "0.0.0.0"
}

/// The length of the `${NAME}`, `$NAME` or `$(command)` that `text` starts with. Of `${NAME:-default}`, only its start.
fn reference_length(text: &str) -> Option<usize> {
    let is_variable = |character: char| character.is_ascii_alphanumeric() || character == '_';
    if text.starts_with("$(") {
        return Some(text.rfind(')')? + 1);
    }
    if text.starts_with("${") {
        let end = skip(text, 2, |character| {
            is_variable(character) || character == '.'
        });
        let closing = ["}", ":-"]
            .into_iter()
            .find(|mark| text[end..].starts_with(mark))?;
        return Some(end + closing.len());
    }
    let name = text
        .strip_prefix('$')
        .map(|rest| &rest[..skip(rest, 0, is_variable)])?;
    let is_whole = name.len() + 1 == text.len()
        && !name.contains(|character: char| character.is_ascii_digit());
    let is_usual = name.len() > 2
        && name
            .chars()
            .all(|character| character.is_ascii_uppercase() || character == '_');
    (!name.is_empty() && (is_whole || is_usual || text.len() == 2)).then_some(name.len() + 1)
}

/// The parts of `range` that a placeholder stands for: each line by itself, and no reference to a variable.
fn pieces(text: &str, range: Range<usize>, expands: bool) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut add = |piece: Range<usize>| {
        let written = &text[piece.clone()];
        let start = piece.end - written.trim_start().len();
        if !written.trim().is_empty() {
            found.push(start..start + written.trim().len());
        }
    };
    let mut start = range.start;
    let mut at = start;
    let mut open_defaults = 0;
    while at < range.end {
        let rest = &text[at..range.end];
        let gap = match rest.as_bytes() {
            [b'\n' | b'\r', ..] => Some(1),
            [b'\\', b'n', ..] => Some(2),
            [b'\\', _, ..] => {
                at += 1;
                None
            }
            [b'$', ..] if expands => reference_length(rest),
            [b'}', ..] if open_defaults > 0 => {
                open_defaults -= 1;
                Some(1)
            }
            _ => None,
        };
        if let Some(gap) = gap {
            open_defaults += usize::from(rest[..gap].ends_with(":-"));
            add(start..at);
            start = at + gap;
        }
        at += gap.unwrap_or(1);
    }
    add(start..range.end);
    found
}

/// The bodies of the private keys in `text`. One that has no end goes on to the end of the text.
fn private_keys(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, mark) in text.match_indices("-----BEGIN ") {
        if let Some((label, rest)) = text[at + mark.len()..].split_once("-----")
            && label.contains("PRIVATE KEY")
        {
            let start = text.len() - rest.len();
            found.push(start..start + rest.find("-----").unwrap_or(rest.len()));
        }
    }
    found
}

impl Survey {
    pub fn of(format: Format, content: &[u8]) -> Self {
        let text = ascii(content);
        let is_readable = content.len() <= MAX_MASKED
            && !content.contains(&0)
            && text.lines().all(|line| line.len() <= MAX_LINE);
        let mut fields = Fields {
            list: Vec::new(),
            has_doubt: true,
        };
        if is_readable {
            fields = read(format, &text);
        }
        let mut survey = Self {
            fields: Vec::new(),
            findings: Vec::new(),
            local_logins: Vec::new(),
            is_certain: !fields.has_doubt,
        };
        // A sign-in that cannot be read holds no token that could be renewed, and the harness needs it as it is.
        survey.is_certain |= format == Format::SignIn;
        if is_readable {
            survey.find_all(format, &text, &fields.list);
        }
        survey.fields = fields.list;
        survey.is_certain &= survey.findings.len() <= MAX_SECRETS;
        survey
    }

    fn find_all(&mut self, format: Format, text: &str, fields: &[Field]) {
        if format == Format::SignIn {
            for field in fields.iter().filter(|field| !field.value.is_empty()) {
                self.add(text, &field.name, field.value.clone(), false);
            }
            return;
        }
        let mut done = 0;
        for field in fields {
            if field.value.start >= done {
                self.find_between_fields(format, text, done..field.value.start);
                self.find_in_field(text, field);
                done = field.value.end;
            }
        }
        self.find_between_fields(format, text, done..text.len());
    }

    fn add(&mut self, text: &str, key: &str, range: Range<usize>, expands: bool) {
        for range in pieces(text, range, expands) {
            self.findings.push(Finding {
                key: key.into(),
                range,
            });
        }
    }

    /// Comments, commands and headings are searched as a command line is.
    fn find_between_fields(&mut self, format: Format, text: &str, gap: Range<usize>) {
        let shifted = |range: Range<usize>, by: usize| by + range.start..by + range.end;
        let keys = private_keys(&text[gap.clone()]);
        if format == Format::Pem || !keys.is_empty() {
            for key in keys {
                self.add(text, "", shifted(key, gap.start), false);
            }
            return;
        }
        let mut at = gap.start;
        while at < gap.end {
            let end = line_end(text, at).min(gap.end);
            if text[at..end].contains(char::is_alphanumeric) {
                for range in secret_ranges(&text[at..end]) {
                    self.add(text, "", shifted(range, at), true);
                }
            }
            at = end + 1;
        }
    }

    fn find_in_field(&mut self, text: &str, field: &Field) {
        let (name, start) = (field.name.as_str(), field.value.start);
        let value = &text[field.value.clone()];
        if value.is_empty()
            || is_public_build_variable(name, value)
            || names_gits_signing_key(text, field)
        {
            return;
        }
        let mut secrets = private_keys(value);
        if let Some(authority) = authority(value) {
            secrets = secret_ranges(value);
            if is_local(&value[authority.clone()]) {
                secrets.retain(|range| {
                    range.start > authority.end || token_prefix(&value[range.clone()]).is_some()
                });
                self.local_logins
                    .push(start + authority.start..start + authority.end);
            } else if secrets.is_empty() && is_secret_setting(name, value) {
                secrets.push(authority.end..value.len());
            }
        } else if secrets.is_empty()
            && (is_secret_setting(name, value) || is_unnamed_secret(name, value))
        {
            let lower = value.to_ascii_lowercase();
            let scheme = SCHEMES.iter().find(|scheme| lower.starts_with(**scheme));
            secrets.push(scheme.map_or(0, |scheme| scheme.len())..value.len());
        } else if secrets.is_empty() {
            secrets = secret_ranges(value);
        }
        for range in secrets {
            self.add(
                text,
                name,
                start + range.start..start + range.end,
                field.expands,
            );
        }
    }

    /// The name of the field whose value has this byte. It is empty if none has.
    pub fn key_at(&self, at: usize) -> &str {
        let field = self.fields.iter().find(|field| field.value.contains(&at));
        field.map_or("", |field| &field.name)
    }

    /// Whether all of `range` is masked.
    pub fn hides(&self, range: &Range<usize>) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.range.start <= range.start && range.end <= finding.range.end)
    }
}

fn read(format: Format, text: &str) -> Fields {
    let mut fields = Fields::default();
    match format {
        Format::Dotenv => return assignments::dotenv(text),
        Format::Shell => return assignments::shell(text),
        Format::Settings => return structured::settings(text),
        Format::SignIn => return sign_in::fields(text),
        Format::Pem => fields.has_doubt = !text.trim().is_empty() && !text.contains("-----BEGIN "),
        Format::Token => {
            fields.has_doubt = text.trim().contains(char::is_whitespace);
            fields.add("token", 0..text.len(), false);
        }
    }
    fields
}

/// Whether a file can be shown as it is.
pub fn holds_no_secret(format: Format, content: &[u8]) -> bool {
    let survey = Survey::of(format, content);
    survey.is_certain && survey.findings.is_empty()
}
