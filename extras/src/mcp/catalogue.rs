//! The tools' names, descriptions and arguments.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_contracts::grant::Grant;

pub const GRANT_STATUS: &str = "grant_status";

/// A name, what it does, and its arguments, of which those with a `!` are required.
const TOOLS: [(&str, &str, &str); 13] = [
    (GRANT_STATUS, "Lists what the operator's grant allows.", ""),
    (
        "check_shell",
        "Gives the policy's verdict on shell text, and runs nothing.",
        "command!",
    ),
    (
        "check_file",
        "Gives the policy's verdict on reading or writing a file.",
        "path! access!",
    ),
    (
        "check_network",
        "Gives the policy's verdict on fetching a URL.",
        "url!",
    ),
    (
        "recipe_describe",
        "Describes a recipe and its inputs; with no recipe, lists them.",
        "recipe",
    ),
    (
        "recipe_prepare",
        "Shows what a recipe would run, and what a grant needs to pin it.",
        "recipe! inputs",
    ),
    (
        "recipe_request_approval",
        "Asks the owner for one run of a recipe with these inputs.",
        "recipe! inputs expires_in_seconds",
    ),
    (
        "run_recipe",
        "Runs a recipe that the grant pins or the owner has approved.",
        "recipe! inputs approval_request_id",
    ),
    (
        "template",
        "Describes, prepares, asks for or runs a template.",
        "action! template! inputs env_allow expires_in_seconds approval_request_id",
    ),
    (
        "service_start",
        "Starts one of the grant's services.",
        "service_id!",
    ),
    (
        "service_stop",
        "Stops one of the grant's services.",
        "service_id!",
    ),
    (
        "service_status",
        "Says whether one of the grant's services is running.",
        "service_id!",
    ),
    (
        "http_request",
        "Makes an HTTP request that the grant allows.",
        "url! method headers body timeout_ms",
    ),
];

/// Those of every tool. Any other, such as `allow_unverified`, has no effect: only the grant widens.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub repo_path: Option<String>,
    pub command: String,
    pub path: String,
    pub access: String,
    pub url: String,
    pub recipe: String,
    pub template: String,
    pub action: String,
    pub inputs: Map<String, Value>,
    pub env_allow: Vec<String>,
    pub expires_in_seconds: Option<u64>,
    pub approval_request_id: Option<String>,
    pub service_id: String,
    pub method: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub timeout_ms: Option<u64>,
}

fn schema(argument: &str) -> Value {
    match argument {
        "inputs" => json!({ "type": "object" }),
        "headers" => json!({ "type": "object", "additionalProperties": { "type": "string" } }),
        "env_allow" => json!({ "type": "array", "items": { "type": "string" } }),
        "expires_in_seconds" | "timeout_ms" => json!({ "type": "integer", "minimum": 1 }),
        "access" => json!({ "type": "string", "enum": ["read", "write"] }),
        "action" => {
            json!({ "type": "string", "enum": ["describe", "prepare", "request_approval", "run"] })
        }
        _ => json!({ "type": "string" }),
    }
}

pub fn required(tool: &str) -> impl Iterator<Item = &'static str> {
    let arguments = TOOLS
        .into_iter()
        .find(|(name, ..)| *name == tool)
        .map_or("", |(.., arguments)| arguments);
    arguments
        .split(' ')
        .filter_map(|argument| argument.strip_suffix('!'))
}

pub fn list(grant: &Grant) -> Value {
    let describe = |(name, description, arguments): (&str, &str, &str)| {
        let arguments = arguments
            .split_whitespace()
            .chain(["repo_path"])
            .map(|argument| argument.trim_end_matches('!'));
        let properties =
            Map::from_iter(arguments.map(|argument| (argument.into(), schema(argument))));
        let input = json!({ "type": "object", "properties": properties, "required": Vec::from_iter(required(name)) });
        json!({ "name": format!("warden_{name}"), "description": description, "inputSchema": input })
    };
    TOOLS
        .into_iter()
        .filter(|(name, ..)| *name == GRANT_STATUS || grant.has(name))
        .map(describe)
        .collect()
}
