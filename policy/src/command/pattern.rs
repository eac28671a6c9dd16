//! The `match` of a rule: a program, options in any order and spelling, and operands in order.

use std::collections::HashMap;
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use warden_protocol::Context;

use super::arguments::{Arguments, Flag, Operand, Syntaxes};
use super::view::View;
use crate::glob;
use crate::paths::{self, PathPattern};

/// Stands for any number of arguments.
const REST: &str = "**";

/// Doubt about an argument must never let a command through, so it is resolved by what a match leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Restricts,
    Permits,
}

/// Splits a pattern into globs. Quotes keep blanks in a word and make wildcards plain text.
pub fn words(written: &str) -> Result<Vec<BString>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<BString>, None);
    let mut bytes = written.bytes();
    while let Some(byte) = bytes.next() {
        let character = written
            .get(written.len() - bytes.len() - 1..)
            .and_then(|rest| rest.chars().next());
        if let Some(blank) =
            character.filter(|it| quote.is_none() && it.is_whitespace() && !it.is_ascii())
        {
            let number = u32::from(blank);
            return Err(format!(
                "U+{number:04X} only looks like a space; type a plain one, or put it in quotes"
            ));
        }
        match (byte, quote) {
            (_, Some(open)) if byte == open => quote = None,
            (_, Some(_)) => word.get_or_insert_default().extend(glob::escape(&[byte])),
            (b'\'' | b'"', None) => (quote, _) = (Some(byte), word.get_or_insert_default()),
            (b'\\', None) => word
                .get_or_insert_default()
                .extend(glob::escape(bytes.next().as_slice())),
            _ if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    match words.first() {
        _ if quote.is_some() => Err("a quote is not closed".into()),
        None => Err("the pattern is empty".into()),
        Some(first) if first == REST => Ok([vec!["*".into()], words].concat()),
        Some(_) => Ok(words),
    }
}

/// The word of a pattern that matches this one and no other.
pub fn quoted(word: &[u8]) -> Option<String> {
    let text = word.to_str().ok().filter(|text| !text.contains('\0'))?;
    let plain = !text.is_empty()
        && !text.starts_with("~/")
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-+=/.:@%^~".contains(&byte));
    if plain {
        return Some(text.to_owned());
    }
    // After a blank, `with_places` would take `~/` and its like for a folder.
    let escaped = text
        .replace('\'', r"'\''")
        .replace(" ~/", " ''~/")
        .replace(" $", " ''$");
    Some(format!("'{escaped}'"))
}

/// The pattern that matches these words and no others.
pub fn exact<'a>(words: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    Some(words.map(quoted).collect::<Option<Vec<_>>>()?.join(" "))
}

/// `written` with the folders in the place of `~/` and its like at the start of an argument, if it has any.
pub fn with_places(written: &str, context: &Context) -> Option<String> {
    let put_in = |text: String, (token, place): (&str, &BString)| {
        Some(text.replace(&format!(" {token}"), &format!(" {}/", quoted(place)?)))
    };
    paths::places(context)
        .try_fold(written.to_owned(), put_in)
        .filter(|text| text != written && words(text).is_ok())
}

#[derive(Debug)]
pub struct Pattern {
    arguments: Arguments,
    /// Whether it has `**`, and so admits options that it does not name.
    open: bool,
    /// Whether it has no wildcard at all.
    pub is_exact: bool,
    /// Whether it names its program and says something of the arguments.
    pub is_specific: bool,
}

impl Pattern {
    /// Reads the words after the program's as that program would. Braces around options give several patterns.
    fn compile(words: &[BString], program: &[u8], syntaxes: &Syntaxes) -> Vec<Self> {
        let mut variants: Vec<Vec<BString>> = vec![Vec::new()];
        for word in words.iter().skip(1) {
            let is_options = word.starts_with(b"{-") || word.starts_with(b"-");
            let choices = if is_options && variants.len() < 256 {
                glob::alternatives(word)
            } else {
                vec![word.to_vec()]
            };
            let extended = |words: &Vec<BString>| {
                choices
                    .iter()
                    .map(|choice| [&words[..], &[choice.as_bstr().into()]].concat())
                    .collect::<Vec<_>>()
            };
            variants = variants.iter().flat_map(extended).collect();
        }
        let open = words.iter().any(|word| word == REST);
        let is_exact = words
            .iter()
            .all(|word| glob::first_wildcard(word).is_none());
        let names_program = words
            .first()
            .is_some_and(|first| glob::first_wildcard(first).is_none());
        let is_specific = is_exact
            || (names_program
                && words
                    .iter()
                    .skip(1)
                    .any(|word| !word.iter().all(|&byte| byte == b'*')));
        let compile = |words: &Vec<BString>| {
            // `**` is no operand of the program's: it must neither end its options nor be a value.
            let (mut arguments, mut from) = (syntaxes.read(program, &without_rest(words)), 0);
            for (position, _) in words.iter().enumerate().filter(|(_, word)| *word == REST) {
                let before = syntaxes
                    .read(program, &without_rest(&words[..position]))
                    .operands
                    .len();
                let at = (before + from).min(arguments.operands.len());
                arguments.operands.insert(
                    at,
                    Operand {
                        text: REST.into(),
                        after: None,
                    },
                );
                from += 1;
            }
            if words.ends_with(&["--".into(), REST.into()]) {
                arguments.flags.push(Flag {
                    name: "--".into(),
                    value: None,
                    described: true,
                });
            }
            Self {
                arguments,
                open,
                is_exact,
                is_specific,
            }
        };
        variants.iter().map(compile).collect()
    }

    fn has_flag(wanted: &Flag, given: &Arguments, role: Role) -> bool {
        given.flags.iter().any(|flag| {
            let abbreviates = !flag.described
                && flag.name.len() > 2
                && flag.name.starts_with(b"--")
                && wanted.name.starts_with(&flag.name);
            let following = given
                .operands
                .iter()
                .filter(|operand| operand.after.as_ref() == Some(&flag.name));
            let mut values = flag
                .value
                .iter()
                .chain(following.map(|operand| &operand.text));
            (glob::matches_word(&wanted.name, &flag.name)
                || (role == Role::Restricts && abbreviates))
                && wanted
                    .value
                    .as_ref()
                    .is_none_or(|wanted| values.any(|value| glob::matches_word(wanted, value)))
        })
    }

    fn admits(&self, flag: &Flag) -> bool {
        self.arguments.flags.iter().any(|wanted| {
            let same_value = match (&wanted.value, &flag.value) {
                (Some(wanted), Some(value)) => glob::matches_word(wanted, value),
                (wanted, value) => wanted.is_none() && value.is_none(),
            };
            same_value && glob::matches_word(&wanted.name, &flag.name)
        })
    }

    fn matches(&self, given: &Arguments, role: Role) -> bool {
        if !self
            .arguments
            .flags
            .iter()
            .all(|wanted| Self::has_flag(wanted, given, role))
            || (role == Role::Permits
                && !self.open
                && !given.flags.iter().all(|flag| self.admits(flag)))
        {
            return false;
        }
        // `reached[n]`: the pattern so far can account for the first n operands.
        let mut reached = vec![false; given.operands.len() + 1];
        reached[0] = true;
        let skip_values = |reached: &mut Vec<bool>| {
            for (index, operand) in given.operands.iter().enumerate() {
                reached[index + 1] |=
                    reached[index] && role == Role::Restricts && operand.after.is_some();
            }
        };
        for wanted in &self.arguments.operands {
            skip_values(&mut reached);
            let Some(first) = reached.iter().position(|&is| is) else {
                return false;
            };
            if wanted.text == REST {
                reached[first..].fill(true);
                continue;
            }
            let as_value = |flag: &Flag| {
                wanted.after.as_ref() == Some(&flag.name)
                    && flag
                        .value
                        .as_ref()
                        .is_some_and(|value| glob::matches_word(&wanted.text, value))
            };
            let was_attached = given.flags.iter().any(as_value);
            for (index, operand) in given.operands.iter().enumerate().rev() {
                reached[index + 1] = (reached[index + 1] && was_attached)
                    || (reached[index] && glob::matches_word(&wanted.text, &operand.text));
            }
            reached[0] &= was_attached;
        }
        skip_values(&mut reached);
        reached.last() == Some(&true)
    }
}

fn without_rest(words: &[BString]) -> Vec<BString> {
    words.iter().filter(|word| *word != REST).cloned().collect()
}

/// What matching needs besides the pattern and the command.
#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub syntaxes: &'a Syntaxes,
    pub context: &'a Context,
}

impl Matcher<'_> {
    fn names(&self, program: &[u8], view: &View<'_>) -> bool {
        if !program.contains(&b'/') {
            let same = |name: &Vec<u8>| self.syntaxes.canonical(name) == view.canonical;
            return glob::matches_word(program, view.name)
                || glob::alternatives(program).iter().any(same);
        }
        let Some(path) = view.path else { return false };
        let folders = self.context.workspace.iter().chain([&view.folder]);
        match PathPattern::expand(&program.to_str_lossy(), self.context) {
            Ok(patterns) => patterns.iter().any(|pattern| pattern.matches(path)),
            Err(_) => folders.into_iter().any(|folder| {
                glob::matches_path(&paths::join(&glob::escape(folder), program), path)
            }),
        }
    }

    fn first_match(&self, words: &[BString], view: &View<'_>, role: Role) -> Option<Pattern> {
        words.first().filter(|program| self.names(program, view))?;
        Pattern::compile(words, view.canonical, self.syntaxes)
            .into_iter()
            .find(|pattern| pattern.matches(&view.arguments, role))
    }

    /// Whether one of these exceptions applies.
    pub fn excepts(&self, exceptions: &[String], view: &View<'_>) -> bool {
        let mut all = exceptions.iter().filter_map(|written| words(written).ok());
        all.any(|words| self.first_match(&words, view, Role::Permits).is_some())
    }
}

#[derive(Default)]
struct Bucket {
    written: Vec<(usize, Role, String)>,
    compiled: OnceLock<Vec<(usize, Role, Pattern)>>,
}

/// Finds the items whose patterns match a command. A program's patterns are compiled when it first runs.
#[derive(Default)]
pub struct Index {
    named: HashMap<BString, Bucket>,
    others: Vec<(usize, Role, Vec<BString>)>,
}

/// A matching item, and whether the pattern that matched was exact, and specific.
pub type Match = (usize, bool, bool);

impl Index {
    pub fn add(
        &mut self,
        item: usize,
        role: Role,
        written: &str,
        syntaxes: &Syntaxes,
    ) -> Result<(), String> {
        let first = written.split_ascii_whitespace().next().unwrap_or_default();
        if first.is_empty() || first.contains(['*', '?', '[', '/', '\'', '"', '\\']) {
            self.others.push((item, role, words(written)?));
            return Ok(());
        }
        for name in glob::alternatives(first.as_bytes()) {
            self.named
                .entry(syntaxes.canonical(&name).into())
                .or_default()
                .written
                .push((item, role, written.into()));
        }
        Ok(())
    }

    pub fn names(&self, canonical: &[u8]) -> bool {
        self.named.contains_key(canonical.as_bstr())
    }

    /// Whether a restricting pattern among the `wanted` could match a program of this name, wherever it lies.
    pub fn may_restrict(
        &self,
        view: &View<'_>,
        matcher: Matcher<'_>,
        wanted: impl Fn(usize) -> bool,
    ) -> bool {
        let may_name = |program: &BString| program.contains(&b'/') || matcher.names(program, view);
        let mut others = self
            .others
            .iter()
            .filter(|(item, role, _)| *role == Role::Restricts && wanted(*item));
        self.names(view.canonical) || others.any(|(.., words)| words.first().is_none_or(may_name))
    }

    /// Whether a pattern among the `wanted` is about a program of this name in particular.
    pub fn has_named(
        &self,
        view: &View<'_>,
        matcher: Matcher<'_>,
        wanted: impl Fn(usize) -> bool,
    ) -> bool {
        let bucket = self.named.get(view.canonical.as_bstr());
        let names = |program: &BString| {
            program != "*" && (matcher.names(program, view) || paths::name(program) == view.name)
        };
        bucket.is_some_and(|bucket| bucket.written.iter().any(|(item, ..)| wanted(*item)))
            || self
                .others
                .iter()
                .any(|(item, _, words)| wanted(*item) && words.first().is_some_and(names))
    }

    /// The matches among the items that are `wanted`, in the order of the items.
    pub fn find(
        &self,
        view: &View<'_>,
        matcher: Matcher<'_>,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<Match> {
        let mut found = Vec::new();
        if let Some(bucket) = self.named.get(view.canonical.as_bstr()) {
            let compile = |(item, role, written): &(usize, Role, String)| {
                let patterns = Pattern::compile(
                    &words(written).unwrap_or_default(),
                    view.canonical,
                    matcher.syntaxes,
                );
                patterns
                    .into_iter()
                    .map(|pattern| (*item, *role, pattern))
                    .collect::<Vec<_>>()
            };
            let compiled = bucket
                .compiled
                .get_or_init(|| bucket.written.iter().flat_map(compile).collect());
            let matching = compiled.iter().filter(|(item, role, pattern)| {
                wanted(*item) && pattern.matches(&view.arguments, *role)
            });
            found.extend(
                matching.map(|(item, _, pattern)| (*item, pattern.is_exact, pattern.is_specific)),
            );
        }
        for (item, role, words) in self.others.iter().filter(|(item, ..)| wanted(*item)) {
            found.extend(
                matcher
                    .first_match(words, view, *role)
                    .map(|pattern| (*item, pattern.is_exact, pattern.is_specific)),
            );
        }
        found.sort_by_key(|&(item, exact, specific)| (item, !exact, !specific));
        found.dedup_by_key(|(item, ..)| *item);
        found
    }
}
