//! `warden setup`: puts the hook in a harness's settings, and changes no other byte of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstRootNode};
use serde_json::{Value, json};
use similar::TextDiff;
use toml_edit::{DocumentMut, Item, Table};
use warden_client::consult::ensure_outside_run;
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_host::{Machine, as_path, bytes_of, files};
use warden_policy::Facts;
use warden_policy::format::harness::Moment;
use warden_protocol::{Client, text};

use super::dialect::{Dialect, codex_trust};
use super::profile::Harness;
use crate::cli::Setup;

const BOM: &str = "\u{feff}";

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Object(table) => CstInputValue::Object(
            table
                .iter()
                .map(|(key, value)| (key.clone(), input(value)))
                .collect(),
        ),
        Value::Array(list) => CstInputValue::Array(list.iter().map(input).collect()),
        Value::String(text) => text.as_str().into(),
        number => CstInputValue::Number(number.to_string()),
    }
}

/// The settings with `wanted` as warden's one hook, and its place among the event's groups and within its own.
fn with_hook(
    harness: &Harness,
    moment: Moment,
    text: &str,
    wanted: Option<&Value>,
) -> Result<(String, (usize, usize))> {
    // Only Gemini takes comments, and none takes any other liberty with JSON.
    let options = ParseOptions {
        allow_comments: harness.dialect() == Some(Dialect::Gemini),
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        ..ParseOptions::default()
    };
    jsonc_parser::parse_to_value(text, &options)?;
    let root = CstRootNode::parse(text, &options)?;
    let top = root
        .object_value_or_create()
        .context("it is no JSON object")?;
    let hooks = top
        .object_value_or_create("hooks")
        .context("its `hooks` is no object")?;
    let groups = hooks
        .array_value_or_create(harness.event(moment))
        .with_context(|| format!("its `{}` is no list", harness.event(moment)))?;
    let mut place = None;
    let mut has_removed = false;
    for group in groups.elements() {
        let Some(handlers) = group
            .as_object()
            .and_then(|group| group.array_value("hooks"))
        else {
            continue;
        };
        let is_for_all = group
            .to_serde_value()
            .is_some_and(|group| group.get("matcher").is_none());
        let ours = |handler: &CstNode| {
            handler
                .to_serde_value()
                .is_some_and(|handler| harness.owns(&handler))
        };
        for handler in handlers.elements().into_iter().filter(ours) {
            if place.is_none() && is_for_all && handler.to_serde_value().as_ref() == wanted {
                place = group.element_index().zip(handler.element_index());
                continue;
            }
            has_removed = true;
            if handlers.elements().len() == 1 {
                group.clone().remove()
            } else {
                handler.remove()
            }
        }
    }
    match wanted {
        Some(handler) if place.is_none() => {
            place = Some((groups.elements().len(), 0));
            groups.append(input(&json!({ "hooks": [handler] })));
        }
        _ if !has_removed => return Ok((text.into(), place.unwrap_or_default())),
        _ => {}
    }
    if groups.elements().is_empty()
        && let Some(event) = hooks.get(harness.event(moment))
    {
        event.remove();
    }
    if hooks.properties().is_empty()
        && let Some(hooks) = top.get("hooks")
    {
        hooks.remove();
    }
    Ok((root.to_string(), place.unwrap_or_default()))
}

/// Codex's `config.toml` with trust in the hook under this key, or with none in it.
fn with_trust(text: &str, digest: &str, key: Option<String>) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    let untouched = document.to_string();
    let implicit = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    let hooks = document
        .entry("hooks")
        .or_insert_with(implicit)
        .as_table_like_mut()
        .context("its `hooks` is no table")?;
    let state = hooks
        .entry("state")
        .or_insert_with(implicit)
        .as_table_like_mut()
        .context("its `hooks.state` is no table")?;
    let is_ours = |entry: &Item| entry.get("trusted_hash").and_then(Item::as_str) == Some(digest);
    let stale: Vec<String> = state
        .iter()
        .filter(|(name, entry)| is_ours(entry) && key.as_deref() != Some(name))
        .map(|(name, _)| name.into())
        .collect();
    for name in &stale {
        state.remove(name);
    }
    if let Some(key) = key.filter(|key| !state.get(key).is_some_and(is_ours)) {
        state.insert(&key, Table::from_iter([("trusted_hash", digest)]).into());
    }
    Ok(match document.to_string() {
        edited if edited == untouched => text.into(),
        edited if text.contains("\r\n") => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        edited => edited,
    })
}

struct Change {
    file: PathBuf,
    before: String,
    after: String,
}

/// What `edit` makes of a file, which may be a link into the owner's dotfiles.
fn change<T>(file: &Path, edit: impl FnOnce(&str) -> Result<(String, T)>) -> Result<(Change, T)> {
    let file = as_path(&Machine::default().resolve(&bytes_of(file))).to_owned();
    let before = files::read(&file)?.unwrap_or_default();
    let body = before.trim_start_matches(BOM);
    let (after, found) =
        edit(body).with_context(|| format!("{} is left as it is", text::path(&file)))?;
    let after = format!("{}{after}", &before[..before.len() - body.len()]);
    Ok((
        Change {
            file,
            before,
            after,
        },
        found,
    ))
}

/// For a harness that has its hooks among the owner's other settings.
fn changes_to_settings(
    harness: &Harness,
    dialect: Dialect,
    folder: &Path,
    remove: bool,
) -> Result<Vec<Change>> {
    let handler = harness.handler(Moment::Tool)?;
    let file = folder.join(if dialect == Dialect::Codex {
        "hooks.json"
    } else {
        "settings.json"
    });
    let (hook, (group, place)) = change(&file, |text| {
        let (text, place) = with_hook(harness, Moment::Tool, text, (!remove).then_some(&handler))?;
        // Prompts matter only in a run, whose launch gives the other harnesses that hook.
        if dialect != Dialect::Gemini {
            return Ok((text, place));
        }
        let for_prompts = harness.handler(Moment::Prompt)?;
        Ok((
            with_hook(
                harness,
                Moment::Prompt,
                &text,
                (!remove).then_some(&for_prompts),
            )?
            .0,
            place,
        ))
    })?;
    let is_disabled = serde_json::from_str(&hook.after)
        .is_ok_and(|settings: serde_json::Value| settings["disableAllHooks"] == true);
    if is_disabled && !remove {
        say(format_args!(
            "warning: `disableAllHooks` in {} keeps the hook from running",
            text::path(&file)
        ));
    }
    let key = (!remove).then(|| format!("{}:pre_tool_use:{group}:{place}", file.display()));
    let trust = |text: &str| {
        Ok((
            with_trust(text, &codex_trust(Moment::Tool, &handler), key)?,
            (),
        ))
    };
    let mut changes = vec![hook];
    if dialect == Dialect::Codex {
        changes.push(change(&folder.join("config.toml"), trust)?.0);
    }
    Ok(changes)
}

/// For a harness that takes a hook as a file of its own.
fn changes_to_files(
    harness: &Harness,
    context: &warden_protocol::Context,
    remove: bool,
) -> Result<Vec<Change>> {
    let wanted = harness.installed_files(context)?;
    match harness.name.as_str() {
        _ if !wanted.is_empty() => {}
        "openclaw" => bail!(
            "OpenClaw has no command hooks; install the plugin from sdk/openclaw with `openclaw plugins install`"
        ),
        name => bail!(
            "the profile of {name} has no hook to install; `warden run` guards it all the same"
        ),
    }
    let change_to = |(file, content): (PathBuf, String)| {
        let before = files::read(&file)?.unwrap_or_default();
        ensure!(
            before.is_empty() || before.contains("warden"),
            "{} is not warden's, so it is left as it is",
            text::path(&file)
        );
        Ok(Change {
            file,
            before,
            after: if remove { String::new() } else { content },
        })
    };
    wanted.into_iter().map(change_to).collect()
}

pub fn setup(options: &Setup) -> Result<u8> {
    let Setup {
        harness,
        remove,
        output,
    } = options;
    ensure_outside_run(Client::find().ok().flatten().as_ref())?;
    let (harness, context) = (Harness::find(harness)?, Project::here()?.context);
    let changes = match harness.dialect() {
        Some(dialect) => changes_to_settings(
            &harness,
            dialect,
            &warden_host::harness::folder(&harness.name, &context),
            *remove,
        )?,
        None => changes_to_files(&harness, &context, *remove)?,
    };
    let file = changes
        .first()
        .map(|change| change.file.clone())
        .unwrap_or_default();
    let mut changed = Vec::new();
    for Change {
        file,
        before,
        after,
    } in changes
    {
        if before == after {
            continue;
        }
        let name = text::path(&file);
        let written = match harness.dialect() {
            None if *remove => std::fs::remove_file(&file),
            _ => files::save(&file, after.as_bytes()),
        };
        written.with_context(|| format!("cannot write {name}"))?;
        let diff = TextDiff::from_lines(&before, &after)
            .unified_diff()
            .context_radius(1)
            .header(&name, &name)
            .to_string();
        if !output.json {
            for line in diff.lines() {
                let line = text::visible(line.replace('\t', "    "));
                print(warden_protocol::mask::masked(&line))?;
            }
        }
        changed.push(name);
    }
    match (output.json, changed.is_empty(), remove) {
        (true, ..) => print_json(
            &json!({ "harness": harness.name, "installed": !remove, "changed": changed }),
        )?,
        (_, true, true) => say(format_args!(
            "{} has no hook of warden's",
            text::path(&file)
        )),
        (_, true, false) => say(format_args!("{} has the hook already", text::path(&file))),
        (_, false, true) => say("the hook is removed"),
        (_, false, false) => say(format_args!(
            "the hook applies from {}'s next start",
            harness.name
        )),
    }
    Ok(0)
}
