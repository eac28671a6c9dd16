//! `warden hook`. All three harnesses block on status 2 with a line on standard error, and on nothing else for sure.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use warden_client::args::Choice;
use warden_client::consult::consult;
use warden_client::output::say;
use warden_client::project::Project;
use warden_host::bytes_of;
use warden_protocol::mask::masked;
use warden_protocol::{Checked, Consultation, Decision, text};
use warden_sys::process;

use super::{HOOK_SECONDS, read_input, tools};
use crate::cli::Harness;

pub const BLOCK: u8 = 2;
/// The most characters of a reason and of advice that the model is given.
const MAX_REASON: usize = 1000;
const MAX_ADVICE: usize = 600;
const INPUT_TIMEOUT: Duration = Duration::from_secs(5);
/// Before the harness's own time-out, the card has this much less, and the hook as a whole half of that.
const MARGIN_SECONDS: u64 = 30;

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
            Duration::from_secs(HOOK_SECONDS - MARGIN_SECONDS / 2),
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

fn judge(harness: Harness) -> Result<Checked> {
    let progress = watchdog()?;
    let call = read_input()?;
    progress.send(())?;
    let event = call["hook_event_name"].as_str();
    ensure!(
        call.get("hook_event_name").is_none() || event == Some(harness.event()),
        "the event is not {}",
        harness.event()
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
        let top = std::env::var_os(format!("{}_PROJECT_DIR", harness.name().to_uppercase()))
            .map(PathBuf::from);
        let mut project = Project::at(
            top.filter(|top| top.is_absolute()).unwrap_or(folder),
            &Choice::default(),
        )?;
        project.default_to(harness.name());
        Ok(project)
    };
    let consultation = Consultation {
        checks,
        tool: Some(name.into()),
        wait_seconds: Some(HOOK_SECONDS - MARGIN_SECONDS),
        asker: format!("{}'s hook", harness.name()),
    };
    consult(consultation, true, &Choice::default(), place)
}

pub fn hook(harness: Harness) -> Result<u8> {
    std::panic::set_hook(Box::new(|_| {
        process::exit_now(refuse("the hook crashed").into())
    }));
    let checked = match judge(harness) {
        Ok(checked) => checked,
        Err(error) => {
            let problem = text::visible(format!("{error:#}"));
            return Ok(refuse(text::shortened(problem, MAX_REASON)));
        }
    };
    if checked.decision == Decision::Allow {
        return Ok(0);
    }
    say(masked(&format!(
        "refused {} ({}). {}",
        text::shortened(checked.reason, MAX_REASON),
        checked.rule,
        text::shortened(checked.advice.unwrap_or_default(), MAX_ADVICE)
    )));
    Ok(BLOCK)
}
