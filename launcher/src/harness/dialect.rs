//! The harnesses that take their hooks from a file of settings that is the owner's too, each in a form of its own.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use warden_policy::format::harness::Moment;

use super::profile::{HOOK_SECONDS, Harness};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Claude,
    Codex,
    Gemini,
}

/// As Codex has it in the key and the digest of its trust in a hook.
pub fn codex_name(moment: Moment) -> &'static str {
    match moment {
        Moment::Tool => "pre_tool_use",
        Moment::Prompt => "user_prompt_submit",
    }
}

impl Harness {
    pub(super) fn dialect(&self) -> Option<Dialect> {
        match self.name.as_str() {
            "claude" => Some(Dialect::Claude),
            "codex" => Some(Dialect::Codex),
            "gemini" => Some(Dialect::Gemini),
            _ => None,
        }
    }

    /// The hook's entry in this harness's settings.
    pub(super) fn handler(&self, moment: Moment) -> Result<Value> {
        let command = self.hook_command(moment)?;
        Ok(match (self.dialect(), moment) {
            (Some(Dialect::Claude), Moment::Tool) => {
                json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS, "onFailure": "block" })
            }
            (Some(Dialect::Gemini), _) => {
                json!({ "type": "command", "name": "warden", "command": command, "timeout": HOOK_SECONDS * 1000 })
            }
            _ => json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS }),
        })
    }

    /// Whether this is an entry of ours, wherever warden lay when it was written.
    pub fn owns(&self, handler: &Value) -> bool {
        let words = handler["command"]
            .as_str()
            .and_then(|command| command.split_once(&format!(" hook {}", self.name)));
        words.is_some_and(|(program, _)| {
            program.trim_matches(['\'', '"']).rsplit('/').next() == Some("warden")
        })
    }
}

/// Codex skips a hook unless its settings have this digest of it.
pub fn codex_trust(moment: Moment, handler: &Value) -> String {
    let mut handler = handler.clone();
    handler["async"] = false.into();
    let mut identity = json!({ "event_name": codex_name(moment), "hooks": [handler] });
    identity.sort_all_objects();
    format!(
        "sha256:{}",
        hex::encode(Sha256::digest(identity.to_string()))
    )
}
