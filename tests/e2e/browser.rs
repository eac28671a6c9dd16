//! The phone app in real Chromium. The steps are in tests/browser, and run on a rig of their own.

use crate::rig::{Job, Rig};

fn run(script: &str) {
    let rig = Rig::offline();
    let mut node = rig.command(
        0,
        &[],
        &format!(
            "exec node '{}/browser/{script}.js'",
            env!("CARGO_MANIFEST_DIR")
        ),
    );
    node.envs(std::env::vars().filter(|(name, _)| name == "WARDEN_SCREENSHOTS"));
    Job::start(node).finish().exits(0);
}

#[test]
fn pairs_approves_denies_and_is_refused_after_revocation() {
    run("answers");
}

#[test]
fn shows_hostile_text_as_text_and_believes_only_signatures() {
    run("distrust");
}

#[test]
fn installs_opens_offline_and_shows_a_push_message() {
    run("installed");
}

#[test]
fn no_tap_lands_on_a_card_that_the_owner_has_not_seen() {
    run("taps");
}
