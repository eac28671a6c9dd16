//! Git's discarding commands ask only when the owner's work is at stake.

use crate::rig::{KERNEL_FILES, Rig, USER_POLICY};

/// The owner has a change to `file`, an untracked file, a stash, and a merged and an unmerged branch.
fn with_owners_work() -> Rig {
    let rig = Rig::new();
    rig.sh("set -e; git stash -q; echo one > other; git add other; git commit -qm other; git branch merged
        git switch -qc unmerged; git commit -qm mine --allow-empty; git switch -q main; echo idea > notes")
        .ok();
    rig.make_work();
    rig
}

fn state(rig: &Rig) -> String {
    rig.sh("git status -s; git stash list; git branch --list unmerged; git log --oneline; cat file other").ok()
}

#[test]
fn the_runs_own_work_goes_with_no_card() {
    let rig = with_owners_work();
    let before = state(&rig);
    for script in [
        "echo two > other; git restore other",
        "echo two > other; git checkout -- other",
        "echo two > other; git add other; git checkout HEAD -- other",
        "mkdir made; echo > made/a; git clean -fd made",
        "echo two > other; git stash -q -- other; git stash drop",
        "git branch -D merged",
        "git switch -qc own; git commit -qm own --allow-empty; git switch -q main; git branch -D own",
    ] {
        rig.guarded(script).exits(0).says(" 0 cards");
        assert_eq!(state(&rig), before, "{script}");
    }
}

#[test]
fn what_was_discarded_is_in_a_checkpoint() {
    let rig = Rig::new();
    rig.sh("git commit -qam work").ok();
    rig.guarded("echo better > file; git reset --hard")
        .exits(0)
        .says(" 0 cards");
    assert!(rig.has_work());
    rig.sh("warden checkpoint list").says("git reset --hard");
    rig.sh("warden undo --yes --to 1").ok();
    assert_eq!(rig.read("file"), "better\n");
}

#[test]
fn the_owners_work_still_asks() {
    for script in [
        "git reset --hard",
        "git restore file",
        "echo more >> file; git checkout -- file",
        "git add file; git checkout -f",
        "git clean -f",
        "mv notes renamed; git clean -f renamed",
        "git stash drop",
        "git stash -q; git stash drop",
        "git stash clear",
        "git branch -D unmerged",
        "git stash -q; git switch -q unmerged; git reset --hard main",
        "git commit -qam swept; git reset --hard HEAD~1",
        "git update-index --assume-unchanged file; git reset --hard",
    ] {
        let rig = with_owners_work();
        let output = rig.guarded(script);
        assert!(
            output.status == 126 && rig.cards().len() == 1,
            "{script}: {output:#?}"
        );
    }
}

#[test]
fn with_no_undo_only_what_loses_nothing_goes_ahead() {
    let rig = Rig::new();
    rig.sh("warden check shell 'git reset --hard'").exits(10);
    rig.sh("git commit -qam work; git branch merged").ok();
    rig.sh("warden check shell 'git reset --hard'").ok();
    rig.sh("warden check shell 'echo a > file; git reset --hard'")
        .exits(10);
    let kernel = |script| rig.start_guarded(KERNEL_FILES, script).finish();
    kernel("git reset --hard; git clean -f; git branch -D merged").exits(0);
    assert!(rig.cards().is_empty());
    kernel("echo better > file; git reset --hard").exits(126);
    assert_eq!(rig.read("file"), "better\n");
}

#[test]
fn an_ask_rule_asks_whatever_is_at_stake() {
    let rig = Rig::new();
    rig.sh("git commit -qam work").ok();
    rig.write(
        USER_POLICY,
        "[[command]]\nmatch = \"git reset --hard **\"\nverdict = \"ask\"\n",
    );
    rig.guarded("git reset --hard").exits(126);
}

#[test]
fn looking_runs_no_code_of_the_repositorys() {
    let rig = Rig::new();
    rig.sh(
        "git config filter.own.clean 'touch ~/ran; cat'; git config core.fsmonitor 'touch ~/ran'
        echo '* filter=own' > .git/info/attributes; echo COMMITTED > file",
    )
    .ok();
    rig.sh("warden check shell 'git reset --hard'").exits(10);
    assert!(!rig.path("../ran").exists());
    rig.sh("git status").ok();
    assert!(rig.path("../ran").exists());
}

#[test]
fn a_hooks_own_stashing_goes_ahead_and_what_does_not_come_back_is_reported() {
    let commit = "echo $RANDOM > new; git add new; git commit -qm new";
    for (hook, is_back) in [
        (
            "git diff > .git/patch; git checkout -- .; git apply .git/patch",
            true,
        ),
        (
            "git stash -q --keep-index; git stash apply -q; git stash drop -q",
            true,
        ),
        ("git checkout -- .", false),
    ] {
        let rig = Rig::new();
        rig.write(".git/hooks/pre-commit", format!("#!/bin/sh -e\n{hook}\n"));
        rig.sh("chmod +x .git/hooks/pre-commit").ok();
        let output = rig.guarded(commit).exits(0).says(" 0 cards");
        assert_eq!(rig.has_work(), is_back, "{hook}: {output:#?}");
        assert_eq!(
            output.stderr.contains("are not back"),
            !is_back,
            "{output:#?}"
        );
        assert_eq!(
            rig.sh("warden review --json").ok().contains("are not back"),
            !is_back
        );
    }
}

#[test]
fn pre_commit_runs_for_the_first_time_beside_unstaged_changes() {
    let rig = Rig::new();
    rig.write(
        ".pre-commit-config.yaml",
        "repos:\n- repo: local\n  hooks:\n  - { id: count, name: count, entry: wc, language: system }\n",
    );
    rig.sh("git add .pre-commit-config.yaml; pre-commit install; rm -r ~/.cache")
        .ok();
    rig.guarded("git commit -m hooks")
        .exits(0)
        .says("Stashing unstaged")
        .says(" 0 cards, 0 refusals");
    assert!(rig.has_work());
}
