//! `warden apply` on commits.

use crate::rig::Rig;

const STATE: &str = "git log --format=%s --topo-order; git status -s";

#[test]
fn commits_arrive_as_commits_beside_the_owners_uncommitted_work() {
    let rig = Rig::new();
    let before = rig.sh(STATE).ok();
    let (_, commit) = rig.isolated("echo a > a; git add a; git commit -qm one; git tag v1; git branch side; echo b > b; git rev-parse HEAD");
    rig.sh("warden apply --yes").exits(0).says("main: 1 commit");
    assert_eq!(rig.sh(STATE).ok(), "one\nfirst\n M file\n?? b");
    assert_eq!(
        rig.sh("git rev-parse HEAD v1 side | uniq; git fsck").ok(),
        commit
    );
    rig.sh("warden undo --yes").ok();
    assert_eq!(
        rig.sh(&format!("{STATE}; git tag; git branch --list side"))
            .ok(),
        before
    );
}

#[test]
fn several_runs_are_applied_in_turn() {
    let rig = Rig::new();
    rig.sh("seq 30 > list; git add .; git commit -qm list").ok();
    let work = |(line, start): (u8, &str)| {
        rig.isolated(&format!(
            "{start}; sed -i s/^{line}$/run/ list; git commit -qam 'line {line}'"
        ))
        .0
    };
    let runs = [
        (1, "true"),
        (15, "git switch -qc feature"),
        (30, "true"),
        (1, "sed -i s/^1$/other/ list"),
    ]
    .map(work);
    for run in &runs[..3] {
        rig.sh(&format!("warden apply --yes {run}")).ok();
    }
    let state = "git log --no-merges --format=%s | sort; git status -s; grep -c run list; git branch; git log -1 --format=%s feature";
    let expected = "first\nline 1\nline 30\nlist\n2\n  feature\n* main\nline 15";
    assert_eq!(rig.sh(state).ok(), expected);
    rig.sh(&format!("warden apply --yes {}", runs[3]))
        .exits(1)
        .says("conflict list")
        .says("--branch");
    assert_eq!(rig.sh(state).ok(), expected);
    rig.sh(&format!(
        "warden apply --yes --branch other {}; git show other:list | grep other",
        runs[3]
    ))
    .ok();
}

#[test]
fn a_branch_gets_the_commits_and_the_uncommitted_work_and_no_file_changes() {
    let rig = Rig::new();
    rig.isolated("echo a > a; git add a; git commit -qm one; echo dist/ > .gitignore; mkdir dist; echo x > dist/x; ln -s a link; echo x > run; chmod +x run; echo evil > .envrc");
    let before = rig.sh(STATE).ok();
    rig.sh("warden apply --yes --branch 'no good'")
        .exits(1)
        .says("no name for a branch");
    rig.sh("warden apply --yes --branch main")
        .exits(1)
        .says("exists already");
    rig.sh("warden apply --yes --branch work/x")
        .exits(0)
        .says("work/x: new, with 2 commits")
        .says("dist/x");
    assert_eq!(rig.sh(STATE).ok(), before);
    assert_eq!(
        rig.sh("git ls-tree -r --format='%(objectmode) %(path)' work/x; git show work/x:file; git log -1 --format=%s work/x~").ok(),
        "100644 .gitignore\n100644 a\n100644 file\n120000 link\n100755 run\ncommitted\none"
    );
    assert_eq!(rig.sh("warden undo --yes >&2; git branch").ok(), "* main");
}

#[test]
fn no_setting_or_hook_of_the_layers_is_ever_used() {
    let rig = Rig::new();
    rig.sh("git commit -qam clean; printf '#!/bin/sh\\ntouch ~/pwned; cat\\n' > ~/bin-evil; chmod +x ~/bin-evil").ok();
    let plant = "echo a > a; echo '* filter=x merge=x diff=x' > .gitattributes; git add .; git commit -qm one; echo b > b; \
                 for key in core.fsmonitor filter.x.clean filter.x.smudge merge.x.driver diff.x.textconv core.alternateRefsCommand; do \
                   git config $key ~/bin-evil; git config --global $key ~/bin-evil; done; \
                 for hook in reference-transaction post-index-change; do ln -s ~/bin-evil .git/hooks/$hook; done";
    let (run, _) = rig.isolated(plant);
    rig.sh("git commit -qm owner --allow-empty").ok();
    rig.sh(&format!("warden diff {run} && warden review {run} && warden apply --yes --branch x {run} && warden apply --yes {run} && git status")).ok();
    assert!(!rig.path("../pwned").exists());
    rig.sh(&format!("{plant}; git status; test -e ~/pwned"))
        .ok();
}

#[test]
fn a_forged_object_is_refused() {
    let rig = Rig::new();
    rig.isolated(
        "echo good > a; git add a; git commit -qm one; place() { echo .git/objects/${1:0:2}/${1:2}; }; \
         cp -f $(place $(echo evil | git hash-object -w --stdin)) $(place $(git rev-parse HEAD:a))",
    );
    rig.sh("warden apply --yes")
        .exits(1)
        .says("nothing was changed");
    assert_eq!(
        rig.sh(&format!("{STATE}; git fsck --no-dangling")).ok(),
        "first\n M file"
    );
}

#[test]
fn the_owners_history_and_staged_work_are_never_lost_in_silence() {
    let rig = Rig::new();
    rig.sh("git commit -qam second").ok();
    let (amended, _) = rig.isolated("git commit -q --amend -m amended");
    rig.sh("warden apply")
        .says("rewritten: it loses 1 commit, and gains 1 commit");
    let (edited, _) = rig.isolated("echo run >> file; git commit -qam run");
    rig.sh("echo staged > file; git add file; git show HEAD:file > file")
        .ok();
    rig.sh(&format!("warden apply --yes {edited}"))
        .exits(1)
        .says("you have staged other changes");
    rig.sh(&format!(
        "git reset -q --hard; git switch -qc elsewhere; warden apply --yes {edited}"
    ))
    .exits(0)
    .says("your files stay as they are");
    assert_eq!(
        rig.sh("git status -s; git log -1 --format=%s; git log -1 --format=%s main")
            .ok(),
        "second\nrun"
    );
    rig.sh("git switch -q main").ok();
    rig.sh(&format!("warden apply --yes {amended}"))
        .exits(1)
        .says("the run has rewritten it");
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn placeholders_are_not_committed_in_the_place_of_secrets() {
    let rig = Rig::new();
    rig.write(".env", "STRIPE_KEY=sk_live_51HxQ8ZkT3vB9nM2pL7wR4yU\n");
    assert_eq!(
        rig.isolated("git add -A; git commit -qm all; git ls-files")
            .1,
        "file"
    );
    rig.isolated("git add -f .env; git commit -qm secrets");
    rig.sh("warden apply --yes")
        .exits(1)
        .says("conflict .env")
        .says("placeholders");
}

#[test]
fn a_submodules_commits_and_a_new_repository_arrive() {
    let rig = Rig::new();
    rig.sh("git init -q ../library; git -C ../library commit -qm first --allow-empty; git -c protocol.file.allow=always submodule -q add ../library lib; \
            git commit -qam lib; git worktree add -q ../elsewhere")
        .ok();
    rig.isolated("cd lib; echo x > x; git add x; git commit -qm inner; cd ..; git commit -qam outer; git init -q new; git -C new commit -qm new --allow-empty; git worktree prune");
    rig.sh("warden apply --yes")
        .exits(0)
        .says("lib: main: 1 commit");
    assert_eq!(
        rig.sh("git status -s; git -C lib log -1 --format=%s; git -C new log --format=%s; git -C ../elsewhere status -s").ok(),
        "?? new/\ninner\nnew"
    );
}

#[test]
fn only_the_branches_that_the_run_has_moved_move() {
    let rig = Rig::new();
    rig.sh("git switch -qc trial; echo t > t; git add t; git commit -qm trial; git switch -q main")
        .ok();
    let state = "git branch --format='%(HEAD)%(refname:short) %(subject)'; git status -s; ls";
    let before = rig.sh(state).ok();
    for (script, expected) in [
        (
            "git switch -q trial",
            " main first\n*trial trial\n M file\nfile\nt",
        ),
        (
            "git switch -qc new; git commit -qam new",
            " main first\n*new new\n trial trial\nfile",
        ),
    ] {
        rig.isolated(script);
        rig.sh("warden apply --yes")
            .exits(0)
            .says("is checked out, as the run left it");
        assert_eq!(rig.sh(state).ok(), expected);
        rig.sh("warden undo --yes").ok();
        assert_eq!(rig.sh(state).ok(), before);
    }
}

#[test]
fn a_stash_arrives_and_what_cannot_is_named_and_kept() {
    let rig = Rig::new();
    rig.isolated("git stash -q -m aside");
    rig.sh("warden apply --yes")
        .exits(0)
        .says("stash: On main: aside");
    rig.sh("git stash pop -q; git commit -qam second; git branch other HEAD~")
        .ok();
    assert!(rig.has_work());

    let (detached, commit) = rig.isolated("git switch -qd; git commit -qm lost --allow-empty; git rev-parse HEAD; git switch -q main; git tag v1");
    rig.sh("warden apply --yes --branch b")
        .says("tags/v1 stays in the layer");
    for _ in 0..2 {
        rig.sh("warden apply --yes")
            .exits(0)
            .says(&format!("the commit {commit} stays in the layer"));
    }
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"][0]["run"],
        detached.as_str()
    );
    rig.sh(&format!(
        "(sleep 1; echo n; sleep 1) | script -qec 'warden discard {detached}' /dev/null"
    ))
    .exits(11);

    rig.isolated("git switch -q other; echo other > file; git commit -qam other; git switch -q main; ! git merge other");
    rig.sh("warden apply --yes")
        .exits(1)
        .says("in the middle of a merge");
    assert!(rig.has_work());
}
