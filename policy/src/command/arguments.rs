//! Sorts a program's arguments into options and operands, as the program itself would.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};

use crate::format::Program;
use crate::glob;

#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    /// The first spelling that the program's description gives, else as written.
    pub name: BString,
    pub value: Option<BString>,
    pub described: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub text: BString,
    /// An option that is not described and came just before, so that this may be its value.
    pub after: Option<BString>,
}

#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub flags: Vec<Flag>,
    pub operands: Vec<Operand>,
    /// The folders that options changed to, in order.
    pub folders: Vec<BString>,
}

impl Arguments {
    /// The values of every use of an option.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a BString> {
        self.flags
            .iter()
            .filter(move |flag| flag.name == name)
            .filter_map(|flag| flag.value.as_ref())
    }
}

/// The descriptions of programs and their subcommands.
#[derive(Default)]
pub struct Syntaxes {
    programs: Vec<Program>,
    by_name: HashMap<BString, usize>,
    aliases: HashMap<BString, BString>,
    alias_globs: Vec<(BString, BString)>,
}

impl Syntaxes {
    pub fn add(&mut self, program: &Program) {
        for name in program
            .name
            .iter()
            .flat_map(|name| glob::alternatives(name.as_bytes()))
        {
            self.by_name
                .entry(name.into())
                .or_insert(self.programs.len());
        }
        for (alias, name) in program
            .aliases
            .iter()
            .zip(program.name.first().into_iter().cycle())
        {
            let pair = (alias.as_str().into(), name.as_str().into());
            match glob::first_wildcard(alias.as_bytes()) {
                Some(_) => self.alias_globs.push(pair),
                None => _ = self.aliases.entry(pair.0).or_insert(pair.1),
            }
        }
        self.programs.push(program.clone());
    }

    pub fn describes(&self, name: &[u8]) -> bool {
        self.by_name.contains_key(name.as_bstr()) || self.canonical(name) != name
    }

    pub fn canonical<'a>(&'a self, name: &'a [u8]) -> &'a [u8] {
        let by_glob = || {
            self.alias_globs
                .iter()
                .find(|(alias, _)| glob::matches_path(alias, name))
                .map(|(_, name)| name)
        };
        self.aliases
            .get(name.as_bstr())
            .or_else(by_glob)
            .map_or(name, |canonical| canonical)
    }

    fn get(&self, name: &[u8]) -> Option<&Program> {
        self.programs.get(*self.by_name.get(name.as_bstr())?)
    }

    /// Reads `words` for the program with the canonical name `program`.
    pub fn read(&self, program: &[u8], words: &[BString]) -> Arguments {
        let programs = self.get(program).into_iter().collect();
        let mut reader = Reader {
            programs,
            words,
            found: Arguments::default(),
            undecided: None,
            stopped: false,
            undone: HashMap::new(),
        };
        let mut subcommand = BString::from(program);
        if let Some(letters) = words
            .first()
            .filter(|first| reader.any(|program| program.bundled) && !first.starts_with(b"-"))
        {
            reader.words = &words[1..];
            letters
                .iter()
                .for_each(|&letter| _ = reader.option(&[b'-', letter], None));
        }
        while let Some(word) = reader.words.split_off_first() {
            if !reader.stopped && reader.options(word) {
                continue;
            }
            reader.found.operands.push(Operand {
                text: word.clone(),
                after: reader.undecided.take(),
            });
            let count = reader.found.operands.len();
            if count <= 3 {
                subcommand.extend([b" ", word.as_bytes()].concat());
                reader.programs.extend(self.get(&subcommand));
            }
            reader.stopped |= reader.any(|program| program.stop == Some(count));
        }
        let (
            Reader {
                mut found, undone, ..
            },
            mut place,
        ) = (reader, 0);
        found.flags.retain(|flag| {
            place += 1;
            undone
                .get(&flag.name)
                .is_none_or(|taken_back| place > *taken_back)
        });
        found
    }
}

/// Where an option's value stands.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    None,
    /// In the same word, or else in the next.
    Required,
    /// In the same word, if it has one, as for mysql's `-p`.
    Attached,
}

/// An option's spellings, and its value.
fn split_description(option: &str) -> (&str, Value) {
    if let Some(spellings) = option.strip_suffix("=?") {
        return (spellings, Value::Attached);
    }
    match option.strip_suffix('=') {
        Some(spellings) => (spellings, Value::Required),
        None => (option, Value::None),
    }
}

struct Reader<'a> {
    /// The program, then the subcommands seen so far.
    programs: Vec<&'a Program>,
    words: &'a [BString],
    found: Arguments,
    undecided: Option<BString>,
    stopped: bool,
    /// Each option that was taken back, and how many had been read by then.
    undone: HashMap<BString, usize>,
}

impl<'a> Reader<'a> {
    fn any(&self, test: impl Fn(&Program) -> bool) -> bool {
        self.programs.iter().any(|program| test(program))
    }

    /// The described option that `written` spells, in full or as the start of just one long name.
    fn describe(&self, written: &[u8]) -> Option<(&'a str, Value)> {
        let leading = self
            .programs
            .first()
            .filter(|_| self.found.operands.is_empty())
            .map(|program| &program.leading);
        let lists = self
            .programs
            .iter()
            .rev()
            .map(|program| &program.options)
            .chain(leading);
        let options = lists.flat_map(|list| list.split_ascii_whitespace());
        let spellings = |option: &'a str| split_description(option).0.split('|').map(str::as_bytes);
        let spells = |option: &&'a str| {
            spellings(option).any(|spelling| {
                spelling == written || (spelling == b"+*" && written.starts_with(b"+"))
            })
        };
        let option = options.clone().find(spells).or_else(|| {
            let mut begun = options
                .filter(|option| spellings(option).any(|spelling| spelling.starts_with(written)));
            begun.next().filter(|_| {
                written.len() > 2 && written.starts_with(b"--") && begun.next().is_none()
            })
        })?;
        let (spellings, value) = split_description(option);
        Some((spellings.split('|').next()?, value))
    }

    /// Records one option. Returns whether it takes a value.
    fn option(&mut self, written: &[u8], attached: Option<&[u8]>) -> bool {
        let described = self.describe(written);
        let takes_value = described.is_some_and(|(_, value)| value == Value::Required);
        let name = BString::from(described.map_or(written, |(name, _)| name.as_bytes()));
        let next = || {
            if takes_value {
                self.words.split_off_first().cloned()
            } else {
                None
            }
        };
        let value = attached.map(BString::from).or_else(next);

        // `--no-x` and `--x=false` take back an earlier `--x`.
        let is_off = !takes_value
            && attached.is_some_and(|value| [&b"false"[..], b"0", b"no", b"none"].contains(&value));
        let negated = written
            .strip_prefix(b"--no-")
            .and_then(|rest| self.describe(&[b"--", rest].concat()));
        if let Some(undone) = if is_off {
            Some(name.as_bytes())
        } else {
            negated.map(|(name, _)| name.as_bytes())
        } {
            self.undone.insert(undone.into(), self.found.flags.len());
        }
        if self.any(|program| program.chdir.as_ref().is_some_and(|chdir| name == *chdir))
            && takes_value
        {
            match (
                self.found.folders.last_mut(),
                value.as_ref().map(|value| value.as_slice()),
            ) {
                (Some(last), Some(step @ [first, ..]))
                    if !last.is_empty() && !b"/\0".contains(first) =>
                {
                    last.extend(b"/".iter().chain(step))
                }
                _ => self.found.folders.extend(value.clone()),
            }
        }
        self.stopped |= self.any(|program| program.stop_after.iter().any(|last| name == *last));
        self.undecided = (described.is_none() && value.is_none()).then(|| name.clone());
        let name = if is_off {
            [b"--no", name.as_bytes()].concat().into()
        } else {
            name
        };
        self.found.flags.push(Flag {
            name,
            value,
            described: described.is_some(),
        });
        takes_value
    }

    /// Records the options in `word`. Returns false if it is an operand.
    fn options(&mut self, word: &[u8]) -> bool {
        let (name, attached) = word
            .split_once_str("=")
            .map_or((word, None), |(name, value)| (name, Some(value)));
        match word {
            b"--" => {
                (self.stopped, self.undecided) = (true, None);
                let mark = Flag {
                    name: word.into(),
                    value: None,
                    described: true,
                };
                self.found
                    .flags
                    .extend((!self.words.is_empty()).then_some(mark));
            }
            [b'-', b'-', ..] if self.any(|program| program.single_dash) => {
                _ = self.option(&name[1..], attached)
            }
            [b'-', b'-', ..] => _ = self.option(name, attached),
            [b'-', _, _, ..]
                if self.any(|program| program.single_dash)
                    || (name.len() > 2 && self.describe(name).is_some()) =>
            {
                self.option(name, attached);
            }
            [b'-', letters @ ..] if !letters.is_empty() => {
                let mut seen = [0u8; 256];
                for (index, &letter) in letters.iter().enumerate() {
                    let (rest, count) = (&letters[index + 1..], &mut seen[usize::from(letter)]);
                    // Past `-vvvv`, one more of the same letter says nothing.
                    *count = count.saturating_add(1);
                    if *count > 4 && !rest.starts_with(b"=") {
                        continue;
                    }
                    let takes_rest = rest.starts_with(b"=")
                        || self
                            .describe(&[b'-', letter])
                            .is_some_and(|(_, value)| value != Value::None);
                    let value = Some(rest.strip_prefix(b"=").unwrap_or(rest))
                        .filter(|_| takes_rest && !rest.is_empty());
                    if self.option(&[b'-', letter], value) || takes_rest {
                        break;
                    }
                }
            }
            [b'+', _, ..] if self.describe(name).is_some() => _ = self.option(name, None),
            _ => return false,
        }
        true
    }
}
