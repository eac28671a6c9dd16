//! Ceilings and pauses, with small limits and bounded loads.

use serde_json::Value;
use warden_sys::procfs::{self, Activity};

use crate::agent::Agent;
use crate::rig::{Rig, USER_POLICY, is_alive, until};

/// Each load stops by itself, and then prints this.
const WHOLE: &str = "the whole load";
const FORKS: &str = "for n in $(seq 60); do sleep 3 & done; wait; echo the whole load";
const LEAK: &str = "python3 -c 'import time; held = [(b\"x\" * 10**7, time.sleep(.05)) for _ in range(30)]; time.sleep(1)' \
    && echo the whole load";
const WRITES: &str =
    "for n in $(seq 30); do head -c 2000000 /dev/zero > $n; sleep .05; done; echo the whole load";

fn state(rig: &Rig) -> Value {
    rig.active_run()
}

#[test]
fn with_nobody_to_ask_a_run_is_ended_at_each_ceiling() {
    let rig = Rig::new();
    for (flag, load, status, reason) in [
        (
            "--max-time 1s",
            "sleep 3; echo the whole load",
            124,
            "1s of time",
        ),
        ("--max-processes 20", FORKS, 137, "20 processes"),
        ("--max-memory 100MB", LEAK, 137, "100.0 MB of memory"),
        ("--max-disk 10MB", WRITES, 137, "10.0 MB of disk growth"),
    ] {
        let ended = rig
            .start_guarded(&format!("OPTIONS='--non-interactive {flag}';"), load)
            .finish();
        assert_eq!(
            ended.exits(status).says("was ended").says(reason).stdout,
            ""
        );
        assert_eq!(rig.guarded(load).ok(), WHOLE);
    }
}

#[test]
fn requests_beyond_the_ceiling_are_not_sent() {
    let rig = Rig::offline();
    let server = rig.start("exec python3 -u -m http.server 8000 --bind 127.0.0.1");
    server.expect("Serving");
    rig.write(
        USER_POLICY,
        "[resources]\nrequests = 3\n[network]\ntcp = ['localhost:8000']\n",
    );
    let load = "for n in 1 2 3 4 5 6; do curl -so /dev/null localhost:8000/file; done";
    rig.start_guarded("OPTIONS=--non-interactive;", load)
        .finish()
        .exits(137)
        .says("3 requests");
    assert_eq!(server.printed(1).matches("GET /file").count(), 3);
}

#[test]
fn at_a_ceiling_the_run_is_paused_until_the_owner_answers() {
    for is_service in [false, true] {
        let rig = Rig::new();
        let _service = is_service.then(|| rig.serve(""));
        let job = rig.start_guarded(
            "OPTIONS='--away --max-time 1s';",
            "for n in $(seq 300); do echo $n >> ticks; sleep .1; done",
        );
        assert_eq!(rig.card()["kind"], "ceiling");
        let ticks = rig.read("ticks");
        rig.sh("warden runs").says("paused (time)");
        rig.sh("warden resume").exits(1).says("paused at a ceiling");
        assert_eq!(rig.read("ticks"), ticks);
        rig.answer("approve");
        assert!(rig.card()["what"].as_str().unwrap().contains("3s"));
        assert_ne!(rig.read("ticks"), ticks);
        rig.answer("deny");
        job.finish().exits(124);
        rig.sh("warden review").says("ceiling of 2s");
    }
}

#[test]
fn a_no_at_a_ceiling_kills_the_commands_and_spares_the_harness() {
    let rig = Rig::new();
    let mut agent = Agent::start(&rig, "--max-processes 20");
    agent.begin("shell", FORKS);
    rig.answer("deny");
    assert_eq!(agent.result().exits(-9).stdout, "");
    agent
        .bash("true")
        .exits(0)
        .says("Your commands were killed");
    agent.finish().exits(0);
}

#[test]
fn a_disk_is_not_filled_by_default() {
    let rig = Rig::new();
    rig.sh("mkdir ../small").ok();
    rig.tmpfs(
        &format!("{}/small", crate::rig::HOME),
        "size=200m,uid=65534",
    );
    let load = "for n in $(seq 400); do head -c 500000 /dev/zero > $n || echo full; done";
    let run = |prefix: &str| {
        rig.sh(&format!(
            "cd ../small; rm -f ./*; {prefix} bash -c '{load} && head -c 20000000 /dev/zero > last'"
        ))
    };
    run("").says("No space left");
    let ended = run("warden run --non-interactive --")
        .exits(137)
        .says("filling a disk");
    assert!(!ended.stderr.contains("No space left"), "{ended:?}");
}

#[test]
fn a_locked_ceiling_yields_to_no_flag_policy_or_yes() {
    let rig = Rig::new();
    let _service = rig.serve("[resources]\ntime = '1s'\nlocked = true\n");
    rig.write(USER_POLICY, "[resources]\ntime = 'none'\n");
    rig.sh("warden run --max-time 1h -- true")
        .exits(125)
        .says("at most 1s");
    rig.guarded("sleep 5").exits(124);
    assert_eq!(rig.cards().len(), 0);
}

#[test]
fn a_ceiling_that_makes_no_sense_is_refused() {
    let rig = Rig::new();
    for flag in [
        "--max-time 8",
        "--max-time 0s",
        "--max-memory lots",
        "--max-memory 8",
        "--max-processes=-1",
    ] {
        rig.sh(&format!("warden run {flag} -- touch ran"))
            .exits(125)
            .says("write a");
    }
    rig.write(USER_POLICY, "[resources]\nmemory = 'lots'\n");
    rig.guarded("touch ran").exits(125).says("policy.toml:2");
    assert!(!rig.path("ran").exists());
    rig.write(
        USER_POLICY,
        "[resources]\r\nmemory = ' 8 GiB'\r\ntime = '8H'\r\n",
    );
    rig.sh("warden run --max-processes NONE -- true").ok();
}

#[test]
fn killing_by_name_does_not_end_the_harness() {
    let rig = Rig::new();
    // By a name that nothing else on the machine has, and only within the run's own session.
    let named = "import ctypes, os; ctypes.CDLL(None).prctl(15, b'rig-node')";
    let kill = "pkill -s 0 -x rig-node";
    rig.python("", &format!("{named}; os.system('{kill}')"))
        .exits(143);
    let mut agent = Agent::start(&rig, "");
    let harness: i32 = agent
        .python(&format!("{named}; result = os.getpid()"))
        .parse()
        .unwrap();
    let server =
        "cp /bin/sleep rig-node; ./rig-node 30 & until grep -q rig-node /proc/$!/comm; do :; done";
    agent
        .shell(&format!("{server}; {kill}; wait $!"))
        .exits(143)
        .says("warden: refused");
    agent.shell("kill -9 $PPID").exits(1);
    agent.shell("kill 0").exits(-15);
    assert!(is_alive(harness));
    agent.finish().exits(0);
}

#[test]
fn a_pause_holds_every_process_and_none_notices() {
    let rig = Rig::new();
    let ticking =
        "(for n in $(seq 600); do echo $n >> ticks; [ -e done ] && break; sleep .05; done)";
    let job = rig.start_guarded(
        "",
        &format!("set -m; setsid bash -c '{ticking}' & {ticking}; echo status $?"),
    );
    until("it ticks", || rig.path("ticks").exists().then_some(()));
    rig.sh("warden pause").ok();
    let ticks = rig.read("ticks");
    assert_eq!(state(&rig)["paused"], "owner");
    assert!(state(&rig)["usage"]["processes"].as_u64().unwrap() >= 3);
    let processes = procfs::descendants(job.child.id() as i32)
        .into_iter()
        .flat_map(procfs::stat);
    let shells: Vec<_> = processes
        .filter(|process| process.name == b"bash")
        .map(|shell| shell.activity)
        .collect();
    assert!(
        shells.len() >= 3 && !shells.contains(&Activity::Awake),
        "{shells:?}"
    );
    rig.sh("warden status")
        .exits(0)
        .says("paused")
        .says("1 active run");
    assert_eq!(rig.read("ticks"), ticks);
    rig.sh("touch done; warden resume").ok();
    job.finish().says("status 0");
}

#[test]
fn a_paused_run_can_be_stopped_and_ends_with_its_launcher() {
    let rig = Rig::new();
    let start = || {
        let job = rig.start_guarded("", "echo begun; sleep 30");
        job.expect("begun");
        job
    };
    let job = start();
    rig.sh("warden pause").ok();
    warden_sys::process::kill(job.child.id() as i32, libc::SIGTERM);
    job.finish().exits(143);

    let jobs = [start(), start()];
    rig.sh("warden pause").exits(1).says("name one");
    rig.sh(&format!("warden pause {}", state(&rig)["id"])).ok();
    rig.sh("warden stop --all").exits(0).says("stopped 2 runs");
    for job in jobs {
        job.finish().exits(143);
    }
}
