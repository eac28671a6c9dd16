//! The signing that git asks of `gpg` or `ssh-keygen`. warden does it outside the guard, for commits and tags alone.

use bstr::{BString, ByteSlice};
use warden_protocol::text;

use crate::{Facts, Policy, paths};

/// The largest commit or tag that is signed, in bytes.
pub const MAX_PAYLOAD: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub enum SignCall {
    /// The payload comes on standard input. The key is named as gpg takes it.
    OpenPgp { key: String },
    /// The payload is in `file`, and its signature goes beside that.
    Ssh { key: SshKey, file: BString },
}

#[derive(Clone, Debug)]
pub enum SshKey {
    File(BString),
    /// A public key whose private half is in the agent.
    Public(String),
}

/// A commit or a tag that has no signature yet.
#[derive(Debug, PartialEq)]
pub struct Signable {
    /// The objects that it refers to, each with its type.
    pub objects: Vec<(String, String)>,
    pub description: String,
}

/// The value of the next header, if it has this name.
fn take_header<'a>(headers: &mut &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (line, rest) = headers.split_once_str("\n")?;
    let value = line.strip_prefix(name.as_bytes())?.strip_prefix(b" ")?;
    *headers = rest;
    Some(value)
}

fn take_object(headers: &mut &[u8], name: &str) -> Option<String> {
    let value = take_header(headers, name)?;
    ([40, 64].contains(&value.len()) && value.iter().all(u8::is_ascii_hexdigit))
        .then(|| value.as_bstr().to_string())
}

/// `NAME <EMAIL> SECONDS ZONE`.
fn take_person(headers: &mut &[u8], name: &str) -> Option<()> {
    let (person, time) = take_header(headers, name)?.rsplit_once_str("> ")?;
    (person.contains(&b'<')
        && time
            .iter()
            .all(|byte| byte.is_ascii_digit() || b" +-".contains(byte)))
    .then_some(())
}

impl Signable {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (mut headers, message) =
            payload.split_at(payload.find("\n\n").filter(|_| !payload.contains(&0))? + 1);
        let title = text::visible(message.trim_ascii().lines().next().unwrap_or_default());
        let headers = &mut headers;
        if headers.starts_with(b"object ") {
            let object = take_object(headers, "object")?;
            let kind = take_header(headers, "type")?.as_bstr().to_string();
            let name = text::visible(take_header(headers, "tag")?);
            take_person(headers, "tagger")?;
            let description = format!("tag {name} of {}", &object[..12]);
            return headers.is_empty().then_some(Self {
                objects: vec![(object, kind)],
                description,
            });
        }
        let mut objects = vec![(take_object(headers, "tree")?, "tree".to_owned())];
        while headers.starts_with(b"parent ") {
            objects.push((take_object(headers, "parent")?, "commit".into()));
        }
        take_person(headers, "author")?;
        take_person(headers, "committer")?;
        let is_usual = |line: &[u8]| {
            ["encoding ", "mergetag ", " "]
                .iter()
                .any(|start| line.starts_with(start.as_bytes()))
        };
        headers.lines().all(is_usual).then_some(Self {
            objects,
            description: format!("commit \"{title}\""),
        })
    }
}

impl Policy {
    /// With no key in its settings, git names the committer.
    fn openpgp_key(&self, named: &[u8]) -> Option<String> {
        let identity = &self.context.git_identity;
        let by_address = || {
            identity
                .emails
                .iter()
                .map(|email| format!("<{email}>"))
                .find(|address| named.ends_with(address.as_bytes()))
        };
        identity
            .signing_keys
            .iter()
            .find(|key| named == key.as_bytes())
            .cloned()
            .or_else(by_address)
    }

    /// Git writes a key that its settings spell out to a temporary file.
    fn ssh_key(&self, file: &[u8], facts: &dyn Facts) -> Option<SshKey> {
        for key in &self.context.git_identity.signing_keys {
            let public = key.strip_prefix("key::").unwrap_or(key);
            if paths::expand_home(&self.context.home, key.as_bytes()) == file {
                let resolved = facts.real().unwrap_or(facts).resolve(file);
                let is_fixed = file.starts_with(b"/") && !self.is_open_to_change(&resolved);
                return is_fixed.then(|| SshKey::File(file.into()));
            }
            if public.contains(' ')
                && facts
                    .read(file)
                    .is_some_and(|content| content.trim_ascii() == public.as_bytes())
            {
                return Some(SshKey::Public(public.into()));
            }
        }
        None
    }

    /// What the program of this name is asked to sign with, if it is git that asks, for one of the owner's keys.
    pub fn sign_call(
        &self,
        name: &[u8],
        arguments: &[BString],
        facts: &dyn Facts,
    ) -> Option<SignCall> {
        let words: Vec<&[u8]> = arguments
            .iter()
            .map(|word| word.as_slice())
            .filter(|word| word != b"-U")
            .collect();
        match (name, &words[..]) {
            (b"gpg" | b"gpg2", [b"--status-fd=2", b"-bsau", key]) => Some(SignCall::OpenPgp {
                key: self.openpgp_key(key)?,
            }),
            (b"ssh-keygen", [b"-Y", b"sign", b"-n", b"git", b"-f", key, file]) => {
                Some(SignCall::Ssh {
                    key: self.ssh_key(key, facts)?,
                    file: (*file).into(),
                })
            }
            _ => None,
        }
    }

    /// Whether a program of this name may be one that warden runs outside the guard, for the run.
    pub fn may_act_for(&self, name: &[u8]) -> bool {
        matches!(name, b"ssh" | b"gpg" | b"gpg2" | b"ssh-keygen") && self.lends_identity()
    }

    /// An allowlist and a contract have only what they list.
    pub fn lends_identity(&self) -> bool {
        self.allowlist.is_none() && self.context.terms.is_none()
    }
}
