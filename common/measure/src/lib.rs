//! Measures what is at stake in a question: the lines that a reset loses, the size of a deletion, the commits of a push,
//! and the diff of a file. It reads files and asks a confined git, so no code of the workspace's runs.

mod discards;
mod files;
mod pushes;
mod tally;

use std::time::{Duration, Instant};

use bstr::BString;
use warden_policy::git::intent::Intent;
use warden_policy::{Access, Category, Facts, Policy, Subject, Verdict, Word};
use warden_protocol::{
    Answer, Briefing, CHANGED_SINCE_YES, Check, Consultation, Outcome, Proposal, Question,
};

use crate::tally::Tally;

fn measure_command(
    tally: &mut Tally<'_>,
    words: &[Word],
    folder: &Word,
    category: &Category,
) -> Option<()> {
    if !matches!(
        category,
        Category::Git | Category::Push | Category::Deletion
    ) {
        return Some(());
    }
    let words: Vec<BString> = words
        .iter()
        .map(|word| word.exact().cloned())
        .collect::<Option<_>>()?;
    let folder = folder.exact()?;
    if *category == Category::Deletion {
        return files::deletion(tally, &words, folder);
    }
    match tally.policy.git_intent(&words, folder, tally.facts)? {
        Intent::Discard(discarding) => discards::measure(tally, &discarding),
        Intent::Push(push) => pushes::measure(tally, &push),
        Intent::AddWorktree { .. } => Some(()),
    }
}

/// Fills in the stakes of these objections, within a second. `proposal` is the new text of the file that they are about.
pub fn stakes(
    briefing: &mut Briefing,
    objections: &[Verdict],
    proposal: Option<&Proposal>,
    policy: &Policy,
    facts: &dyn Facts,
) {
    let mut tally = Tally::new(policy, facts);
    let mut measured: Vec<&Subject> = Vec::new();
    for Verdict {
        subject, category, ..
    } in objections
    {
        if measured.contains(&subject) {
            continue;
        }
        measured.push(subject);
        let result = match subject {
            Subject::Command { words, folder } => {
                measure_command(&mut tally, words, folder, category)
            }
            Subject::File {
                path: Word::Exact(path),
                access: Access::Write,
            } => {
                files::change(&mut tally, path, proposal);
                Some(())
            }
            _ => Some(()),
        };
        briefing.stakes_incomplete |= result.is_none();
    }
    (briefing.stakes, briefing.diff) = tally.finish();
}

/// The same, for a call that has yet to start.
pub fn stakes_ahead(
    briefing: &mut Briefing,
    objections: &[Verdict],
    consultation: &Consultation,
    policy: &Policy,
    facts: &dyn Facts,
) {
    let proposal = consultation
        .call
        .as_ref()
        .and_then(|call| call.proposal.as_ref());
    stakes(briefing, objections, proposal, policy, facts);
    let has_steps = |check: &Check| matches!(check, Check::Shell { text, .. } if text.trim_ascii().iter().any(|byte| b";&\n".contains(byte)));
    if !briefing.stakes.is_empty() && consultation.checks.iter().any(has_steps) {
        briefing
            .stakes
            .push("That is as things stand now. The call's earlier commands may add to it.".into());
    }
}

/// Has `raise` ask a question with the stakes that `measure` finds, for no longer than `wait` in all. They are measured
/// again after a yes for this one time, and if they have changed, the owner is asked again.
pub fn ask(
    mut question: Question,
    measure: &dyn Fn(&mut Briefing),
    wait: Duration,
    mut raise: impl FnMut(Question, Duration) -> Option<Outcome>,
) -> Option<Outcome> {
    let (unmeasured, reason) = (question.briefing.clone(), question.reason.clone());
    measure(&mut question.briefing);
    let began = Instant::now();
    loop {
        let outcome = raise(question.clone(), wait.saturating_sub(began.elapsed()));
        if outcome != Some(Outcome::Answered(Answer::Once)) {
            return outcome;
        }
        let mut now = unmeasured.clone();
        measure(&mut now);
        if !now.has_other_stakes(&question.briefing) {
            return outcome;
        }
        question.briefing = now;
        question.reason = format!("{reason}{CHANGED_SINCE_YES}");
    }
}
