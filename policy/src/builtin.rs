//! The built-in layer: policy files like any other, compiled into the program.

use warden_protocol::{Layer, Source};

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

pub(crate) fn sources() -> impl Iterator<Item = Source> {
    let source = |(name, text): &(&str, &str)| Source {
        layer: Layer::Builtin,
        name: source_name(name),
        text: (*text).into(),
        trusted: true,
    };
    FRAGMENTS.iter().map(source)
}
