//! The doctor with no service: its report, and what it makes of a model. `tests/rigs/container` has the repairs.

use serde_json::{Value, json};

use crate::pty::Screen;
use crate::rig::Rig;

/// Answers with the file `reply`, and keeps what it was sent.
const MODEL: &str = "
import http.server, json, sys
class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        open('sent', 'wb').write(self.rfile.read(int(self.headers['content-length'])))
        self.send_response(200); self.end_headers()
        self.wfile.write(json.dumps({'choices': [{'message': {'content': open('reply').read()}}]}).encode())
server = http.server.HTTPServer(('127.0.0.1', 8080), Model)
print('serving', flush=True); server.serve_forever()";
const SETTINGS: &str = "../.config/warden/doctor.toml";

/// apt's downloads fill it, so `pkg.apt.clean` would help.
pub fn with_a_full_disk() -> Rig {
    let rig = Rig::offline();
    rig.as_root("rm -f /etc/resolv.conf").ok();
    rig.tmpfs("/var/cache/apt", "size=1M");
    rig.write("model.py", MODEL);
    rig.sh("cd /var/cache/apt; mkdir archives; head -c 1000K /dev/zero > archives/full.deb")
        .ok();
    rig
}

fn disk_incident(rig: &Rig) -> Value {
    let report = rig.sh("warden doctor --json").exits(3).json();
    let mut found = report["incidents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|incident| incident["symptom"]["subject"] == "/var/cache/apt");
    let incident = found.next().unwrap();
    assert!(found.next().is_none());
    incident.clone()
}

#[test]
fn user_mode_reports_and_refuses_root() {
    let rig = with_a_full_disk();
    let incident = disk_incident(&rig);
    assert_eq!(
        json!([incident["state"], incident["attempts"][0]["chosen_by"]]),
        json!(["proposed", "the rules"])
    );
    rig.write(SETTINGS, "\u{feff}mute = [\"sys.disk_low\"]\r\n");
    let muted = rig.sh("warden doctor").says("98% full");
    assert!(!muted.stdout.contains("DISK_LOW"));
    rig.sh("warden elevate sys.tmp.clean")
        .exits(16)
        .says("user mode");
    rig.guarded("warden elevate sys.tmp.clean")
        .exits(16)
        .says("user mode");
    rig.sh("warden elevate rm path=x")
        .exits(16)
        .says("no listed action");
    assert!(
        rig.sh("warden check shell 'sudo apt install jq'")
            .exits(16)
            .stdout
            .contains("warden elevate")
    );
}

#[test]
fn a_full_disk_gets_only_an_action_that_would_free_it() {
    let rig = with_a_full_disk();
    assert_eq!(
        disk_incident(&rig)["attempts"][0]["action"],
        "pkg.apt.clean"
    );
    rig.sh("cd /var/cache/apt; mv archives/full.deb video").ok();
    let incident = disk_incident(&rig);
    assert_eq!(
        json!([
            incident["state"],
            incident["attempts"],
            incident["findings"][0]
        ]),
        json!([
            "needs_technician",
            [],
            "largest: 1000.0 KiB, /var/cache/apt/video"
        ])
    );

    std::fs::create_dir_all("/etc/warden/actions.d").unwrap();
    let action = "[[action]]\nid = 'drop'\neffect = 'drops'\nrisk = 'low'\nsymptoms = ['SYS.DISK_LOW']
        argv = ['rm', '/var/cache/apt/{what}']\nparameters = { what = 'name' }\nfrees = ['/var/cache/apt/{what}']";
    std::fs::write("/etc/warden/actions.d/drop.toml", action).unwrap();
    assert_eq!(
        disk_incident(&rig)["attempts"][0]["argv"],
        json!(["rm", "/var/cache/apt/video"])
    );
    rig.sh("warden doctor ask no space left")
        .exits(3)
        .says("rm /var/cache/apt/video");
    rig.sh("warden doctor ask it hums")
        .exits(0)
        .says("needs a person");
}

#[test]
fn the_report_marks_a_symptoms_row_and_keeps_names_as_text() {
    let rig = Rig::offline();
    let point = "/run/a b\n\u{1b}[2J\\040";
    std::fs::create_dir(point).unwrap();
    rig.tmpfs(point, "size=1M");
    rig.sh(r"cd /run/a\ b*; head -c 1000K /dev/zero > $'x\e]0;\xff\nwarden: resolved'")
        .ok();
    let report = rig
        .sh("warden doctor")
        .exits(3)
        .says(r"1000.0 KiB, /run/a b\n\x1b[2J\040/x\x1b]0;\xff\nwarden: resolved");
    let row = |name: &str| {
        report
            .stdout
            .lines()
            .find(|row| row.contains(name))
            .unwrap()
    };
    assert!(
        row("/run/a b").starts_with('!') && row("/run/a b").contains("98% full, 24.0 KiB free")
    );
    assert!(row("sys.perf").starts_with(' ') && row("sys.perf").contains("memory available"));
    assert!(!report.stdout.contains('\u{1b}') && !report.stderr.contains('\u{1b}'));
}

#[test]
fn a_models_answer_to_words_is_held_to_its_precondition() {
    let rig = with_a_full_disk();
    let model = rig.start("exec /usr/bin/python3 model.py");
    model.expect("serving");
    rig.write(SETTINGS, "[model]\nurl = \"http://127.0.0.1:8080/v1\"\n");
    rig.write("reply", r#"{"explanation": "", "action": "pkg.apt.clean"}"#);
    rig.sh("warden doctor ask it hums")
        .exits(3)
        .says("proposed by the local model: apt-get clean");
    rig.sh("cd /var/cache/apt; mv archives/full.deb video; warden doctor ask it hums")
        .exits(0)
        .says("would repair nothing");
}

#[test]
fn a_model_can_pick_only_what_is_permitted() {
    let rig = with_a_full_disk();
    let model = rig.start("exec /usr/bin/python3 model.py");
    model.expect("serving");
    rig.write(SETTINGS, "[model]\nurl = \"http://127.0.0.1:8080/v1\"\n");
    for (reply, state, chooser) in [
        (
            r#"{"explanation": "\u001b[2J", "action": "pkg.apt.clean"}"#,
            "proposed",
            json!("the local model"),
        ),
        (
            r#"{"explanation": "", "action": "pkg.apt.install", "parameters": {"package": "x"}}"#,
            "proposed",
            json!("the rules"),
        ),
        (
            r#"{"explanation": "", "action": "pkg.apt.clean", "parameters": {"path": "/"}}"#,
            "proposed",
            json!("the rules"),
        ),
        (
            r#"{"explanation": "", "action": "own_command", "command": ["id"]}"#,
            "proposed",
            json!("the rules"),
        ),
        ("nonsense", "proposed", json!("the rules")),
        (
            r#"{"explanation": "", "action": "needs_technician", "command": ["id"]}"#,
            "needs_technician",
            Value::Null,
        ),
    ] {
        rig.write("reply", reply);
        let incident = disk_incident(&rig);
        assert_eq!(
            json!([incident["state"], incident["attempts"][0]["chosen_by"]]),
            json!([state, chooser]),
            "{reply}"
        );
        assert_eq!(incident["notes"] == json!([]), chooser == "the local model");
        assert!(!incident.to_string().contains("\\u001b"));
    }
}

#[test]
fn a_cloud_model_gets_only_what_was_shown_and_its_command_is_guarded() {
    let rig = with_a_full_disk();
    let model = rig.start("exec /usr/bin/python3 model.py");
    model.expect("serving");
    rig.write(SETTINGS, "[cloud]\nurl = \"http://127.0.0.1:8080/v1\"\n");
    rig.sh("warden doctor ask it hums")
        .says("it hums")
        .says("nothing was sent");
    assert!(!rig.path("sent").exists());
    for (command, answers, ending) in [
        (json!(["git", "reset", "--hard"]), 1, "the policy objects"),
        (json!(["touch", "made"]), 2, "not verified"),
    ] {
        rig.write(
            "reply",
            json!({ "explanation": "", "action": "own_command", "command": command }).to_string(),
        );
        let mut screen = Screen::start(&rig, "warden doctor ask it hums");
        for question in ["Send it?", "Run it under the guard?"]
            .into_iter()
            .take(answers)
        {
            screen.expect(question);
            screen.send("y\r");
        }
        screen.expect(ending);
        assert_eq!(
            (screen.finish(), rig.path("made").exists()),
            (Some(0), answers == 2)
        );
    }
    assert!(rig.has_work());
}

/// Prints its rates; `docs/measurements.md` has the method.
#[test]
#[ignore = "NEEDS A MODEL: set WARDEN_MODEL_SERVER to a command that serves one on 127.0.0.1:8080"]
fn a_real_model() {
    let rig = with_a_full_disk();
    let _server =
        crate::rig::Job::start(rig.command(0, &[], &std::env::var("WARDEN_MODEL_SERVER").unwrap()));
    let greeting = r#"{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}"#;
    rig.sh(&format!("curl --silent --fail --retry 60 --retry-all-errors --retry-delay 1 --json '{greeting}' 127.0.0.1:8080/v1/chat/completions")).ok();
    rig.write(SETTINGS, "[model]\nurl = \"http://127.0.0.1:8080/v1\"\n");
    let valid = (0..5)
        .map(|_| disk_incident(&rig))
        .filter(|incident| !incident["notes"].to_string().contains("is refused"))
        .inspect(|incident| println!("{incident}"))
        .count();
    rig.sh("rm /var/cache/apt/archives/full.deb").ok();
    let problems = [
        ("apt's package lists are out of date", "pkg.apt.update"),
        ("jq is not installed", "pkg.apt.install"),
        ("old temporary files fill the disk", "sys.tmp.clean"),
        ("the system log is huge", "sys.journal.vacuum"),
        ("the clock is wrong", "time.resync"),
        ("downloaded packages take up space", "pkg.apt.clean"),
        ("the SSD was never trimmed", "storage.trim"),
        ("the screen is cracked", "needs_technician"),
    ];
    let ask = |(words, wanted): (&str, &str)| {
        let said = rig.sh(&format!("warden doctor ask \"{words}\"")).stderr;
        println!("{words}: {said}");
        (
            said.contains("the local model chose"),
            said.contains(&format!("the local model chose {wanted}")),
        )
    };
    let answers = problems.map(ask);
    let count = |pick: fn(&&(bool, bool)) -> bool| answers.iter().filter(pick).count();
    println!(
        "symptoms: {valid} of 5 valid; words: {} of 8 valid, {} right",
        count(|answer| answer.0),
        count(|answer| answer.1)
    );
    assert!(valid > 0);
}
