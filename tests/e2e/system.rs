//! `wardend serve` as root, started by hand.

use crate::pty::Screen;
use crate::rig::{Job, KERNELS, Rig, SYSTEM_POLICY, UID, USER_POLICY, kill};

fn as_other_user(rig: &Rig, script: &str) -> crate::rig::Output {
    Job::start(rig.command(UID - 1, &[], script)).finish()
}

#[test]
fn the_main_job_works_with_one_unprivileged_gate_a_run() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git status -s && git reset --hard");
    rig.card();
    let gate =
        std::fs::read_to_string(format!("/proc/{}/status", rig.active_run()["gate_pid"])).unwrap();
    for line in [
        "Uid:\t65534\t65534\t65534\t65534",
        "CapPrm:\t0000000000080000",
        "NoNewPrivs:\t1",
    ] {
        assert!(gate.contains(line), "{gate}");
    }
    rig.answer("approve --always");
    job.finish().exits(0).says("system mode");
    assert!(!rig.has_work());
    rig.guarded("git reset --hard").ok();
    rig.sh("warden audit verify").ok();
    rig.sh("cat /var/lib/warden/journal/journal.jsonl").exits(1);
    rig.write("sockets.py", include_str!("../fixtures/sockets.py"));
    for kernel in KERNELS {
        assert_eq!(
            rig.start_guarded(kernel, "python3 sockets.py own")
                .finish()
                .ok(),
            "all work"
        );
        rig.start_guarded(kernel, "warden approve list")
            .finish()
            .exits(1)
            .says("inside a run");
    }
}

#[test]
fn another_user_sees_and_answers_nothing() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let _owner = rig.approver();
    let _job = rig.start_guarded("", "git reset --hard");
    let card = rig.card();
    for listing in ["runs --json", "approve list --json"] {
        assert_eq!(as_other_user(&rig, &format!("warden {listing}")).ok(), "[]");
    }
    assert_eq!(as_other_user(&rig, "warden audit query").ok(), "");
    as_other_user(
        &rig,
        &format!("warden approve {}", card["id"].as_str().unwrap()),
    )
    .exits(1);
    as_other_user(
        &rig,
        &format!("warden stop {}", card["run"].as_str().unwrap()),
    )
    .exits(1);
    assert!(rig.has_work() && rig.cards().len() == 1);
    rig.as_root("warden audit query").says("git reset --hard");
}

#[test]
fn the_system_layer_locks_rules_and_survives_a_bad_reload() {
    let rig = Rig::new();
    let _service = rig.serve("[[command]]\nmatch = \"id **\"\nverdict = \"ask\"\nlocked = true\n");
    rig.write(
        "../.config/warden/policy.toml",
        "[[command]]\nmatch = \"id **\"\nverdict = \"allow\"\n",
    );
    rig.guarded("id").exits(126);
    rig.sh(&format!(
        "warden approve --always {}",
        rig.card()["id"].as_str().unwrap()
    ))
    .exits(1);
    std::fs::write(SYSTEM_POLICY, "mode = 3\n").unwrap();
    rig.as_root("wardend reload")
        .exits(1)
        .says("kept the last good policy")
        .says("policy.toml:1");
    assert_eq!(rig.guarded("ls; id").exits(126).stdout, "file\n");
    std::fs::write(SYSTEM_POLICY, "").unwrap();
    rig.as_root(&format!("chmod o+w {SYSTEM_POLICY}; wardend reload"))
        .exits(1)
        .says("others than root");
    rig.as_root(&format!("chmod o-w {SYSTEM_POLICY}; wardend reload"))
        .ok();
    rig.guarded("id").ok();
}

#[test]
fn with_the_service_killed_nothing_runs_and_nothing_falls_back() {
    let rig = Rig::new();
    let _service = rig.serve("");
    let job = rig.start_guarded(
        "",
        "echo started; until [ -e go ]; do :; done; git reset --hard",
    );
    job.expect("started");
    kill(&rig.daemon(), libc::SIGKILL);
    rig.write("go", "");
    assert_ne!(job.finish().status, 0);
    assert!(rig.has_work());
    rig.sh("warden run -- true")
        .exits(125)
        .says("service does not answer");
}

#[test]
fn approvers_can_be_the_terminal_alone_and_only_the_system_layer_names_others() {
    let rig = Rig::new();
    let _service = rig.serve("[approval]\napprovers = [\"terminal\"]\n");
    let mut screen = Screen::start(&rig, "warden run -- git reset --hard");
    screen.expect("git reset --hard");
    rig.sh(&format!(
        "warden approve {}",
        rig.card()["id"].as_str().unwrap()
    ))
    .exits(1)
    .says("terminal, root");
    assert!(rig.has_work());
    screen.answer("y");
    assert_eq!(screen.finish(), Some(0));
    assert!(!rig.has_work());
    for setting in [
        "[approval]\napprovers = [\"user:root\"]",
        "[limits]\nruns = 9999",
    ] {
        rig.write(USER_POLICY, setting);
        rig.guarded("true")
            .exits(125)
            .says("only the system policy");
    }
}
