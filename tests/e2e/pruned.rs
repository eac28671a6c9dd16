//! A run whose start the journal has pruned.

use crate::rig::{Rig, UNATTENDED, USER_POLICY};

const LONG: &str = "git checkout-index -f; for n in $(seq 500); do /bin/true $n; done";

fn small_journal() -> Rig {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[journal]\nmax_size = \"64KB\"\n");
    rig
}

#[test]
fn why_runs_and_audit_show_what_is_left_of_it() {
    let rig = small_journal();
    rig.sh(&format!("{UNATTENDED} sh -c '{LONG}; git reset --hard'"))
        .exits(126);
    assert!(rig.entries("--event run_start").is_empty());
    let run = rig.entries("--event run_end")[0]["run"]
        .as_str()
        .unwrap()
        .to_owned();
    // A later run elsewhere does not stand in for it.
    rig.sh("mkdir ~/other; cd ~/other; warden run -- true").ok();
    for why in ["warden why".to_owned(), format!("cd; warden why {run}")] {
        rig.sh(&why)
            .exits(0)
            .says(&run)
            .says("git reset --hard")
            .says("earlier refusals may be missing");
    }
    assert_eq!(rig.sh("warden why --json").json()["complete"], false);
    let listed = rig.sh("warden runs --all --json").json();
    assert!(
        listed[0]["id"] == run && listed[0]["exit_status"] == 126 && listed[1]["command"] == "true"
    );
    rig.sh(&format!("warden audit query --run {run}"))
        .exits(0)
        .says("is not in the journal");
}

#[test]
fn why_finds_it_while_it_lasts_and_claims_nothing_of_what_is_gone() {
    let rig = small_journal();
    let job = rig.start(&format!(
        "{UNATTENDED} sh -c '{LONG}; echo ready; exec sleep 1000'"
    ));
    job.expect("ready");
    let why = rig
        .sh("warden why")
        .exits(0)
        .says(rig.active_run()["id"].as_str().unwrap());
    assert!(
        why.stdout.contains("has no refusal") && !why.stdout.contains("refused nothing"),
        "{why:?}"
    );
}

#[test]
fn undo_does_not_take_an_earlier_run_for_it() {
    let rig = small_journal();
    rig.guarded("echo earlier > file").ok();
    rig.sh(&format!("{UNATTENDED} sh -c '{LONG}'")).ok();
    rig.sh("warden undo --yes").says("no saved change");
    assert_eq!(rig.read("file"), "earlier\n");
    rig.sh(&format!(
        "warden run --non-interactive --files kernel -- sh -c '{LONG}'"
    ))
    .ok();
    rig.sh("warden diff").exits(1).says("--files kernel");
    rig.sh(&format!("{UNATTENDED} sh -c 'echo later > file; {LONG}'"))
        .ok();
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.read("file"), "earlier\n");
}
