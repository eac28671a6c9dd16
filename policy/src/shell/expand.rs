//! Turns words into the arguments that a shell would pass, as far as they can be known.

use bstr::{BString, ByteSlice};

use super::evaluate::Shell;
use super::syntax::{Part, Word, is_assignment};
use super::world::World;
use super::{Stream, UNKNOWN, size_of_words};
use crate::glob;

/// The most work for one `${name%…}`, which tries its pattern at each cut. Past it, the result is unknown.
const MAX_TRIMMING: usize = 1 << 21;

/// Collects fields. Quoted text is kept escaped, so that braces are expanded only where bare.
#[derive(Default)]
struct Fields {
    done: Vec<Vec<u8>>,
    current: Option<Vec<u8>>,
}

impl Fields {
    fn bare(&mut self, text: &[u8]) {
        self.current.get_or_insert_default().extend_from_slice(text);
    }

    fn literal(&mut self, text: &[u8]) {
        self.bare(&glob::escape(text));
    }

    fn end(&mut self) {
        self.done.extend(self.current.take());
    }

    /// Adds the values of an expansion. An unquoted one is split at blanks.
    fn values(&mut self, values: &[BString], split: bool) {
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                self.end();
            }
            if !split {
                self.literal(value);
                continue;
            }
            for (index, piece) in value.split(u8::is_ascii_whitespace).enumerate() {
                if index > 0 {
                    self.end();
                }
                if !piece.is_empty() {
                    self.literal(piece);
                }
            }
        }
    }
}

/// Removes the shortest or longest end of `value` that matches, as `${name%…}` and `${name#…}` do.
fn trimmed(value: &[u8], operator: &[u8], pattern: &[u8]) -> BString {
    let (suffix, longest) = (operator.starts_with(b"%"), operator.len() == 2);
    let cuts = (0..=value.len()).map(|cut| {
        if suffix == longest {
            cut
        } else {
            value.len() - cut
        }
    });
    let mut halves = cuts
        .map(|cut| value.split_at(cut))
        .map(|(a, b)| if suffix { (a, b) } else { (b, a) });
    halves
        .find(|(_, removed)| glob::matches_word(pattern, removed))
        .map_or(value, |(kept, _)| kept)
        .into()
}

impl Shell<'_> {
    /// The arguments that `word` becomes.
    pub(super) fn fields(
        &mut self,
        word: &Word,
        world: &mut World,
        input: &Stream,
    ) -> Vec<BString> {
        let fields = self.expand(word, world, input, !is_assignment(word));
        let mut arguments = Vec::new();
        for field in fields.iter().flat_map(|field| glob::alternatives(field)) {
            if !self.judge.spend(field.len() + 16) {
                break;
            }
            self.judge.note_wildcards(&field);
            arguments.push(glob::unescape(&field).into());
        }
        arguments
    }

    /// `word` as one string, as in a here-document.
    pub(super) fn string(&mut self, word: &Word, world: &mut World, input: &Stream) -> BString {
        let text = self.expand(word, world, input, false).join(&b' ');
        self.judge.spend(text.len());
        glob::unescape(&text).into()
    }

    fn expand(
        &mut self,
        word: &Word,
        world: &mut World,
        input: &Stream,
        split: bool,
    ) -> Vec<Vec<u8>> {
        let mut fields = Fields::default();
        for (index, part) in word.iter().enumerate() {
            if !self.judge.spend(1) {
                break;
            }
            match part {
                Part::Text {
                    bytes,
                    quoted: true,
                } => fields.literal(bytes),
                Part::Text {
                    bytes,
                    quoted: false,
                } if index == 0 => self.leading(bytes, word, world, &mut fields),
                Part::Text {
                    bytes,
                    quoted: false,
                } => fields.bare(bytes),
                Part::Parameter {
                    name,
                    operator,
                    argument,
                    quoted,
                } => {
                    let argument = self.string(argument, world, input);
                    let values = self.parameter(name, operator, argument, world);
                    self.judge.spend(size_of_words(&values));
                    fields.values(&values, split && !quoted);
                }
                Part::Output { command, quoted } => {
                    let output = self.subshell(command, world, input);
                    self.judge.spend(output.size());
                    fields.values(&output.values(), split && !quoted);
                }
                Part::Process { command, consumes } => {
                    let output = self.subshell(
                        command,
                        world,
                        if *consumes { input } else { &Stream::Unknown },
                    );
                    fields.literal(&self.judge.pipe_with(&output));
                }
                Part::Arithmetic(expression) => {
                    self.string(expression, world, input);
                    fields.literal(b"0");
                }
                // The items stay apart behind a line end, which `assign` splits at.
                Part::Array(items) => {
                    let items: Vec<_> = items
                        .iter()
                        .flat_map(|item| self.fields(item, world, input))
                        .collect();
                    fields.literal(&[b"\0A", &bstr::join("\n", items)[..]].concat());
                }
            }
        }
        fields.end();
        fields.done
    }

    /// The first text of a word, where a tilde stands for a folder. So it does after `NAME=`.
    fn leading(&self, bytes: &[u8], word: &Word, world: &World, fields: &mut Fields) {
        let start = if is_assignment(word) {
            bytes.find_byte(b'=').map_or(0, |at| at + 1)
        } else {
            0
        };
        let (before, text) = bytes.split_at(start);
        fields.bare(before);
        let Some(text) = text.strip_prefix(b"~") else {
            return fields.bare(text);
        };
        let (user, rest) = text.split_at(text.find_byte(b'/').unwrap_or(text.len()));
        let home = self
            .variable("HOME", world)
            .and_then(|home| home.into_iter().next())
            .unwrap_or_default();
        fields.literal(&match user {
            b"" => home,
            b"+" => world.folder.clone(),
            b"-" => world.previous.clone(),
            b"root" => "/root".into(),
            _ if home.rsplit_str("/").next() == Some(user) => home,
            _ => [b"/home/", user].concat().into(),
        });
        fields.bare(rest);
    }

    pub(super) fn variable(&self, name: &str, world: &World) -> Option<Vec<BString>> {
        let context = self.judge.context();
        let one = |value: &BString| Some(vec![value.clone()]);
        match (world.variables.get(name), name) {
            (Some(values), _) => Some(values.clone()),
            (_, "@" | "*") => Some(world.arguments.get(1..).unwrap_or_default().to_vec()),
            (_, "PWD") => one(&world.folder),
            (_, "OLDPWD") => one(&world.previous),
            (_, "HOME") => one(&context.home),
            (_, "TMPDIR") => one(&context.tmpdir),
            (_, "$" | "?" | "!" | "#" | "RANDOM") => one(&"0".into()),
            _ => match name.parse::<usize>() {
                Ok(position) => world.arguments.get(position).and_then(one),
                Err(_) if self.judge.is_secret(name) => None,
                Err(_) => context.variables.get(name).and_then(one),
            },
        }
    }

    fn parameter(
        &mut self,
        name: &str,
        operator: &[u8],
        argument: BString,
        world: &mut World,
    ) -> Vec<BString> {
        let value = self.variable(name, world);
        self.judge.spend(size_of_words(value.iter().flatten()) / 8);
        let is_set = value
            .as_ref()
            .is_some_and(|values| values.iter().any(|value| !value.is_empty()));
        match (operator, value) {
            (b":-" | b"-", _) if !is_set => vec![argument],
            (b":=" | b"=", _) if !is_set => world
                .variables
                .entry(name.into())
                .or_insert(vec![argument])
                .clone(),
            (b":+" | b"+", _) => vec![argument],
            (b"%" | b"%%" | b"#" | b"##", Some(values)) => {
                let each = (argument.len() + 1).saturating_mul(glob::choices(&argument));
                let work =
                    |value: &BString| each.saturating_mul((value.len() + 4).saturating_pow(2) / 16);
                let mut trim = |value: &BString| match work(value) <= MAX_TRIMMING
                    && self.judge.spend(work(value))
                {
                    true => trimmed(value, operator, &argument),
                    false => UNKNOWN.into(),
                };
                values.iter().map(&mut trim).collect()
            }
            (b"" | b":-" | b"-" | b":=" | b"=" | b":?" | b"?", Some(values)) => values,
            // A substitution within the value is taken to leave it in the same folder.
            (b"other", Some(values))
                if argument.starts_with(b"/") || argument.starts_with(b"[") =>
            {
                values
            }
            _ => vec![UNKNOWN.into()],
        }
    }
}
