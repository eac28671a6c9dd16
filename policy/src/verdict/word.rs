//! Paths and arguments, which in shell text may still hold wildcards.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use warden_protocol::text;

use crate::glob;
use crate::shell::{DOWNLOADED, UNKNOWN};

/// How much of a path a verdict's text shows, in bytes.
pub(super) const MAX_SHOWN_PATH: usize = 1024;

/// Replaces the shell reader's marks for text that it does not know.
pub(super) fn unmarked(word: &[u8]) -> Vec<u8> {
    word.replace(UNKNOWN, "…").replace(DOWNLOADED, "<download>")
}

/// A path from a command, as text for people.
pub(crate) fn shown(path: &[u8]) -> String {
    text::shortened(text::visible(unmarked(path)), MAX_SHOWN_PATH)
}

/// A path or an argument. Only shell text that has yet to run gives anything but `Exact`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Word {
    Exact(BString),
    /// A glob that the shell will expand.
    Glob(BString),
    /// A glob with a `*` wherever the shell will put in text that is not known yet.
    Incomplete {
        pattern: BString,
        written: BString,
    },
}

impl Word {
    pub fn exact(&self) -> Option<&BString> {
        match self {
            Self::Exact(bytes) => Some(bytes),
            Self::Glob(_) | Self::Incomplete { .. } => None,
        }
    }

    /// As it stood in the command.
    pub(super) fn written(&self) -> BString {
        match self {
            Self::Exact(written) | Self::Incomplete { written, .. } => written.clone(),
            Self::Glob(pattern) => glob::unescape(pattern).into(),
        }
    }

    /// Whether it can stand for this working folder. After `cd "$(…)"` that may be anywhere.
    pub(super) fn matches_folder(&self, folder: &[u8]) -> bool {
        self.matches_argument(folder)
    }

    /// Whether it can stand for this path. No wildcard crosses a slash.
    pub fn matches_path(&self, path: &[u8]) -> bool {
        match self {
            Self::Exact(bytes) => bytes == path,
            Self::Glob(pattern) | Self::Incomplete { pattern, .. } => {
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
            Self::Incomplete { pattern, .. } => glob::matches_word(pattern, argument),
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
pub(super) fn expands_to(words: &[Word], arguments: &[Word]) -> bool {
    // `reached[n]`: the words so far can account for the first n arguments.
    let mut reached = vec![false; arguments.len() + 1];
    reached[0] = true;
    for word in words {
        let may_repeat = word.exact().is_none();
        let may_vanish = matches!(word, Word::Incomplete { pattern, .. } if pattern == "*");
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

    pub(super) fn widen(&self, word: &mut Word) {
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
            Word::Incomplete {
                pattern,
                written: text.clone(),
            }
        } else {
            Word::Glob(pattern)
        };
    }
}
