//! `warden hook`. Harnesses block on status 2 with a line on standard error, and on nothing else for sure.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use warden_client::args::Choice;
use warden_client::consult::consult;
use warden_client::gate::Gate;
use warden_client::output::{print_json, say};
use warden_client::project::Project;
use warden_host::bytes_of;
use warden_policy::format::harness::{Moment, Refusing};
use warden_protocol::mask::masked;
use warden_protocol::{
    Checked, Consultation, Control, Controlled, Decision, HARNESS_WAIT, News, text,
};
use warden_sys::process;

use super::input::read_input;
use super::profile::{HOOK_SECONDS, Harness};
use super::{news, tools};

pub const BLOCK: u8 = 2;
/// The most characters of a reason and of advice that the model is given.
const MAX_REASON: usize = 1000;
const MAX_ADVICE: usize = 600;
const INPUT_TIMEOUT: Duration = Duration::from_secs(5);
/// The hook gives up this long before its harness would.
const MARGIN_SECONDS: u64 = 15;
/// How much of a prompt is sent on, to be the label of its checkpoint.
const MAX_PROMPT: usize = 4096;

fn refuse(problem: impl std::fmt::Display) -> u8 {
    say(format_args!("refused, since {problem}. Tell the owner."));
    BLOCK
}

/// Ends the process with a refusal, unless the sender is used in time: once for the input, and once for the verdict.
fn watchdog() -> Result<mpsc::Sender<()>> {
    let (progress, news) = mpsc::channel();
    let limits = [
        (INPUT_TIMEOUT, "no whole tool call arrived"),
        (
            Duration::from_secs(HOOK_SECONDS - MARGIN_SECONDS),
            "no verdict came in time",
        ),
    ];
    std::thread::Builder::new().spawn(move || {
        for (limit, problem) in limits {
            if news.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                process::exit_now(refuse(problem).into());
            }
        }
    })?;
    Ok(progress)
}

fn judge(harness: &Harness, call: &Value) -> Result<Checked> {
    let event = harness.event(Moment::Tool);
    ensure!(
        call.get("hook_event_name")
            .is_none_or(|given| given == event),
        "the event is not {event}"
    );
    let name = call["tool_name"]
        .as_str()
        .context("the call has no tool_name")?;
    let folder = match call.get("cwd") {
        Some(folder) => folder
            .as_str()
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute())
            .context("its cwd is no absolute path")?,
        None => std::env::current_dir()?,
    };
    let checks = tools::checks(harness, name, &call["tool_input"], &bytes_of(&folder))?;
    let place = || {
        // The agent's own folder moves with each `cd`, and the workspace must not.
        let top = std::env::var_os(format!("{}_PROJECT_DIR", harness.name.to_uppercase()))
            .map(PathBuf::from);
        let mut project = Project::at(
            top.filter(|top| top.is_absolute()).unwrap_or(folder),
            &Choice::default(),
        )?;
        project.default_to(&harness.profile);
        Ok(project)
    };
    let consultation = Consultation {
        checks,
        tool: Some(name.into()),
        wait_seconds: Some(HARNESS_WAIT.as_secs()),
        call: Some(tools::describe(harness, name, &call["tool_input"])),
        asker: format!("{}'s hook", harness.name),
    };
    consult(consultation, true, &Choice::default(), place)
}

/// Has a checkpoint taken, if this is inside a run.
fn report_prompt(harness: &Harness, call: &Value) -> Result<Vec<News>> {
    let Some(mut gate) = Gate::of_this_run()? else {
        return Ok(Vec::new());
    };
    let text = text::shortened(
        call["prompt"].as_str().unwrap_or_default().into(),
        MAX_PROMPT,
    );
    let takes_news = harness.takes_news(Moment::Prompt);
    match gate.ask(Control::Prompt { text, takes_news })? {
        Controlled::News(news) => Ok(news),
        _ => Err(warden_protocol::unexpected().into()),
    }
}

/// Lets the harness go on, with the news as context for its model.
fn allow(harness: &Harness, moment: Moment, news: &[News]) -> Result<u8> {
    if !news.is_empty() {
        let context = format!("warden: {}", news::joined(news));
        let output =
            json!({ "hookEventName": harness.event(moment), "additionalContext": context });
        print_json(&json!({ "hookSpecificOutput": output }))?;
    }
    Ok(0)
}

fn answer(name: &Path) -> Result<u8> {
    let progress = watchdog()?;
    let harness = &Harness::find(name)?;
    let call = read_input()?;
    progress.send(())?;
    if call["hook_event_name"] == harness.event(Moment::Prompt) {
        let news = report_prompt(harness, &call).unwrap_or_else(|error| {
            say(format_args!("this prompt has no checkpoint: {error:#}"));
            Vec::new()
        });
        return allow(harness, Moment::Prompt, &news);
    }
    let mut checked = judge(harness, &call)?;
    if checked.decision == Decision::Allow && harness.takes_news(Moment::Tool) {
        return allow(harness, Moment::Tool, &checked.news);
    }
    checked.advice = checked
        .advice
        .map(|advice| text::shortened(advice, MAX_ADVICE));
    let Checked {
        decision,
        reason,
        rule,
        advice,
        ..
    } = news::into_refusal(checked);
    if decision == Decision::Allow {
        return Ok(0);
    }
    let reason = text::shortened(reason, MAX_REASON);
    let line = masked(&format!(
        "refused {reason} ({rule}). {}",
        advice.unwrap_or_default()
    ));
    if harness.table.hook.refuses_by == Refusing::Json {
        let output = json!({ "hookEventName": harness.event(Moment::Tool), "permissionDecision": "deny", "permissionDecisionReason": format!("warden: {line}") });
        return print_json(&json!({ "hookSpecificOutput": output })).map(|()| 0);
    }
    say(line);
    Ok(BLOCK)
}

pub fn hook(harness: &Path) -> Result<u8> {
    std::panic::set_hook(Box::new(|_| {
        process::exit_now(refuse("the hook crashed").into())
    }));
    Ok(answer(harness).unwrap_or_else(|error| {
        let problem = text::visible(format!("{error:#}"));
        refuse(text::shortened(problem, MAX_REASON))
    }))
}
