//! Finds the approval that a subject runs on, or asks the owner for one.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warden_client::args::Choice;
use warden_client::consult;
use warden_client::output::say;
use warden_client::project::Project;
use warden_client::terminal::send_answer;
use warden_contracts::drift::Difference;
use warden_contracts::manifest::{Keyring, Manifest};
use warden_contracts::{Site, Stop, Subject, filing, json};
use warden_protocol::mask::masked;
use warden_protocol::{
    Answer, Details, EventName, Outcome, Question, Reply, Request, Status, daemon, text, unexpected,
};
use warden_sys::signals::Signals;
use warden_sys::{poll, readable};

use super::cli::Approval;
use super::report::Report;

/// The signals that end a contract early.
pub(super) const INTERRUPTS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
const CARD_SECONDS: u64 = 3600;
const TICK: Duration = Duration::from_millis(250);

/// For [`Request::Post`] and [`Request::Collect`].
pub fn settle(request: &Request) -> Result<Outcome> {
    match daemon::insist(&mut daemon::connect()?, request, &[])? {
        Reply::Settled(outcome) => Ok(outcome),
        _ => Err(unexpected().into()),
    }
}

pub fn question(subject: &Subject, asker: &str, grants: &str, site: &Site) -> Result<Question> {
    let approvers = Project::at(site.folder.clone(), &Choice::default())?.approvers()?;
    Ok(Question {
        approvers,
        ..subject.question(asker, grants, site)
    })
}

/// Gives the id of the card.
pub fn post(question: &Question, timeout_seconds: u64) -> Result<String> {
    match settle(&Request::Post {
        question: question.clone().into(),
        timeout_seconds,
    })? {
        Outcome::Unattended { card, .. } => Ok(card),
        Outcome::Failed(why) => anyhow::bail!(why),
        _ => anyhow::bail!("the card was refused"),
    }
}

/// Refuses what no approval lets run.
pub fn ensure_possible(subject: &Subject) -> Result<(), Stop> {
    if let Some(run) = daemon::connect()?.welcome.inside {
        let reason =
            format!("this is inside run {run}, which can neither approve nor run a contract");
        return Err(Stop::new(Status::PolicyViolation, reason));
    }
    if let Some((step, why)) = subject.risk.denied.first() {
        let reason = text::visible(format!("no approval lets the step `{step}` run: {why}"));
        return Err(Stop::new(Status::PolicyViolation, reason));
    }
    Ok(())
}

/// All that a yes is to.
pub fn review(subject: &Subject) -> String {
    let Subject { risk, plan, .. } = subject;
    let mut lines = vec![format!(
        "{} {} ({})",
        text::name_of(&subject.kind),
        plan.name,
        subject.hash
    )];
    for (id, contract) in plan.contracts() {
        lines.extend([
            format!("  {id}: {}", contract.text()),
            format!("      {}", contract.bounds()),
        ]);
    }
    let routes = plan.steps.iter().filter(|step| step.on.len() > 1);
    lines.extend(routes.map(|step| format!("  after {}: {}", step.id, json!(step.on))));
    for key in [
        "workflow",
        "resolvedInputs",
        "inputApprovalEnvelopes",
        "runtimeLimits",
    ] {
        let value = subject
            .fields
            .get(key)
            .filter(|value| json::plain(value).len() > 2 && value["steps"].is_null());
        lines.extend(value.map(|value| format!("  {key}: {value}")));
    }
    lines.extend([
        format!("  trust: {}", text::name_of(&risk.trust_class)),
        format!("  risk: {}", text::name_of(&risk.risk_level)),
    ]);
    lines.extend(risk.reasons.iter().map(|reason| format!("    - {reason}")));
    lines
        .iter()
        .map(|line| masked(&text::visible(line)) + "\n")
        .collect()
}

fn reads_approval(input: &io::Stdin) -> bool {
    let mut line = String::new();
    input.read_line(&mut line).is_ok() && line.trim() == "APPROVE"
}

/// The typed word answers the card, so the daemon's rules on who may approve hold here too. Gives who said yes.
fn ask_here(question: &Question, signals: &Signals) -> Result<Option<String>> {
    let card = post(question, CARD_SECONDS)?;
    let input = io::stdin();
    write!(
        io::stderr(),
        "Type APPROVE, or answer card {card} on a paired device: "
    )?;
    let mut by = format!("card {card}");
    loop {
        let [typed, signal] = poll([readable(&input), readable(signals)], Some(TICK))?;
        let is_interrupted = !signal.is_empty();
        if is_interrupted || !typed.is_empty() {
            if is_interrupted || !reads_approval(&input) {
                let _ = send_answer(&card, Answer::Deny);
                return Ok(None);
            }
            match send_answer(&card, Answer::Once) {
                Ok(_) => by = "interactive_user".into(),
                Err(error) => say(format_args!("{error:#}")),
            }
        }
        match settle(&Request::Collect {
            key: question.key.clone(),
            card: Some(card.clone()),
        })? {
            Outcome::Unattended { .. } => {}
            Outcome::Answered(answer) if answer != Answer::Deny => return Ok(Some(by)),
            _ => return Ok(None),
        }
    }
}

/// Shows the subject, and signs a manifest after a yes.
pub fn approve(subject: &Subject, file: &Path, report: &Report<'_>) -> Result<Manifest, Stop> {
    let _ = io::stderr().write_all(review(subject).as_bytes());
    report.stream("approval_pending", "pending", json!({}));
    let question = question(
        subject,
        "warden contract",
        "every later run of exactly this",
        report.site,
    )?;
    let by = if io::stdin().is_terminal() {
        let signals = Signals::catch(&INTERRUPTS).map_err(anyhow::Error::from)?;
        ask_here(&question, &signals)?
    } else {
        match consult::ask(&mut daemon::connect()?, &question, CARD_SECONDS)? {
            Outcome::Answered(Answer::Deny) | Outcome::Declined { .. } => None,
            Outcome::Answered(_) => Some("card".into()),
            Outcome::Unattended { card, .. } => {
                let status = if report.differences.is_empty() {
                    Status::Unsupported
                } else {
                    Status::DriftDetected
                };
                let advice =
                    format!("run it on one, or give `warden approve {card}` and try again");
                return Err(Stop::new(
                    status,
                    format!("it needs an approval, and there is no terminal; {advice}"),
                ));
            }
            Outcome::TimedOut | Outcome::Unanswered { .. } => {
                return Err(Stop::new(
                    Status::ApprovalRequired,
                    "nobody answered its card",
                ));
            }
            Outcome::Failed(why) => return Err(Stop::new(Status::InternalError, why)),
        }
    };
    let by = by.ok_or_else(|| Stop::new(Status::ApprovalDenied, "it was not approved"))?;
    report.record(
        EventName::Approval,
        Status::Approved,
        Details {
            by: Some(by.clone()),
            ..Details::default()
        },
    )?;
    Ok(Manifest::approve(subject, &by, file, report.site)?)
}

/// The approval that `subject` runs on: the one in `file` if it is of exactly this, or else a new one.
pub fn find(
    subject: &Subject,
    file: &Path,
    options: &Approval,
    keys: &Keyring,
    report: &mut Report<'_>,
) -> Result<Manifest, Stop> {
    let required = |error: anyhow::Error| Stop::new(Status::ApprovalRequired, format!("{error:#}"));
    match Manifest::load(file, options.manifest.is_some(), keys, report.site) {
        Ok(manifest) => {
            report.differences = manifest.drift(&subject.body());
            if report.differences.is_empty() && !subject.is_single_use {
                return Ok(manifest);
            }
            for line in report.drift() {
                say(format_args!("drift: {line}"));
            }
        }
        Err(error) if options.non_interactive => return Err(required(error)),
        // A file that is damaged, or no manifest at all, is not written over.
        Err(error) if file.exists() && Manifest::read(file).is_err() => {
            return Err(required(error));
        }
        Err(error) => say(format_args!("{error:#}")),
    }
    if !options.non_interactive {
        return approve(subject, file, report);
    }
    let is_incidental =
        |difference: &Difference| difference.is_of_pin() || difference.path == ["contractHash"];
    match &report.differences[..] {
        [] => Err(Stop::new(
            Status::ApprovalRequired,
            "one of its inputs must be reviewed each time",
        )),
        all if all.iter().all(is_incidental) => Err(Stop::new(
            Status::PolicyViolation,
            "a pinned file has another hash than was approved",
        )),
        _ => Err(Stop::new(
            Status::DriftDetected,
            "it differs from what was approved",
        )),
    }
}

/// The contract in a command's manifest, and the manifest.
pub(super) fn approved_command(file: Option<PathBuf>, site: &Site) -> Result<(Value, Value)> {
    let Manifest { document, .. } =
        Manifest::read(&file.unwrap_or_else(|| filing::of_command(site)))?;
    ensure!(
        document["contract"]["mode"] == "structured",
        "the manifest is not of a command without a shell"
    );
    if document["workflow"]["validator"] == "ndjson" {
        say("left out: the ndjson validator, which a step can name");
    }
    if document.get("runtimeLimits").is_some() {
        say("left out: the limits on times and runs, which are flags of `warden contract run`");
    }
    let own = ["projectProgram", "shell", "shellFeatures", "updatePolicy"];
    Ok((json::without(&document["contract"], &own), document))
}
