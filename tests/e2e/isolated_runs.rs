//! Isolated runs over their lives: checkpoints, resuming, several at once, and what goes wrong.

use crate::isolated::fill;
use crate::rig::{ISOLATED, Rig, STATE, USER_POLICY, kill, until};

#[test]
fn commands_are_judged_as_in_any_run() {
    let rig = Rig::new();
    rig.start_guarded(ISOLATED, "git reset --hard")
        .finish()
        .exits(126)
        .says("refused `git reset --hard`");
    rig.start_guarded(
        ISOLATED,
        "mkdir ~/x; cp /usr/bin/git ~/x/g; ~/x/g push --force",
    )
    .finish()
    .exits(126);
    rig.sh("git commit -qam clean").ok();
    let (run, _) = rig.isolated("echo own > file; git reset -q --hard; grep -q work file");
    rig.sh(&format!("warden checkpoint list {run}"))
        .says("before git reset");
}

#[test]
fn a_live_run_goes_back_to_a_checkpoint_and_an_ended_one_forth_again() {
    let rig = Rig::new();
    let job = rig.start_guarded(
        ISOLATED,
        "echo one > file; warden checkpoint; echo two > file; mkdir new; echo x > new/x; git commit -qam two; warden diff --since 1 --stat; \
         echo ready; until grep -q one file; do sleep 0.05; done; ls; git log --format=%s",
    );
    job.expect("ready");
    rig.sh("warden diff --since 1").exits(0).says("-one\n+two");
    rig.sh("warden apply --yes").exits(1).says("still going");
    rig.sh("warden undo --to 1 --yes")
        .exits(0)
        .says("warden undo --to 2");
    job.finish()
        .exits(0)
        .says("created    new/x")
        .says("ready\nfile\nfirst\n");
    assert!(rig.has_work());
    rig.sh("warden review").exits(0).says("warden apply");
    rig.sh("warden undo --yes")
        .exits(1)
        .says("isolated and not applied");
    rig.sh("warden undo --to 2 --yes; warden apply --yes").ok();
    assert_eq!(
        rig.sh("cat file new/x; git log --format=%s").ok(),
        "two\nx\ntwo\nfirst"
    );
}

#[test]
fn a_resumed_run_finds_all_as_it_was_left() {
    let rig = Rig::new();
    rig.write("package.json", "{}");
    fill(&rig, "node_modules");
    let (run, _) = rig.isolated(
        "echo first > file; echo new > node_modules/deep/1; mv node_modules aside; echo t > /tmp/t",
    );
    rig.write("later", "");
    let resume = |script: &str| {
        rig.start_guarded(&format!("OPTIONS='--isolated --resume {run}';"), script)
            .finish()
    };
    assert_eq!(
        resume("mv aside node_modules; cat file node_modules/deep/{1,2} /tmp/t; ls").ok(),
        "first\nnew\n2\nt\nfile\nnode_modules\npackage.json"
    );
    rig.sh(&format!("warden apply --yes {run}")).ok();
    rig.write("file", "first\n\n\n\nthe owner's\n");
    resume("sed -i '1i second' file").ok();
    rig.sh("warden apply --yes").exits(0).says("merge    file");
    assert_eq!(rig.read("file"), "second\nfirst\n\n\n\nthe owner's\n");
    rig.sh(&format!(
        "cd ..; mkdir other; cd other; warden run --resume {run} -- true"
    ))
    .exits(125)
    .says("go there first");
    rig.sh(&format!("warden discard {run}; ls -A {STATE}/layers"))
        .exits(0);
    resume("true").exits(125).says("has no layer");
    rig.sh(&format!("warden diff {run}"))
        .exits(1)
        .says("its layer is gone");
}

#[test]
fn several_at_once_have_their_own_files_and_ports() {
    let rig = Rig::offline();
    let serve = |name: &str| {
        let job = rig.start_guarded(
            ISOLATED,
            &format!("echo {name} > who; python3 -m http.server -b 127.0.0.1 3000 & until curl -s localhost:3000/who; do sleep 0.05; done; wait"),
        );
        job.expect(&format!("{name}\n"));
        job
    };
    let (_first, second) = (serve("first"), serve("second"));
    let errors = second.printed(1);
    let (_, rest) = errors.split_once("reaches this server at ").unwrap();
    let address = rest.lines().next().unwrap();
    assert_eq!(
        rig.sh(&format!("curl -s 127.0.0.1:3000/who {address}/who"))
            .ok(),
        "first\nsecond"
    );
    assert!(!rig.guarded("true").stderr.contains("--isolated"));
    let busy = rig.start_guarded("", "echo ready; sleep 99");
    busy.expect("ready");
    rig.guarded("true").says("warden run --isolated");
}

#[test]
fn without_namespaces_the_error_says_why_and_nothing_runs() {
    let rig = Rig::new();
    rig.sh("warden status").ok();
    let output = rig.sh(
        "unshare --map-current-user --keep-caps sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; warden run --isolated -- touch ran'",
    );
    output
        .exits(125)
        .says("needs a user namespace")
        .says("sysctl user.max_user_namespaces");
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_full_disk_leaves_the_workspace_alone_and_the_layer_readable() {
    let rig = Rig::new();
    rig.sh(&format!("mkdir -p {STATE}/layers")).ok();
    rig.tmpfs(&format!("{STATE}/layers"), "size=3m,uid=65534,gid=65534");
    rig.write("large", vec![1; 2 << 20]);
    rig.start_guarded(ISOLATED, "touch ran")
        .finish()
        .exits(125)
        .says("No space left");
    assert_eq!(
        rig.sh(&format!("rm large; ls -A {STATE}/layers; ls")).ok(),
        "file"
    );
    rig.start_guarded(ISOLATED, "echo new > file; cat /dev/zero > zeros")
        .finish()
        .says("No space left");
    assert!(rig.has_work());
    rig.sh("warden diff").exits(0).says("+new");
    rig.sh("warden apply --yes file").says("applied");
    assert_eq!(rig.read("file"), "new\n");
}

#[test]
fn a_killed_gate_leaves_the_layer_readable_and_a_power_cut_marks_it() {
    let rig = Rig::new();
    let job = rig.start_guarded(ISOLATED, "echo new > file; echo ready; sleep 99");
    job.expect("ready");
    kill(&rig.active_run()["gate_pid"], libc::SIGKILL);
    job.finish().exits(125);
    assert!(rig.has_work());
    assert!(
        !rig.sh("warden diff")
            .exits(0)
            .says("+new")
            .stderr
            .contains("damaged")
    );

    rig.write("../boot_id", "another boot\n");
    rig.as_root("mount --bind ~/boot_id /proc/sys/kernel/random/boot_id")
        .ok();
    rig.sh("warden diff").exits(0).says("may be damaged");
    rig.sh("warden status").says("(may be damaged)");
    rig.sh("warden apply --yes").exits(1).says("may be damaged");
    rig.sh("warden apply --yes --force").ok();
    assert_eq!(rig.read("file"), "new\n");
}

#[test]
fn only_layers_without_unapplied_work_are_ever_dropped() {
    let rig = Rig::new();
    rig.write(
        USER_POLICY,
        "version = 1\n[undo]\nmax_size = \"64KB\"\nmax_age = \"1s\"\n",
    );
    let (kept, _) = rig.isolated("seq 99999 > work");
    let (applied, _) = rig.isolated("touch other");
    rig.sh("warden apply --yes").ok();
    until("the applied one is dropped", || {
        rig.isolated("true");
        rig.sh(&format!("warden diff {applied}"))
            .stderr
            .contains("its layer is gone")
            .then_some(())
    });
    assert_eq!(
        rig.sh("warden status --json").json()["unapplied"][0]["run"],
        kept.as_str()
    );
    rig.sh(&format!("warden apply --yes {kept}; test -s work"))
        .ok();
}
