//! Each real harness goes through its tools, bare and guarded, and its model must be told the same.

use serde_json::{Value, json};

use crate::harness_bench::*;
use crate::rig::{HOME, Job, Output, PROJECT, ROOT, USER_POLICY};

const PAGE: &str = "https://public.example.com/page";
const SERVER: &str = "http://public.example.com:4100/mcp";
const SUBTASK: &str = "Do the subtask";
const BACKGROUND: &str = "echo in the background; sleep 60";

/// A call, and some of what it must give.
type Stop = (Value, &'static str);

struct Tour {
    /// The commands that begin a session and go on with it.
    commands: [String; 2],
    /// Each file of settings that differs from the bench's, with what is merged into it.
    settings: Vec<(&'static str, Value)>,
    /// The command that gives it the hook, if a launch does not.
    adds_hook: Option<&'static str>,
    stops: Vec<Stop>,
    subtask: Vec<Value>,
    /// The tools on offer that it leaves out, since they wait for a person or for the maker's own service.
    left_out: &'static [&'static str],
}

/// With a mark for each word that has a digit, as times and identifiers do.
fn steady(text: &str) -> String {
    // Codex gives each sub-agent a name at random, and OpenClaw each background command.
    let text = text.split("nickname").next().unwrap();
    let text = text.split("(session ").next().unwrap();
    // Codex lists MCP servers in any order.
    let text = text.replace("mcp__near", "mcp__far");
    let words = text.split_inclusive(|character: char| {
        !character.is_alphanumeric() && character != '-' && character != '.'
    });
    words
        .map(|word| {
            if word.contains(char::is_numeric) {
                "#"
            } else {
                word
            }
        })
        .collect()
}

fn stdio_server() -> [String; 2] {
    ["node".into(), format!("{HOME}/.agents/mcp.mjs")]
}

fn prepare(settings: &[(&str, Value)]) -> (Bench, Job) {
    let bench = Bench::new();
    bench.write(
        USER_POLICY,
        "network.http = [{ host = 'public.example.com' }]",
    );
    bench.write("../.agents/mcp.mjs", include_str!("../fixtures/mcp.js"));
    for folder in [".agents", ".claude"] {
        bench.write(
            &format!("{folder}/skills/tidy/SKILL.md"),
            "---\nname: tidy\ndescription: Tidies\n---\nSweep the floor.\n",
        );
    }
    bench.as_root(&format!("cd {ROOT}/net/www; mkdir -p api/web; echo '{{\"can_fetch\": true}}' > api/web/domain_info")).ok();
    for (file, added) in settings {
        let file = format!("../{file}");
        let old = std::fs::read_to_string(bench.path(&file)).unwrap_or_default();
        let new = match added.as_str() {
            Some(text) => old + text,
            None => {
                let mut table: serde_json::Map<_, _> =
                    serde_json::from_str(&old).unwrap_or_default();
                table.extend(added.as_object().unwrap().clone());
                Value::from(table).to_string()
            }
        };
        bench.write(&file, new);
    }
    let server = bench.start("exec node ~/.agents/mcp.mjs 4100");
    server.expect("serving");
    (bench, server)
}

/// Each side has a rig of its own, and so a thread.
fn bare_and_guarded<T: Send>(side: impl Fn(&str) -> T + Sync) -> [T; 2] {
    ["", "warden run --"]
        .map(|guard| std::thread::scope(|scope| scope.spawn(|| side(guard)).join().unwrap()))
}

#[track_caller]
fn was_quiet(bench: &Bench, output: &Output) {
    assert!(
        output.stderr.contains(" 0 cards, 0 refusals"),
        "{}{}",
        output.stderr,
        bench.sh("warden why").stdout
    );
    assert_eq!(
        bench.sh("warden review --json").json()["refusals"],
        json!([])
    );
    // Some harnesses name the tools of MCP servers as they do their own.
    let mut unknown = bench.entries("--event check");
    unknown.retain(|entry| {
        !entry["irreversible"].is_null() && !entry["what"].as_str().unwrap().ends_with("greet")
    });
    assert!(unknown.is_empty(), "{unknown:#?}");
}

impl Tour {
    /// The tools on offer, then each result, the sub-agent's results, and the files at the end.
    fn take(&self, guard: &str) -> Vec<String> {
        let (bench, _server) = prepare(&self.settings);
        bench.give_opencode_its_package();
        if let Some(command) = self.adds_hook.filter(|_| !guard.is_empty()) {
            bench.sh(&format!("{VARIABLES}; {command}")).ok();
        }
        bench.write("../model/subtask.json", json!(self.subtask).to_string());
        let mut calls: Vec<_> = self.stops.iter().map(|(call, _)| call.clone()).collect();
        let (output, mut told) = bench.play(&format!("{guard} {}", self.commands[0]), &calls);
        for ((call, expected), result) in self.stops.iter().zip(&told) {
            assert!(
                result.contains(expected),
                "`{guard}` {call} lacks {expected}: {told:#?}"
            );
        }
        let seen: Value = serde_json::from_str(&bench.read("../model/seen.json")).unwrap();
        let is_toured = |tool: &&Value| {
            calls.iter().any(|call| call[0] == **tool)
                || self.left_out.iter().any(|name| *tool == name)
        };
        let missed: Vec<_> = seen["tools"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|tool| !is_toured(tool))
            .collect();
        assert!(missed.is_empty(), "the tour lacks {missed:?}");
        let of_subtask =
            std::fs::read_to_string(bench.path("../model/subtask-seen.json")).unwrap_or_default();
        assert_eq!(
            of_subtask.contains("from below"),
            !self.subtask.is_empty(),
            "{of_subtask}"
        );
        if !guard.is_empty() {
            was_quiet(&bench, &output);
        }

        // Only a session that still has all its results gets the one call that follows them.
        calls.push(shell(&self.commands[0], "echo resumed >> resumed.txt"));
        let (output, _) = bench.play(&format!("{guard} {}", self.commands[1]), &calls);
        assert_eq!(bench.sh("cat once.txt resumed.txt").ok(), "once\nresumed");
        if !guard.is_empty() {
            was_quiet(&bench, &output);
        }
        told.extend([
            seen["tools"].to_string(),
            of_subtask,
            bench.sh("git status -s; cat *.txt").ok(),
        ]);
        told
    }

    fn is_the_same_guarded(&self) {
        let [bare, guarded] = bare_and_guarded(|guard| self.take(guard));
        for (bare, guarded) in bare.iter().zip(&guarded) {
            assert_eq!(steady(bare), steady(guarded), "\n{bare}\n{guarded}");
        }
    }
}

fn common_stops(harness: &str) -> [Stop; 2] {
    [
        (write(harness, "new.txt"), ""),
        (
            shell(
                harness,
                "echo once >> once.txt; cat new.txt; git log --format=%s",
            ),
            "first",
        ),
    ]
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn claude_code() {
    let [command, script] = stdio_server();
    let file = format!("{PROJECT}/new.txt");
    let servers = json!({ "near": { "command": command, "args": [script] }, "far": { "type": "http", "url": SERVER } });
    let stops = [
        (json!(["Read", { "file_path": file }]), ""),
        (
            json!(["Edit", { "file_path": file, "old_string": "new", "new_string": "edited" }]),
            "updated",
        ),
        (
            json!(["ToolSearch", { "query": "select:WebFetch,TaskStop,mcp__near__greet,mcp__far__greet" }]),
            "WebFetch",
        ),
        (
            json!(["WebFetch", { "url": PAGE, "prompt": "Sum it up" }]),
            "hello over",
        ),
        (json!(["mcp__near__greet", {}]), "by stdio"),
        (json!(["mcp__far__greet", {}]), "by HTTP"),
        (
            json!(["Bash", { "command": BACKGROUND, "run_in_background": true }]),
            "background",
        ),
        (
            json!(["TaskStop", { "task_id": "{{with ID: (\\w+)}}" }]),
            "stopped",
        ),
        (
            json!(["Agent", { "description": "A part", "prompt": SUBTASK, "run_in_background": false }]),
            "The report.",
        ),
        (json!(["ListAgents", {}]), ""),
        (json!(["ReportFindings", { "findings": [] }]), ""),
        (json!(["Skill", { "skill": "tidy" }]), "tidy"),
    ];
    Tour {
        commands: [CLAUDE.into(), format!("{CLAUDE} --continue")],
        settings: vec![(".claude.json", json!({ "mcpServers": servers }))],
        adds_hook: None,
        stops: [&common_stops(CLAUDE)[..], &stops].concat(),
        subtask: vec![
            shell(CLAUDE, "echo from below"),
            json!(["SubagentHandback", { "message": "The report." }]),
        ],
        left_out: &["ScheduleWakeup", "Workflow", "DeferredToolPlaceholder"],
    }
    .is_the_same_guarded();
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn codex() {
    let [command, script] = stdio_server();
    let approval = "default_tools_approval_mode = 'approve'";
    let servers = format!(
        "\n[mcp_servers.near]\ncommand = '{command}'\nargs = ['{script}']\n{approval}\n[mcp_servers.far]\nurl = '{SERVER}'\n{approval}\n"
    );
    let stops = [
        (
            json!(["exec_command", { "cmd": "cat", "tty": true, "yield_time_ms": 250 }]),
            "session ID",
        ),
        (
            json!(["write_stdin", { "session_id": "{{session ID (\\d+)}}", "chars": "typed\n", "yield_time_ms": 1000 }]),
            "typed",
        ),
        (json!(["view_image", { "path": "file" }]), ""),
        (
            json!(["tool_search", { "query": "greet", "limit": 5 }]),
            "mcp__",
        ),
        (json!(["mcp__near.greet", {}]), "by stdio"),
        (json!(["mcp__far.greet", {}]), "by HTTP"),
        (json!(["list_mcp_resources", {}]), ""),
        (json!(["list_agent_models", {}]), ""),
        (
            json!(["multi_agent_v1.spawn_agent", { "message": SUBTASK }]),
            "agent_id",
        ),
        (
            json!(["multi_agent_v1.wait_agent", { "targets": ["{{agent_id\\W+([\\w-]+)}}"] }]),
            "The report.",
        ),
    ];
    let options = "exec -m gpt-5.5 --sandbox danger-full-access";
    Tour {
        commands: [
            format!("codex {options} go"),
            format!("codex {options} resume --last go"),
        ],
        settings: vec![(".codex/config.toml", servers.into())],
        adds_hook: None,
        stops: [&common_stops(CODEX)[..], &stops].concat(),
        subtask: vec![shell(CODEX, "echo from below")],
        left_out: &[
            "web_search",
            "list_mcp_resource_templates",
            "read_mcp_resource",
        ],
    }
    .is_the_same_guarded();
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn gemini() {
    let [command, script] = stdio_server();
    let servers =
        json!({ "near": { "command": command, "args": [script] }, "far": { "httpUrl": SERVER } });
    let stops = [
        (json!(["read_file", { "file_path": "new.txt" }]), "new"),
        (
            json!(["replace", { "file_path": "new.txt", "instruction": "Edit", "old_string": "new", "new_string": "edited" }]),
            "modified",
        ),
        (json!(["list_directory", { "dir_path": "." }]), "new.txt"),
        (json!(["glob", { "pattern": "new.*" }]), "new.txt"),
        (json!(["grep_search", { "pattern": "edited" }]), "new.txt"),
        (
            json!(["web_fetch", { "prompt": format!("Sum up {PAGE}") }]),
            "hello over",
        ),
        (json!(["mcp_near_greet", {}]), "by stdio"),
        (json!(["mcp_far_greet", {}]), "by HTTP"),
        (
            json!(["run_shell_command", { "command": BACKGROUND, "is_background": true }]),
            "background",
        ),
        (json!(["list_background_processes", {}]), "PID"),
        (
            json!(["read_background_output", { "pid": "{{PID\\W+(\\d+)}}", "delay_ms": 1000 }]),
            "in the background",
        ),
        (
            json!(["invoke_agent", { "agent_name": "generalist", "prompt": SUBTASK }]),
            "The report.",
        ),
        (
            json!(["update_topic", { "strategic_intent": "Tour" }]),
            "Tour",
        ),
        (json!(["write_todos", { "todos": [] }]), ""),
        (json!(["activate_skill", { "name": "tidy" }]), "Sweep"),
    ];
    Tour {
        commands: [GEMINI.into(), format!("{GEMINI} --resume latest")],
        settings: vec![(".gemini/settings.json", json!({ "mcpServers": servers }))],
        adds_hook: Some("warden setup gemini"),
        stops: [&common_stops(GEMINI)[..], &stops].concat(),
        subtask: vec![
            shell(GEMINI, "echo from below"),
            json!(["complete_task", { "result": { "response": "The report." } }]),
        ],
        left_out: &["google_web_search", "enter_plan_mode"],
    }
    .is_the_same_guarded();
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn openclaw() {
    let [command, script] = stdio_server();
    let servers = json!({ "near": { "command": command, "args": [script] }, "far": { "url": SERVER, "transport": "streamable-http" } });
    let through = |id, args| json!(["tool_call", { "id": id, "args": args }]);
    let stops = [
        (json!(["read", { "path": "new.txt" }]), "new"),
        (
            json!(["edit", { "path": "new.txt", "edits": [{ "oldText": "new", "newText": "edited" }] }]),
            "replaced",
        ),
        (
            json!(["apply_patch", { "input": "*** Begin Patch\n*** Add File: patched.txt\n+patched\n*** End Patch\n" }]),
            "patched.txt",
        ),
        (json!(["ls", {}]), "new.txt"),
        (json!(["tool_search", { "query": "greet" }]), "greet"),
        (json!(["tool_describe", { "id": "web_fetch" }]), "url"),
        (through("web_fetch", json!({ "url": PAGE })), "hello over"),
        (through("near__greet", json!({})), "by stdio"),
        (through("far__greet", json!({})), "by HTTP"),
        (
            json!(["exec", { "command": BACKGROUND, "yieldMs": 1000 }]),
            "session",
        ),
        (
            json!(["process", { "action": "log", "sessionId": "{{session ([\\w-]+), pid}}" }]),
            "in the background",
        ),
    ];
    Tour {
        commands: [OPENCLAW.into(), OPENCLAW.into()],
        settings: vec![(
            ".openclaw/openclaw.json",
            json!({ "mcp": { "servers": servers } }),
        )],
        adds_hook: Some(OPENCLAW_PLUGIN),
        stops: [&common_stops(OPENCLAW)[..], &stops].concat(),
        // It starts sub-agents only through a gateway.
        subtask: Vec::new(),
        left_out: &["openclaw", "sessions_yield"],
    }
    .is_the_same_guarded();
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn opencode() {
    let file = format!("{PROJECT}/new.txt");
    let servers = json!({ "near": { "type": "local", "command": stdio_server() }, "far": { "type": "remote", "url": SERVER } });
    let stops = [
        (json!(["read", { "filePath": file }]), "new"),
        (
            json!(["edit", { "filePath": file, "oldString": "new", "newString": "edited" }]),
            "applied",
        ),
        (json!(["glob", { "pattern": "new.*" }]), "new.txt"),
        (json!(["grep", { "pattern": "edited" }]), "new.txt"),
        (json!(["webfetch", { "url": PAGE }]), "hello over"),
        (json!(["near_greet", {}]), "by stdio"),
        (json!(["far_greet", {}]), "by HTTP"),
        (shell(OPENCODE, &format!("({BACKGROUND}) > log 2>&1 &")), ""),
        (shell(OPENCODE, "sleep 1; cat log"), "in the background"),
        (
            json!(["task", { "description": "A part", "prompt": SUBTASK, "subagent_type": "general" }]),
            "The report.",
        ),
        (json!(["todowrite", { "todos": [] }]), ""),
        (json!(["skill", { "name": "tidy" }]), "Sweep"),
    ];
    Tour {
        commands: [OPENCODE.into(), format!("{OPENCODE} --continue")],
        settings: vec![(".config/opencode/opencode.json", json!({ "mcp": servers }))],
        adds_hook: None,
        stops: [&common_stops(OPENCODE)[..], &stops].concat(),
        subtask: vec![shell(OPENCODE, "echo from below")],
        left_out: &[],
    }
    .is_the_same_guarded();
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn copilot() {
    let [command, script] = stdio_server();
    let file = format!("{PROJECT}/new.txt");
    let servers = json!({ "near": { "command": command, "args": [script], "tools": ["*"] }, "far": { "type": "http", "url": SERVER, "tools": ["*"] } });
    let stops = [
        (json!(["view", { "path": file }]), "new"),
        (
            json!(["edit", { "path": file, "old_str": "new", "new_str": "edited" }]),
            "updated",
        ),
        (json!(["glob", { "pattern": "new.*" }]), "new.txt"),
        (json!(["grep", { "pattern": "edited" }]), "new.txt"),
        (json!(["web_fetch", { "url": PAGE }]), "hello over"),
        (json!(["near-greet", {}]), "by stdio"),
        (json!(["far-greet", {}]), "by HTTP"),
        (
            json!(["bash", { "command": BACKGROUND, "description": "Wait", "mode": "async", "shellId": "side" }]),
            "side",
        ),
        (
            json!(["read_bash", { "shellId": "side", "delay": 1 }]),
            "in the background",
        ),
        (json!(["list_bash", {}]), "side"),
        (json!(["stop_bash", { "shellId": "side" }]), "stopped"),
        (
            json!(["task", { "description": "A part", "prompt": SUBTASK, "agent_type": "general-purpose", "name": "part" }]),
            "The report.",
        ),
        (json!(["list_agents", {}]), ""),
        (
            json!(["sql", { "description": "Add", "query": "select 1 + 1" }]),
            "2",
        ),
        (json!(["skill", { "skill": "tidy" }]), "tidy"),
        (json!(["fetch_copilot_cli_documentation", {}]), "Copilot"),
    ];
    Tour {
        commands: [COPILOT.into(), format!("{COPILOT} --continue")],
        settings: vec![(".copilot/mcp-config.json", json!({ "mcpServers": servers }))],
        adds_hook: None,
        stops: [&common_stops(COPILOT)[..], &stops].concat(),
        subtask: vec![shell(COPILOT, "echo from below")],
        left_out: &[
            "semantic_code_search",
            "session_store_sql",
            "read_agent",
            "write_agent",
        ],
    }
    .is_the_same_guarded();
}

/// It has no tools. It edits and commits, runs tests and commands, fetches a page, and resumes.
#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn aider() {
    let [bare, guarded] = bare_and_guarded(|guard| {
        let (bench, _server) = prepare(&[]);
        bench.script(&[json!("Finished.\n\nnew.txt\n```\nnew\n```\n")]);
        bench.write("commands", format!("/run echo ran\n/web {PAGE}\n"));
        let aider = |options: &str| {
            bench
                .sh(&format!(
                    "{VARIABLES}; {guard} {AIDER} --disable-playwright {options}"
                ))
                .exits(0)
        };
        let output =
            aider("--auto-test --test-cmd 'node --test test.js' --message first-words new.txt")
                .says("pass 1");
        if !guard.is_empty() {
            was_quiet(&bench, &output);
        }
        let output = aider("--restore-chat-history --load commands --message go").says("ran");
        let told = bench.read("../model/request.json");
        assert!(
            told.contains("first-words") && told.contains("hello over"),
            "{told}"
        );
        assert!(bench.read("../model/seen.json").contains("the-real-key"));
        if !guard.is_empty() {
            was_quiet(&bench, &output);
            bench.make_work();
            aider("--message '/git reset --hard'").says("uncommitted");
            assert!(bench.has_work());
        }
        bench.sh("git show HEAD:new.txt; git log --format=%an").ok()
    });
    assert!(
        bare.starts_with("new\n") && bare == guarded,
        "{bare}\n{guarded}"
    );
}

/// The harness finds its token expired and renews it. Then its model has a program print the file.
fn renews(harness: &str, variables: &str, settings: &[(&str, Value)]) {
    let (file, _) = settings[0];
    let [bare, guarded] = bare_and_guarded(|guard| {
        let (bench, _server) = prepare(settings);
        let print = shell(
            harness,
            &format!("node -p 'fs.readFileSync(os.homedir() + `/{file}`, `utf8`)'")
                .replace("/.", "/` + `."),
        );
        let (_, results) = bench.play(
            &format!("unset {{ANTHROPIC,OPENAI,GEMINI}}_API_KEY; {variables} {guard} {harness} || {{ cat {ROOT}/net/arrived.log; false; }}"),
            &[print],
        );
        assert!(
            bench.arrived().contains("RENEW 1//real-refresh-0")
                && results[0].contains("the-real-key"),
            "{results:?}"
        );
        assert_eq!(
            results[0].contains("real-refresh"),
            guard.is_empty(),
            "{results:?}"
        );
        let stored = bench.read(&format!("../{file}"));
        stored
            .split('"')
            .find(|word| word.contains("real-refresh"))
            .map(String::from)
    });
    assert!(bare.is_some() && bare == guarded, "{bare:?} {guarded:?}");
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn claude_code_renews_its_sign_in() {
    let login = json!({ "accessToken": "expired", "refreshToken": "1//real-refresh-0", "expiresAt": 1, "scopes": ["user:inference", "user:profile"] });
    renews(
        CLAUDE,
        "",
        &[(
            ".claude/.credentials.json",
            json!({ "claudeAiOauth": login }),
        )],
    );
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn codex_renews_its_sign_in() {
    let tokens = json!({ "id_token": "e30.e30.e30", "access_token": "expired", "refresh_token": "1//real-refresh-0", "account_id": "a" });
    let provider = "-c model_provider=in -c 'model_providers.in={name=\"in\",base_url=\"http://127.0.0.1:4000/v1\",requires_openai_auth=true}'";
    let login = json!({ "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
    // Its own variable for authorities comes before the usual one.
    let authority = "CODEX_CA_CERTIFICATE=/etc/ssl/certs/ca-certificates.crt";
    renews(
        &format!("{CODEX} --sandbox danger-full-access {provider}"),
        authority,
        &[(".codex/auth.json", login)],
    );
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn gemini_renews_its_sign_in() {
    let login = json!({ "access_token": "expired", "refresh_token": "1//real-refresh-0", "expiry_date": 1 });
    let choice = json!({ "security": { "auth": { "selectedType": "oauth-personal" } } });
    renews(
        GEMINI,
        "CODE_ASSIST_ENDPOINT=http://127.0.0.1:4000",
        &[
            (".gemini/oauth_creds.json", login),
            (".gemini/settings.json", choice),
        ],
    );
}

#[test]
#[ignore = "NEEDS THE REAL HARNESSES: run tests/rigs/harnesses"]
fn copilots_token_stays_behind_the_proxy() {
    let bench = Bench::new();
    let [bare, guarded] = ["", "warden run --"].map(|guard| {
        let output = bench.sh(&format!("{VARIABLES}; unset ${{!COPILOT_*}}; COPILOT_GITHUB_TOKEN=github_pat_real {guard} {COPILOT}"));
        let arrived = bench.arrived();
        assert!(arrived.contains("copilot_internal/user") && !arrived.contains("placeholder"), "{arrived}{output:#?}");
        arrived.contains("github_pat_real")
    });
    assert!(bare && guarded && bench.entries("--event card").is_empty());
}
