//! What a push that was allowed may do on its remote. It is checked against what git really sends.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use warden_protocol::{Decision, Kind, Layer, Risk, text};

use super::config::parse;
use super::intent::Push;
use super::refs::WorkTree;
use super::remotes::{self, is_url};
use crate::{Category, Facts, Policy, Subject, Verdict, paths};

/// How much of what git sends is read to find its updates, in bytes.
pub const MAX_UPDATES: usize = 128 << 10;
const LENGTH_DIGITS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushPermit {
    pub folder: BString,
    pub urls: Vec<String>,
    pub limit: PushLimit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PushLimit {
    None,
    /// It may neither force nor delete.
    Additions,
    /// The same, for these refs alone. One that is on the remote already must have been put there by a run.
    RunBranches(Vec<BString>),
}

/// One ref that a push sets. An absent side is a ref that does not exist.
#[derive(Debug, PartialEq)]
pub struct Update {
    pub old: Option<BString>,
    pub new: Option<BString>,
    pub name: BString,
}

#[derive(Debug, PartialEq)]
pub enum Updates {
    Complete(Vec<Update>),
    /// More is to come.
    Partial,
    Malformed,
}

impl Updates {
    /// Reads the start of what git sends to `git-receive-pack`. `gitprotocol-pack(5)` has the format.
    pub fn parse(mut sent: &[u8]) -> Self {
        let mut updates = Vec::new();
        loop {
            let Some(digits) = sent.get(..LENGTH_DIGITS) else {
                return Self::Partial;
            };
            let length = match usize::from_str_radix(&digits.to_str_lossy(), 16) {
                Ok(0) => return Self::Complete(updates),
                Ok(length)
                    if length > LENGTH_DIGITS && digits.iter().all(u8::is_ascii_hexdigit) =>
                {
                    length
                }
                _ => return Self::Malformed,
            };
            let Some(line) = sent.split_off(..length) else {
                return Self::Partial;
            };
            let command = line[LENGTH_DIGITS..]
                .split_str("\0")
                .next()
                .unwrap_or_default()
                .trim_ascii_end();
            let object = |name: &[u8]| {
                name.iter()
                    .any(|digit| *digit != b'0')
                    .then(|| BString::from(name))
            };
            let is_object =
                |name: &[u8]| name.len() >= 40 && name.iter().all(u8::is_ascii_hexdigit);
            match command.split_str(" ").collect::<Vec<_>>()[..] {
                [b"shallow", _] => {}
                [old, new, name] if is_object(old) && is_object(new) => updates.push(Update {
                    old: object(old),
                    new: object(new),
                    name: name.into(),
                }),
                _ => return Self::Malformed,
            }
        }
    }
}

impl Policy {
    /// The URLs that a push goes to, by the repository's settings as they are now.
    pub fn push_urls(&self, push: &Push, facts: &dyn Facts) -> Vec<String> {
        let remote = push
            .remote
            .as_ref()
            .map_or("origin".into(), BString::to_string);
        if is_url(&remote) {
            return vec![remote];
        }
        let config = WorkTree::around(&push.folder, facts)
            .and_then(|tree| facts.read(&paths::attach(&tree.shared, b"config")));
        let settings = config.and_then(|config| parse(&config)).unwrap_or_default();
        remotes::written(&settings, &format!("remote.{remote}.")).collect()
    }

    /// The refs that a push sets, if the policy lets them be pushed in case runs have made them.
    pub fn run_branches_of(&self, push: &Push, facts: &dyn Facts) -> Option<Vec<BString>> {
        self.pushes_run_branches
            .filter(|origin| self.may_grant(*origin))?;
        let is_known = self
            .push_urls(push, facts)
            .iter()
            .all(|url| self.context.git_remotes.contains(url));
        // To a folder, nothing could check what git really sends.
        if !is_known
            || self.push_urls(push, facts).is_empty()
            || !self.is_own_repository(&push.folder, facts)
        {
            return None;
        }
        let tree = WorkTree::around(&push.folder, facts)?;
        let names = push.branches.as_ref()?;
        let head = [BString::from("HEAD")];
        let full_name = |name: &BString| match name.as_slice() {
            b"HEAD" => tree.branch(facts),
            name => Some(
                [
                    b"refs/heads/",
                    name.strip_prefix(b"refs/heads/").unwrap_or(name),
                ]
                .concat()
                .into(),
            ),
        };
        if names.is_empty() { &head[..] } else { names }
            .iter()
            .map(full_name)
            .collect()
    }

    /// The objection to what a push turns out to send, where that is more than was allowed.
    pub fn object_to_update(&self, url: &str, update: Option<&Update>) -> Verdict {
        let what = match update {
            Some(Update {
                new: None, name, ..
            }) => format!("deleting {}", text::visible(name)),
            Some(Update {
                new: Some(new),
                name,
                ..
            }) => format!("setting {} to {new}", text::visible(name)),
            None => "sending what warden cannot read".into(),
        };
        let subject = Subject::other(Kind::Command, format!("{what} on {}", text::visible(url)));
        let reason = "the push overwrites, deletes or publishes more than its command showed";
        Verdict {
            risk: Risk::High,
            ..Verdict::new(Decision::Ask, subject, reason)
        }
    }
}

impl Verdict {
    /// Whether this is a built-in rule's question of this kind, which warden may be able to answer by itself.
    pub fn is_built_in_ask(&self, category: &Category) -> bool {
        self.decision == Decision::Ask
            && self.layer() == Some(Layer::Builtin)
            && self.category == *category
    }
}
