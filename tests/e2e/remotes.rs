//! Which git remotes count as the repository's own.

use crate::internet::Internet;
use crate::rig::{ROOT, UNATTENDED};

const NEW: &str = "https://new.example.com/other.git";

fn with_repositories() -> Internet {
    let net = Internet::new("");
    net.as_root(&format!(
        "cd {ROOT}/net/www; git init -q --bare own.git; git init -q --bare other.git"
    ))
    .ok();
    net.sh("git remote add origin https://git.example.com/own.git")
        .ok();
    net
}

/// Whether a run that starts in `folder` fetches from `remote` unasked.
fn fetches(net: &Internet, folder: &str, remote: &str) -> bool {
    net.arrived();
    let output = net.sh(&format!("cd {folder}; {UNATTENDED} git ls-remote {remote}"));
    assert_eq!(
        net.arrived().contains("GET"),
        output.status == 0,
        "{output:#?}"
    );
    output.status == 0
}

#[test]
fn a_remote_that_a_run_adds_needs_a_yes_and_the_owners_need_none() {
    let net = with_repositories();
    net.guarded(&format!(
        "git remote add added {NEW}; git remote rename origin first"
    ))
    .exits(0)
    .says("0 cards");
    assert!(!fetches(&net, ".", "added"));
    net.sh("git remote add mine https://mine.example.com/other.git; git worktree add -q ../linked")
        .ok();
    assert!(fetches(&net, ".", "mine") && fetches(&net, ".", "first"));
    assert!(!fetches(&net, ".", "added") && !fetches(&net, "../linked", "added"));
    net.sh(&format!(
        "git init -q ../second; git -C ../second remote add origin {NEW}"
    ))
    .ok();
    assert!(fetches(&net, "../second", "origin"));

    // Once it has gone, the same address can be the owner's.
    net.sh("git remote remove added; warden run -- true").ok();
    net.sh(&format!("git remote add added {NEW}")).ok();
    assert!(fetches(&net, ".", "added"));

    net.guarded("git remote set-url first https://changed.example.com/own.git")
        .ok();
    assert!(!fetches(&net, ".", "first"));
    let _owner = net.approver();
    let job = net.start_guarded("", "git ls-remote first");
    net.answer("approve --always");
    job.finish().exits(0).says("1 card");
    assert!(fetches(&net, ".", "first"));
}

#[test]
fn no_other_route_makes_a_runs_remote_count() {
    let net = with_repositories();
    net.sh("touch shared.gitconfig; git config include.path ../shared.gitconfig")
        .ok();
    let script = format!(
        "git config -f shared.gitconfig remote.included.url {NEW}
        git init -q made; git -C made remote add origin {NEW}; mv made moved
        git config submodule.library.url https://library.example.com/other.git
        git config url.{NEW}.insteadOf https://git.example.com/own.git"
    );
    net.sh(&format!("{UNATTENDED} sh -c '{script}'"))
        .exits(0)
        .says("refused");
    assert_eq!(net.read("shared.gitconfig"), "");
    net.sh("git clone -q $(git config submodule.library.url) library")
        .ok();
    for folder in [".", "moved", "library"] {
        net.sh(&format!("git -C {folder} ls-remote origin")).ok();
        assert!(!fetches(&net, folder, "origin"), "{folder}");
    }
}

#[test]
fn a_run_that_is_killed_leaves_its_remote_marked_and_the_owners_from_meanwhile_unmarked() {
    let net = with_repositories();
    let _service = net.serve("");
    let job = net.start_guarded(
        "",
        &format!("git remote add added {NEW}; echo added; sleep 600"),
    );
    job.expect("added\n");
    net.sh("git remote add mine https://mine.example.com/other.git")
        .ok();
    drop(job);
    assert!(fetches(&net, ".", "mine") && !fetches(&net, ".", "added"));
}
