//! What a verdict is about, as exact values. An earlier yes is matched against these, never against a card's text.

use std::collections::HashMap;
use std::net::IpAddr;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::hosts::Endpoint;
use crate::shell::UNKNOWN;
use crate::{Access, glob};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// Something that no earlier yes is matched against.
    #[default]
    Other,
    File {
        path: Word,
        access: Access,
    },
    /// A folder and all that is in it.
    Folder {
        path: BString,
        access: Access,
    },
    Command {
        words: Vec<Word>,
        folder: Word,
    },
    Socket(BString),
    Host(Endpoint),
    /// Where a host's name has turned out to lead.
    Address {
        to: Endpoint,
        address: IpAddr,
    },
    Request {
        to: Endpoint,
        method: String,
        path: String,
    },
}

/// A path or an argument. Only shell text that has yet to run gives anything but `Exact`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Word {
    Exact(BString),
    /// A glob that the shell will expand.
    Glob(BString),
    /// A glob with a `*` wherever the shell will put in text that is not known yet.
    Incomplete(BString),
}

impl Word {
    pub fn exact(&self) -> Option<&BString> {
        match self {
            Self::Exact(bytes) => Some(bytes),
            Self::Glob(_) | Self::Incomplete(_) => None,
        }
    }

    /// Whether it can stand for this path. No wildcard crosses a slash.
    pub fn matches_path(&self, path: &[u8]) -> bool {
        match self {
            Self::Exact(bytes) => bytes == path,
            Self::Glob(pattern) | Self::Incomplete(pattern) => {
                let patterns: Vec<_> = pattern.split_str("/").collect();
                let names: Vec<_> = path.split_str("/").collect();
                patterns.len() == names.len()
                    && patterns
                        .into_iter()
                        .zip(names)
                        .all(|(pattern, name)| matches_name(pattern, name))
            }
        }
    }

    /// The folder that a shell lists to expand it.
    pub fn listed_folder(&self) -> Option<BString> {
        let Self::Glob(pattern) = self else {
            return None;
        };
        let (folder, _) = pattern[..glob::first_wildcard(pattern)?].rsplit_once_str("/")?;
        Some(glob::unescape(folder).into())
    }

    fn matches_argument(&self, argument: &[u8]) -> bool {
        match self {
            Self::Incomplete(pattern) => glob::matches_word(pattern, argument),
            Self::Exact(_) | Self::Glob(_) => self.matches_path(argument),
        }
    }
}

/// As in a shell: a wildcard matches no leading dot, and a glob that matches nothing stays as it is.
fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    let is_hidden = name.starts_with(b".") && !pattern.starts_with(b".");
    glob::unescape(pattern) == name || (!is_hidden && glob::matches_path(pattern, name))
}

/// Whether `words` can expand to `arguments`. One that is not exact may give several.
fn expands_to(words: &[Word], arguments: &[Word]) -> bool {
    // `reached[n]`: the words so far can account for the first n arguments.
    let mut reached = vec![false; arguments.len() + 1];
    reached[0] = true;
    for word in words {
        let may_repeat = word.exact().is_none();
        let may_vanish = matches!(word, Word::Incomplete(pattern) if pattern == "*");
        let mut next = if may_vanish {
            reached.clone()
        } else {
            vec![false; reached.len()]
        };
        for (index, argument) in arguments.iter().enumerate() {
            let is_next = reached[index] || (may_repeat && next[index]);
            if is_next
                && argument
                    .exact()
                    .is_some_and(|argument| word.matches_argument(argument))
            {
                next[index + 1] = true;
            }
        }
        if !next.contains(&true) {
            return false;
        }
        reached = next;
    }
    reached[arguments.len()]
}

impl Target {
    pub fn file(path: &[u8], access: Access) -> Self {
        Self::File {
            path: Word::Exact(path.into()),
            access,
        }
    }

    /// Whether `actual`, which a process is doing, is what this announced.
    pub fn includes(&self, actual: &Self) -> bool {
        match (self, actual) {
            (Self::Other, _) => false,
            (
                Self::File { path, access },
                Self::File {
                    path: Word::Exact(used),
                    access: wanted,
                },
            ) => (*access == Access::Write || *wanted == Access::Read) && path.matches_path(used),
            (
                Self::Command { words, folder },
                Self::Command {
                    words: arguments,
                    folder: Word::Exact(current),
                },
            ) => {
                let is_there = match folder {
                    // After `cd "$(…)"` it may be anywhere.
                    Word::Incomplete(_) => folder.matches_argument(current),
                    Word::Exact(_) | Word::Glob(_) => folder.matches_path(current),
                };
                is_there && (words == arguments || expands_to(words, arguments))
            }
            _ => self == actual,
        }
    }
}

/// The names in one shell text that have an unquoted wildcard, each with its glob.
#[derive(Default)]
pub(crate) struct Wildcards(HashMap<BString, BString>);

impl Wildcards {
    /// Takes note of a field, in which quoted text is still escaped.
    pub fn note(&mut self, field: &[u8]) {
        for name in field.split_str("/") {
            // Its braces have been expanded, so those that are left are plain text.
            if glob::first_wildcard(name).is_some_and(|at| name[at] != b'{') {
                self.0.insert(glob::unescape(name).into(), name.into());
            }
        }
    }

    fn widen(&self, word: &mut Word) {
        let Word::Exact(text) = word else { return };
        let is_incomplete = text.contains_str(UNKNOWN);
        if !is_incomplete
            && !text
                .split_str("/")
                .any(|name| self.0.contains_key(name.as_bstr()))
        {
            return;
        }
        let names = text
            .split_str("/")
            .map(|name| match self.0.get(name.as_bstr()) {
                Some(pattern) => pattern.to_vec(),
                None => glob::escape(name),
            });
        let pattern = bstr::join("/", names).replace(UNKNOWN, "*").into();
        *word = if is_incomplete {
            Word::Incomplete(pattern)
        } else {
            Word::Glob(pattern)
        };
    }

    /// Marks what the shell has yet to fill in.
    pub fn apply(&self, target: &mut Target) {
        match target {
            Target::File { path, .. } => self.widen(path),
            Target::Command { words, folder } => {
                for word in words.iter_mut().chain([folder]) {
                    self.widen(word);
                }
            }
            _ => {}
        }
    }
}
