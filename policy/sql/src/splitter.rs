//! Cuts a script into statements and client commands, as psql, mysql or sqlite3 would.
//!
//! A statement comes out without its comments and with empty strings. So the parser cannot disagree about where those end,
//! and no value reaches a card.

use bstr::{BString, ByteSlice};
use warden_policy::sql::Dialect;

use crate::quoting::{self, Span, is_word_byte, line_length};

const MAX_DELIMITER: usize = 16;
const SANDBOX_MODE: &[u8] = br"/*M!999999\- enable the sandbox mode */";
/// What mysql takes for its own command at the start of a statement.
const MYSQL_COMMANDS: &str = "charset connect delimiter edit exit help nopager notee nowarning pager prompt quit \
    rehash source status system tee use warnings";

pub enum Piece {
    Statement(String),
    /// With its arguments, and its `\` or `.` if it has one.
    Command(BString),
    /// Where the rest of the script is cut cannot be told.
    Broken,
}

struct Splitter<'a> {
    dialect: Dialect,
    rest: &'a [u8],
    line: usize,
    /// Whether there have been only blanks on this line.
    is_line_start: bool,
    delimiter: &'a [u8],
    /// Inside mysql's `/*! … */`, which is no comment to the server.
    is_in_versioned_comment: bool,
    statement: Vec<u8>,
    statement_line: usize,
    pieces: Vec<(usize, Piece)>,
}

/// The length of a psql command. Most end at the next backslash that is not in quotes.
fn psql_command_length(text: &[u8]) -> usize {
    let start = &text[..text.len().min(5)];
    if start.starts_with(b"\\!") || start.eq_ignore_ascii_case(b"\\copy") {
        return line_length(text);
    }
    let (mut at, mut quote) = (1, None);
    while let Some(&byte) = text.get(at) {
        match (quote, byte) {
            (_, b'\n') | (None, b'\\') => return at,
            (Some(b'\''), b'\\') if text.get(at + 1) != Some(&b'\n') => at += 1,
            (None, b'\'' | b'"' | b'`') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
        at += 1;
    }
    text.len()
}

fn word_length(text: &[u8]) -> usize {
    text.iter().take_while(|byte| is_word_byte(**byte)).count()
}

impl<'a> Splitter<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        for byte in taken {
            self.line += usize::from(*byte == b'\n');
            self.is_line_start =
                *byte == b'\n' || (self.is_line_start && byte.is_ascii_whitespace());
        }
        taken
    }

    fn write(&mut self, text: &[u8]) {
        if self.statement.is_empty() {
            if text.iter().all(u8::is_ascii_whitespace) {
                return;
            }
            self.statement_line = self.line;
        }
        self.statement.extend_from_slice(text);
    }

    fn replace(&mut self, length: usize, with: &[u8]) {
        self.write(with);
        self.take(length);
    }

    fn copy(&mut self, length: usize) {
        self.replace(length, &self.rest[..length]);
    }

    fn end_statement(&mut self) {
        let text = std::mem::take(&mut self.statement);
        if text.is_empty() {
            return;
        }
        let text = text.to_str_lossy().into_owned();
        let lower = text.to_ascii_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let has_rows = matches!(words[..], ["copy", ..])
            && words.windows(2).any(|pair| pair == ["from", "stdin"]);
        self.pieces
            .push((self.statement_line, Piece::Statement(text)));
        if has_rows && self.dialect == Dialect::Postgresql {
            self.take(
                self.rest
                    .find("\n\\.")
                    .map_or(self.rest.len(), |end| end + 3),
            );
        }
    }

    fn command(&mut self, length: usize) {
        let line = self.line;
        let text = self.take(length).trim_ascii();
        self.pieces.push((line, Piece::Command(text.into())));
    }

    fn give_up(&mut self) {
        self.end_statement();
        self.pieces.push((self.line, Piece::Broken));
        self.rest = b"";
    }

    /// Each of these returns whether the rest started with something of that client's own.
    fn take_psql(&mut self) -> bool {
        match self.rest {
            [b'\\', b'\\', ..] => self.replace(2, b" "),
            [b'\\', b';' | b':', ..] => self.replace(1, b""),
            [b'\\', name @ ..] => {
                // These send the statement so far, or drop it. Any other leaves it to be continued.
                let name = &name[..word_length(name)];
                let ends = "g gx gset gdesc gexec watch crosstabview r reset parse";
                if ends.split(' ').any(|known| known.as_bytes() == name) {
                    self.end_statement();
                }
                self.command(psql_command_length(self.rest));
            }
            [b':', b':', ..] => self.copy(2),
            [b':', b'\'' | b'"', ..] => self.replace(1, b""),
            [b':', name @ ..] if name.first().is_some_and(|byte| is_word_byte(*byte)) => {
                self.replace(1 + word_length(name), b"_");
            }
            _ => return false,
        }
        true
    }

    fn take_mysql_command(&mut self) -> bool {
        let word = &self.rest[..word_length(self.rest)];
        let is_it = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        if !MYSQL_COMMANDS.split_whitespace().any(is_it) {
            return false;
        }
        if is_it("delimiter") {
            let line = self.take(line_length(self.rest));
            let delimiter = line
                .fields_with(char::is_whitespace)
                .nth(1)
                .unwrap_or_default();
            let is_plain = delimiter.find_byteset(b"'\"`\\").is_none();
            if is_plain && (1..=MAX_DELIMITER).contains(&delimiter.len()) {
                self.delimiter = delimiter;
            } else {
                self.give_up();
            }
        } else {
            self.command(self.mysql_command_length());
        }
        true
    }

    fn mysql_command_length(&self) -> usize {
        let ends =
            |at: &usize| self.rest[*at] == b'\n' || self.rest[*at..].starts_with(self.delimiter);
        (1..self.rest.len()).find(ends).unwrap_or(self.rest.len())
    }

    fn take_mysql(&mut self) -> bool {
        match self.rest {
            [b'\\', b'g' | b'G' | b'c', ..] => {
                self.end_statement();
                self.take(2);
            }
            [b'\\', b'N', ..] => self.replace(2, b" NULL "),
            // The first line of a dump by MariaDB.
            rest if rest.starts_with(SANDBOX_MODE) => self.replace(SANDBOX_MODE.len(), b" "),
            [b'\\', b'W' | b'w', ..] => self.replace(2, b" "),
            [b'\\', ..] => self.command(self.mysql_command_length()),
            [b'/', b'*', b'!', version @ ..] | [b'/', b'*', b'M', b'!', version @ ..] => {
                let digits = version.iter().take_while(|byte| byte.is_ascii_digit());
                self.is_in_versioned_comment = true;
                self.replace(self.rest.len() - version.len() + digits.count(), b" ");
            }
            [b'*', b'/', ..] if self.is_in_versioned_comment => {
                self.is_in_versioned_comment = false;
                self.replace(2, b" ");
            }
            _ => return self.statement.is_empty() && self.take_mysql_command(),
        }
        true
    }

    /// sqlite3 and sqlcmd also end a statement at a line that holds only `go` or `/`.
    fn take_separator_line(&mut self) -> bool {
        if !self.is_line_start || !matches!(self.rest, [b'g' | b'G' | b'/', ..]) {
            return false;
        }
        let line = &self.rest[..line_length(self.rest)];
        let is_separator =
            line.trim_ascii().eq_ignore_ascii_case(b"go") || line.trim_ascii() == b"/";
        if is_separator {
            self.end_statement();
            self.take(line.len());
        }
        is_separator
    }

    fn take_sqlite(&mut self) -> bool {
        match self.rest {
            [b'.', ..] if self.statement.is_empty() => self.command(line_length(self.rest)),
            [b'#', ..] if self.statement.is_empty() && self.is_line_start => {
                self.take(line_length(self.rest));
            }
            _ => return self.take_separator_line(),
        }
        true
    }

    fn take_sql(&mut self) {
        match quoting::span(self.dialect, self.rest) {
            Some(Span::Comment(length)) => self.replace(length, b" "),
            Some(Span::String(length)) => self.replace(length, b"'' "),
            Some(Span::Name(length)) => {
                let quote = if self.dialect == Dialect::Mysql {
                    "`"
                } else {
                    "\""
                }
                .as_bytes();
                let plain = |byte: &u8| if is_word_byte(*byte) { *byte } else { b'_' };
                let name: Vec<u8> = self.rest[1..length - 1].iter().map(plain).collect();
                self.replace(length, &[quote, &name, quote].concat());
            }
            Some(Span::Open) => self.give_up(),
            None => {
                // A delimiter such as `$$` may follow a word with no blank between.
                let is_in_word = |at: &usize| {
                    is_word_byte(self.rest[*at]) && !self.rest[*at..].starts_with(self.delimiter)
                };
                self.copy((0..self.rest.len()).take_while(is_in_word).count().max(1));
            }
        }
    }

    fn take_next(&mut self) {
        if self.rest.starts_with(self.delimiter) {
            self.take(self.delimiter.len());
            return self.end_statement();
        }
        // Under another delimiter the server still runs what semicolons separate. A routine's body is judged as if it ran.
        if self.rest.starts_with(b";") {
            self.take(1);
            return self.end_statement();
        }
        let is_taken = match self.dialect {
            Dialect::Postgresql => self.take_psql(),
            Dialect::Mysql => self.take_mysql(),
            Dialect::Sqlite => self.take_sqlite(),
            Dialect::Generic | Dialect::Other => self.take_separator_line(),
        };
        if !is_taken {
            self.take_sql();
        }
    }
}

/// Each piece with the line on which it starts.
pub fn split(dialect: Dialect, script: &[u8]) -> Vec<(usize, Piece)> {
    let mut splitter = Splitter {
        dialect,
        rest: script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script),
        line: 1,
        is_line_start: true,
        delimiter: b";",
        is_in_versioned_comment: false,
        statement: Vec::new(),
        statement_line: 1,
        pieces: Vec::new(),
    };
    // Clients differ in what they skip after a zero byte.
    if script.contains(&0) {
        splitter.give_up();
    }
    while !splitter.rest.is_empty() {
        splitter.take_next();
    }
    splitter.end_statement();
    splitter.pieces
}
