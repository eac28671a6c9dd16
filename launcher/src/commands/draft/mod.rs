//! `warden policy draft`: proposes the grants that a past run lacked, or a command that it runs in learn mode.

mod lessons;
mod past;
mod report;
mod toolchains;
mod writer;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warden_client::output::say;
use warden_client::project::Project;
use warden_host::{Machine, as_path};
use warden_policy::draft::Lesson;
use warden_protocol::{Ceilings, daemon, places, text};

use self::lessons::Lessons;
use self::report::Findings;
use self::writer::DraftWriter;
use crate::cli::{Draft, Files, Report};
use crate::run::{self, Attendance, Ending, Plan};

/// How often what has been learned is saved.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// Sends the command's output to standard error, and gives what was standard output.
fn divert_output() -> Result<File> {
    let ours = std::io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    Ok(ours.into())
}

/// Runs the command in learn mode, and saves the draft as it grows. A run that has failed still gives what was learned.
fn learn(
    options: &Draft,
    project: Project,
    writer: &mut DraftWriter,
) -> Result<(Vec<Lesson>, Result<Ending>)> {
    let mut lessons =
        Lessons::create(&project.user).context("cannot make a file for what is learned")?;
    let supervisor = run::launch(Plan {
        command: options.command.clone(),
        project,
        files: Files::Brokered,
        resume: None,
        attendance: Attendance::Never,
        ceilings: Ceilings::new(),
        lessons: Some(lessons.file().into()),
        narrowing: None,
    })?;
    let (running, ended) = mpsc::channel::<()>();
    let ending = std::thread::scope(|scope| {
        let lessons = &mut lessons;
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let facts = Machine::default();
            let mut is_saved = true;
            while !options.print
                && ended.recv_timeout(SAVE_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                let has_news = lessons.catch_up();
                if has_news || !is_saved {
                    // The file may be in the middle of an edit. The last save says what is still wrong then.
                    is_saved = writer.save(&lessons.all, &facts, false).is_ok();
                }
            }
        })?;
        let ending = supervisor.supervise();
        drop(running);
        ending
    });
    lessons.catch_up();
    Ok((lessons.all, ending))
}

pub fn draft(options: Draft) -> Result<u8> {
    let mut project = Project::running(&options.command, &options.choice)?;
    let form = if options.json {
        Report::Json
    } else {
        options.output
    };
    let Some(top) = project
        .context
        .workspace
        .as_ref()
        .map(|top| as_path(top).to_owned())
    else {
        bail!(
            "{} is or holds your home folder, and cannot have a policy; draft in a project's folder",
            text::path(&project.folder)
        );
    };
    let file = top.join(places::WORKSPACE_POLICY);
    // A clone could otherwise have the draft written into a policy that is in force.
    ensure!(
        !file.ancestors().take(2).any(|place| place.is_symlink()),
        "{} is reached through a link, so it is not written",
        text::path(&file)
    );
    let layers = project.layers(daemon::system_policy(&mut daemon::connect()?)?)?;
    let sources = layers.with_trust(true);
    let context = project.context.clone();
    let before = project.compile(&sources)?;
    if let Some(rule) = before.lock() {
        bail!(
            "the system policy is locked ({rule}): learn mode would set its rules aside, and no drafted grant would count"
        );
    }
    if let Some(rule) = before.learning_ban().filter(|_| options.from.is_none()) {
        bail!("the system policy forbids learn mode ({rule})");
    }
    let is_first = !file.exists() && !options.no_init && (options.yes || !options.print);
    let fragments = if is_first {
        toolchains::choose(&[&project.folder, &top], options.yes)?
    } else {
        Vec::new()
    };
    let mut writer = DraftWriter::new(
        (!options.print).then(|| file.clone()),
        sources,
        context,
        fragments,
    );
    let output = (options.print || form == Report::Json)
        .then(divert_output)
        .transpose()?;
    let facts = Machine::default();
    let (lessons, ending) = match &options.from {
        Some(run) => (past::lessons(run, &top, &before, &facts)?, None),
        None => {
            let (lessons, ending) = learn(&options, project, &mut writer)?;
            (lessons, Some(ending))
        }
    };
    let saved = writer.save(&lessons, &facts, true);
    let is_written = saved.is_ok() && !options.print;
    let proposal = saved.or_else(|error| {
        say(format_args!(
            "{} is left as it is: {error:#}",
            text::path(&file)
        ));
        writer.propose(None, &lessons, &facts)
    })?;
    let ending = ending.transpose()?;
    let findings = Findings {
        command: options.command.iter().map(text::path).collect(),
        exit_status: ending
            .as_ref()
            .filter(|ending| ending.signal.is_none())
            .map(|ending| ending.status),
        denials: before.denials(&lessons, &facts),
        draft: writer.fragment(&proposal)?,
        advisories: proposal.advisories(&lessons, &facts),
        written: is_written.then(|| text::path(&file)),
        added: is_written.then(|| writer.additions(&proposal)),
        unused: options.unused.then(|| before.unused(&lessons)),
    };
    findings.tell(form, output)?;
    Ok(ending.map_or(0, Ending::pass_on))
}
