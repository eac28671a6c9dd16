//! A policy file as it is written. `docs/policy.md` is the reference.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use toml::Spanned;
use warden_protocol::{Decision, Risk, Source, Way, places, text};

/// The version of the format that this release reads and writes.
pub const VERSION: u32 = 1;
/// The longest policy file, in bytes.
pub const MAX_SIZE: usize = 4 << 20;

pub type Text = Spanned<String>;

/// A mistake in a policy file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub cause: String,
}

pub(crate) fn line_at(source: &Source, offset: usize) -> usize {
    source.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

impl Error {
    pub fn at(source: &Source, offset: usize, cause: impl AsRef<str>) -> Self {
        Self {
            file: source.name.clone(),
            line: line_at(source, offset),
            cause: text::visible(cause.as_ref()),
        }
    }
}

/// One string or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<String>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a string or a list of strings")
            }

            fn visit_str<E>(self, word: &str) -> Result<Self::Value, E> {
                Ok(vec![word.into()])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, words: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(words))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

impl std::ops::Deref for Words {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub version: Option<Spanned<u32>>,
    pub include: Vec<Text>,
    pub mode: Option<Spanned<Mode>>,
    pub locked: Option<Spanned<bool>>,
    /// The programs whose presence shows that this fragment's toolchain is installed.
    pub detect: Vec<String>,
    /// The files whose presence shows that a project uses it.
    pub markers: Vec<String>,
    pub files: Files,
    pub command: Vec<Spanned<Command>>,
    pub program: Vec<Spanned<Program>>,
    pub effect: Vec<Spanned<Effect>>,
    pub content: Vec<Spanned<Content>>,
    pub tools: Tools,
    pub network: Network,
    pub credential: Vec<Spanned<Credential>>,
    pub environment: Environment,
    pub process: Process,
    pub approval: Approval,
    pub journal: Journal,
    pub undo: Option<Spanned<Undo>>,
    pub limits: Option<Spanned<Limits>>,
    pub learn: Option<Spanned<Learn>>,
}

/// A `zones.toml`. Each zone has the keys of a policy file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Zones {
    version: Option<Spanned<u32>>,
    #[serde(alias = "zones")]
    pub zone: BTreeMap<String, Document>,
}

/// What the system allows of learn mode.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Learn {
    pub allowed: Option<bool>,
    pub keep_denials: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[serde(alias = "Guard", alias = "GUARD")]
    Guard,
    #[serde(alias = "Allowlist", alias = "ALLOWLIST")]
    Allowlist,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub read: Vec<Text>,
    pub write: Vec<Text>,
    /// Like `write`, and a command may also delete whole trees here.
    pub scratch: Vec<Text>,
    /// Like `read`, for each file that holds no credential.
    pub settings: Vec<Text>,
    pub ask: Vec<Text>,
    /// Reading asks.
    pub secret: Vec<Text>,
    /// Deleting by command counts as deleting the workspace.
    pub keep: Vec<Text>,
    /// What would ask here, for want of a grant, is refused with no card.
    pub mute: Vec<Text>,
    /// Undo does not save these.
    pub unsaved: Vec<Text>,
    pub deny: Vec<Text>,
    /// A harness's own credentials: open to its run, and denied to a command or a tool that names them.
    pub sign_in: Vec<Text>,
    /// Secrets that the harness itself tries to load as it starts. It is refused them with no card.
    pub autoload: Vec<Text>,
}

/// Protected files of JSON or TOML that a harness rewrites in ordinary work, and the keys that matter in them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Content {
    pub files: Vec<Text>,
    /// A change to one of these asks.
    pub ask: Words,
    /// Where this is given, so does a change to any key but these.
    pub free: Option<Words>,
}

/// The tools of a harness whose effects warden does not know.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub allow: Vec<Text>,
    pub deny: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    #[serde(default, rename = "match")]
    pub patterns: Words,
    pub regex: Option<String>,
    pub verdict: Decision,
    pub reason: Option<String>,
    #[serde(default)]
    pub risk: Risk,
    pub category: Option<String>,
    pub covers: Option<Vec<String>>,
    #[serde(default)]
    pub unless: Words,
    #[serde(default)]
    pub unless_parent: Words,
    /// A regular expression that an argument or the standard input must match.
    pub text: Option<String>,
    #[serde(default)]
    pub when: Vec<Condition>,
    /// The folders in which the rule applies.
    #[serde(default, rename = "in")]
    pub folders: Words,
    #[serde(default)]
    pub locked: bool,
}

/// Something about a command that its words alone do not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    DeletesOutside,
    DeletesWorkspace,
    DeletesUnknown,
    RunsDownload,
    /// An operand after the first names a file, and no branch.
    NamesFile,
    /// Its folder is no cache, and no scratch folder that the run made.
    InLastingFolder,
    /// It is in no run, or an operand is not a URL whose requests the run's proxy judges one by one.
    Uninspected,
    /// It is in no run.
    Unguarded,
}

impl Condition {
    /// Whether it can hold for a program that no `[[effect]]` describes.
    pub(crate) fn needs_no_effect(&self) -> bool {
        matches!(self, Self::NamesFile | Self::InLastingFolder | Self::Uninspected | Self::Unguarded)
    }
}

/// How a program reads its arguments.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    /// Programs, or a program and its subcommand.
    pub name: Words,
    /// Other names of the first program. These may be globs.
    pub aliases: Words,
    /// Separated by spaces: the spellings of one option joined by `|`, and `=` if it takes a value.
    pub options: String,
    /// Options that count only before the first operand.
    pub leading: String,
    /// `-name` is one long option, as in Go programs.
    pub single_dash: bool,
    /// The first argument is options even without a dash, as in `tar xf`.
    pub bundled: bool,
    /// From this operand on, nothing is an option.
    pub stop: Option<usize>,
    /// After one of these, nothing is an option.
    pub stop_after: Words,
    /// The option that changes the folder.
    pub chdir: Option<String>,
}

/// What a command does with its arguments. Each list holds selectors, such as `2..` or `-o`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Effect {
    #[serde(rename = "match")]
    pub patterns: Words,
    pub unless: Words,
    pub reads: Words,
    pub writes: Words,
    pub deletes: Words,
    /// Folders that it goes through, and may read nothing of.
    pub walks: Words,
    /// What it reads, writes or deletes includes everything beneath.
    pub recursive: bool,
    /// A command that it starts.
    pub runs: Words,
    /// A command that the same process carries out.
    pub becomes: Words,
    /// Shell text that it runs.
    pub shell: Words,
    pub shell_file: Words,
    /// Code in another language that it runs.
    pub code: Words,
    pub code_file: Words,
    /// Addresses that it connects to.
    pub fetches: Words,
    /// Where it puts content that nobody has read.
    pub downloads: Words,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub deny: Vec<Text>,
    pub mute: Vec<Text>,
    pub tcp: Vec<Text>,
    pub sockets: Vec<Text>,
    pub http: Vec<Spanned<Http>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub host: String,
    pub requests: Option<Vec<Text>>,
    #[serde(default)]
    pub deny: Vec<Text>,
}

/// A secret that the proxy puts into one header, for one host.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub host: String,
    pub header: String,
    /// The variable in which the run gets a placeholder. It is also the source, unless one is named.
    pub env: Option<String>,
    pub file: Option<String>,
    pub systemd: Option<String>,
    pub format: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    pub pass: Vec<Text>,
    pub withhold: Vec<Text>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    pub trace: Option<Spanned<Decision>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    #[serde(deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    pub approvers: Option<Spanned<Vec<Approver>>>,
}

/// Someone who may say yes to a card.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Approver {
    Way(Way),
    User(String),
    Group(String),
}

impl TryFrom<String> for Approver {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let (kind, name) = written.split_once(':').unwrap_or((&written, ""));
        match (kind.trim().to_lowercase().as_str(), name.trim()) {
            ("terminal", "") => Ok(Self::Way(Way::Terminal)),
            ("owner", "") => Ok(Self::Way(Way::Owner)),
            ("device", "") => Ok(Self::Way(Way::Device)),
            ("user", name) if !name.is_empty() => Ok(Self::User(name.into())),
            ("group", name) if !name.is_empty() => Ok(Self::Group(name.into())),
            _ => Err(format!(
                "`{written}` is no approver; write terminal, owner, device, group:NAME or user:NAME"
            )),
        }
    }
}

impl fmt::Display for Approver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Way(way) => out.write_str(&text::name_of(way)),
            Self::User(name) => write!(out, "user:{name}"),
            Self::Group(name) => write!(out, "group:{name}"),
        }
    }
}

/// What each user may take of the service.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub runs: Option<NonZeroUsize>,
    pub connections: Option<NonZeroUsize>,
    pub cards: Option<NonZeroUsize>,
    /// Bytes a day.
    #[serde(deserialize_with = "size")]
    pub journal: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    #[serde(deserialize_with = "size")]
    pub max_size: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Undo {
    #[serde(deserialize_with = "size")]
    pub max_size: Option<u64>,
    #[serde(deserialize_with = "age")]
    pub max_age: Option<Duration>,
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let age = humantime::parse_duration(&String::deserialize(deserializer)?.to_lowercase());
    age.map(Some).map_err(|_| de::Error::custom("an age is a time such as \"14d\""))
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let duration = humantime::parse_duration(&String::deserialize(deserializer)?.to_lowercase()).ok();
    let sensible = duration.filter(|duration| (1..=7 * 24 * 3600).contains(&duration.as_secs()));
    sensible.map(Some).ok_or_else(|| de::Error::custom("a timeout is from \"1s\" to \"7d\", such as \"10m\""))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let size =
        String::deserialize(deserializer)?.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    let sensible = size.filter(|&size| size >= 64_000);
    sensible.map(Some).ok_or_else(|| de::Error::custom("a size is \"64KB\" or more, such as \"256MB\""))
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        candidates.map(|candidate| (strsim::jaro_winkler(&word.to_lowercase(), candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`", and adds a suggestion.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(word) = quoted.next().filter(|_| message.starts_with("unknown ")) else { return message.into() };
    let what = if message.starts_with("unknown field") { "key" } else { "value" };
    let known: Vec<&str> = quoted.filter(|known| !known.contains(char::is_uppercase)).collect();
    match nearest(word, known.iter().copied()) {
        Some(suggestion) => format!("unknown {what} `{word}`; did you mean `{suggestion}`?"),
        None => format!("unknown {what} `{word}`; expected one of: {}", known.join(", ")),
    }
}

/// Reads any of warden's TOML files. An error names the line, and suggests the key that was meant.
pub fn parse<T: de::DeserializeOwned>(source: &Source) -> Result<T, Error> {
    if source.text.len() > MAX_SIZE {
        return Err(Error::at(source, 0, format!("a policy file may hold at most {MAX_SIZE} bytes")));
    }
    toml::from_str(&source.text).map_err(|error: toml::de::Error| {
        Error::at(source, error.span().map_or(0, |span| span.start), with_suggestion(error.message().trim()))
    })
}

fn check_version(source: &Source, version: Option<&Spanned<u32>>) -> Result<(), Error> {
    version.filter(|version| *version.get_ref() != VERSION).map_or(Ok(()), |version| {
        let cause = format!("this warden reads policy version {VERSION}, not {}", version.get_ref());
        Err(Error::at(source, version.span().start, cause))
    })
}

impl Zones {
    pub fn parse(source: &Source) -> Result<Self, Error> {
        let zones: Self = parse(source)?;
        check_version(source, zones.version.as_ref()).map(|()| zones)
    }
}

impl Document {
    pub fn parse(source: &Source) -> Result<Self, Error> {
        let document =
            match source.zone.as_ref().filter(|_| source.name.rsplit('/').next() == Some(places::ZONES)) {
                Some(zone) => Zones::parse(source)?.zone.remove(zone).unwrap_or_default(),
                None => parse::<Self>(source)?,
            };
        check_version(source, document.version.as_ref()).map(|()| document)
    }
}
