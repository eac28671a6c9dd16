//! Undo where the owner, or another run, works in the same workspace at the same time.

use std::time::Duration;

use crate::rig::{Job, Rig};

/// Has the owner do `meanwhile` between two halves of a run, once the gate has had time to look at the first.
fn beside(rig: &Rig, first: &str, meanwhile: &str, second: &str) {
    let job = waiting(rig, first, second);
    std::thread::sleep(Duration::from_secs(3));
    rig.sh(&format!("{meanwhile} && touch ~/proceed")).ok();
    job.finish().exits(0);
}

fn waiting(rig: &Rig, first: &str, second: &str) -> Job {
    let script = format!("{first}; echo started; until [ -e ~/proceed ]; do sleep 0.05; done; {second}");
    let job = rig.start_guarded("", &script);
    job.expect("started");
    job
}

#[test]
fn what_the_owner_edits_while_the_run_goes_on_is_not_overwritten() {
    let rig = Rig::new();
    beside(
        &rig,
        "for name in appended replaced between alone gone; do echo agent > $name; done; rm gone",
        "echo owner | tee -a appended between gone && sed -i s/agent/owner/ replaced",
        "echo agent >> between; echo agent >> alone",
    );
    let edited = rig.sh("warden undo --yes --json").exits(1).json()["edited"].to_string();
    assert_eq!(edited, r#"["appended","between","gone","replaced"]"#);
    rig.sh("warden undo --yes --skip-edited && test ! -e alone").ok();
    assert_eq!(rig.sh("grep -l owner *").ok(), "appended\nbetween\ngone\nreplaced");
}

#[test]
fn the_owners_commit_between_two_of_the_runs_stays() {
    let rig = Rig::new();
    beside(
        &rig,
        "git commit -qam one",
        "git commit -q --allow-empty -m mine",
        "git commit -q --allow-empty -m two",
    );
    rig.sh("warden undo --yes")
        .exits(1)
        .says("a branch was moved outside the run")
        .says("whole or not at all");
    rig.sh("git log").says("mine");
}

#[test]
fn a_file_that_the_run_keeps_open_and_the_owners_git_status_are_no_edits() {
    let rig = Rig::new();
    beside(
        &rig,
        "git add file; exec 3> log; echo a > one; ln one other; mkdir folder; mv folder moved",
        "git update-index --force-write-index && git status",
        "echo late >&3; exec 3>&-; echo late >> other; git commit -qm x; rmdir moved; echo > moved; sleep 0.6",
    );
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.sh("git status -s").ok().trim(), "M file");
}

#[test]
fn with_no_id_it_undoes_the_run_that_ended_last() {
    let rig = Rig::new();
    let long = waiting(&rig, "true", "touch long");
    rig.guarded("touch short").ok();
    rig.write("../proceed", "");
    long.finish().exits(0);
    rig.sh("warden undo --yes && test -e short -a ! -e long").ok();
}
