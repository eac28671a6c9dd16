//! What one run of a contract came to, and what its validator makes of that.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use warden_protocol::{Status, text};

use crate::contract::{Contract, Mode};
use crate::plan::Validator;
use crate::{Site, Stop, json};

const NEEDS_UPDATE: &str = "VALIDATION_FAILED_REQUIRE_UPDATE";
const MESSAGE_TYPES: [&str; 4] = ["LOG", "ERROR", "SUCCESS", NEEDS_UPDATE];
const MAX_PATCH: usize = 100 << 10;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    pub launched: bool,
    pub exit_code: Option<u8>,
    pub timed_out: bool,
    /// Always false, since its input is empty. It is here for those who read Guardrail's results.
    pub interactive_prompt_detected: bool,
    pub stdout: String,
    pub stderr: String,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    /// The end of its output, where that was too long to keep whole.
    #[serde(skip)]
    pub tail: String,
    /// It was ended early at the caller's wish, so whatever it exited with is no result.
    #[serde(skip)]
    pub was_interrupted: bool,
}

pub(crate) enum Finding {
    Passed,
    Failed(Stop),
    /// With the worker's payload.
    Proposes(Value),
}

impl Worker {
    pub(crate) fn messages(&self) -> Vec<Value> {
        let lines = self
            .stdout
            .lines()
            .chain(self.tail.lines())
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines
            .filter(|message| MESSAGE_TYPES.iter().any(|known| message["type"] == *known))
            .collect()
    }

    pub(crate) fn validate(&self, validator: &Validator, contract: &Contract) -> Result<Finding> {
        let failed = |status, reason: String| Ok(Finding::Failed(Stop::new(status, reason)));
        let exited = || {
            failed(
                Status::ValidationFailed,
                format!("it exited with {}", self.exit_code.unwrap_or_default()),
            )
        };
        let messages = if *validator == Validator::Ndjson {
            self.messages()
        } else {
            Vec::new()
        };
        let last = messages
            .iter()
            .rfind(|message| message["type"] == "SUCCESS" || message["type"] == NEEDS_UPDATE);
        match (validator, last) {
            _ if self.timed_out => failed(
                Status::Timeout,
                format!("it ran for more than {} ms", contract.timeout_ms),
            ),
            (_, Some(message)) if message["type"] == NEEDS_UPDATE => {
                Ok(Finding::Proposes(message["payload"].clone()))
            }
            (_, Some(_)) => Ok(Finding::Passed),
            (Validator::Ndjson, None)
                if messages.iter().any(|message| message["type"] == "ERROR") =>
            {
                failed(Status::ValidationFailed, "it reported an error".into())
            }
            (Validator::Ndjson, None) => failed(
                Status::ProtocolError,
                "it printed no protocol message with a result".into(),
            ),
            _ if self.exit_code != Some(0) => exited(),
            (Validator::Regex(pattern), _) if !self.has_printed(pattern)? => failed(
                Status::ValidationFailed,
                format!("its output does not match `{}`", text::visible(pattern)),
            ),
            _ => Ok(Finding::Passed),
        }
    }

    /// `$` matches before a final line end too.
    fn has_printed(&self, pattern: &str) -> Result<bool> {
        let regex = json::regex(pattern)?;
        let output = [self.stdout.as_str(), &self.tail].concat();
        Ok([&output, output.trim_end_matches(['\r', '\n'])]
            .iter()
            .any(|text| regex.is_match(text)))
    }
}

/// The contract that carries out a worker's proposal. It has the bounds of the approved one, and no command that the worker chose.
pub(crate) fn update(proposal: &Value, approved: &Contract, site: &Site) -> Result<Contract> {
    let action = proposal["action"].as_str().unwrap_or_default();
    ensure!(
        approved
            .update_policy
            .allowed_actions
            .iter()
            .any(|allowed| allowed == action),
        "the action `{}` is not allowed",
        text::visible(action)
    );
    let folder = site.absolute(&approved.cwd);
    let cwd = match proposal["cwd"].as_str() {
        Some(written) => site.portable(written, &folder)?,
        None => approved.cwd.clone(),
    };
    ensure!(
        approved.may_write(&site.absolute(&cwd), site),
        "its folder is not writable"
    );
    let is_same = proposal["command"] == approved.command
        && *proposal.get("args").unwrap_or(&json!([])) == json!(approved.args);
    let words = match (action, proposal["patch"].as_str()) {
        ("apply_patch", Some(patch)) if is_same || proposal["command"].is_null() => {
            ensure!(
                patch.len() <= MAX_PATCH && !patch.contains('\0'),
                "its patch is no text of at most {MAX_PATCH} bytes"
            );
            [
                "-c",
                "printf %s \"$1\" | git apply --verbose 2>&1",
                "sh",
                patch,
            ]
        }
        _ if is_same && cwd == approved.cwd => return Ok(approved.clone()),
        _ => bail!("it is neither the approved command nor a patch"),
    };
    let command = "/bin/sh".into();
    let args = words.map(Into::into).into();
    let children = crate::contract::Children::Policy;
    Ok(Contract {
        command,
        args,
        cwd,
        mode: Mode::Structured,
        file_hash: None,
        child_process_policy: children,
        ..approved.clone()
    })
}
