//! What each tool of each harness touches.

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use serde_json::Value;
use sha2::{Digest, Sha256};
use warden_policy::{paths, shell};
use warden_protocol::{Check, Proposal, ToolCall};

use crate::cli::Harness;

/// The most files or addresses in one call.
const MAX_TARGETS: usize = 1000;
const MAX_TOOL_NAME: usize = 256;
/// In milliseconds: how long Codex waits for a command's output, unless the model says otherwise.
const CODEX_TIME_LIMIT: u64 = 10_000;
/// Codex puts a group's name before those of its tools.
const CODEX_GROUPS: [&str; 5] = [
    "collaboration",
    "multi_agent_v1",
    "clock",
    "goals",
    "functions",
];

/// What a tool does. Each names the field of the input that says on what. A `|` joins its spellings.
#[derive(Clone, Copy)]
enum Action {
    /// With the field for its folder.
    Shell(&'static str, &'static str),
    /// It is typed into a running program, which may be a shell.
    Type(&'static str),
    Read(&'static str),
    /// Through a file or a folder, which is the current one if it is not given.
    Search(&'static str),
    List(&'static str),
    Write(&'static str),
    /// It reads and writes.
    Edit(&'static str),
    Patch(&'static str),
    /// A URL, or a text with some in it.
    Fetch(&'static str),
    /// It starts a command or opens a WebSocket.
    Monitor,
    /// Nothing on this machine but the harness's own state. What it starts in turn comes to the hook by itself.
    Nothing,
}

use Action::*;

const CLAUDE: &[(&str, Action)] = &[
    ("Bash", Shell("command", "")),
    ("Monitor", Monitor),
    (
        "Read NotebookRead LSP",
        Read("file_path|notebook_path|filePath"),
    ),
    ("Grep", Search("path")),
    ("Glob LS", List("path")),
    ("Write", Write("file_path")),
    (
        "Edit MultiEdit NotebookEdit",
        Edit("file_path|notebook_path"),
    ),
    ("WebFetch", Fetch("url")),
    (
        "Agent Task ListAgents SendMessage TeamCreate TeamDelete Workflow Skill SlashCommand ToolSearch WebSearch AskUserQuestion \
        EnterPlanMode ExitPlanMode EnterWorktree ExitWorktree TodoWrite TodoRead TaskCreate TaskGet TaskUpdate TaskList TaskStop \
        TaskOutput BashOutput KillShell CronCreate CronDelete CronList ScheduleWakeup Sleep ReportFindings StructuredOutput \
        ProposeGoal ProposeSkills PushNotification ReadNotifications SendUserMessage RefreshMcpTools ListMcpResourcesTool \
        ReadMcpResourceTool ReadMcpResourceDirTool",
        Nothing,
    ),
];
const CODEX: &[(&str, Action)] = &[
    (
        "Bash shell shell_command exec_command",
        Shell("command|cmd", "workdir"),
    ),
    ("write_stdin", Type("chars")),
    ("view_image", Read("path")),
    ("apply_patch", Patch("command|input|patch")),
    (
        "update_plan exec wait sleep curr_time tool_search web_search request_user_input request_user_input_async message_user \
        send_message_to_user_async list_agent_models spawn_agent wait_agent list_agents close_agent resume_agent interrupt_agent \
        send_input send_message followup_task get_goal create_goal update_goal list_mcp_resources list_mcp_resource_templates \
        read_mcp_resource",
        Nothing,
    ),
];
const GEMINI: &[(&str, Action)] = &[
    ("run_shell_command", Shell("command", "dir_path|directory")),
    ("read_file", Read("file_path|absolute_path")),
    ("read_many_files", Read("include|paths")),
    ("grep_search search_file_content", Search("dir_path|path")),
    ("glob list_directory", List("dir_path|path")),
    ("write_file", Write("file_path")),
    ("replace", Edit("file_path")),
    ("web_fetch", Fetch("url|prompt")),
    (
        "write_todos update_topic ask_user complete_task enter_plan_mode exit_plan_mode activate_skill invoke_agent get_internal_docs \
        google_web_search list_mcp_resources read_mcp_resource list_background_processes read_background_output tracker_create_task \
        tracker_update_task tracker_get_task tracker_list_tasks tracker_add_dependency tracker_visualize",
        Nothing,
    ),
];
const OPENCLAW: &[(&str, Action)] = &[
    ("exec bash", Shell("command", "workdir")),
    ("process", Type("data|literal|text")),
    ("read view_image pdf", Read("path|file_path|image|pdf")),
    ("ls", List("path")),
    ("write", Write("path|file_path")),
    ("edit", Edit("path|file_path")),
    ("apply_patch", Patch("input")),
    ("web_fetch", Fetch("url")),
    (
        "sessions sessions_list sessions_history sessions_search sessions_send sessions_spawn sessions_yield session_status subagents \
        conversations_list conversations_send conversations_turn suggest_task dismiss_task memory_search memory_get web_search x_search \
        heartbeat_respond message agents_list get_goal create_goal update_goal progress_card ask_user tts image_generate music_generate \
        video_generate tool_search tool_describe tool_call wait",
        Nothing,
    ),
];
/// The one part of a patch that reads its file too.
const PATCH_UPDATE: &str = "*** Update File:";
const PATCH_HEADS: [&str; 4] = [
    "*** Add File:",
    PATCH_UPDATE,
    "*** Delete File:",
    "*** Move to:",
];

/// The strings under any spelling of a field. Each is judged, since the harness may take any.
fn strings<'a>(input: &'a Value, field: &str) -> Result<Vec<&'a str>> {
    let values = field
        .split('|')
        .filter_map(|name| input.get(name))
        .filter(|value| !value.is_null());
    let each = values.flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    each.map(|value| {
        value
            .as_str()
            .with_context(|| format!("its {field} is no string"))
    })
    .collect()
}

fn required<'a>(input: &'a Value, field: &str) -> Result<Vec<&'a str>> {
    let found = strings(input, field)?;
    ensure!(!found.is_empty(), "the call has no {field}");
    Ok(found)
}

/// A command may come as a list of words.
fn commands(input: &Value, field: &str) -> Result<Vec<String>> {
    let words = required(input, field)?;
    let is_list = field.split('|').any(|name| input[name].is_array());
    if !is_list {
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

fn touched(action: Action, input: &Value, folder: &BString) -> Result<Vec<Check>> {
    let file = |path: &str, write| Check::File {
        program: None,
        path: path.into(),
        write,
        folder: folder.clone(),
    };
    let files = |field, write| {
        Ok(required(input, field)?
            .into_iter()
            .map(|path| file(path, write))
            .collect())
    };
    let shell = |command: &str, folder: BString| Check::Shell {
        text: command.as_bytes()[..command.len().min(shell::MAX_TEXT + 1)].into(),
        folder,
    };
    let place = |field| {
        anyhow::Ok(
            strings(input, field)?
                .first()
                .copied()
                .filter(|path| !path.is_empty())
                .unwrap_or("."),
        )
    };
    match action {
        Shell(field, within) => {
            let folder = paths::join(folder, place(within)?.as_bytes());
            Ok(commands(input, field)?
                .iter()
                .map(|command| shell(command, folder.clone()))
                .collect())
        }
        Type(field) => Ok(strings(input, field)?
            .into_iter()
            .map(|typed| shell(typed, folder.clone()))
            .collect()),
        Read(field) => files(field, false),
        Write(field) => files(field, true),
        Edit(field) => Ok([files(field, true)?, files(field, false)?].concat()),
        List(field) => Ok(vec![file(place(field)?, false)]),
        // The folders above the workspace may be listed, and not searched.
        Search(field) => {
            // Without its stars, a filter such as `.env*` names the plainest file that it is aimed at.
            let filters = strings(input, "glob|include|include_pattern")?
                .into_iter()
                .map(|glob| glob.replace('*', ""));
            let aims = filters
                .filter(|name| !name.starts_with('!'))
                .chain(["*".into()]);
            let top = place(field)?;
            Ok([file(top, false)]
                .into_iter()
                .chain(aims.map(|name| file(&format!("{top}/{name}"), false)))
                .collect())
        }
        Patch(field) => {
            let mut checks = Vec::new();
            for line in required(input, field)?.into_iter().flat_map(str::lines) {
                for head in PATCH_HEADS {
                    let Some(path) = line.trim().strip_prefix(head) else {
                        continue;
                    };
                    checks.push(file(path.trim(), true));
                    if head == PATCH_UPDATE {
                        checks.push(file(path.trim(), false));
                    }
                }
            }
            ensure!(!checks.is_empty(), "the patch names no file");
            Ok(checks)
        }
        Fetch(field) => {
            let checks: Vec<_> = required(input, field)?.into_iter().flat_map(urls).collect();
            ensure!(!checks.is_empty(), "the call names no URL");
            Ok(checks)
        }
        Monitor if input["ws"].is_null() => touched(Shell("command", ""), input, folder),
        Monitor => Ok([
            touched(Fetch("url"), &input["ws"], folder)?,
            touched(Type("command"), input, folder)?,
        ]
        .concat()),
        Nothing => Ok(Vec::new()),
    }
}

fn action_of(harness: Harness, name: &str) -> Option<Action> {
    let known = match harness {
        Harness::Claude => CLAUDE,
        Harness::Codex => CODEX,
        Harness::Gemini => GEMINI,
        Harness::Openclaw => OPENCLAW,
    };
    let mut own = name;
    if harness == Harness::Codex
        && let Some(rest) = CODEX_GROUPS
            .iter()
            .find_map(|group| name.strip_prefix(group))
    {
        own = rest.trim_start_matches(['_', '.']);
    }
    let (_, action) = known
        .iter()
        .find(|(names, _)| names.split_whitespace().any(|known| known == own))?;
    Some(*action)
}

/// After how many milliseconds the harness gives up on this command.
fn time_limit(harness: Harness, input: &Value) -> Option<u64> {
    match harness {
        Harness::Claude if input["run_in_background"] == true => None,
        Harness::Claude => {
            let by_default = || std::env::var("BASH_DEFAULT_TIMEOUT_MS").ok()?.parse().ok();
            input["timeout"].as_u64().or_else(by_default)
        }
        Harness::Codex => input["timeout_ms"].as_u64().or(Some(CODEX_TIME_LIMIT)),
        Harness::Gemini => None,
        Harness::Openclaw => input["timeout"]
            .as_u64()
            .map(|seconds| seconds.saturating_mul(1000)),
    }
}

/// What the gate needs of a call beside its checks.
pub fn describe(harness: Harness, name: &str, input: &Value) -> ToolCall {
    let action = action_of(harness, name);
    let is_change = matches!(action, Some(Write(_) | Edit(_) | Patch(_)));
    ToolCall {
        time_limit: time_limit(harness, input).filter(|_| matches!(action, Some(Shell(..)))),
        content: is_change.then(|| hex::encode(Sha256::digest(input.to_string()))),
        proposal: proposal(input).filter(|_| is_change),
    }
}

/// The text that a call to write or edit one file would put there.
fn proposal(input: &Value) -> Option<Proposal> {
    let field = |names: &[&str]| names.iter().find_map(|name| input[name].as_str());
    Some(match field(&["content"]) {
        Some(new) => Proposal::of_text(None, new),
        None => Proposal::of_text(
            Some(field(&["old_string", "oldText"])?),
            field(&["new_string", "newText"])?,
        ),
    })
}

/// What has to be judged of a call that is made in `folder`.
pub fn checks(harness: Harness, name: &str, input: &Value, folder: &BString) -> Result<Vec<Check>> {
    ensure!(input.is_object(), "the tool's input is no JSON object");
    ensure!(
        (1..=MAX_TOOL_NAME).contains(&name.len()),
        "a tool's name has 1 to {MAX_TOOL_NAME} bytes"
    );
    let checks = match action_of(harness, name) {
        Some(action) => touched(action, input, folder)?,
        None => vec![Check::Tool {
            name: name.into(),
            of_server: name.starts_with("mcp_"),
        }],
    };
    if checks.len() > MAX_TARGETS {
        bail!("the call names more than {MAX_TARGETS} files or addresses");
    }
    Ok(checks)
}
