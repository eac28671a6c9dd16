//! Gets the verdict on what an agent is about to do: from its run's gate, or else from the policy and the daemon.

use anyhow::{Result, ensure};
use warden_host::{Machine, bytes_of};
use warden_policy::Verdict;
use warden_protocol::places::UserFolders;
use warden_protocol::{
    Checked, Client, Consultation, Decision, Outcome, Question, Reply, Request, daemon, unexpected,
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

fn of_gate(mut gate: Client, request: &Request) -> Result<Checked> {
    let Reply::Checked(checked) = gate.request(request)? else {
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
    let mut client = match if is_recorded {
        Some(daemon::connect()?)
    } else {
        Client::find().ok().flatten()
    } {
        Some(gate) if gate.welcome.inside.is_some() => {
            let Choice {
                policy,
                profile,
                zone,
            } = choice;
            ensure!(
                policy.is_none() && profile.is_none() && zone.is_none(),
                "--policy, --profile and --zone cannot be used from inside a run"
            );
            return match &consultation.checks[..] {
                [check] if !is_recorded => of_gate(gate, &Request::Check(check.clone())),
                _ => of_gate(gate, &Request::Consult(consultation)),
            };
        }
        client => client,
    };
    let mut project = place()?;
    let layers = project.layers(
        client
            .as_mut()
            .map(daemon::system_policy)
            .transpose()?
            .flatten(),
    )?;
    let (policy, file) = (
        project.compile(&layers.sources)?,
        bytes_of(&project.user_policy),
    );
    let Some(mut client) = client.filter(|_| is_recorded) else {
        let verdicts = consultation
            .checks
            .iter()
            .flat_map(|check| policy.verdicts(check, &Machine::default()));
        return Ok(Verdict::sum(verdicts.collect()).unasked(&file));
    };
    let objections = policy.consult(&consultation, &Machine::default());
    let verdict = Verdict::sum(objections.clone());
    let checked = match consultation
        .wait_seconds
        .filter(|_| verdict.decision == Decision::Ask)
    {
        Some(patience) => {
            let question = policy.question(&consultation, &objections, &file, &Machine::default());
            let outcome = ask(
                &mut client,
                &question,
                patience.min(policy.timeout.as_secs()),
            )?;
            verdict.after(Some(&outcome), &file)
        }
        None => verdict.unasked(&file),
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
