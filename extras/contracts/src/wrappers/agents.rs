//! The wrappers for Claude Code, Codex, cmux and OpenClaw.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::job::Job;
use super::options::Options;

const TIMEOUT_MS: u64 = 900_000;

/// How a wrapper's options reach an agent: each by the wrapper's name for it, and the agent's.
struct Agent {
    words: [&'static str; 2],
    values: &'static [(&'static str, &'static str)],
    lists: &'static [(&'static str, &'static str)],
    switches: &'static [&'static str],
}

const CLAUDE: Agent = Agent {
    words: ["claude", "--print"],
    values: &[
        ("model", "model"),
        ("effort", "effort"),
        ("permission-mode", "permission-mode"),
        ("output-format", "output-format"),
        ("max-budget-usd", "max-budget-usd"),
        ("allowed-tools", "allowed-tools"),
        ("system-prompt", "append-system-prompt"),
        ("session-name", "name"),
    ],
    lists: &[("add-dirs", "add-dir")],
    switches: &["no-session-persistence"],
};

/// `--sandbox` and `--full-auto` are not passed on, since the guard takes the place of Codex's sandbox.
const CODEX: Agent = Agent {
    words: ["codex", "exec"],
    values: &[
        ("model", "model"),
        ("profile", "profile"),
        ("output-last-message-file", "output-last-message"),
        ("output-schema-file", "output-schema"),
        ("color", "color"),
        ("local-provider", "local-provider"),
    ],
    lists: &[("add-dirs", "add-dir"), ("image-files", "image")],
    switches: &["json", "oss", "skip-git-repo-check", "ephemeral"],
};

fn prompt(options: &Options) -> Result<String> {
    let files = options.list("input-files");
    let mut parts = Vec::from_iter(options.value("prompt").map(String::from));
    if !files.is_empty() {
        parts.push(format!("Files to work from: {}", files.join(", ")));
    }
    ensure!(!parts.is_empty(), "it needs --prompt or --input-files");
    Ok(parts.join("\n\n"))
}

impl Agent {
    fn job(&self, options: &Options) -> Result<Job> {
        ensure!(
            matches!(options.value("lifecycle"), None | Some("start")),
            "--lifecycle: warden can start a conversation, and cannot continue one"
        );
        let [command, mode] = self.words;
        let mut args = vec![mode.to_owned()];
        for (ours, theirs) in self.values {
            args.extend(
                options
                    .value(ours)
                    .map(|value| format!("--{theirs}={value}")),
            );
        }
        for (ours, theirs) in self.lists {
            let items = options.list(ours).into_iter();
            args.extend(items.map(|item| format!("--{theirs}={item}")));
        }
        let switches = self.switches.iter().filter(|name| options.is_on(name));
        args.extend(switches.map(|name| format!("--{name}")));
        args.extend(["--".into(), prompt(options)?]);
        let mut run = json!({ "command": command, "args": args, "timeoutMs": TIMEOUT_MS });
        if options.value("sandbox") == Some("read-only") {
            run["writablePaths"] = json!([crate::contract::NOTHING]);
        }
        Ok(Job {
            folder: options.value("working-dir").unwrap_or(".").into(),
            commands: vec![(command.into(), run)],
        })
    }
}

pub fn claude(options: &Options) -> Result<Job> {
    CLAUDE.job(options)
}

pub fn codex(options: &Options) -> Result<Job> {
    CODEX.job(options)
}

/// The prompt is in the command that the step carries.
pub fn cmux(options: &Options) -> Result<Job> {
    let given = json!({ "socket_path": options.value("socket-path"), "workspace_name": options.required("workspace-name")?, "prompt": "" });
    Job::of_recipe("cmux-claude-exec", options.value("launch-cwd"), given)
}

pub fn openclaw(options: &Options) -> Result<Job> {
    let flow = options.required("flow")?;
    let (scope, given) = match flow {
        "fix-tests" => ("write", json!({})),
        "debug-ci" => ("read", json!({})),
        "deploy" => (
            "write",
            json!({
                "environment": options.value("environment"), "service_manifest": options.value("service-manifest"),
                "release_file": options.value("release-file"),
            }),
        ),
        _ => bail!("--flow: it must be fix-tests, debug-ci or deploy"),
    };
    ensure!(
        options.value("scope").is_none_or(|given| given == scope),
        "--scope: that of {flow} is {scope}"
    );
    Job::of_recipe(&format!("openclaw-{flow}"), None, given)
}
