//! `warden diff` and `warden undo`.

use crate::pty::Screen;
use crate::rig::{Rig, STATE, UNATTENDED, USER_POLICY, assert_same, kill, until};

#[test]
fn a_runs_changes_are_shown_and_put_back_with_gits_state() {
    let rig = Rig::new();
    rig.write(".gitignore", "*.log\nnode_modules\n");
    for file in ["untracked", "ignored.log", "tree/a/b", "node_modules/kept"] {
        rig.write(file, format!("{file}\n"));
    }
    let before = rig.tree(".");
    let script = "printf 'agent \\033[2J\\n' > file; rm -r tree ignored.log; chmod +x untracked; ln -s file link; git add -A; git commit -qm agent; git switch -qc topic";
    rig.guarded(script)
        .exits(0)
        .says("2 files changed, 1 file created, 2 files deleted, git's state changed, 0 cards, 0 refusals");
    let diff = rig
        .sh("warden diff")
        .says("-uncommitted work\n+agent \\x1b[2J")
        .says("(mode 644 → 755)")
        .says(".git/refs/heads/topic");
    assert!(!diff.says("-ignored.log").stdout.contains('\x1b'));
    rig.sh("warden diff --color file").says("\x1b[32m+agent");
    assert_eq!(
        rig.sh("warden diff --json").json()["changes"]
            .as_array()
            .unwrap()
            .len(),
        5
    );

    // Looking at the result rewrites the index, which is no edit.
    rig.sh("cp -p .git/index ~/index; until [ .git/index -nt ~/index ]; do git update-index --force-write-index; done; git status")
        .ok();
    let after = rig.tree(".");
    rig.sh("warden undo")
        .exits(17)
        .says("restore  tree/a/b")
        .says("remove   link");
    assert_same(&after, &rig.tree("."), "after");
    let mut screen = Screen::start(&rig, "warden undo");
    screen.expect("Go ahead?");
    screen.send("y\r");
    assert_eq!(screen.finish(), Some(0));
    assert_same(&before, &rig.tree("."), "before");
    rig.sh("warden undo --yes").exits(0).says("Taking back");
    assert_same(&after, &rig.tree("."), "after");
}

#[test]
fn later_edits_are_never_overwritten_unasked() {
    let rig = Rig::new();
    rig.guarded("echo agent > file; echo agent > other; mkdir made; touch made/a")
        .ok();
    rig.sh("touch -r file stamp; echo owner > file; touch -r stamp file; touch made/mine")
        .ok();
    rig.sh("warden diff").says("file (edited outside the run)");
    rig.sh("warden undo --yes")
        .exits(1)
        .says("file was edited outside the run");
    assert_eq!(rig.read("file") + &rig.read("other"), "owner\nagent\n");
    rig.sh("warden undo --yes other").ok();
    rig.sh("warden undo --yes nothing")
        .exits(1)
        .says("did not change");
    rig.sh("warden undo --yes --skip-edited made")
        .exits(0)
        .says("kept made");
    assert_eq!(
        rig.sh("cat file; ls made; test ! -e other").ok(),
        "owner\nmine"
    );
    let undo = rig.sh("warden undo --yes --force --json").exits(0).json();
    assert!(rig.has_work());
    rig.sh(&format!(
        "warden undo --yes {}",
        undo["undo"].as_str().unwrap()
    ))
    .ok();
    assert_eq!(rig.read("file"), "owner\n");

    rig.guarded("echo agent > file").ok();
    rig.sh("echo later >> file; warden undo --yes --force && warden undo --yes")
        .ok();
    assert_eq!(rig.read("file"), "agent\nlater\n");
}

#[test]
fn runs_are_undone_newest_first_and_a_commit_that_the_owner_kept_stays_whole() {
    let rig = Rig::new();
    let run = |script: &str| rig.guarded(script).exits(0).stderr[12..20].to_owned();
    let (first, second) = (
        run("echo one > file; git commit -qam one"),
        run("echo two > file"),
    );
    rig.sh("git branch keep").ok();
    run("true");
    rig.sh("warden undo --yes").exits(0).says(&second);
    rig.sh(&format!("warden undo --yes {first}")).exits(1);
    rig.sh(&format!(
        "warden undo --yes {second} && warden undo --yes {first}"
    ))
    .ok();
    assert!(rig.has_work());
    assert_eq!(
        rig.sh("git fsck >&2 && git show keep:file main:file").ok(),
        "one\ncommitted"
    );
}

#[test]
fn build_folders_are_not_saved_unless_git_tracks_files_there() {
    let rig = Rig::new();
    for file in [
        "package.json",
        "Cargo.toml",
        "node_modules/a/index.js",
        "target/tracked",
        "src/target/mod.rs",
    ] {
        rig.write(file, "old");
    }
    rig.sh("git add target").ok();
    rig.guarded(
        "rm -r node_modules/a target src; mv file node_modules/; echo x > node_modules/file",
    )
    .ok();
    rig.sh("warden diff")
        .says("not saved, so undo leaves them: node_modules\n");
    rig.sh("warden undo --yes").ok();
    assert_eq!(
        rig.sh("cat target/tracked src/target/mod.rs; ls node_modules")
            .ok(),
        "oldoldfile"
    );
    assert!(rig.has_work());
}

#[test]
fn what_any_repository_tracked_when_the_run_began_is_saved() {
    let rig = Rig::new();
    let files = [
        "a/node_modules/x",
        "inner/node_modules/x",
        "tree/a/node_modules/x",
    ];
    rig.write(files[0], "old");
    rig.write(files[1], "old");
    rig.sh(
        "git add a; git commit -qm a; git worktree add -q tree; cd inner; git init -q; git add .",
    )
    .ok();
    rig.guarded(
        "git rm -rq --cached a; rm -r a; rm -rf inner/.git inner; echo > tree/a/node_modules/x",
    )
    .ok();
    rig.sh("warden undo --yes").ok();
    assert_eq!(files.map(|file| rig.read(file)), ["old"; 3]);
}

#[test]
fn a_run_with_nothing_to_undo_says_why() {
    let rig = Rig::new();
    rig.guarded("touch new").ok();
    rig.guarded("git update-index --force-write-index").ok();
    rig.sh("warden undo --yes")
        .exits(0)
        .says("has no saved change");
    rig.sh("warden run --files kernel -- touch other; warden undo --yes")
        .exits(1)
        .says("--files kernel");
}

#[test]
fn one_name_of_a_file_gets_its_own_content_back() {
    let rig = Rig::new();
    rig.sh("ln file twin").ok();
    rig.guarded("echo agent >> file; rm file").ok();
    rig.sh("warden undo --yes file").ok();
    assert!(rig.has_work());
}

#[test]
fn undo_follows_no_link_that_the_run_left() {
    let rig = Rig::new();
    rig.write("folder/id_ed25519", "mine");
    rig.guarded("rm -r folder; ln -s ~/.ssh folder").ok();
    rig.sh("warden undo --yes folder/id_ed25519").ok();
    assert_eq!(
        rig.read("folder/id_ed25519") + &rig.read("../.ssh/id_ed25519"),
        "minenot a real key\n"
    );
}

#[test]
fn an_undo_that_is_killed_is_finished_by_the_next() {
    let rig = Rig::new();
    rig.sh("mkdir old; for n in $(seq 20); do echo $n > old/$n; echo $n > $n; done; chmod 500 old")
        .ok();
    let before = rig.tree(".");
    rig.guarded(
        "chmod 700 old; mv old new; echo > old; for n in $(seq 20); do echo agent > $n; done",
    )
    .ok();
    let after = rig.tree(".");
    for (call, nth) in [
        ("write", 70),
        ("unlinkat", 5),
        ("renameat", 3),
        ("linkat", 2),
        ("renameat", 25),
    ] {
        let killed = rig.sh(&format!(
            "exec strace -o /dev/null -e inject={call}:signal=KILL:when={nth} warden undo --yes"
        ));
        assert_eq!(killed.status, -libc::SIGKILL, "{call} {nth}");
    }
    assert!(![&before, &after].contains(&&rig.tree(".")));
    rig.sh("warden undo --yes").ok();
    assert_same(&before, &rig.tree("."), "before");
    rig.sh("warden undo --yes").ok();
    assert_same(&after, &rig.tree("."), "after");
}

#[test]
fn what_cannot_be_saved_asks_or_fails() {
    let rig = Rig::new();
    rig.write("big", vec![b'x'; 300_000]);
    rig.write(USER_POLICY, "[undo]\nmax_size = \"200KB\"\n");
    for change in ["echo > big", "rm big", "mv file big"] {
        rig.sh(&format!("{UNATTENDED} bash -c '{change}'"))
            .exits(1)
            .says("[undo] max_size");
    }
    rig.write(USER_POLICY, "");
    rig.tmpfs(&format!("{STATE}/undo"), "size=100k,mode=777");
    rig.sh(&format!("{UNATTENDED} rm big"))
        .exits(1)
        .says("No space left");
    assert_eq!(rig.read("big").len(), 300_000);

    let _owner = rig.approver();
    let job = rig.start_guarded("", "echo > big; echo > file");
    rig.answer("approve");
    job.finish().ok();
    rig.sh("warden undo --yes")
        .exits(1)
        .says("big cannot be put back");
    assert!(rig.has_work());
}

#[test]
fn a_saved_copy_that_was_cut_short_is_not_put_back() {
    let rig = Rig::new();
    rig.guarded("echo agent > file").ok();
    rig.sh(&format!(
        "truncate -s 3 {STATE}/undo/*/*-*-*; warden undo --yes"
    ))
    .exits(1)
    .says("file cannot be put back");
    assert_eq!(rig.read("file"), "agent\n");
}

#[test]
fn the_store_keeps_to_its_size_and_age_and_is_out_of_reach() {
    let rig = Rig::new();
    rig.write(
        USER_POLICY,
        "[undo]\nmax_size = \"250KB\"\nmax_age = \"1h\"\n",
    );
    rig.write("big", vec![b'x'; 100_000]);
    let count = || std::fs::read_dir(format!("{STATE}/undo")).unwrap().count();
    let runs = [(); 4].map(|()| rig.guarded("echo >> big").exits(0).stderr[12..20].to_owned());
    assert_eq!(count(), 2);
    rig.sh(&format!("warden undo --yes {}", runs[0]))
        .exits(1)
        .says("no longer saved");
    rig.guarded(&format!("ls {STATE}/undo || warden undo --yes"))
        .exits(1)
        .says("inside a run");
    rig.sh(&format!(
        "touch -d '2 hours ago' {STATE}/undo/*; warden run -- true"
    ))
    .ok();
    until("the old records go", || (count() == 0).then_some(()));
}

#[test]
fn a_killed_gate_loses_nothing_that_it_saved() {
    for is_system in [false, true] {
        let rig = Rig::new();
        let (_service, before) = (is_system.then(|| rig.serve("")), rig.tree("."));
        let job = rig.start_guarded(
            "",
            "echo one > file; touch new; echo started; until [ -e ~/proceed ]; do :; done; echo two > file",
        );
        job.expect("started");
        rig.sh("warden diff").says("+one");
        rig.sh("warden undo --yes").exits(1).says("still going");
        kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
        rig.write("../proceed", "");
        job.finish()
            .exits(if is_system { 0 } else { 125 })
            .says("1 file changed, 1 file created");
        rig.sh("warden undo --yes").ok();
        assert_same(&before, &rig.tree("."), "before");
    }
}

#[test]
fn undo_removes_no_only_copy_and_notices_packed_refs_and_a_staged_object() {
    let rig = Rig::new();
    rig.write("package.json", "{}");
    rig.write("node_modules/mine", "only copy");
    rig.guarded("ln file node_modules/twin")
        .exits(1)
        .says("cross-device");
    assert_eq!(
        rig.guarded(": > _tmp_1; ln _tmp_1 node_modules/_tmp_2; stat -c %h _tmp_1")
            .ok(),
        "1"
    );
    rig.guarded("mv node_modules/mine .").ok();
    rig.sh("warden undo --yes ''").exits(1);
    rig.sh("warden undo --yes").ok();
    assert_eq!(rig.read("node_modules/mine"), "only copy");

    rig.guarded("git add file; git reset -q; touch new").ok();
    rig.sh("git add file; warden undo --yes; git fsck").ok();
    rig.guarded("git branch topic").ok();
    rig.sh("git pack-refs --all; warden undo --yes")
        .exits(1)
        .says("packed-refs was edited");
}
