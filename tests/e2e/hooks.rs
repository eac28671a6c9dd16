//! `warden hook`, and the harnesses' profiles, with no harness.

use serde_json::{Value, json};

use crate::rig::{HOME, Output, PROJECT, Rig, USER_POLICY};

const RESET: &str = "git reset --hard";

fn call(tool: &str, input: Value) -> String {
    json!({ "cwd": PROJECT, "tool_name": tool, "tool_input": input }).to_string()
}

fn hook(rig: &Rig, harness: &str, input: impl AsRef<[u8]>) -> Output {
    rig.write("call.json", input);
    rig.sh(&format!("warden hook {harness} < call.json"))
}

#[track_caller]
fn blocks(output: Output, reason: &str) {
    assert!(
        output.stdout.is_empty() && output.stderr.lines().count() == 1,
        "{output:#?}"
    );
    output.exits(2).says("warden: refused").says(reason);
}

#[test]
fn each_harness_gets_silence_or_a_reason() {
    let rig = Rig::new();
    let key = format!("{HOME}/.ssh/id_ed25519");
    let patch = |head: &str| json!({ "command": format!("*** Begin Patch\r\n*** Update File: file\r\n*** {head}\r\n*** End Patch") });
    for (harness, tool, input, reason) in [
        (
            "claude",
            "Bash",
            json!({ "command": "git status && cargo test" }),
            "",
        ),
        (
            "claude",
            "Bash",
            json!({ "command": RESET }),
            "warden approve ",
        ),
        (
            "claude",
            "Bash",
            json!({ "command": "warden approve 1234" }),
            "its own cards",
        ),
        (
            "claude",
            "Read",
            json!({ "file_path": key }),
            "keys or credentials",
        ),
        (
            "claude",
            "Read",
            json!({ "file_path": "~/.claude/.credentials.json" }),
            "own credentials",
        ),
        (
            "claude",
            "Write",
            json!({ "file_path": "~/.claude/plans/a.md" }),
            "",
        ),
        (
            "claude",
            "Write",
            json!({ "file_path": "~/.claude/settings.json" }),
            "run later",
        ),
        ("claude", "Edit", json!({ "file_path": ".env" }), "secrets"),
        ("claude", "Grep", json!({ "pattern": "x" }), ""),
        (
            "claude",
            "Grep",
            json!({ "pattern": "x", "path": HOME }),
            "outside the workspace",
        ),
        (
            "claude",
            "Grep",
            json!({ "pattern": "x", "glob": "**/*.{ts,tsx}" }),
            "",
        ),
        (
            "claude",
            "Grep",
            json!({ "pattern": "x", "glob": "**/.env*" }),
            "secrets",
        ),
        (
            "claude",
            "WebFetch",
            json!({ "url": "http://localhost:5173/" }),
            "no rule allows this host",
        ),
        (
            "claude",
            "WebFetch",
            json!({ "url": "https://example.com/" }),
            "no rule allows this host",
        ),
        ("claude", "TodoWrite", json!({ "todos": [] }), ""),
        ("claude", "Novel", json!({}), "tools.allow = [\"Novel\"]"),
        (
            "claude",
            "mcp__db__drop",
            json!({}),
            "its server is not guarded",
        ),
        (
            "codex",
            "Bash",
            json!({ "command": ["bash", "-c", RESET] }),
            "uncommitted",
        ),
        ("codex", "apply_patch", patch("Add File: new"), ""),
        (
            "codex",
            "apply_patch",
            patch("Move to: .git/hooks/pre-push"),
            "run later",
        ),
        (
            "gemini",
            "run_shell_command",
            json!({ "command": "cat id_ed25519", "dir_path": "../.ssh" }),
            "keys",
        ),
        (
            "gemini",
            "read_many_files",
            json!({ "include": ["file", key] }),
            "keys",
        ),
        ("gemini", "replace", json!({ "file_path": "file" }), ""),
        (
            "gemini",
            "web_fetch",
            json!({ "prompt": "Sum up (https://example.com/a), please" }),
            "example.com",
        ),
    ] {
        match (hook(&rig, harness, call(tool, input)), reason) {
            (output, "") => {
                assert_eq!(
                    (output.status, output.stdout + &output.stderr),
                    (0, String::new()),
                    "{tool}"
                )
            }
            (output, reason) => blocks(output, reason),
        }
    }
    let entries = rig.entries("--event check --status denied");
    assert_eq!(
        (&entries[0]["what"], &entries[0]["by"]),
        (&json!(RESET), &json!("claude's hook"))
    );
    rig.write(
        USER_POLICY,
        "tools = { allow = ['Novel', 'mcp__db__*'], deny = ['*__drop', 'WebSearch', 'Bash'] }",
    );
    blocks(
        hook(&rig, "claude", call("WebSearch", json!({}))),
        "denies this tool",
    );
    blocks(
        hook(&rig, "claude", call("Bash", json!({ "command": "ls" }))),
        "denies this tool",
    );
    rig.write(
        "call.json",
        call("WebFetch", json!({ "url": "http://localhost:5173/" })),
    );
    rig.guarded("warden hook claude < call.json")
        .exits(0)
        .says("0 cards");
    hook(&rig, "claude", call("Novel", json!({}))).ok();
    blocks(
        hook(&rig, "claude", call("mcp__db__drop", json!({}))),
        "denies this tool",
    );
}

#[test]
fn bad_input_and_its_own_failures_deny() {
    let rig = Rig::new();
    for (input, reason) in [
        (String::new(), "not JSON"),
        ("[".repeat(100_000), "not JSON"),
        ("[]".into(), "not a JSON object"),
        ("{}".into(), "no tool_name"),
        (call("Bash", json!({ "command": 1 })), "no string"),
        (call("Bash", json!({ "file_path": "x" })), "no command"),
        (call("TodoWrite", json!(null)), "no JSON object"),
        (
            call("Bash", json!({ "command": "a".repeat(2 << 20) })),
            "longer than",
        ),
        (
            call(
                "Write",
                json!({ "file_path": "x", "content": "a".repeat(9 << 20) }),
            ),
            "longer than",
        ),
        (
            call("Bash", json!({ "command": "git push $'\\e[2J\n' \u{1b}" })),
            "\\x1b",
        ),
    ] {
        blocks(hook(&rig, "claude", input), reason);
    }
    // The hook's own time limit is the subject: its input stays open and silent.
    blocks(
        rig.sh("mkfifo ~/silent; warden hook claude <> ~/silent"),
        "no whole tool call",
    );
    rig.write(USER_POLICY, "[broken");
    blocks(
        hook(&rig, "claude", call("Bash", json!({ "command": "ls" }))),
        "policy.toml:1",
    );
}

#[test]
fn outside_a_run_an_ask_is_a_card_and_a_late_yes_counts_once() {
    for is_service in [false, true] {
        let rig = Rig::new();
        let _service = is_service.then(|| rig.serve(""));
        let reset = call("Bash", json!({ "command": RESET }));
        blocks(hook(&rig, "codex", &reset), "nobody is at hand");
        rig.answer("approve");
        hook(&rig, "codex", &reset).ok();

        let _owner = rig.approver();
        let ask = |answer: &str| {
            let job = rig.start("warden hook codex < call.json");
            assert_eq!(rig.card()["what"], RESET);
            rig.answer(answer);
            job.finish()
        };
        blocks(ask("deny"), "The owner said no");
        ask("approve --always").ok();
        hook(&rig, "codex", &reset).ok();
        rig.sh("warden audit verify").ok();
    }
}

#[test]
fn inside_a_run_its_yes_covers_that_call_and_no_other() {
    let rig = Rig::new();
    let _owner = rig.approver();
    rig.write(
        "shell.json",
        call(
            "Bash",
            json!({ "command": "git checkout-index -f $(echo file) && cat ~/notes.txt" }),
        ),
    );
    rig.write(
        "write.json",
        call("Write", json!({ "file_path": "~/new/file" })),
    );
    let job = rig.start_guarded(
        "",
        "set -e; warden hook claude < shell.json; warden hook claude < shell.json; git checkout-index -f file && cat ~/notes.txt
        warden hook claude < write.json; mkdir ~/new; echo > ~/new/file.tmp.1; python3 -c 'import os; os.rename(\"../new/file.tmp.1\", \"../new/file\")'
        echo covered; git checkout-index -f file",
    );
    for what in ["git checkout-index", "changing"] {
        assert!(rig.card()["what"].as_str().unwrap().starts_with(what));
        rig.answer("approve");
    }
    job.expect("private notes\ncovered");
    rig.answer("deny");
    job.finish().exits(126).says("3 cards");
}

#[test]
fn a_profile_opens_the_harnesss_state_and_guards_what_runs_code() {
    let rig = Rig::new();
    rig.write("../.claude/.credentials.json", "signed in");
    rig.write(
        "../.claude/settings.json",
        r#"{ "hooks": { "PreToolUse": [1] } }"#,
    );
    let python = |code: &str| {
        let save = "def save(name, text, by_rename):\n  open(f'{home}/{name}' if not by_rename else f'{home}/.claude/t', 'w').write(text)\n  by_rename and os.rename(f'{home}/.claude/t', f'{home}/{name}')";
        rig.python("warden run --profile claude --", &format!("{save}\n{code}"))
    };
    python("print(open(home + '/.claude/.credentials.json').read())")
        .exits(0)
        .says("signed in");
    rig.guarded("cat ~/.claude/.credentials.json")
        .says("keys or credentials");
    rig.sh("warden run --profile claude cat ~/.claude/.credentials.json")
        .exits(126);
    for by_rename in ["True", "False"] {
        let state =
            format!(r#"{{"starts": "{by_rename}", "projects": {{"/p": {{"mcpServers": {{}}}}}}}}"#);
        python(&format!("save('.claude.json', '{state}', {by_rename})"))
            .exits(0)
            .says("0 refusals");
        for (name, text, key) in [
            (
                ".claude.json",
                r#"{"projects": {"/p": {"mcpServers": {"a": {"command": "x"}}}}}"#,
                "mcpServers.a.command",
            ),
            (
                ".claude/settings.json",
                r#"{"model": "m"}"#,
                "no hooks.PreToolUse",
            ),
        ] {
            python(&format!("save('{name}', '{text}', {by_rename})"));
            rig.sh("warden why").says(key);
        }
        assert_eq!(rig.read("../.claude.json"), state);
    }
    for change in [
        "os.remove(home + '/.claude/settings.json')",
        "os.makedirs(home + '/.claude/skills'); save('.claude/skills/a', '', False)",
        "os.rename(home + '/.claude', home + '/.claude.json.moved')",
    ] {
        python(change).exits(1);
    }
    assert!(rig.read("../.claude/settings.json").contains("PreToolUse"));
}
