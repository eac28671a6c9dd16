//! Every fuzz target, in one program so that it is linked once. `WARDEN_FUZZ` names the one to run.
//!
//! A target fails by a panic, by a broken assertion, or by passing libFuzzer's limits on time and memory.
#![no_main]
#![allow(
    clippy::unwrap_used,
    reason = "a panic is how a target reports a finding"
)]

mod commands;
mod definitions;
mod fixture;
mod git;
mod journal;
mod network;
mod policies;
mod text;

use std::sync::LazyLock;

type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 12] = [
    ("shell", commands::shell),
    ("exec", commands::exec),
    ("paths", policies::paths),
    ("policy", policies::policy),
    ("edit", policies::edit),
    ("hosts", network::hosts),
    ("proxy", network::proxy),
    ("gitconfig", git::config),
    ("gitindex", git::index),
    ("text", text::text),
    ("journal", journal::journal),
    ("definitions", definitions::definitions),
];

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let chosen = std::env::var("WARDEN_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == chosen);
    assert!(
        found.is_some(),
        "set WARDEN_FUZZ to one of {:?}",
        TARGETS.map(|(name, _)| name)
    );
    found.unwrap().1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN(input));
