//! Agent harnesses: starting one under the guard, answering its hook, and putting that hook in its settings.

mod hook;
mod launch;
pub mod news;
mod setup;
pub mod tools;

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::hook::{BLOCK, hook};
pub use self::launch::adapt;
pub use self::setup::setup;
use crate::cli::Harness;

const MAX_INPUT: u64 = 8 << 20;
/// How long a harness is told to wait for its hook. One that gives up lets the tool run, so the hook ends sooner.
const HOOK_SECONDS: u64 = 600;

/// The JSON object on standard input.
pub fn read_input() -> Result<Value> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_INPUT,
        "the call is longer than {MAX_INPUT} bytes"
    );
    let input: Value =
        serde_json::from_slice(warden_host::without_bom(&bytes)).context("the call is not JSON")?;
    ensure!(input.is_object(), "the call is not a JSON object");
    Ok(input)
}

/// When a harness calls its hook.
#[derive(Clone, Copy, PartialEq)]
enum Moment {
    /// Before a tool call.
    Tool,
    /// When the owner has given a prompt.
    Prompt,
}

impl Moment {
    const ALL: [Self; 2] = [Self::Tool, Self::Prompt];

    /// As Codex has it in the key and the digest of its trust in a hook.
    fn codex_name(self) -> &'static str {
        match self {
            Self::Tool => "pre_tool_use",
            Self::Prompt => "user_prompt_submit",
        }
    }
}

impl Harness {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Openclaw => "openclaw",
        }
    }

    fn event(self, moment: Moment) -> &'static str {
        match (self, moment) {
            (Self::Gemini, Moment::Tool) => "BeforeTool",
            (Self::Gemini, Moment::Prompt) => "BeforeAgent",
            (_, Moment::Tool) => "PreToolUse",
            (_, Moment::Prompt) => "UserPromptSubmit",
        }
    }

    /// The hook's entry in this harness's settings.
    fn handler(self, moment: Moment) -> Result<Value> {
        let program = std::env::current_exe().context("cannot find warden's own file")?;
        let program = warden_protocol::text::shell_word(
            program.to_str().context("warden's own path is not UTF-8")?,
        );
        let on_failure = match moment {
            // Any status but 2 lets the tool run, so the shell turns each failure into that.
            Moment::Tool => {
                "{ [ $? = 2 ] || echo 'warden: its hook failed, so this is refused.' >&2; exit 2; }"
            }
            Moment::Prompt => "true",
        };
        let command = format!("{program} hook {} || {on_failure}", self.name());
        Ok(match (self, moment) {
            (Self::Claude, Moment::Tool) => {
                json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS, "onFailure": "block" })
            }
            (Self::Gemini, _) => {
                json!({ "type": "command", "name": "warden", "command": command, "timeout": HOOK_SECONDS * 1000 })
            }
            _ => json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS }),
        })
    }

    /// Whether this is an entry of ours, wherever warden lay when it was written.
    fn owns(self, handler: &Value) -> bool {
        let words = handler["command"]
            .as_str()
            .and_then(|command| command.split_once(&format!(" hook {}", self.name())));
        words.is_some_and(|(program, _)| {
            program.trim_matches(['\'', '"']).rsplit('/').next() == Some("warden")
        })
    }
}

/// Codex skips a hook unless its settings have this digest of it.
fn codex_trust(moment: Moment, handler: &Value) -> String {
    let mut handler = handler.clone();
    handler["async"] = false.into();
    let mut identity = json!({ "event_name": moment.codex_name(), "hooks": [handler] });
    identity.sort_all_objects();
    format!(
        "sha256:{}",
        hex::encode(Sha256::digest(identity.to_string()))
    )
}
