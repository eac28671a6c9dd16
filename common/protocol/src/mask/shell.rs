//! Splits text into commands and words much as a shell would, and remembers where each byte came from.
//!
//! It takes any text: a script that was cut short, SQL, JSON or a sentence. The text may have been escaped for
//! display, so `\n` ends a line as a real line break does.

use std::ops::Range;

use super::scan::is_among;

/// These hand their arguments to a shell, so quotes around them do not keep a command from running.
const EVALUATORS: &str = "eval ssh watch parallel";

pub fn is_syntax(character: char) -> bool {
    character.is_ascii_whitespace()
        || matches!(
            character,
            ';' | '&' | '|' | '<' | '>' | '(' | ')' | '$' | '`' | '\'' | '"' | '\\'
        )
}

#[derive(Default)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// For each byte of `text`, its place in the source.
    pub origins: Vec<usize>,
    /// What lies between each pair of its quotes, in the source.
    pub quotations: Vec<Range<usize>>,
    /// Whether another shell will read it again.
    pub is_evaluated: bool,
}

impl Word {
    pub fn is_quoted(&self) -> bool {
        !self.quotations.is_empty()
    }

    /// The name of the program, if the word is one.
    pub fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    fn push(&mut self, character: char, at: usize) {
        self.text.push(character);
        self.origins.extend(at..at + character.len_utf8());
    }

    /// Takes the quotation whose content is `range` of `source`.
    fn push_quotation(&mut self, source: &str, range: Range<usize>, quote: Quote) {
        let mut characters = source[range.clone()].char_indices().peekable();
        while let Some((offset, character)) = characters.next() {
            let escaped = characters.next_if(|(_, next)| character == '\\' && quote.escapes(*next));
            let (offset, character) = escaped.unwrap_or((offset, character));
            self.push(character, range.start + offset);
        }
        self.quotations.push(range);
    }
}

#[derive(Default)]
pub struct Command {
    pub words: Vec<Word>,
    /// The files that its output goes to.
    pub outputs: Vec<Word>,
    /// What follows `<` or `<<<`.
    pub inputs: Vec<Word>,
    pub has_here_string: bool,
    /// Whether the command before it is piped into it.
    pub is_piped: bool,
}

impl Command {
    /// The words that may hold text of their own, such as a script.
    pub fn texts(&self) -> impl Iterator<Item = &Word> {
        self.words.iter().chain(&self.inputs)
    }

    /// The name of its program, past `sudo`.
    pub fn program(&self) -> &str {
        self.words
            .iter()
            .map(Word::program)
            .find(|name| *name != "sudo")
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
enum Quote {
    Single,
    Double,
    /// `$'...'`
    Dollar,
}

impl Quote {
    fn opening(text: &str) -> Option<(Self, usize)> {
        match text.as_bytes() {
            [b'\'', ..] => Some((Self::Single, 1)),
            [b'"', ..] => Some((Self::Double, 1)),
            [b'$', b'\'', ..] => Some((Self::Dollar, 2)),
            _ => None,
        }
    }

    fn escapes(self, character: char) -> bool {
        match self {
            Self::Single => false,
            Self::Double => matches!(character, '"' | '\\' | '$' | '`'),
            Self::Dollar => matches!(character, '\'' | '"' | '\\'),
        }
    }

    /// The length of `content` up to the closing quote.
    fn length(self, content: &str) -> Option<usize> {
        let closing = if matches!(self, Self::Double) {
            '"'
        } else {
            '\''
        };
        let mut characters = content.char_indices().peekable();
        while let Some((offset, character)) = characters.next() {
            if character == closing {
                return Some(offset);
            }
            characters.next_if(|(_, next)| character == '\\' && self.escapes(*next));
        }
        None
    }
}

/// Reads the word that starts at `at`. Returns it, and where it ends.
fn read_word(source: &str, mut at: usize) -> (Word, usize) {
    let mut word = Word::default();
    while let Some(character) = source[at..].chars().next() {
        let rest = &source[at..];
        if let Some((quote, opening)) = Quote::opening(rest)
            && let Some(length) = quote.length(&rest[opening..])
        {
            word.push_quotation(source, at + opening..at + opening + length, quote);
            at += opening + length + 1;
        } else if separator(rest).is_some() {
            break;
        } else if let Some(escaped) = rest.strip_prefix('\\').and_then(|rest| rest.chars().next()) {
            word.push(escaped, at + 1);
            at += 1 + escaped.len_utf8();
        } else {
            word.push(character, at);
            at += character.len_utf8();
        }
    }
    (word, at)
}

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Space,
    End,
    Pipe,
    Output,
    Input,
    HereString,
}

/// What `text` starts with, and its length, unless that is part of a word.
fn separator(text: &str) -> Option<(Separator, usize)> {
    Some(match text.as_bytes() {
        [b'\\', b'\\', b'n', ..] => (Separator::Space, 3),
        [b'\\', b'\n' | b't' | b'r', ..] => (Separator::Space, 2),
        [b' ' | b'\t' | b'\r', ..] => (Separator::Space, 1),
        [b'\\', b'n', ..] | [b'|', b'|', ..] => (Separator::End, 2),
        [b'\n' | b';' | b'&' | b'(' | b')' | b'`', ..] => (Separator::End, 1),
        [b'|', ..] => (Separator::Pipe, 1),
        [b'<', b'<', b'<', ..] => (Separator::HereString, 3),
        [b'<', ..] => (Separator::Input, 1),
        [b'>', b'&', ..] => (Separator::Output, 2),
        [b'>', ..] => (Separator::Output, 1),
        _ => return None,
    })
}

pub fn split(source: &str) -> Vec<Command> {
    let mut commands = Vec::new();
    let mut command = Command::default();
    let mut redirection = None;
    let mut is_evaluated = false;
    let mut at = 0;
    while at < source.len() {
        if let Some((separator, length)) = separator(&source[at..]) {
            match separator {
                Separator::Space => {}
                Separator::End | Separator::Pipe => {
                    let next = Command {
                        is_piped: separator == Separator::Pipe,
                        ..Command::default()
                    };
                    commands.push(std::mem::replace(&mut command, next));
                    redirection = None;
                    is_evaluated = false;
                }
                // `<password>` and `->` redirect nothing.
                Separator::Output
                    if source[..at]
                        .ends_with(|last: char| last.is_alphabetic() || "-=".contains(last)) =>
                {
                    redirection = Some(Separator::Input);
                }
                _ => redirection = Some(separator),
            }
            command.has_here_string |= separator == Separator::HereString;
            at += length;
            continue;
        }
        let (mut word, end) = read_word(source, at);
        at = end;
        word.is_evaluated = is_evaluated;
        let is_descriptor = is_among(&word.text, "1 2") && source[at..].starts_with('>');
        match redirection.take() {
            Some(Separator::Output) => command.outputs.push(word),
            Some(_) => command.inputs.push(word),
            None if is_descriptor => {}
            None => {
                is_evaluated |= is_among(word.program(), EVALUATORS);
                command.words.push(word);
            }
        }
    }
    commands.push(command);
    commands
}
