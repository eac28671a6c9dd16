//! Secrets that the text before them announces: assignments, headers, JSON, YAML, XML and SQL.

use std::collections::HashMap;
use std::ops::Range;

use super::marks::Marks;
use super::names::{Secrecy, secrecy};
use super::scan::{end_of_run, is_among, runs};
use super::shell::Command;
use super::values;

const SCHEMES: &str =
    "bearer basic token bot apikey api-key key negotiate ntlm oauth ssws splunk client-id";
const QUOTES: [char; 3] = ['\\', '\'', '"'];

fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// How far an SQL statement about an account has come.
#[derive(Clone, Copy, PartialEq)]
enum Sql {
    Outside,
    Statement,
    /// After `IDENTIFIED`.
    Identified,
    /// After `SET PASSWORD FOR`.
    PasswordFor,
}

struct Scanner<'a> {
    text: &'a str,
    /// Where each quotation ends, by where its content starts.
    quotations: HashMap<usize, usize>,
    marks: &'a mut Marks,
    /// Up to here the text has been read as a value.
    consumed: usize,
    sql: Sql,
}

impl Scanner<'_> {
    fn skip_spaces(&self, at: usize) -> usize {
        let at = at + usize::from(self.text[at..].starts_with("\\ "));
        end_of_run(self.text, at, |character| character == ' ')
    }

    fn skip_quotes(&self, at: usize) -> usize {
        // The shell's and SQL's other kinds of quotation.
        let other = ["$'", "$$", "E'", "N'", r"E\'", r"N\'"]
            .iter()
            .find_map(|opening| self.text[at..].strip_prefix(opening));
        let rest = other.unwrap_or(&self.text[at..]);
        let rest = rest
            .trim_start_matches('\\')
            .strip_prefix(['\'', '"'])
            .unwrap_or(rest);
        self.text.len() - rest.len()
    }

    fn value_at(&mut self, at: usize) -> Range<usize> {
        let start = self.skip_quotes(at);
        let mut end = match self.quotations.get(&start) {
            Some(end) => *end,
            None => start + values::bare_length(&self.text[start..]),
        };
        // SQL doubles a quote inside a string.
        while self.text[end..].starts_with("''")
            && let Some(further) = self.quotations.get(&(end + 2))
        {
            end = *further;
        }
        self.consumed = end;
        start..end
    }

    fn hide(&mut self, value: Range<usize>) {
        let length = values::secret_length(&self.text[value.clone()]);
        self.marks
            .hide(self.text, value.start..value.start + length);
    }

    fn hide_value_at(&mut self, at: usize) {
        let value = self.value_at(at);
        self.hide(value);
    }

    fn hide_if_quoted(&mut self, at: usize) {
        if self.skip_quotes(at) > at {
            self.hide_value_at(at);
        }
    }

    /// `Bearer x`, or a bare credential.
    fn authorization(&mut self, at: usize) {
        let start = self.skip_quotes(at);
        let end = end_of_run(self.text, start, is_name);
        let has_scheme = is_among(&self.text[start..end].to_ascii_lowercase(), SCHEMES);
        if has_scheme {
            return self.hide_value_at(self.skip_spaces(end));
        }
        // With a scheme that is not known, the credential is known by its looks.
        if self.text[end..].starts_with(' ') {
            let second = self.value_at(end + 1);
            if values::looks_random(&self.text[second.clone()]) {
                return self.hide(second);
            }
        }
        if self.ends_field(start + values::bare_length(&self.text[start..])) {
            self.hide_value_at(at);
        }
    }

    /// `a=x; b=y`
    fn cookies(&mut self, at: usize) {
        let mut start = self.skip_quotes(at);
        loop {
            let end = end_of_run(self.text, start, is_name);
            if !self.text[end..].starts_with('=') {
                // A cookie with no name.
                if self.text[end..].starts_with(QUOTES) {
                    self.hide(start..end);
                }
                return;
            }
            self.hide_value_at(end + 1);
            if !self.text[self.consumed..].starts_with(';') {
                return;
            }
            start = self.skip_spaces(self.consumed + 1);
        }
    }

    /// Whether no further word follows, as one would in a sentence.
    fn ends_field(&self, at: usize) -> bool {
        let starts_word = |first: char| first.is_alphanumeric() || first == '*';
        !self.text[at..]
            .strip_prefix(' ')
            .is_some_and(|rest| rest.starts_with(starts_word))
    }

    /// Where the value starts that is given to `name`.
    fn assignment(&self, name: &Range<usize>) -> Option<usize> {
        let after_name = self.skip_quotes(name.end);
        let is_quoted = after_name > name.end;
        let after_name = after_name + usize::from(self.text[after_name..].starts_with(']'));
        let at = self.skip_spaces(after_name);
        let after_sign = |length| {
            if at > after_name || is_quoted {
                self.skip_spaces(at + length)
            } else {
                at + length
            }
        };
        match self.text.as_bytes()[at..] {
            [b'=', b'=', ..] | [b':', b':', ..] => None,
            [b'=', b'>', ..] | [b':', b'=', ..] => Some(after_sign(2)),
            [b'=', ..] => Some(after_sign(1)),
            [b':', b' ', ..] => Some(self.skip_spaces(at + 1)),
            // Otherwise it is `host:path` or `image:tag`.
            [b':', next, ..]
                if is_quoted
                    || QUOTES.contains(&next.into())
                    || is_header(&self.text[name.clone()]) =>
            {
                Some(at + 1)
            }
            [b'>', ..] if self.text[..name.start].ends_with('<') => Some(at + 1),
            _ => None,
        }
    }

    fn assigned(&mut self, name: Range<usize>, at: usize) {
        let is_in_query = self.text[..name.start].ends_with(['?', '&']);
        let name = &self.text[name];
        let lower = name.to_ascii_lowercase();
        if lower.ends_with("authorization") {
            return self.authorization(at);
        }
        if lower.ends_with("cookie") {
            return self.cookies(at);
        }
        let secrecy = secrecy(name);
        // `--key=x` may name the object that is deleted.
        if secrecy == Secrecy::Public || (secrecy == Secrecy::Ambiguous && name.starts_with('-')) {
            return;
        }
        let value = self.value_at(at);
        let is_bare = value.start == at;
        let is_call = is_bare
            && (self.text[value.end..].starts_with('(') || self.text[value.clone()].ends_with('['));
        let is_sentence = is_bare && self.text[..at].ends_with(": ") && !self.ends_field(value.end);
        let is_variable = name.contains('_') && name == name.to_ascii_uppercase();
        let is_likely =
            (secrecy == Secrecy::Secret || is_in_query || is_variable || is_header(name))
                && !is_sentence;
        if is_call && !self.text[value.clone()].contains('=') {
            // The function may take a secret itself, as SQL's `PASSWORD('x')` does.
            self.consumed = at;
        } else if is_likely || values::looks_random(&self.text[value.clone()]) {
            self.hide(value);
        }
    }

    fn keyword(&mut self, word: &Range<usize>) {
        let is = |keywords: &str| {
            keywords
                .split(' ')
                .any(|keyword| self.text[word.clone()].eq_ignore_ascii_case(keyword))
        };
        let next = self.skip_spaces(word.end);
        if is("alter create grant set") {
            self.sql = Sql::Statement;
        } else if is("identified") {
            self.sql = Sql::Identified;
        } else if self.sql == Sql::Identified && is("by as") {
            let end = end_of_run(self.text, next, is_name);
            if !is_among(
                &self.text[next..end].to_ascii_lowercase(),
                "password random values",
            ) {
                self.hide_value_at(next);
            }
            self.sql = Sql::Statement;
        } else if self.sql == Sql::Statement && is("password") {
            if self.text[next..]
                .get(..4)
                .is_some_and(|word| word.eq_ignore_ascii_case("for "))
            {
                self.sql = Sql::PasswordFor;
            }
            self.hide_if_quoted(next + usize::from(self.text[next..].starts_with('(')));
        } else if self.sql == Sql::PasswordFor {
            let sign = self.skip_spaces(self.skip_quotes(word.end));
            if self.text[sign..].starts_with('=') {
                self.sql = Sql::Statement;
                self.hide_if_quoted(self.skip_spaces(sign + 1));
            }
        } else if is("bearer") && next > word.end {
            let value = self.value_at(next);
            if values::looks_random(&self.text[value.clone()]) {
                self.hide(value);
            }
        }
    }
}

fn is_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("x-")
        || name.ends_with("authorization")
        || is_among(&name, "cookie private-token job-token api-key apikey")
}

pub fn mark(text: &str, commands: &[Command], marks: &mut Marks) {
    let words = commands
        .iter()
        .flat_map(Command::texts)
        .filter(|word| !word.is_evaluated);
    let quotations = words
        .flat_map(|word| &word.quotations)
        .map(|range| (range.start, range.end))
        .collect();
    let mut scanner = Scanner {
        text,
        quotations,
        marks,
        consumed: 0,
        sql: Sql::Outside,
    };
    for name in runs(text, is_name) {
        // After a slash it is part of a path, as in `/etc/passwd:ro`.
        if name.start < scanner.consumed || text[..name.start].ends_with('/') {
            continue;
        }
        match scanner.assignment(&name) {
            Some(value) if scanner.sql != Sql::PasswordFor => scanner.assigned(name, value),
            _ => scanner.keyword(&name),
        }
    }
}
