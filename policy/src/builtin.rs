//! The built-in layer: policy files like any other, compiled into the program.

use warden_protocol::{Layer, Source};

use crate::format::{Document, Error};

macro_rules! fragments {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../builtin/", $name, ".toml")))),*]
    };
}

/// Where two rules are equally strict, the one in the earlier fragment gives the reason.
const FRAGMENTS: &[(&str, &str)] = &fragments! {
    "base" "privilege" "devices" "deletion" "git" "publishing" "remote" "cloud" "databases" "containers"
    "persistence" "credentials" "downloads" "shell" "wrappers" "rust" "node" "python" "go" "java"
};

pub fn names() -> impl Iterator<Item = &'static str> {
    FRAGMENTS.iter().map(|(name, _)| *name)
}

pub(crate) fn source_name(name: &str) -> String {
    format!("builtin/{}.toml", name.to_lowercase())
}

/// The fragments, parsed. A gate does this ahead of its run.
pub struct Builtin(pub(crate) Vec<(Source, Document)>);

impl Builtin {
    pub fn parse() -> Result<Self, Error> {
        let parse = |(name, text): &(&str, &str)| {
            let source = Source { layer: Layer::Builtin, name: source_name(name), text: (*text).into(), trusted: true };
            Document::parse(&source).map(|document| (source, document))
        };
        FRAGMENTS.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}
