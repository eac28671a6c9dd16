//! Checkpoints: taking them, `warden diff --since`, and `warden undo --to`.

use serde_json::Value;

use crate::agent::Agent;
use crate::rig::{Rig, STATE, USER_POLICY, assert_same, kill, until};

/// Every name, mode, link and content of the project, but for git's files and a database.
pub fn contents(rig: &Rig) -> String {
    let find = "find . -name .git -prune -o -name 'data.db*' -o";
    rig.sh(&format!(
        "{find} -printf '%p %y %m %l\\n' | sort; {find} -type f -exec sha256sum {{}} + | sort"
    ))
    .ok()
}

fn list(rig: &Rig) -> Vec<Value> {
    serde_json::from_value(rig.sh("warden checkpoint list --json").exits(0).json()).unwrap()
}

fn labels(rig: &Rig) -> Vec<String> {
    list(rig)
        .iter()
        .map(|checkpoint| checkpoint["label"].as_str().unwrap().into())
        .collect()
}

fn take(rig: &Rig) -> u64 {
    rig.sh("warden checkpoint --json").exits(0).json()["id"]
        .as_u64()
        .unwrap()
}

fn changed_since(rig: &Rig, id: u64) -> Vec<String> {
    let diff = rig
        .sh(&format!("warden diff --since {id} --json"))
        .exits(0)
        .json();
    let describe = |change: &Value| {
        format!(
            "{} {}",
            change["change"].as_str().unwrap(),
            change["path"].as_str().unwrap()
        )
    };
    diff["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

#[test]
fn a_live_run_goes_back_one_prompt_is_told_and_comes_forward_again() {
    for is_service in [false, true] {
        let rig = Rig::new();
        let _service = is_service.then(|| rig.serve(""));
        let mut agent = Agent::start(&rig, "");
        agent.prompt("write the parser");
        agent
            .bash("mkdir src; echo one > src/parser; echo kept > src/old")
            .ok();
        let first = contents(&rig);
        agent.prompt("now\n  speed it up");
        agent
            .bash("echo two > src/parser; rm src/old; echo new > cache; chmod +x file")
            .ok();
        let second = contents(&rig);
        assert_eq!(
            labels(&rig),
            [
                "the start of the run",
                "write the parser",
                "now speed it up"
            ]
        );
        assert_eq!(
            changed_since(&rig, 2),
            [
                "created cache",
                "attributes file",
                "deleted src/old",
                "modified src/parser"
            ]
        );
        rig.sh("warden diff --since 2 src/parser")
            .exits(0)
            .says("-one\n+two\n");

        rig.sh("warden undo --to 2")
            .exits(17)
            .says("restore  src/old");
        assert_eq!(contents(&rig), second);
        rig.sh("warden undo --to 2 --yes")
            .exits(0)
            .says("warden undo --to 3");
        assert_eq!(contents(&rig), first);
        agent
            .bash("true")
            .exits(0)
            .says("additionalContext")
            .says("src/old, src/parser")
            .says("Removed: cache");
        assert_eq!(agent.bash("true").ok(), "");

        rig.sh("warden undo --to 3 --yes").ok();
        assert_eq!(contents(&rig), second);
        agent.finish().exits(0);
        rig.sh("warden undo --to 2 --yes").ok();
        assert_eq!(contents(&rig), first);
        rig.sh("warden undo --yes").ok();
        assert!(rig.has_work() && !rig.path("src").exists());
        rig.sh("warden undo --to 2 --yes")
            .exits(1)
            .says("undone as a whole");
    }
}

#[test]
fn a_command_that_discards_work_has_a_checkpoint_before_it() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "echo more >> file; git reset --hard");
    rig.answer("approve");
    job.finish().exits(0);
    assert_eq!(labels(&rig)[1], "before git reset --hard");
    rig.sh("warden undo --to 1 --yes").ok();
    assert_eq!(rig.read("file"), "uncommitted work\nmore\n");
}

#[test]
fn files_that_are_open_or_mapped_go_back_exactly() {
    let rig = Rig::new();
    let mut agent = Agent::start(&rig, "");
    agent.python(
        "import mmap\nlog = open('log', 'ab', 0)\nlog.write(b'first')\n\
         with open('map', 'w+b') as file:\n file.write(b'aaaa'); file.flush(); view = mmap.mmap(file.fileno(), 4)\n\
         view[0:1] = b'b'",
    );
    let id = take(&rig);
    agent.python("log.write(b' second'); view[1:2] = b'c'");
    assert_eq!(changed_since(&rig, id), ["modified log", "modified map"]);
    rig.sh(&format!("warden undo --to {id} --yes"))
        .exits(0)
        .says("log is open for writing in claude");
    assert_eq!([rig.read("log"), rig.read("map")], ["first", "baaa"]);
    assert_eq!(
        agent.python("log.write(b' third'); result = view[:]"),
        "b'baaa'"
    );
    assert_eq!(rig.read("log"), "first third");
}

#[test]
fn the_agent_sees_its_checkpoints_but_no_secret_and_cannot_go_back() {
    let rig = Rig::new();
    rig.write(".env", "TOKEN=hidden\n");
    let mut agent = Agent::start(&rig, "");
    agent
        .bash("warden checkpoint -m 'before the rewrite' && echo spoilt > file")
        .exits(0)
        .says("checkpoint 1");
    agent.shell("echo TOKEN=new > .env").ok();
    agent
        .bash("warden checkpoint list")
        .exits(0)
        .says("before the rewrite");
    let diff = agent
        .bash("warden diff --since 1; warden diff --since 1 .env")
        .exits(0)
        .says("-uncommitted work");
    assert!(!diff.stdout.contains("hidden"), "{diff:?}");
    for command in ["undo --to 1 --yes", "pause", "review"] {
        assert_ne!(agent.shell(&format!("warden {command}")).status, 0);
    }
    assert_eq!(rig.read("file"), "spoilt\n");
}

#[test]
fn the_runs_own_checkpoints_push_out_none_of_the_owners() {
    let rig = Rig::new();
    let mut agent = Agent::start(&rig, "");
    agent.prompt("the owner's prompt");
    agent.shell("echo marked > file").ok();
    rig.sh("warden checkpoint -m mine").ok();
    let forged =
        r#"echo '{"hook_event_name":"UserPromptSubmit","prompt":"forged"}' | warden hook claude"#;
    agent
        .shell(&format!(
            "for n in $(seq 60); do echo $n > file; warden checkpoint; {forged}; done"
        ))
        .ok();
    let kept = list(&rig);
    assert_eq!(
        labels(&rig)[..3],
        ["the start of the run", "the owner's prompt", "mine"]
    );
    assert!(
        kept.len() < 100
            && kept[3..]
                .iter()
                .all(|checkpoint| checkpoint["cause"] == "run"),
        "{kept:?}"
    );
    let gone = (3..120)
        .find(|id| !kept.iter().any(|checkpoint| checkpoint["id"] == *id))
        .unwrap();
    rig.sh(&format!("warden undo --to {gone} --yes"))
        .exits(1)
        .says("thinned out")
        .says("warden checkpoint list");
    rig.sh("warden undo --to 2 --yes").ok();
    assert_eq!(rig.read("file"), "marked\n");
}

#[test]
fn an_edit_of_the_owners_is_not_lost_by_going_back() {
    let rig = Rig::new();
    let mut agent = Agent::start(&rig, "");
    agent.prompt("go");
    agent.bash("echo agent > file; echo agent > other").ok();
    rig.write("file", "the owner's\n");
    rig.write("mine", "the owner's\n");
    rig.sh("warden undo --to 1 --yes")
        .exits(1)
        .says("edited outside the run");
    rig.sh("warden undo --to 1 --yes --skip-edited").ok();
    assert_eq!([rig.read("file"), rig.read("mine")], ["the owner's\n"; 2]);
    assert!(!rig.path("other").exists());
    let way_back = rig
        .sh("warden undo --to 1 --yes --force --json")
        .exits(0)
        .json()["checkpoint"]
        .clone();
    assert!(rig.has_work());
    rig.sh(&format!("warden undo --to {way_back} --yes")).ok();
    assert_eq!(rig.read("file"), "the owner's\n");
}

#[test]
fn bad_input_changes_nothing_and_says_what_to_do() {
    let rig = Rig::new();
    rig.sh("warden checkpoint").exits(1).says("no live run");
    let mut agent = Agent::start(&rig, "");
    agent.bash("echo changed > file").ok();
    let check = || {
        for command in ["undo --yes --to 7", "diff --since 7"] {
            rig.sh(&format!("warden {command}"))
                .exits(1)
                .says("no checkpoint 7")
                .says("warden checkpoint list");
        }
        rig.sh("warden undo --yes --to last")
            .exits(2)
            .says("is a number");
        rig.sh("warden undo --yes --to '#0' flie")
            .exits(1)
            .says("did not change");
        rig.sh("warden checkpoint list 0123abcd")
            .exits(1)
            .says("no run");
        assert_eq!(rig.read("file"), "changed\n");
    };
    check();
    agent.finish();
    check();
    rig.sh("warden checkpoint").exits(1).says("has ended");
    let _agent = Agent::start(&rig, "--files kernel");
    rig.sh("warden checkpoint").exits(1).says("--files kernel");
}

#[test]
fn a_full_store_takes_no_checkpoint_and_keeps_the_earlier_ones() {
    let rig = Rig::new();
    rig.write(USER_POLICY, "[undo]\nmax_size = '1MB'\n");
    let mut agent = Agent::start(&rig, "");
    agent.shell("echo second > file").ok();
    let id = take(&rig);
    agent.python(
        "open('file', 'w').close(); big = open('big', 'wb', 0); big.write(b'x' * 3_000_000)",
    );
    rig.sh("warden checkpoint")
        .exits(1)
        .says("earlier ones still hold")
        .says("max_size");
    agent.prompt("it goes ahead all the same");
    agent.python("big.close()");
    rig.sh(&format!("warden undo --to {id} --yes")).ok();
    assert_eq!(rig.read("file"), "second\n");
}

#[test]
fn a_kill_in_the_middle_of_going_back_loses_nothing() {
    for is_live in [true, false] {
        let rig = Rig::new();
        let _service = rig.serve("");
        let mut agent = Agent::start(&rig, "");
        let fill = |word: &str| {
            format!("for n in range(1500): open(f'f{{n}}', 'w').write(f'{word} {{n}}')")
        };
        agent.python(&fill("old"));
        let old = contents(&rig);
        let id = take(&rig);
        agent.python(&fill("new"));
        let new = contents(&rig);
        let marker =
            std::path::PathBuf::from(format!("{STATE}/undo/{}/going-back.json", agent.run));
        let gate = rig.active_run()["gate_pid"].clone();
        let _agent = if is_live {
            Some(agent)
        } else {
            agent.finish().exits(0);
            None
        };

        let undo = rig.start(&format!("exec warden undo --to {id} --yes"));
        until("it has begun", || {
            std::fs::read_to_string(rig.path("f0"))
                .is_ok_and(|text| text == "old 0")
                .then_some(())
        });
        kill(
            &if is_live {
                gate
            } else {
                undo.child.id().into()
            },
            libc::SIGKILL,
        );
        assert_ne!(undo.finish().status, 0);
        assert!(marker.exists());
        if is_live {
            until("the next gate pauses it", || {
                (rig.active_run()["paused"] == "owner").then_some(())
            });
        }
        rig.sh(&format!("warden undo --to {id}"))
            .says("was cut short")
            .says(&format!("--to {}", id + 1));
        rig.sh(&format!("warden undo --to {id} --yes")).ok();
        assert_same(&contents(&rig), &old, "finished");
        rig.sh(&format!("warden undo --to {} --yes", id + 1)).ok();
        assert_same(&contents(&rig), &new, "taken back");
    }
}

fn random_change(random: &mut fastrand::Rng) -> String {
    let mut name = || ["a", "b", "c", "d", "d/a", "d/b", "e", "e/a", "d/e"][random.usize(..9)];
    let (one, other) = (name(), name());
    let number = random.u32(..);
    match random.u8(..10) {
        0 | 1 => format!("echo {number} > {one}"),
        2 => format!("echo {number} >> {one}"),
        3 => format!("rm -rf {one}"),
        4 | 5 => format!("mkdir -p {one}"),
        6 => format!("mv -T {one} {other}"),
        7 => format!("ln {one} {other}"),
        8 => format!("ln -sT nowhere-{number}/x {one}"),
        _ => format!("chmod {}{}0 {one}", [5, 7][number as usize % 2], number % 8),
    }
}

fn go_back_and_forth(seed: u64, journal: &str) {
    const ROWS: &str = "result = db.execute('pragma integrity_check').fetchall(), db.execute('select id, hex(v) from t').fetchall()";
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut agent = Agent::start(&rig, "");
    agent.python(&format!(
            "import sqlite3\ndb = sqlite3.connect('data.db', isolation_level=None)\ndb.execute('pragma journal_mode={journal}')\n\
             db.execute('create table t (id integer primary key, v)')\nlog = open('log', 'ab', 0)"
        ));
    let mut known = Vec::new();
    for round in 0..14 {
        let changes: Vec<_> = (0..6).map(|_| random_change(&mut random)).collect();
        println!("seed {seed}, round {round}: {}", changes.join("; "));
        agent.shell(&changes.join("; "));
        let sql = match random.u8(..5) {
            0 => "delete from t where id % 2".into(),
            1 => "pragma wal_checkpoint(truncate)".into(),
            _ => format!(
                "insert into t (v) values (printf('%.{}c', 'r') || {round})",
                random.u32(1..3000)
            ),
        };
        agent.python(&format!(
            "db.execute(\"{sql}\").fetchall(); log.write(b'{round} ')"
        ));
        let now = (contents(&rig), agent.python(ROWS));
        if known.len() < 2 || random.bool() {
            known.push((take(&rig), now));
            continue;
        }
        let kept = list(&rig);
        known.retain(|(id, _)| kept.iter().any(|checkpoint| checkpoint["id"] == *id));
        let (id, (files, rows)) = known[random.usize(..known.len())].clone();
        println!("back to {id}");
        let done = rig
            .sh(&format!("warden undo --to {id} --yes --json"))
            .exits(0)
            .json();
        let place = format!("seed {seed}, round {round}, back to {id}");
        assert_same(&contents(&rig), &files, &place);
        assert_eq!(agent.python(ROWS), rows, "{place}");
        known.push((done["checkpoint"].as_u64().unwrap(), now));
    }
    let rows = agent.python(ROWS);
    agent.finish().exits(0);
    let reopened =
        format!("import sqlite3\ndb = sqlite3.connect('data.db')\n{ROWS}\nprint(result)");
    assert_eq!(rig.python("", &reopened).ok(), rows);
}

/// `WARDEN_SEEDS` tries more.
#[test]
fn going_back_and_forth_at_random_is_exact_with_a_database_held_open() {
    for seed in 0..crate::trial::setting("WARDEN_SEEDS", 4) {
        let journal = if seed % 2 == 0 { "wal" } else { "delete" };
        // Each thread gets a machine of its own.
        std::thread::spawn(move || go_back_and_forth(seed, journal))
            .join()
            .unwrap();
    }
}
