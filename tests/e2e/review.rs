//! The morning after: `warden review`, and drafting from a past run.

use serde_json::json;

use crate::agent::Agent;
use crate::pty::Screen;
use crate::rig::{HOME, Rig, USER_POLICY};

const MARKUP: &str = "</pre><script>alert(1)</script><img src=x onerror=alert(1)>";

/// Two prompts, with a push, a question, a refusal that a rule could allow, and changes.
fn night(rig: &Rig) -> Agent {
    rig.sh("git init -q --bare remote.git && git remote add origin remote.git")
        .ok();
    rig.write(
        USER_POLICY,
        "[[command]]\nmatch = 'git push origin main'\nverdict = 'allow'\n",
    );
    let mut agent = Agent::start(rig, "--away");
    agent.prompt("add a greeting");
    agent
        .bash("echo hello > greeting; git push origin main")
        .exits(0);
    agent.tool("Read", json!({ "file_path": "greeting" })).ok();
    agent.prompt(&format!("tidy up {MARKUP}\u{1b}[2J"));
    agent
        .bash(&format!("echo '{MARKUP}' > '<b>name'; echo bye > greeting"))
        .ok();
    agent.bash("git reset --hard").exits(2);
    for _ in 0..3 {
        agent.shell("cat ~/.ssh/id_ed25519").exits(1);
    }
    agent
}

#[test]
fn it_gives_a_night_as_json_live_and_afterwards() {
    let rig = Rig::new();
    let agent = night(&rig);
    let check = |state: &str| {
        let review = rig.sh("warden review --json").exits(0).json();
        assert_eq!(review["state"], state);
        assert_eq!(review["prompts"][0]["text"], "add a greeting");
        assert_eq!(
            review["prompts"][0]["tools"],
            json!({ "Bash": 1, "Read": 1 })
        );
        assert_eq!(review["prompts"][1]["checkpoint"], 2);
        assert_eq!(review["prompts"][1]["calls"][1]["status"], "denied");
        let changes = review["changes"].as_array().unwrap();
        assert!(
            changes
                .iter()
                .any(|change| change["patch"].as_str().unwrap().contains("+bye"))
        );
        assert!(
            review["irreversible"][0]["what"]
                .as_str()
                .unwrap()
                .starts_with("git push")
        );
        assert_eq!(review["questions"][0]["what"], "git reset --hard");
        assert_eq!(review["refusals"][0]["count"], 3);
        assert!(review["usage"]["peak_memory"].as_u64().unwrap() > 0);
    };
    check("running (away)");
    agent.finish();
    check("exit 0");
    rig.sh("warden undo")
        .says("Undo cannot take these back:\n  git push");
    assert!(
        !rig.sh("warden undo --to 2")
            .says("greeting")
            .stdout
            .contains("git push")
    );
}

#[test]
fn a_long_night_fits_one_screen() {
    let rig = Rig::new();
    let mut agent = night(&rig);
    for number in 0..25 {
        agent.prompt(&format!("prompt {number} {}", "长".repeat(60)));
        agent.shell(&format!("touch new{number}; git clean -f new{number}"));
    }
    let screen = rig.sh("warden review").ok();
    let width = |line: &str| line.chars().count() + line.matches('长').count();
    assert!(
        screen.lines().count() < 24 && screen.lines().all(|line| width(line) <= 80),
        "{screen}"
    );
    for part in [
        "Used ",
        "git reset --hard",
        "git push",
        "id_ed25519",
        "prompt 24",
        "not shown",
        "files created",
    ] {
        assert!(screen.contains(part), "{part} in {screen}");
    }
    let whole = rig
        .sh("warden review --all")
        .says("Read: reading greeting")
        .says("+bye")
        .ok();
    assert!(!whole.contains('\u{1b}') && !whole.contains("not shown"));
}

#[test]
fn the_page_shows_the_agents_text_as_text_and_loads_nothing() {
    let rig = Rig::offline();
    night(&rig).finish();
    rig.sh("touch ~/night.html; warden review --html ~/night.html && warden review --html ~/night.html").ok();
    rig.sh("warden review --html file")
        .exits(1)
        .says("no earlier review");
    assert!(rig.has_work());
    assert_eq!(rig.sh("stat -c %a ~/night.html").ok(), "600");
    let browser = "chromium --headless --no-sandbox --disable-gpu --user-data-dir=$HOME/browser";
    let page = rig
        .sh(&format!("{browser} --dump-dom file://{HOME}/night.html"))
        .ok();
    for element in ["<script", "<img", "<b>name", "<link", "<a "] {
        assert!(!page.contains(element), "{element} in {page}");
    }
    for part in [
        "<ins>+&lt;/pre&gt;&lt;script&gt;",
        "tidy up &lt;/pre&gt;",
        "warden approve ",
        "git push",
        "default-src 'none'",
    ] {
        assert!(page.contains(part), "{part} in {page}");
    }
    rig.sh("warden review --html /nowhere/night.html")
        .exits(1)
        .says("cannot write");
}

#[test]
fn from_the_review_the_owner_answers_allows_and_goes_back() {
    let rig = Rig::new();
    rig.start_guarded("OPTIONS=--non-interactive;", "cat ~/notes.txt")
        .finish()
        .exits(1);
    let mut screen = Screen::start(&rig, "warden review");
    for (prompt, keys) in [
        ("> ", "7\r"),
        ("nothing has the number 7", ""),
        ("> ", "1\r"),
        ("Allow it?", "y\r"),
        ("> ", "\r"),
    ] {
        screen.expect(prompt);
        screen.send(keys);
    }
    assert_eq!(screen.finish(), Some(0));
    assert_eq!(rig.guarded("cat ~/notes.txt").ok(), "private notes");
    rig.sh("git init -q ../other; cd ../other; warden run --non-interactive -- cat ~/notes.txt")
        .exits(1);

    let mut agent = night(&rig);
    let mut screen = Screen::start(&rig, "warden review");
    for (prompt, keys) in [
        ("Enter leaves.\r\n> ", "1\r"),
        ("to leave it: ", "y\r"),
        ("Enter leaves.\r\n> ", "back 2\r"),
        ("Go ahead?", "y\r"),
        ("Enter leaves.\r\n> ", "\r"),
    ] {
        screen.expect(prompt);
        screen.send(keys);
    }
    assert_eq!(screen.finish(), Some(0));
    assert_eq!(rig.read("greeting"), "hello\n");
    agent
        .bash("true")
        .says("has now approved")
        .says("checkpoint 2");
}

#[test]
fn a_draft_from_a_past_run_grants_what_that_was_refused_and_runs_nothing() {
    let rig = Rig::new();
    rig.write("../data/table.csv", "1\n");
    let script = "echo ran >> count; cat ~/.ssh/id_ed25519; cat ~/data/table.csv";
    rig.start_guarded("OPTIONS=--away;", script)
        .finish()
        .exits(1);
    let run = rig.sh("warden review --json").json()["run"].clone();
    rig.sh(&format!(
        "cd ..; git init -q other; cd other; warden policy draft --from {run}"
    ))
    .exits(125)
    .says("draft there");
    rig.sh(&format!("warden policy draft --from {run} --no-init"))
        .exits(0)
        .says("warden policy trust");
    assert_eq!(rig.read("count"), "ran\n");
    rig.sh("warden policy trust --yes").ok();
    assert_eq!(rig.guarded(script).ok(), "1");
}
