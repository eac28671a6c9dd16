//! Tools that warden does not know, profiles that users write, and what every profile protects.

use serde_json::json;

use crate::internet::Internet;
use crate::rig::{Output, Rig, USER_POLICY};

const PROFILE: &str = "../.config/warden/profiles/scribe.toml";

fn hook(rig: &Rig, guard: &str, harness: &str, tool: &str) -> Output {
    rig.write(
        "call.json",
        json!({ "tool_name": tool, "tool_input": { "command": "ls" } }).to_string(),
    );
    rig.sh(&format!("{guard} warden hook {harness} < call.json"))
}

#[test]
fn an_unknown_tool_goes_ahead_in_a_run_and_is_reviewed() {
    let rig = Rig::new();
    let run = "warden run --";
    hook(&rig, "", "claude", "Novel")
        .exits(2)
        .says("does not know")
        .says("warden approve");
    for (harness, tool, is_listed) in [
        ("claude", "Novel", true),
        ("claude", "mcp__claude_ai_Mail__send", true),
        ("claude", "mcp__db__query", false),
        ("claude", "SubagentHandback", false),
        ("codex", "webrun", false),
        ("codex", "collaborationspawn_agent", false),
    ] {
        hook(&rig, run, harness, tool).exits(0).says(" 0 cards");
        let review = rig.sh("warden review").ok();
        assert_eq!(
            review.contains("Undo cannot take back") && review.contains(tool),
            is_listed,
            "{review}"
        );
    }
    hook(&rig, run, "claude", "Artifact")
        .exits(2)
        .says("publishes")
        .says(" 1 card");
    rig.answer("deny");
}

#[test]
fn a_policy_makes_tools_ask_and_always_answers_that() {
    for (policy, tool) in [
        ("tools.unknown = 'ask'", "Novel"),
        ("tools.ask = ['Nov*']", "Novel"),
        ("tools = { ask = ['b*'], allow = ['*'] }", "Bash"),
    ] {
        let rig = Rig::new();
        rig.write(USER_POLICY, policy);
        hook(&rig, "warden run --", "claude", tool)
            .exits(2)
            .says(" 1 card");
        rig.answer("approve --always");
        hook(&rig, "warden run --", "claude", tool)
            .exits(0)
            .says(" 0 cards");
    }
}

#[test]
fn every_harnesss_project_hooks_ask_under_any_profile() {
    let rig = Rig::new();
    let files = ".opencode/plugin/a.js .opencode/tools/a.ts opencode.json .github/hooks/a.json .kiro/hooks/a.kiro.hook .aider.conf.yml";
    let script = format!(
        "for file in {files} .github/workflows/ci.yml; do mkdir -p $(dirname $file) && echo x > $file && echo $file; done 2> /dev/null"
    );
    for profile in ["", "--profile codex", "--profile opencode"] {
        assert_eq!(
            rig.sh(&format!("warden run {profile} -- sh -c '{script}'"))
                .stdout,
            ".github/workflows/ci.yml\n"
        );
    }
    assert_eq!(rig.sh(&script).ok().lines().count(), 7);
}

/// The example is the manual's.
#[test]
fn a_profile_of_the_users_own_is_chosen_by_its_name() {
    let page = include_str!("../../docs/profiles.md");
    let example = page
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let net = Internet::new("");
    net.write(
        "../.local/bin/scribe",
        r#"#!/usr/bin/python3
import json, os, subprocess, sys
open(os.path.expanduser('~/.scribe/history'), 'w')
key = os.environ['SCRIBE_KEY']
print(sys.argv[3:], os.environ['SCRIBE_UPDATES'], key, flush=True)
subprocess.run(['curl', '-sS', '-H', f'Authorization: {key}', 'https://api.example.com/'])
for command in ['ls', 'git reset --hard']:
    call = json.dumps({'tool_name': 'shell', 'tool_input': {'command': command}})
    print(subprocess.run(json.load(open(sys.argv[2]))['before_tool'], shell=True, input=call.encode()).returncode, flush=True)
"#,
    );
    for text in [
        example.to_owned(),
        format!("\u{feff}\r\n{}", example.replace('\n', "\r\n")),
    ] {
        net.write(PROFILE, text);
        for options in ["", "--isolated"] {
            let output = net.sh(&format!("chmod +x ~/.local/bin/scribe; PATH=~/.local/bin:$PATH SCRIBE_KEY=the-real-key warden run {options} -- scribe go"));
            let output = output.exits(0).says("profile scribe");
            assert!(
                output
                    .stdout
                    .starts_with("['go'] off warden-SCRIBE_KEY-placeholder\nhello"),
                "{output:#?}"
            );
            assert!(
                !options.is_empty()
                    || (output.stdout.ends_with("0\n2\n") && output.stderr.contains("uncommitted")),
                "{output:#?}"
            );
            assert!(net.arrived().contains("api.example.com/ the-real-key"));
        }
    }
    hook(&net, "", "scribe", "shell").exits(0);
    hook(&net, "", "scribe", "share").exits(2).says("publishes");
    net.sh("warden setup scribe").exits(0);
    assert!(net.read("../.scribe/hooks/warden.json").contains(" hook "));
    net.sh("warden setup scribe --remove && ! ls ~/.scribe/hooks/*")
        .exits(0);
}

#[test]
fn a_mistake_in_a_profile_is_named() {
    let rig = Rig::new();
    for (text, cause) in [
        (
            "[harness]\nvariable = {}",
            "scribe.toml:2: unknown key `variable`; did you mean `variables`?",
        ),
        (
            "[[harness.api]]\naddress = 'api.example.com'",
            "is no address",
        ),
        ("[[harness.tool]]\nruns = 'command'", "needs `names`"),
        ("[harness.hook.files]\n'../a' = ''", "no plain name"),
    ] {
        rig.write(PROFILE, text);
        rig.sh("warden run -- scribe").exits(125).says(cause);
        hook(&rig, "", "scribe", "shell").exits(2).says(cause);
        rig.sh("warden policy lint").exits(1).says(cause);
    }
    rig.write(PROFILE, "[files]");
    rig.sh("warden policy lint")
        .exits(0)
        .says("scribe.toml has no [harness] table");
    rig.write(".warden/policy.toml", "[harness]");
    rig.sh("warden policy lint")
        .says("cannot have a [harness] table");
    hook(&rig, "", "cluade", "Bash")
        .exits(2)
        .says("did you mean `claude`?");
}

#[test]
fn gemini_does_not_update_itself() {
    let rig = Rig::new();
    rig.sh("warden check --profile gemini shell 'npm install -g @google/gemini-cli@9.0.0'")
        .says("cannot update itself");
    rig.sh("warden check --profile gemini shell 'npm install @google/gemini-cli@9.0.0'")
        .exits(0);
}
