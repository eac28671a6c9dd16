//! The built-in layer: policy files like any other, compiled into the program.

use std::sync::OnceLock;

use toml::Spanned;
use warden_protocol::{Context, Layer, Profile, Source};

use crate::format::harness::Harness;
use crate::format::{Document, Error};

macro_rules! fragments {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../builtin/", $name, ".toml")))),*]
    };
}

/// Where two rules are equally strict, the one in the earlier fragment gives the reason.
const FRAGMENTS: &[(&str, &str)] = &fragments! {
    "base" "privilege" "devices" "deletion" "git" "git-commands" "publishing" "remote" "cloud" "databases" "containers"
    "persistence" "credentials" "downloads" "shell" "wrappers" "rust" "node" "python" "go" "java" "zig"
    "ruby" "php" "dotnet" "dart" "haskell" "julia" "bazel" "terraform" "tex"
};

/// These apply only where they are chosen.
const HARNESSES: &[(&str, &str)] =
    &fragments! { "claude" "codex" "gemini" "openclaw" "opencode" "copilot" "aider" };

fn all() -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    FRAGMENTS.iter().chain(HARNESSES)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(name, _)| *name)
}

pub fn harnesses() -> impl Iterator<Item = &'static str> {
    HARNESSES.iter().map(|(name, _)| *name)
}

/// The harness whose profile is in force.
pub fn harness_of(context: &Context) -> Option<&str> {
    match context.profile.as_ref()? {
        Profile::Builtin(name) => harnesses().find(|harness| harness == name),
        Profile::Harness { name, .. } => Some(name),
        Profile::File(_) => None,
    }
}

/// The `[harness]` table of a built-in profile.
pub fn harness(name: &str) -> Option<&'static Harness> {
    let (name, text) = HARNESSES.iter().find(|(known, _)| *known == name)?;
    let document = document(&Source::new(Layer::Builtin, source_name(name), *text)).ok()?;
    document.harness.as_ref().map(Spanned::get_ref)
}

pub(crate) fn source_name(name: &str) -> String {
    format!("builtin/{}.toml", name.to_lowercase())
}

/// Those that always apply, and the harnesses' that are among the `chosen` source names.
pub(crate) fn sources(chosen: &[String]) -> impl Iterator<Item = Source> {
    let harnesses = HARNESSES
        .iter()
        .filter(|(name, _)| chosen.contains(&source_name(name)));
    FRAGMENTS
        .iter()
        .chain(harnesses)
        .map(|(name, text)| Source::new(Layer::Builtin, source_name(name), *text))
}

/// Whether a fragment has rules for places. The others matter only to whoever judges a command.
pub(crate) fn has_places(source: &Source) -> bool {
    source.text.contains("\n[files]") || source.text.contains("\n[network]")
}

/// One of [`sources`], parsed when it is first needed.
pub(crate) fn document(source: &Source) -> Result<&'static Document, Error> {
    const COUNT: usize = FRAGMENTS.len() + HARNESSES.len();
    static PARSED: [OnceLock<Result<Document, Error>>; COUNT] = [const { OnceLock::new() }; COUNT];
    let own = source
        .name
        .trim_start_matches("builtin/")
        .trim_end_matches(".toml");
    let (parsed, _) = PARSED
        .iter()
        .zip(names())
        .find(|(_, name)| *name == own)
        .ok_or_else(|| Error::at(source, 0, "it is not built in"))?;
    parsed
        .get_or_init(|| Document::parse(source))
        .as_ref()
        .map_err(Error::clone)
}

/// Parses the fragments now, for a gate that has time before its run begins.
pub fn prepare() -> Result<(), Error> {
    sources(&[]).try_for_each(|source| document(&source).map(drop))
}

/// The toolchains' fragments, each with the files that mark a project as using it.
pub fn toolchains() -> impl Iterator<Item = (&'static str, &'static [String])> {
    let markers = sources(&[]).map(|source| document(&source).map(|found| &found.markers[..]));
    names()
        .zip(markers)
        .filter_map(|(name, markers)| Some((name, markers.ok().filter(|all| !all.is_empty())?)))
}

/// The name by which people know a run's agent: its harness, or else its command.
pub fn agent_of(context: &Context) -> Option<String> {
    let command = || {
        context
            .command
            .first()
            .map(|program| warden_protocol::text::visible(crate::paths::name(program)))
    };
    harness_of(context).map(String::from).or_else(command)
}
