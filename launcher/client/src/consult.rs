//! Gets the verdict on what an agent is about to do: from its run's gate, or else from the policy and the daemon.

use std::time::Duration;

use anyhow::{Result, ensure};
use warden_host::{Machine, bytes_of};
use warden_policy::Verdict;
use warden_protocol::places::UserFolders;
use warden_protocol::{
    Briefing, Checked, Client, Consultation, Decision, Outcome, Question, Reply, Request, Source,
    daemon, unexpected,
};

use crate::args::Choice;
use crate::project::Project;

/// Raises a card that belongs to no run, and waits for it to end.
pub fn ask(client: &mut Client, question: &Question, timeout_seconds: u64) -> Result<Outcome> {
    let request = Request::Ask {
        question: question.clone().into(),
        timeout_seconds,
    };
    let Reply::Settled(outcome) = daemon::insist(client, &request, &[])? else {
        return Err(unexpected().into());
    };
    Ok(outcome)
}

/// Fails for a command that a run must not give.
pub fn ensure_outside_run(client: Option<&Client>) -> Result<()> {
    let is_inside = client.is_some_and(|client| client.welcome.inside.is_some());
    ensure!(!is_inside, "this cannot be done from inside a run");
    Ok(())
}

/// The system layer, if a service is up and holds it.
pub fn system_layer(client: Option<&mut Client>) -> Result<Option<Vec<Source>>> {
    match client {
        Some(client) => daemon::system_policy(client),
        None => Ok(None),
    }
}

fn consult_gate(
    mut gate: Client,
    consultation: Consultation,
    is_recorded: bool,
) -> Result<Checked> {
    let request = match &consultation.checks[..] {
        [check] if !is_recorded => Request::Check(check.clone()),
        _ => Request::Consult(consultation),
    };
    let Reply::Checked(checked) = gate.request(&request)? else {
        return Err(unexpected().into());
    };
    Ok(checked)
}

/// `place` gives the project, and is not called inside a run. Without `is_recorded` no daemon is needed.
pub fn consult(
    mut consultation: Consultation,
    is_recorded: bool,
    choice: &Choice,
    place: impl FnOnce() -> Result<Project>,
) -> Result<Checked> {
    let home = bytes_of(UserFolders::find()?.home);
    consultation.checks = consultation
        .checks
        .into_iter()
        .map(|check| warden_host::with_home(check, &home))
        .collect::<Result<_>>()?;
    let mut client = if is_recorded {
        Some(daemon::connect()?)
    } else {
        Client::find().ok().flatten()
    };
    if let Some(gate) = client.take_if(|client| client.welcome.inside.is_some()) {
        ensure!(
            choice.policy.is_none() && choice.profile.is_none() && choice.zone.is_none(),
            "--policy, --profile and --zone cannot be used from inside a run"
        );
        return consult_gate(gate, consultation, is_recorded);
    }

    let mut project = place()?;
    let layers = project.layers(system_layer(client.as_mut())?)?;
    let policy = project.compile(&layers.sources)?;
    let file = bytes_of(&project.user_policy);
    let machine = Machine::default().reading_sql(warden_sql::read);
    let recorder = if is_recorded { client } else { None };
    let Some(mut client) = recorder else {
        let verdicts = consultation
            .checks
            .iter()
            .flat_map(|check| policy.verdicts(check, &machine));
        return Ok(Verdict::sum(verdicts.collect()).unasked(&file));
    };
    let objections = policy.consult(&consultation, &machine);
    let verdict = Verdict::sum(objections.clone());
    let checked = match consultation.wait_seconds {
        Some(wait_seconds) if verdict.decision == Decision::Ask => {
            let question = policy.question(&consultation, &objections, &file, &machine);
            let measure = |briefing: &mut Briefing| {
                warden_measure::stakes_ahead(
                    briefing,
                    &objections,
                    &consultation,
                    &policy,
                    &machine,
                )
            };
            let wait = policy.timeout.min(Duration::from_secs(wait_seconds));
            let outcome = warden_measure::ask(question, &measure, wait, |question, wait| {
                let asked = ask(&mut client, &question, wait.as_secs_f64().ceil() as u64);
                Some(asked.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))))
            });
            verdict.after(outcome.as_ref(), &file)
        }
        _ => verdict.unasked(&file),
    };
    daemon::insist(
        &mut client,
        &Request::Note(consultation.event(&checked).into()),
        &[],
    )?;
    // The process is about to end.
    std::mem::forget((policy, project));
    Ok(checked)
}
