//! The files in which the built-in harnesses keep their settings. One that is missing or broken says nothing here,
//! and the harness will complain.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::Value;
use warden_policy::Facts;
use warden_protocol::Context;

use crate::{Machine, as_path, bytes_of, without_bom};

/// `usual` in the home folder, or else `rest` in the folder that `variable` names.
pub(super) fn place(variable: &str, rest: &str, usual: &str, context: &Context) -> PathBuf {
    match context
        .variables
        .get(variable)
        .filter(|folder| folder.starts_with(b"/"))
    {
        Some(folder) => as_path(folder).join(rest),
        None => as_path(&context.home).join(usual),
    }
}

/// The folder of a harness's settings.
pub fn folder(name: &str, context: &Context) -> PathBuf {
    match name {
        "claude" => place("CLAUDE_CONFIG_DIR", "", ".claude", context),
        "codex" => place("CODEX_HOME", "", ".codex", context),
        "gemini" => place("GEMINI_CLI_HOME", ".gemini", ".gemini", context),
        "opencode" => place("XDG_CONFIG_HOME", "opencode", ".config/opencode", context),
        _ => place("OPENCLAW_STATE_DIR", "", ".openclaw", context),
    }
}

/// Of TOML, or of JSON with any comments.
pub(super) fn read(file: &Path) -> Value {
    let content = Machine::default().read(&bytes_of(file)).unwrap_or_default();
    let text = without_bom(&content).to_str_lossy();
    if file.extension().is_some_and(|ending| ending == "toml") {
        return toml::from_str(&text).unwrap_or_default();
    }
    jsonc_parser::parse_to_serde_value(&text, &Default::default()).unwrap_or_default()
}

/// A harness's main file of settings.
pub fn settings(name: &str, context: &Context) -> Value {
    let file = match name {
        "codex" => "config.toml",
        "openclaw" => "openclaw.json",
        _ => "settings.json",
    };
    read(&folder(name, context).join(file))
}
