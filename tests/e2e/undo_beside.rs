//! Undo where the owner, or another run, works in the same workspace at the same time.

use crate::rig::{Job, Rig};

/// Has the owner do `meanwhile` between two halves of a run.
fn beside(rig: &Rig, first: &str, meanwhile: &str, second: &str) {
    let job = waiting(rig, first, second);
    rig.sh(&format!("{meanwhile} && touch ~/proceed")).ok();
    job.finish().exits(0);
}

fn waiting(rig: &Rig, first: &str, second: &str) -> Job {
    let script =
        format!("{first}; echo started; until [ -e ~/proceed ]; do sleep 0.05; done; {second}");
    let job = rig.start_guarded("", &script);
    job.expect("started");
    job
}

#[test]
fn what_the_owner_edits_while_the_run_goes_on_is_not_overwritten() {
    let rig = Rig::new();
    beside(
        &rig,
        "mkdir folder; for name in appended replaced between alone gone folder/moved; do echo agent > $name; done; rm gone",
        "echo owner | tee -a appended between gone folder/moved && sed -i s/agent/owner/ replaced",
        "echo agent >> between; echo agent >> alone; mv folder other",
    );
    let edited = rig.sh("warden undo --yes --json").exits(1).json()["edited"].to_string();
    assert_eq!(edited, r#"["appended","between","other/moved","replaced"]"#);
    rig.sh("warden undo --yes --skip-edited && test ! -e alone")
        .ok();
    assert_eq!(
        rig.sh("grep -rl owner *").ok(),
        "appended\nbetween\ngone\nother/moved\nreplaced"
    );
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
        "echo late >&3; exec 3>&-; echo late >> other; git commit -qm x; rmdir moved; echo > moved",
    );
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.sh("git status -s").ok().trim(), "M file");
}

#[test]
fn a_mapping_and_names_that_change_their_kind_are_no_edits() {
    let rig = Rig::new();
    // Time passing is the subject: the mapping outlives its descriptor by several of the gate's looks.
    rig.compile(
        "mapper",
        "#include <fcntl.h>\n#include <sys/mman.h>\n#include <unistd.h>\nint main() { int fd = open(\"mapped\", O_RDWR | O_CREAT, 0600);\
         ftruncate(fd, 1); char *map = mmap(0, 1, PROT_WRITE, MAP_SHARED, fd, 0); close(fd); sleep(1); *map = 1; }",
    );
    rig.write("src/a", "");
    let script = "ln -s x .venv; rm .venv; mv src lib; ln -s lib src; ./mapper; mkdir .venv; rm src; mv lib src; echo > src/a";
    rig.guarded(script).ok();
    assert_eq!(
        rig.sh("warden undo --yes --json").exits(0).json()["edited"].to_string(),
        "[]"
    );
}

#[test]
fn the_owner_may_stage_beside_a_run_that_only_looked_at_git() {
    let rig = Rig::new();
    beside(
        &rig,
        "git update-index --force-write-index; touch new",
        "git add file",
        "true",
    );
    assert_eq!(
        rig.sh("warden undo --yes >&2; git status -s").ok(),
        "M  file"
    );
}

#[test]
fn with_no_id_it_undoes_the_run_that_ended_last() {
    let rig = Rig::new();
    rig.guarded("(until [ -e ~/never ]; do sleep 0.1; done) > server.log 2>&1 &")
        .exits(0);
    let long = waiting(&rig, "touch long", "true");
    rig.guarded("touch short").ok();
    rig.write("../proceed", "");
    long.finish().exits(0);
    rig.sh("warden undo --yes && test -e short -a ! -e long")
        .ok();
}
