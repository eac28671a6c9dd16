//! The built-in layer: policy files like any other, compiled into the program.

use std::sync::OnceLock;

use warden_protocol::{Layer, Source};

use crate::format::{Document, Error};

macro_rules! fragments {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../builtin/", $name, ".toml")))),*]
    };
}

/// Where two rules are equally strict, the one in the earlier fragment gives the reason.
const FRAGMENTS: &[(&str, &str)] = &fragments! {
    "base" "privilege" "devices" "deletion" "git" "git-commands" "publishing" "remote" "cloud" "databases" "containers"
    "persistence" "credentials" "downloads" "shell" "wrappers" "rust" "node" "python" "go" "java"
};

pub fn names() -> impl Iterator<Item = &'static str> {
    FRAGMENTS.iter().map(|(name, _)| *name)
}

pub(crate) fn source_name(name: &str) -> String {
    format!("builtin/{}.toml", name.to_lowercase())
}

pub(crate) fn sources() -> impl Iterator<Item = Source> {
    FRAGMENTS.iter().map(|(name, text)| Source::new(Layer::Builtin, source_name(name), *text))
}

/// Whether a fragment has rules for places. The others matter only to whoever judges a command.
pub(crate) fn has_places(source: &Source) -> bool {
    source.text.contains("\n[files]") || source.text.contains("\n[network]")
}

/// The fragment at `index` of [`sources`], parsed when it is first needed.
pub(crate) fn document(index: usize, source: &Source) -> Result<&'static Document, Error> {
    static PARSED: [OnceLock<Result<Document, Error>>; FRAGMENTS.len()] =
        [const { OnceLock::new() }; FRAGMENTS.len()];
    PARSED[index].get_or_init(|| Document::parse(source)).as_ref().map_err(Error::clone)
}

/// Parses every fragment now, for a gate that has time before its run begins.
pub fn prepare() -> Result<(), Error> {
    sources().enumerate().try_for_each(|(index, source)| document(index, &source).map(drop))
}

/// The toolchains' fragments, each with the files that mark a project as using it.
pub fn toolchains() -> impl Iterator<Item = (&'static str, &'static [String])> {
    let markers =
        sources().enumerate().map(|(index, source)| document(index, &source).map(|found| &found.markers[..]));
    names()
        .zip(markers)
        .filter_map(|(name, markers)| Some((name, markers.ok().filter(|all| !all.is_empty())?)))
}
