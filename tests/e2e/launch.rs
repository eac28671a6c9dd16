//! `warden run` with no terminal: statuses, streams, signals and the end of a run.

use crate::rig::{Rig, is_alive, kill, until};

#[test]
fn the_status_is_the_commands_own() {
    let rig = Rig::new();
    rig.sh("warden run -- sh -c 'exit 42'").exits(42);
    rig.sh("warden run -- sh -c 'kill -TERM $$'").exits(143);
    rig.sh("warden run -- no-such-program")
        .exits(127)
        .says("command not found");
    rig.sh("warden run -- ./file")
        .exits(126)
        .says("Permission denied");
    rig.sh("warden run -- git reset --hard").exits(126);
    rig.sh("warden run --files elsewhere -- true").exits(125);
    rig.sh("warden run -- warden run -- true")
        .exits(125)
        .says("runs do not nest");
}

#[test]
fn the_first_lines_admit_what_is_open_and_go_to_stderr() {
    let rig = Rig::new();
    let output = rig
        .sh("warden run -- echo hello")
        .exits(0)
        .says("user mode");
    assert_eq!(output.stdout, "hello\n");
    rig.sh("WARDEN_LANDLOCK_ABI=2 warden run --files kernel -- true")
        .exits(0)
        .says("can be truncated")
        .says("nothing inside the workspace");
    rig.sh("cd ~ && warden run -- touch new")
        .exits(1)
        .says("no workspace");
}

#[test]
fn a_kernel_that_lacks_a_feature_is_named() {
    let rig = Rig::new();
    rig.sh("WARDEN_LANDLOCK_ABI=1 warden run -- touch ran")
        .exits(125)
        .says("Landlock ABI 1");
    rig.sh("strace -o /dev/null -e inject=landlock_create_ruleset:error=ENOSYS warden run -- touch ran")
        .exits(125)
        .says("no Landlock");
    rig.sh("warden run -- true; strace -fo /dev/null -e inject=seccomp:error=EBUSY warden run -- touch ran")
        .exits(125)
        .says("another seccomp listener");
    assert!(!rig.path("ran").exists());
}

#[test]
fn pipes_redirections_and_odd_bytes_pass_through() {
    let rig = Rig::new();
    assert_eq!(rig.sh("printf 'a\\nb\\n' | warden run -- wc -l").ok(), "2");
    assert_eq!(
        rig.sh("warden run -- yes | head -n 1; echo ${PIPESTATUS[0]}")
            .ok(),
        "y\n141"
    );
    assert_eq!(
        rig.sh("warden run -- cat <(echo substituted)").ok(),
        "substituted"
    );
    assert_eq!(
        rig.sh("warden run -- sh -c 'echo out > /dev/stdout' > ~/log; cat ~/log")
            .ok(),
        "out"
    );
    assert_eq!(
        rig.sh("mkdir $'\\xff'; cd $'\\xff'; warden run -- printf %s $'\\xfe' | od -An -tx1")
            .ok(),
        " fe"
    );
}

#[test]
fn the_command_inherits_nothing_of_wardens_but_its_lists_of_authorities() {
    let rig = Rig::new();
    let script = "sh -c 'ls /proc/$$/fd; grep -E \"^(SigBlk|SigIgn)\" /proc/self/status; umask; env | sort | grep -v -e ^_= -e =/tmp/warden-trust-'";
    assert_eq!(
        rig.sh(&format!("warden run -- {script}; true")).ok(),
        rig.sh(&format!("{script}; true")).ok()
    );
    let status = rig.guarded("cat /proc/self/status").ok();
    for line in [
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
        "CapEff:\t0000000000000000",
        "TracerPid:\t0",
    ] {
        assert!(status.contains(line), "{status}");
    }
}

#[test]
fn a_run_started_by_root_has_no_capability() {
    let rig = Rig::new();
    let script = "mkdir -p /var/lib/admin/work; cd /var/lib/admin/work; export HOME=/var/lib/admin";
    let status = rig
        .as_root(&format!(
            "{script}; warden run -- grep ^Cap /proc/self/status"
        ))
        .ok();
    assert_eq!(status.matches("0000000000000000").count(), 5, "{status}");
    rig.as_root(&format!("{script}; head -c1 /etc/shadow")).ok();
    rig.as_root(&format!(
        "{script}; warden run -- python3 -c 'open(\"/etc/shadow\")'"
    ))
    .exits(1);
    kill(
        &rig.as_root(&format!("{script}; wardend status --json"))
            .json()["pid"],
        libc::SIGTERM,
    );
}

#[test]
fn a_signal_to_warden_reaches_the_command() {
    let rig = Rig::new();
    let job = rig.start_guarded(
        "",
        "trap 'echo got it; exit 7' TERM; echo waiting; while :; do sleep 0.1; done",
    );
    job.expect("waiting");
    warden_sys::process::kill(job.child.id() as i32, libc::SIGTERM);
    job.finish().exits(7).says("got it");
}

fn detached_process(rig: &Rig) -> i32 {
    until("it has detached", || {
        std::fs::read_to_string(rig.path("pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    })
}

const DETACH: &str = "(setsid sh -c 'trap \"\" TERM; echo $$ > pid; while :; do sleep 1; done' &)";

#[test]
fn stop_ends_every_process_even_one_that_detached() {
    let rig = Rig::new();
    let job = rig.start_guarded("", &format!("{DETACH}; sleep 600"));
    let (pid, run) = (detached_process(&rig), rig.active_run());
    rig.sh(&format!("warden stop {}", run["id"].as_str().unwrap()))
        .ok();
    assert!(!is_alive(pid));
    job.finish().exits(143).says("was stopped");
    assert_eq!(rig.sh("warden runs --json").ok(), "[]");
    rig.sh("warden stop 00000000").exits(1).says("no run");
}

#[test]
fn what_the_command_leaves_behind_stays_guarded() {
    let rig = Rig::new();
    let script = "(until [ -e go ]; do sleep 0.05; done; git reset --hard; echo $? > done) > /dev/null 2>&1 &";
    rig.guarded(&format!("touch new; {script}"))
        .exits(0)
        .says("1 file created")
        .says("go on in the background");
    assert_eq!(rig.active_run()["exit_status"], 0);
    rig.write("go", "");
    assert_eq!(
        until("it has tried", || std::fs::read_to_string(rig.path("done"))
            .ok()
            .filter(|text| !text.is_empty())),
        "126\n"
    );
    assert!(rig.has_work());
}

#[test]
fn killing_the_launcher_or_the_gate_ends_the_run() {
    for victim in ["launcher_pid", "gate_pid"] {
        let rig = Rig::new();
        let job = rig.start_guarded(
            "",
            &format!("{DETACH}; until [ -e go ]; do :; done; git reset --hard"),
        );
        let pid = detached_process(&rig);
        kill(&rig.active_run()[victim], libc::SIGKILL);
        rig.write("go", "");
        let output = job.finish();
        until("the run is over", || (!is_alive(pid)).then_some(()));
        assert!(rig.has_work() && output.status != 0, "{output:?}");
        if victim == "gate_pid" {
            output.exits(125).says("lost its guard");
        }
    }
}

#[test]
fn the_gate_keeps_a_diagnostic_log_only_when_it_is_asked_to() {
    let rig = Rig::new();
    let script = "warden run --non-interactive -- cat ~/notes.txt";
    let quiet = rig.sh(script).exits(1);
    assert!(!quiet.stderr.contains("the gate starts"), "{quiet:?}");
    rig.sh(&format!("WARDEN_GATE_LOG=~/gate.log {script}"))
        .exits(1);
    let log = rig.read("../gate.log");
    for words in ["the gate starts", "class=Open", "notes.txt"] {
        assert!(log.contains(words), "no {words} in {log}");
    }
}
