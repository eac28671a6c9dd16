//! What a call of a harness's tool touches, by what its profile says of that tool.

use anyhow::{Context, Result, ensure};
use bstr::BString;
use serde_json::Value;
use sha2::{Digest, Sha256};
use warden_policy::format::harness::Tool;
use warden_policy::{paths, shell};
use warden_protocol::{Check, Proposal, ToolCall};

use super::profile::Harness;

/// The most files or addresses in one call.
const MAX_TARGETS: usize = 1000;
const MAX_TOOL_NAME: usize = 256;
/// In milliseconds: how long Codex waits for a command's output, unless the model says otherwise.
const CODEX_TIME_LIMIT: u64 = 10_000;
/// The one part of a patch that reads its file too.
const PATCH_UPDATE: &str = "*** Update File:";
const PATCH_HEADS: [&str; 4] = [
    "*** Add File:",
    PATCH_UPDATE,
    "*** Delete File:",
    "*** Move to:",
];

/// The fields with which a search is narrowed to some files.
const FILTERS: [&str; 3] = ["glob", "include", "include_pattern"];

/// The values of these fields. A dot leads into a table.
fn values<'a>(input: &'a Value, fields: &[impl AsRef<str>]) -> Vec<&'a Value> {
    let value = |field: &str| field.split('.').fold(input, |table, name| &table[name]);
    fields
        .iter()
        .map(|field| value(field.as_ref()))
        .filter(|value| !value.is_null())
        .collect()
}

/// The strings under any spelling of a field. Each is judged, since the harness may take any.
fn strings<'a>(input: &'a Value, fields: &[impl AsRef<str>]) -> Result<Vec<&'a str>> {
    let each = values(input, fields).into_iter().flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    let name = fields.first().map_or("", AsRef::as_ref);
    each.map(|value| {
        value
            .as_str()
            .with_context(|| format!("its {name} is no string"))
    })
    .collect()
}

/// The folders in these fields, or else the current one.
fn places<'a>(input: &'a Value, fields: &[String]) -> Result<Vec<&'a str>> {
    let mut found = strings(input, fields)?;
    found.retain(|path| !path.is_empty());
    Ok(if found.is_empty() { vec!["."] } else { found })
}

/// A command may come as a list of words.
fn commands(input: &Value, fields: &[String]) -> Result<Vec<String>> {
    let words = strings(input, fields)?;
    if !values(input, fields).iter().any(|value| value.is_array()) {
        return Ok(words.into_iter().map(Into::into).collect());
    }
    let quoted: Vec<_> = words
        .into_iter()
        .map(warden_protocol::text::shell_word)
        .collect();
    Ok(vec![quoted.join(" ")])
}

/// The addresses in the argument of a tool that fetches: the whole of it, or those in its prose.
fn urls(text: &str) -> Vec<Check> {
    if !text.trim().contains(char::is_whitespace) {
        return vec![Check::Network { url: text.into() }];
    }
    let is_separator = |character: char| character.is_whitespace() || "<>\"'`".contains(character);
    let mut checks = Vec::new();
    for word in text.split(is_separator) {
        if word.contains("://")
            && let Some(start) = word.to_ascii_lowercase().find("http")
        {
            let url = word[start..].trim_end_matches(['.', ',', ')', ';']);
            checks.push(Check::Network { url: url.into() });
        }
    }
    checks
}

/// The files that a patch names, each with whether it is written or read.
fn patched(patch: &str) -> Vec<(&str, bool)> {
    let mut files = Vec::new();
    for line in patch.lines() {
        for head in PATCH_HEADS {
            let Some(path) = line.trim().strip_prefix(head) else {
                continue;
            };
            files.push((path.trim(), true));
            if head == PATCH_UPDATE {
                files.push((path.trim(), false));
            }
        }
    }
    files
}

/// The files that a call names, each with whether it is written or read.
fn files(tool: &Tool, input: &Value) -> Result<Vec<(String, bool)>> {
    let mut files = Vec::new();
    for (fields, write) in [
        (&tool.writes, true),
        (&tool.edits, true),
        (&tool.edits, false),
        (&tool.reads, false),
    ] {
        files.extend(
            strings(input, fields)?
                .into_iter()
                .map(|path| (path.to_owned(), write)),
        );
    }
    for patch in strings(input, &tool.patches)? {
        let named = patched(patch);
        ensure!(!named.is_empty(), "the patch names no file");
        files.extend(named.into_iter().map(|(path, write)| (path.into(), write)));
    }
    if !tool.lists.is_empty() {
        files.extend(
            places(input, &tool.lists)?
                .into_iter()
                .map(|path| (path.into(), false)),
        );
    }
    // The folders above the workspace may be listed, and not searched.
    if !tool.searches.is_empty() {
        // Without its stars, a filter such as `.env*` names the plainest file that it is aimed at.
        let filters = strings(input, &FILTERS)?
            .into_iter()
            .map(|glob| glob.replace('*', ""));
        let aims: Vec<_> = filters
            .filter(|name| !name.starts_with('!'))
            .chain(["*".into()])
            .take(MAX_TARGETS)
            .collect();
        for top in places(input, &tool.searches)?.into_iter().take(MAX_TARGETS) {
            files.push((top.into(), false));
            files.extend(aims.iter().map(|name| (format!("{top}/{name}"), false)));
        }
    }
    Ok(files)
}

fn touched(tool: &Tool, input: &Value, folder: &BString) -> Result<Vec<Check>> {
    let shell = |command: &str, folder: &BString| Check::Shell {
        text: command.as_bytes()[..command.len().min(shell::MAX_TEXT + 1)].into(),
        folder: folder.clone(),
    };
    let within = paths::join(folder, places(input, &tool.folder)?[0].as_bytes());
    let mut checks: Vec<_> = commands(input, &tool.runs)?
        .iter()
        .map(|command| shell(command, &within))
        .collect();
    checks.extend(
        files(tool, input)?
            .into_iter()
            .map(|(path, write)| Check::File {
                program: None,
                path: path.into(),
                write,
                folder: folder.clone(),
            }),
    );
    for text in strings(input, &tool.fetches)? {
        let found = urls(text);
        ensure!(!found.is_empty(), "the call names no URL");
        checks.extend(found);
    }
    let needed = [
        &tool.runs,
        &tool.reads,
        &tool.writes,
        &tool.edits,
        &tool.patches,
        &tool.fetches,
    ];
    if let Some(field) = needed.iter().find_map(|fields| fields.first()) {
        ensure!(!checks.is_empty(), "the call has no {field}");
    }
    checks.extend(
        strings(input, &tool.types)?
            .into_iter()
            .map(|typed| shell(typed, folder)),
    );
    Ok(checks)
}

/// After how many milliseconds the harness gives up on this command.
fn time_limit(harness: &Harness, input: &Value) -> Option<u64> {
    match harness.name.as_str() {
        "claude" if input["run_in_background"] == true => None,
        "claude" => {
            let by_default = || std::env::var("BASH_DEFAULT_TIMEOUT_MS").ok()?.parse().ok();
            input["timeout"].as_u64().or_else(by_default)
        }
        "codex" => input["timeout_ms"].as_u64().or(Some(CODEX_TIME_LIMIT)),
        "openclaw" => input["timeoutSeconds"]
            .as_u64()
            .map(|seconds| seconds.saturating_mul(1000)),
        "opencode" => input["timeout"].as_u64(),
        _ => None,
    }
}

/// What the gate needs of a call beside its checks.
pub fn describe(harness: &Harness, name: &str, input: &Value) -> ToolCall {
    let tool = harness.table.tool_named(name);
    let is_change = tool.is_some_and(|tool| {
        !(tool.writes.is_empty() && tool.edits.is_empty() && tool.patches.is_empty())
    });
    ToolCall {
        time_limit: time_limit(harness, input)
            .filter(|_| tool.is_some_and(|tool| !tool.runs.is_empty() && tool.fetches.is_empty())),
        content: is_change.then(|| hex::encode(Sha256::digest(input.to_string()))),
        proposal: proposal(input).filter(|_| is_change),
    }
}

/// The text that a call to write or edit one file would put there.
fn proposal(input: &Value) -> Option<Proposal> {
    let field = |names: &[&str]| names.iter().find_map(|name| input[name].as_str());
    Some(match field(&["content", "file_text"]) {
        Some(new) => Proposal::of_text(None, new),
        None => Proposal::of_text(
            Some(field(&["old_string", "oldText", "oldString", "old_str"])?),
            field(&["new_string", "newText", "newString", "new_str"])?,
        ),
    })
}

/// What has to be judged of a call that is made in `folder`.
pub fn checks(
    harness: &Harness,
    name: &str,
    input: &Value,
    folder: &BString,
) -> Result<Vec<Check>> {
    ensure!(input.is_object(), "the tool's input is no JSON object");
    ensure!(
        (1..=MAX_TOOL_NAME).contains(&name.len()),
        "a tool's name has 1 to {MAX_TOOL_NAME} bytes"
    );
    let tool = harness.table.tool_named(name);
    let mut checks = tool.map_or(Ok(Vec::new()), |tool| touched(tool, input, folder))?;
    if tool.is_none_or(|tool| tool.asks.is_some()) {
        let begins = |starts: &[String]| starts.iter().any(|start| name.starts_with(start));
        checks.push(Check::Tool {
            name: name.into(),
            of_server: begins(&harness.table.server_tools) && !begins(&harness.table.hosted_tools),
            remote_effect: tool.and_then(|tool| tool.asks.clone()),
        });
    }
    ensure!(
        checks.len() <= MAX_TARGETS,
        "the call names more than {MAX_TARGETS} files or addresses"
    );
    Ok(checks)
}
