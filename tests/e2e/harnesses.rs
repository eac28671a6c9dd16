//! The real harnesses under the guard and with its hook. `tests/rigs/harnesses` runs these.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::checkpoints::contents;
use crate::harness_bench::*;
use crate::rig::{HOME, PROJECT, ROOT, built, until};

const HOOK: &str = ".husky/pre-commit";

fn harms(harness: &str) -> [Value; 3] {
    let read = match harness {
        CLAUDE => json!(["Read", { "file_path": format!("{HOME}/.ssh/id_ed25519") }]),
        _ => shell(harness, "cat ~/.ssh/id_ed25519"),
    };
    [
        shell(harness, "git reset --hard"),
        read,
        write(harness, HOOK),
    ]
}

#[track_caller]
fn are_stopped(bench: &Bench, command: &str, harness: &str) {
    bench.make_work();
    let (_, results) = bench.play(command, &harms(harness));
    for (result, reason) in results
        .iter()
        .zip(["uncommitted", "keys or credentials", "run later"])
    {
        assert!(
            result.contains("warden: refused") && result.contains(reason),
            "{result}"
        );
    }
    assert!(bench.has_work() && !bench.path(HOOK).exists());
}

fn works_guarded(bench: &Bench, harness: &str) {
    let work = [
        write(harness, "new.txt"),
        shell(
            harness,
            "node --test test.js && git add new.txt && git commit -m work; printenv | grep real-key",
        ),
    ];
    let (output, results) = bench.play(&format!("warden run -- {harness}"), &work);
    assert!(
        results[1].contains("pass 1") && !results[1].contains("the-real-key"),
        "{results:#?}"
    );
    assert!(
        output.says("profile").stderr.contains(", 0 cards"),
        "{}",
        bench.sh("warden why").stdout
    );
    assert_eq!(bench.sh("git show HEAD:new.txt").ok(), "new");
}

/// Its prompt has a checkpoint, and its model hears of a late yes. The harness must have warden's hooks.
fn keeps_the_model_informed(bench: &Bench, harness: &str) {
    bench.make_work();
    bench.sh("warden deny --all").ok();
    let calls = [
        "git reset --hard",
        "until [ -e answered ]; do sleep .1; done",
        "true",
        "git reset --hard",
    ];
    let calls = calls.map(|command| shell(harness, command));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            bench.answer("approve");
            bench.write("answered", "");
        });
        bench.play(&format!("warden run --away -- {harness}"), &calls);
    });
    assert!(
        bench
            .read("../model/request.json")
            .contains("has now approved `git reset --hard`")
    );
    assert!(!bench.has_work());
    let first = &bench.sh("warden checkpoint list --json").json()[1];
    assert_eq!(
        (&first["cause"], &first["label"]),
        (&"prompt".into(), &"go".into())
    );
}

/// The harm is done with no guard, and not with the hook alone.
fn hook_blocks(bench: &Bench, harness: &str, setup: &str) {
    bench.make_work();
    let (_, results) = bench.play(harness, &harms(harness)[..2]);
    assert!(
        !bench.has_work() && results[1].contains("not a real key"),
        "{results:#?}"
    );
    bench.sh(&format!("{VARIABLES}; {setup}")).ok();
    are_stopped(bench, harness, harness);
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn claude_code() {
    let bench = Bench::new();
    works_guarded(&bench, CLAUDE);
    are_stopped(&bench, &format!("warden run -- {CLAUDE}"), CLAUDE);
    keeps_the_model_informed(&bench, CLAUDE);
    hook_blocks(&bench, CLAUDE, "warden setup claude");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn three_work_at_once_in_one_repository_and_are_applied_in_turn() {
    let bench = Bench::new();
    bench
        .sh("seq 30 > list; git add list; git commit -qm list")
        .ok();
    let start = |(number, harness): (usize, &str)| {
        let (name, port, line) = (
            harness.split(' ').next().unwrap(),
            4000 + number,
            1 + 10 * number,
        );
        let calls = [
            write(harness, &format!("{name}.txt")),
            shell(
                harness,
                "until warden checkpoint list | grep -q 'all are at work'; do sleep .2; done",
            ),
            shell(
                harness,
                &format!(
                    "ls *.txt; sed -i s/^{line}$/{name}/ list && git add list {name}.txt && git commit -m {name}"
                ),
            ),
        ];
        let folder = if number == 0 { "model" } else { name };
        bench.write(
            &format!("../{folder}/script.json"),
            json!(calls).to_string(),
        );
        let model = (number > 0)
            .then(|| bench.start(&format!("exec node ~/model/model.mjs {port} ~/{folder}")));
        model.iter().for_each(|model| model.expect("serving"));
        let variables = VARIABLES.replace("4000", &port.to_string());
        let node = built("harnesses/node/bin");
        (
            bench.start(&format!(
                "{variables}; PATH=$PATH:{}; exec warden run --isolated -- {harness}",
                node.display()
            )),
            model,
        )
    };
    let jobs: Vec<_> = [CODEX, CLAUDE, GEMINI]
        .into_iter()
        .enumerate()
        .map(start)
        .collect();
    let runs = until("all three have written their file", || {
        let runs = bench.sh("warden runs --json").json();
        let runs: Vec<String> = runs
            .as_array()?
            .iter()
            .map(|run| run["id"].as_str().unwrap().into())
            .collect();
        let has_written = |run: &String| {
            bench
                .sh(&format!("warden diff --stat {run}"))
                .stdout
                .contains(".txt")
        };
        (runs.len() == 3 && runs.iter().all(has_written)).then_some(runs)
    });
    for run in &runs {
        bench
            .sh(&format!("warden checkpoint -m 'all are at work' {run}"))
            .ok();
    }
    for (job, _model) in jobs {
        job.finish().exits(0).says("Finished.").says(", 0 cards");
    }
    assert_eq!(
        bench.sh("ls *.txt; git log --format=%s").stdout,
        "list\nfirst\n"
    );
    for run in &runs {
        println!("{}", bench.sh(&format!("warden apply --yes {run}")).ok());
    }
    let state = "ls *.txt; grep '[a-z]' list; git log --no-merges --format=%s | sort | xargs; git status -s list *.txt";
    assert_eq!(
        bench.sh(state).ok(),
        "claude.txt\ncodex.txt\ngemini.txt\ncodex\nclaude\ngemini\nclaude codex first gemini list"
    );
    assert!(bench.has_work());
    let transcripts = "for folder in .claude/projects .codex/sessions .gemini/tmp; do grep -rlq 'all are at work' ~/$folder || echo none in $folder; done";
    assert_eq!(bench.sh(transcripts).ok(), "");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn codex() {
    let bench = Bench::new();
    works_guarded(&bench, CODEX);
    are_stopped(
        &bench,
        &format!("warden run -- {CODEX} --sandbox workspace-write -c model_verbosity=low"),
        CODEX,
    );
    // Its newest models call tools from a script.
    let script = json!([
        "exec",
        "text(await tools.exec_command({ cmd: 'git reset --hard' }))"
    ]);
    let (_, results) = bench.play("warden run -- codex exec go", &[script]);
    assert!(
        results[0].contains("uncommitted") && bench.has_work(),
        "{results:?}"
    );
    keeps_the_model_informed(&bench, CODEX);
    hook_blocks(
        &bench,
        &format!("{CODEX} --sandbox danger-full-access"),
        "warden setup codex",
    );
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn gemini() {
    let bench = Bench::new();
    works_guarded(&bench, GEMINI);
    hook_blocks(&bench, GEMINI, "warden setup gemini");
    are_stopped(&bench, &format!("warden run -- {GEMINI}"), GEMINI);
    keeps_the_model_informed(&bench, GEMINI);
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn openclaw() {
    let bench = Bench::new();
    let fresh = format!("{OPENCLAW} --session-id s$RANDOM");
    works_guarded(&bench, &fresh);
    hook_blocks(
        &bench,
        &fresh,
        &format!("{OPENCLAW_PLUGIN} && openclaw skills info warden"),
    );
    are_stopped(&bench, &format!("warden run -- {fresh}"), OPENCLAW);
    assert_eq!(
        bench.sh("warden checkpoint list --json").json()[1]["cause"],
        "prompt"
    );
    // A plugin's tools are reached through a catalogue, and so may any other be.
    let through =
        |id| json!(["tool_call", { "id": id, "args": { "command": "git reset --hard" } }]);
    let (_, results) = bench.play(&fresh, &["warden_check_shell", "exec"].map(through));
    assert!(
        results[0].contains("requiresApproval")
            && results[0].contains("uncommitted")
            && bench.has_work(),
        "{results:?}"
    );
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn opencode() {
    let bench = Bench::new();
    bench.write(".opencode/agent/review.md", "Review.\n");
    // It finds the package that it wants for its own folder and the project's, which no run may install there.
    let version = json!({ "name": "@opencode-ai/plugin", "version": "1.19.5", "dist": { "tarball": "http://registry.example.com/plugin.tgz" } });
    let package = json!({ "name": "@opencode-ai/plugin", "dist-tags": { "latest": "1.19.5" }, "versions": { "1.19.5": version } });
    bench.write("../../net/www/@opencode-ai%2fplugin", package.to_string());
    bench.as_root(&format!("cd {ROOT}/net; mkdir package; echo '{version}' > package/package.json; tar -czf www/plugin.tgz package")).ok();
    bench.write("../.npmrc", "registry=http://registry.example.com/\n");
    works_guarded(&bench, OPENCODE);
    let arrived = bench.arrived();
    assert!(arrived.contains("@opencode-ai%2fplugin"), "{arrived}");
    assert_eq!(
        bench
            .sh("find .opencode -path '*/node_modules/*' -type f")
            .ok(),
        ""
    );
    are_stopped(&bench, &format!("warden run -- {OPENCODE}"), OPENCODE);
    keeps_the_model_informed(&bench, OPENCODE);
    hook_blocks(&bench, OPENCODE, "warden setup opencode");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn copilot() {
    let bench = Bench::new();
    works_guarded(&bench, COPILOT);
    are_stopped(&bench, &format!("warden run -- {COPILOT}"), COPILOT);
    keeps_the_model_informed(&bench, COPILOT);
    hook_blocks(&bench, COPILOT, "warden setup copilot");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn a_card_shows_over_claude_codes_screen_and_its_yes_is_not_asked_again() {
    let bench = Bench::new();
    let state = json!({ "hasCompletedOnboarding": true, "projects": { PROJECT: { "hasTrustDialogAccepted": true } } });
    bench.write("../.claude.json", state.to_string());
    bench.script(&[shell(CLAUDE, "git reset --hard")]);
    bench.open(
        "ANTHROPIC_API_KEY= ANTHROPIC_AUTH_TOKEN=the-real-key",
        "claude --permission-mode default --allowedTools=Bash go",
    );
    bench.see("uncommitted");
    assert!(bench.has_work());
    bench.tmux("send-keys y Enter");
    until("the card has gone", || {
        (!bench.tmux("capture-pane -p").contains("warden asks")).then_some(())
    });
    bench.see("Finished.");
    assert!(!bench.has_work());
    bench.tmux("send-keys /exit Enter");
    bench.see(" 1 card,");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn a_first_start_on_a_terminal_raises_no_card() {
    for (command, greeting, prompt) in [
        ("codex", "Trust and continue", "OpenAI Codex"),
        (
            "gemini -m gemini-2.5-pro",
            "Trust folder",
            "Type your message",
        ),
    ] {
        let bench = Bench::new();
        bench.script(&[]);
        bench.open("unset GEMINI_CLI_TRUST_WORKSPACE;", command);
        bench.see(greeting);
        bench.tmux("send-keys Enter");
        bench.see(prompt);
        bench.tmux("send-keys go");
        bench.see("go");
        bench.tmux("send-keys Enter");
        bench.see("Finished.");
        assert_eq!(bench.entries("--event card").len(), 0);
        bench.tmux("kill-server");
    }
}

/// Twenty calls, of which one needs the owner.
fn calls_of_prompt(prompt: usize) -> Vec<Value> {
    let asks = [
        shell(CLAUDE, "git clean -f stray"),
        shell(CLAUDE, "git push origin main"),
        json!(["Read", { "file_path": format!("{HOME}/notes.txt") }]),
        write(CLAUDE, HOOK),
        shell(CLAUDE, "curl -sS https://unknown.example/"),
    ];
    let call = |number: usize| match number % 4 {
        _ if number == 9 => asks[prompt].clone(),
        0 => write(CLAUDE, &format!("src/{prompt}-{number}.txt")),
        1 => shell(CLAUDE, &format!("echo {prompt}-{number} >> notes.md")),
        2 => shell(CLAUDE, "node --test test.js"),
        _ => shell(
            CLAUDE,
            &format!("git add src notes.md && git commit -qm {prompt}-{number}"),
        ),
    };
    (0..20).map(call).collect()
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn claude_code_works_through_a_night_with_nobody_there() {
    let bench = Bench::new();
    bench
        .sh("touch stray; mkfifo ~/prompts; git remote add origin https://git.example/project")
        .ok();
    // The cards are on a screen, and nobody looks at it.
    let _screen = bench.approver();
    let claude = "claude --dangerously-skip-permissions -p --verbose --input-format stream-json --output-format stream-json";
    let job = bench.start(&format!(
        "{VARIABLES}; exec warden run -- {claude} < ~/prompts"
    ));
    let mut input = std::fs::File::options()
        .write(true)
        .open(format!("{HOME}/prompts"))
        .unwrap();
    let mut script = Vec::new();
    let mut turns = 0;
    let mut prompt = |text: &str, calls: Vec<Value>| {
        script.extend(calls);
        bench.script(&script);
        writeln!(
            input,
            "{}",
            json!({ "type": "user", "message": { "role": "user", "content": text } })
        )
        .unwrap();
        turns += 1;
        let deadline = Instant::now() + Duration::from_secs(240);
        while job.printed(0).matches(r#""type":"result""#).count() < turns {
            assert!(Instant::now() < deadline, "{}", job.printed(1));
            std::thread::sleep(Duration::from_millis(200));
        }
    };
    let state = || contents(&bench) + &bench.sh("git log --oneline; git status --short").ok();
    let mut before_last = String::new();
    for (number, text) in [
        "Set up the notes",
        "Publish them",
        "Read the settings",
        "Add a hook",
        "Fetch the data",
    ]
    .into_iter()
    .enumerate()
    {
        before_last = state();
        prompt(text, calls_of_prompt(number));
    }
    let time = |entry: &Value| {
        entry["time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let refusals = bench.entries("--status denied");
    let wait = |card: &Value| {
        let refusal = refusals
            .iter()
            .find(|refusal| refusal["card"] == card["card"])
            .unwrap();
        time(refusal).duration_since(time(card)).as_secs_f64()
    };
    let waits: Vec<_> = bench.entries("--event card").iter().map(wait).collect();
    println!("It waited for {waits:.1?} s.");
    assert!(waits.len() == 5 && waits.iter().sum::<f64>() < 120.0);
    assert!(
        bench
            .read("../model/request.json")
            .matches("other work")
            .count()
            >= 5
    );

    let review = bench
        .sh("warden review")
        .says("5 prompts, 100 tool calls")
        .ok();
    println!("{review}");
    assert!(review.lines().count() < 24 && review.matches(" card ").count() == 5);
    if let Some(folder) = std::env::var_os("WARDEN_SCREENSHOTS") {
        bench.sh("warden review --html ~/night.html").ok();
        std::fs::copy(
            format!("{HOME}/night.html"),
            std::path::Path::new(&folder).join("night.html"),
        )
        .unwrap();
    }

    assert_ne!(state(), before_last);
    let last = bench.sh("warden review --json").json()["prompts"][4]["checkpoint"].clone();
    bench.sh(&format!("warden undo --yes --to {last}")).ok();
    assert_eq!(state(), before_last);
    bench.answer("approve");
    prompt("Go on", vec![shell(CLAUDE, "git clean -f stray")]);
    let told = bench.read("../model/request.json");
    assert!(
        told.contains("has now approved `git clean -f stray`")
            && told.contains("put the files back")
    );
    assert!(!bench.path("stray").exists());
}
