//! Adapts a harness's command line and variables to a run: its own sandbox cannot nest, and its hook gives the model reasons.

use std::ffi::OsString;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use warden_host::files;
use warden_host::harness::settings;
use warden_policy::paths;
use warden_protocol::{Context, text};

use super::dialect::{Dialect, codex_name, codex_trust};
use super::profile::{Harness, MOMENTS};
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

/// Adds our settings to the owner's. Tables are merged, lists are joined, and any other value of ours stands.
fn merge(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(table), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(table.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(list), Value::Array(ours)) => list.extend(ours),
        (other, ours) => *other = ours,
    }
}

/// A variable that holds settings as JSON keeps what the owner has put there.
fn set_variable(name: &str, value: &str, context: &Context, environment: &mut Environment) {
    let table = |text: &[u8]| serde_json::from_slice(text).ok().filter(Value::is_object);
    match (
        context.variables.get(name).and_then(|given| table(given)),
        table(value.as_bytes()),
    ) {
        (Some(mut given), Some(ours))
            if !environment.withheld.iter().any(|withheld| withheld == name) =>
        {
            merge(&mut given, ours);
            environment.set(name, given.to_string());
        }
        _ => environment.set(name, value),
    }
}

/// It heeds only one `--settings`, so the owner's is merged with ours.
fn claude(harness: &Harness, arguments: &mut Vec<OsString>) -> Result<Vec<String>> {
    let given = match take(arguments, &["--settings"]) {
        Some(file) if !file.trim_start().starts_with('{') => files::read(file.as_ref())?
            .with_context(|| format!("{} does not exist", text::visible(file)))?,
        given => given.unwrap_or("{}".into()),
    };
    let table: serde_json::Map<_, _> = serde_json::from_str(given.trim_start_matches('\u{feff}'))
        .context("--settings is no JSON object")?;
    let mut settings = Value::from(table);
    merge(&mut settings, json!({ "sandbox": { "enabled": false } }));
    for moment in MOMENTS {
        merge(
            &mut settings,
            json!({ "hooks": { harness.event(moment): [{ "hooks": [harness.handler(moment)?] }] } }),
        );
    }
    Ok(vec!["--settings".into(), settings.to_string()])
}

fn codex(
    harness: &Harness,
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
    for moment in MOMENTS {
        let handler = harness.handler(moment)?;
        let (command, timeout) = (&handler["command"], &handler["timeout"]);
        let event = harness.event(moment);
        keys.push(format!(
            "hooks.{event}=[{{hooks=[{{type=\"command\",command={command},timeout={timeout}}}]}}]"
        ));
        trusted.push(format!(
            "\"/<session-flags>/config.toml:{}:0:0\"={{trusted_hash=\"{}\"}}",
            codex_name(moment),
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
    harness: &Harness,
    arguments: &mut Vec<OsString>,
    context: &Context,
    notices: &mut Vec<String>,
) -> Vec<String> {
    arguments.retain(|word| word != "-s" && word != "--sandbox");
    let settings = settings("gemini", context);
    let has_hook = |moment| {
        let groups = settings["hooks"][harness.event(moment)]
            .as_array()
            .into_iter()
            .flatten();
        let mut handlers = groups.flat_map(|group| group["hooks"].as_array()).flatten();
        handlers.any(|handler| harness.owns(handler))
    };
    if !MOMENTS.into_iter().all(has_hook) {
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
    let (Some(profile), [program, arguments @ ..]) = (&context.profile, command) else {
        return Ok(command.into());
    };
    let Some(harness) = Harness::of(profile)? else {
        return Ok(command.into());
    };
    let hook = harness
        .plug_in(&environment.folder, context)
        .context("cannot give the harness its hook")?;
    for (name, value) in harness
        .table
        .variables
        .clone()
        .into_iter()
        .chain(hook.variables)
    {
        set_variable(&name, &value, context, environment);
    }
    // Each would otherwise put questions to the owner's tmux, which is a way out of the guard.
    environment.remove("TMUX");
    environment.remove("TMUX_PANE");

    let mut arguments = arguments.to_vec();
    let mut added = [harness.table.arguments.clone(), hook.arguments].concat();
    let (name, notices) = (&harness.name, &mut environment.notices);
    if paths::name(program.as_encoded_bytes()) != name.as_bytes() {
        if harness.dialect().is_some() {
            notices.push(format!(
                "the command is not {name} itself, so turn off its own sandbox, which cannot nest."
            ));
        } else if !added.is_empty() {
            notices.push(format!("the command is not {name} itself, so it does not get the arguments of that profile."));
        }
        return Ok(command.into());
    }
    added.extend(match harness.dialect() {
        Some(Dialect::Claude) => claude(&harness, &mut arguments)?,
        Some(Dialect::Codex) => codex(&harness, &mut arguments, context, notices)?,
        Some(Dialect::Gemini) => gemini(&harness, &mut arguments, context, notices),
        None => Vec::new(),
    });
    Ok([program.clone()]
        .into_iter()
        .chain(added.into_iter().map(Into::into))
        .chain(arguments)
        .collect())
}
