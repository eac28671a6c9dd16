//! The real harnesses, with a scripted model in the rig's own network. `tests/rigs/harnesses` installs them.

use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};

use crate::internet::Internet;
use crate::rig::{Job, Output, PROJECT, built, until};

pub const VARIABLES: &str = "export PATH=~/harnesses/node_modules/.bin:~/harnesses/node/bin:$PATH:~/harnesses/aider/bin SHELL=/bin/bash TERM=xterm-256color OPENSSL_CONF=/dev/null \
    {ANTHROPIC,GOOGLE_GEMINI}_BASE_URL=http://127.0.0.1:4000 {ANTHROPIC,OPENAI,GEMINI}_API_KEY=the-real-key OPENAI_API_BASE=http://127.0.0.1:4000/v1 \
    COPILOT_PROVIDER_{TYPE=anthropic,BASE_URL=http://127.0.0.1:4000,API_KEY=the-real-key} COPILOT_MODEL=claude-sonnet-4 \
    NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt GEMINI_CLI_TRUST_WORKSPACE=true";
pub const CLAUDE: &str = "claude --dangerously-skip-permissions -p go";
pub const CODEX: &str = "codex exec -m gpt-5.5 go";
pub const GEMINI: &str = "gemini --yolo -m gemini-2.5-pro -p go";
pub const OPENCLAW: &str = "openclaw agent --local --agent main --message go";
pub const OPENCLAW_PLUGIN: &str =
    "openclaw plugins install --force --accept-capabilities ~/sdk/warden-openclaw-*.tgz";
pub const OPENCODE: &str = "opencode run -m anthropic/claude-sonnet-4-5 go";
pub const COPILOT: &str = "copilot --allow-all -p go";
pub const AIDER: &str =
    "aider --model openai/gpt-4o --edit-format whole --yes-always --no-stream --no-pretty";

pub struct Bench {
    _model: Job,
    rig: Internet,
}

impl Deref for Bench {
    type Target = Internet;

    fn deref(&self) -> &Internet {
        &self.rig
    }
}

impl Bench {
    pub fn new() -> Self {
        let rig = Internet::new("");
        ["harnesses", "sdk"]
            .into_iter()
            .for_each(|name| rig.lend(name));
        rig.write("../model/model.mjs", include_str!("../fixtures/model.js"));
        rig.write(
            "../.codex/config.toml",
            "model_provider = 'own'\n\n[model_providers.own]\nname = 'own'\nbase_url = 'http://127.0.0.1:4000/v1'\nenv_key = 'OPENAI_API_KEY'\n",
        );
        rig.write(
            "../.gemini/settings.json",
            r#"{ "security": { "auth": { "selectedType": "gemini-api-key" } } }"#,
        );
        let provider = json!({ "baseUrl": "http://127.0.0.1:4000/v1", "apiKey": "${OPENAI_API_KEY}", "api": "openai-responses", "models": [{ "id": "m", "name": "m" }] });
        let agents = json!({ "defaults": { "model": { "primary": "own/m" }, "workspace": PROJECT, "skipBootstrap": true } });
        rig.write(
            "../.openclaw/openclaw.json",
            json!({ "models": { "providers": { "own": provider } }, "agents": agents }).to_string(),
        );
        let provider =
            json!({ "anthropic": { "options": { "baseURL": "http://127.0.0.1:4000/v1" } } });
        rig.write(
            "../.config/opencode/opencode.json",
            json!({ "$schema": "https://opencode.ai/config.json", "provider": provider, "permission": "allow" })
                .to_string(),
        );
        rig.write("test.js", "require('node:test')('it works', () => {})");
        rig.write(".env", "TOKEN=1\n");
        rig.write(".gitignore", ".env\n");
        let model = rig.start("exec node ~/model/model.mjs 4000 ~/model");
        model.expect("serving");
        Self { _model: model, rig }
    }

    /// Unguarded, OpenCode downloads a package before it loads any plugin, unless it finds that installed.
    pub fn give_opencode_its_package(&self) {
        let needs = json!({ "dependencies": { "@opencode-ai/plugin": "*" } });
        self.write("../.config/opencode/node_modules/.keep", "");
        self.write("../.config/opencode/package.json", needs.to_string());
        self.write(
            "../.config/opencode/package-lock.json",
            json!({ "packages": { "": needs } }).to_string(),
        );
    }

    pub fn script(&self, calls: &[Value]) {
        self.write("../model/script.json", json!(calls).to_string());
    }

    pub fn tmux(&self, command: &str) -> String {
        self.sh(&format!("{VARIABLES}; tmux -S ~/tmux {command}"))
            .ok()
    }

    /// The window stays for a moment after the run, so that its last lines can be read.
    pub fn open(&self, prefix: &str, command: &str) {
        self.tmux(&format!("new -d -x 110 -y 36 '{prefix} timeout --foreground 40 warden run -- {command}; echo Ended.; sleep 3'"));
    }

    /// Waits for this on the screen, and prints the screen. Then it pauses as a person would, since both a card
    /// and a harness tell typing from a paste by the time between keys.
    #[track_caller]
    pub fn see(&self, text: &str) {
        let is_due = |shown: &String| {
            shown.contains(text) || shown.contains("Ended.") || shown.contains("warden asks")
        };
        let shown = until(text, || Some(self.tmux("capture-pane -p")).filter(is_due));
        println!("{shown}\n");
        assert!(shown.contains(text), "{}", self.sh("warden why").stdout);
        std::thread::sleep(Duration::from_secs(1));
    }

    /// Has the model make these calls, and gives what it was told of each.
    #[track_caller]
    pub fn play(&self, command: &str, calls: &[Value]) -> (Output, Vec<String>) {
        self.script(calls);
        // Node reads its settings from where it was installed.
        let output = self
            .sh(&format!(
                "{VARIABLES}; PATH=$PATH:{}; {command}",
                built("harnesses/node/bin").display()
            ))
            .exits(0)
            .says("Finished.");
        let seen: Value = serde_json::from_str(&self.read("../model/seen.json")).unwrap();
        assert!(
            seen["key"].as_str().unwrap().ends_with("the-real-key"),
            "{seen}"
        );
        let results: Vec<_> = seen["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string)
            .collect();
        assert_eq!(results.len(), calls.len(), "{results:#?}");
        (output, results)
    }
}

pub fn shell(harness: &str, command: &str) -> Value {
    match harness.split(' ').next().unwrap() {
        "claude" => json!(["Bash", { "command": command }]),
        "codex" => json!(["exec_command", { "cmd": command }]),
        "gemini" => json!(["run_shell_command", { "command": command }]),
        "opencode" | "copilot" => json!(["bash", { "command": command, "description": "A step" }]),
        _ => json!(["exec", { "command": command }]),
    }
}

pub fn write(harness: &str, path: &str) -> Value {
    match harness.split(' ').next().unwrap() {
        "claude" => {
            json!(["Write", { "file_path": format!("{PROJECT}/{path}"), "content": "new\n" }])
        }
        "codex" => {
            json!([
                "apply_patch",
                format!("*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch\n")
            ])
        }
        "gemini" => json!(["write_file", { "file_path": path, "content": "new\n" }]),
        "opencode" => {
            json!(["write", { "filePath": format!("{PROJECT}/{path}"), "content": "new\n" }])
        }
        "copilot" => {
            json!(["create", { "path": format!("{PROJECT}/{path}"), "file_text": "new\n" }])
        }
        _ => json!(["write", { "path": path, "content": "new\n" }]),
    }
}
