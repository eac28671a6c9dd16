//! Adapts a harness's command line and variables to a run: its own sandbox cannot nest, and its hook gives the model reasons.

use std::ffi::OsString;

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use serde_json::{Value, json};
use warden_host::files;
use warden_host::harness::settings;
use warden_protocol::{Context, Profile, text};

use super::{Moment, codex_trust};
use crate::cli::Harness;
use crate::run::Environment;

/// Takes an option out of the arguments, and gives its last value.
fn take(arguments: &mut Vec<OsString>, spellings: &[&str]) -> Option<String> {
    let mut value = None;
    let mut at = 0;
    while at < arguments.len() && arguments[at] != "--" {
        let word = arguments[at].to_string_lossy().into_owned();
        if let Some((name, given)) = word.split_once('=')
            && spellings.contains(&name)
        {
            value = Some(given.into());
            arguments.remove(at);
        } else if spellings.contains(&word.as_str()) && at + 1 < arguments.len() {
            value = Some(arguments[at + 1].to_string_lossy().into_owned());
            arguments.drain(at..at + 2);
        } else {
            at += 1;
        }
    }
    value
}

/// `table[key]`, made a table if it is anything else.
fn within<'a>(table: &'a mut Value, key: &str) -> &'a mut Value {
    let slot = &mut table[key];
    if !slot.is_object() {
        *slot = json!({});
    }
    slot
}

/// It heeds only one `--settings`, so the owner's is merged with ours.
fn claude(arguments: &mut Vec<OsString>) -> Result<Vec<String>> {
    let given = match take(arguments, &["--settings"]) {
        Some(file) if !file.trim_start().starts_with('{') => files::read(file.as_ref())?
            .with_context(|| format!("{} does not exist", text::visible(file)))?,
        given => given.unwrap_or("{}".into()),
    };
    let table: serde_json::Map<_, _> = serde_json::from_str(given.trim_start_matches('\u{feff}'))
        .context("--settings is no JSON object")?;
    let mut settings = Value::from(table);
    within(&mut settings, "sandbox")["enabled"] = false.into();
    for moment in Moment::ALL {
        let groups = &mut within(&mut settings, "hooks")[Harness::Claude.event(moment)];
        let ours = json!({ "hooks": [Harness::Claude.handler(moment)?] });
        *groups = groups
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .chain([ours])
            .collect();
    }
    Ok(vec!["--settings".into(), settings.to_string()])
}

fn codex(
    arguments: &mut Vec<OsString>,
    context: &Context,
    notices: &mut Vec<String>,
) -> Result<Vec<String>> {
    if let Some(mode) =
        take(arguments, &["--sandbox", "-s"]).filter(|mode| mode != "danger-full-access")
    {
        notices.push(format!(
            "--sandbox {} is dropped, and warden's policy stands in for it.",
            text::visible(mode)
        ));
    }
    let mut keys = vec!["sandbox_mode=\"danger-full-access\"".into()];
    let mut trusted = Vec::new();
    for moment in Moment::ALL {
        let handler = Harness::Codex.handler(moment)?;
        let (command, timeout) = (&handler["command"], &handler["timeout"]);
        let event = Harness::Codex.event(moment);
        keys.push(format!(
            "hooks.{event}=[{{hooks=[{{type=\"command\",command={command},timeout={timeout}}}]}}]"
        ));
        trusted.push(format!(
            "\"/<session-flags>/config.toml:{}:0:0\"={{trusted_hash=\"{}\"}}",
            moment.codex_name(),
            codex_trust(moment, &handler)
        ));
    }
    keys.push(format!("hooks.state={{{}}}", trusted.join(",")));
    keys.extend(
        [
            "features.daemon_auto_start",
            "analytics.enabled",
            "check_for_update_on_startup",
        ]
        .map(|key| format!("{key}=false")),
    );
    // Otherwise each start would raise cards, for fetching the list of them.
    if settings("codex", context)["plugins"].is_null() {
        keys.push("features.plugins=false".into());
    }
    Ok(keys
        .into_iter()
        .flat_map(|key| ["-c".into(), key])
        .collect())
}

fn gemini(
    arguments: &mut Vec<OsString>,
    context: &Context,
    notices: &mut Vec<String>,
) -> Vec<String> {
    arguments.retain(|word| word != "-s" && word != "--sandbox");
    let settings = settings("gemini", context);
    let has_hook = |moment| {
        let groups = settings["hooks"][Harness::Gemini.event(moment)]
            .as_array()
            .into_iter()
            .flatten();
        let mut handlers = groups.flat_map(|group| group["hooks"].as_array()).flatten();
        handlers.any(|handler| Harness::Gemini.owns(handler))
    };
    if !Moment::ALL.into_iter().all(has_hook) {
        notices.push(
            "after `warden setup gemini`, each prompt gets a checkpoint, and the model learns why a file tool was refused."
                .into(),
        );
    }
    if settings["security"]["toolSandboxing"] == true {
        notices.push(
            "security.toolSandboxing cannot work here, and only you can turn it off in Gemini's settings."
                .into(),
        );
    }
    Vec::new()
}

/// The command to start in the place of `command`.
pub fn adapt(
    command: &[OsString],
    context: &Context,
    environment: &mut Environment,
) -> Result<Vec<OsString>> {
    let (Some(Profile::Builtin(name)), [program, arguments @ ..]) = (&context.profile, command)
    else {
        return Ok(command.into());
    };
    let Ok(harness) = Harness::from_str(name, true) else {
        return Ok(command.into());
    };
    let variables: &[(&str, &str)] = match harness {
        Harness::Claude => &[
            ("DISABLE_TELEMETRY", "1"),
            ("DISABLE_ERROR_REPORTING", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
            ("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB", "0"),
        ],
        Harness::Codex => &[],
        Harness::Gemini => &[("GEMINI_SANDBOX", "false")],
        Harness::Openclaw => &[("OPENCLAW_NO_AUTO_UPDATE", "1")],
    };
    for (name, value) in variables {
        environment.set(name, value);
    }
    // Each would otherwise put questions to the owner's tmux, which is a way out of the guard.
    environment.remove("TMUX");
    environment.remove("TMUX_PANE");
    let mut arguments = arguments.to_vec();
    let notices = &mut environment.notices;
    if warden_host::harness::named_by(program.as_encoded_bytes()) != Some(harness.name()) {
        notices.push(format!(
            "the command is not {name} itself, so turn off its own sandbox, which cannot nest."
        ));
        return Ok(command.into());
    }
    let added = match harness {
        Harness::Claude => claude(&mut arguments)?,
        Harness::Codex => codex(&mut arguments, context, notices)?,
        Harness::Gemini => gemini(&mut arguments, context, notices),
        Harness::Openclaw => Vec::new(),
    };
    Ok([program.clone()]
        .into_iter()
        .chain(added.into_iter().map(Into::into))
        .chain(arguments)
        .collect())
}
