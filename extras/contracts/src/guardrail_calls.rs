//! Lets a bundled recipe be called as Guardrail's of the same id is, with no change to its text or hash.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::inputs::Inputs;
use crate::{json, wrappers};

/// Whether an input that ours lack asks for nothing that they would leave undone.
fn is_idle(name: &str, value: &Value) -> bool {
    match name {
        "guardrail_repo" | "session_name" => true,
        "lifecycle" => value == "start",
        _ => false,
    }
}

pub fn inputs(rules: &Inputs, given: &Map<String, Value>) -> Map<String, Value> {
    let mut given = given.clone();
    given.retain(|name, value| rules.contains_key(name) || !is_idle(name, value));
    // Files may be all of an agent's prompt.
    if rules.contains_key("prompt") && given.contains_key("input_files") {
        given.entry("prompt").or_insert("".into());
    }
    given
}

/// The steps to take instead of the recipe's own, where it is given a file in Guardrail's format.
pub fn steps(id: &str, given: &Map<String, Value>, folder: &Path) -> Option<Value> {
    let plan = folder.join(json::plain(given.get("plan_file")?));
    if id != "git-commit-from-plan" || !wrappers::is_commit_plan(&plan) {
        return None;
    }
    let args = [
        "{{bundled_wrapper.git_commit_plan}}",
        "--plan-file",
        "{{inputs.plan_file}}",
        "--message-file",
        "{{inputs.message_file}}",
    ];
    Some(json!([{ "id": "commit", "run": { "command": "node", "args": args } }]))
}
