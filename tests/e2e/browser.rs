//! The phone app in real Chromium. The steps are in tests/browser, and run on a rig of their own.

use std::time::Duration;

use crate::rig::{Job, Rig};

const TIMEOUT: Duration = Duration::from_secs(300);

/// Gives what the script has printed.
fn run(script: &str) -> String {
    let rig = Rig::offline();
    let mut node = rig.command(
        0,
        &[],
        &format!(
            "exec node '{}/browser/{script}.js'",
            env!("CARGO_MANIFEST_DIR")
        ),
    );
    node.envs(
        std::env::vars().filter(|(name, _)| name == "WARDEN_SCREENSHOTS" || name == "WARDEN_NTFY"),
    );
    Job::start(node).finish_within(TIMEOUT).ok()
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

#[test]
fn through_a_relay_it_answers_two_machines_and_reads_a_review() {
    run("anywhere");
}

#[test]
fn a_bad_relay_gives_no_yes_and_loses_no_card() {
    run("bad-relay");
}

#[test]
fn the_inbox_reads_rightly_leads_to_unseen_cards_and_marks_old_state() {
    run("inbox");
}

#[test]
#[ignore = "A BENCHMARK: run scripts/test --test e2e -- --ignored --nocapture card_latency"]
fn card_latency() {
    println!("{}", run("latency"));
}
