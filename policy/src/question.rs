//! The card for something that an agent says it is about to do.

use std::collections::BTreeSet;

use warden_protocol::mask::masked;
use warden_protocol::{
    ApproverList, Briefing, Check, Consultation, Decision, Question, Undo, text,
};

use crate::binding::Asked;
use crate::hosts::{Endpoint, LOCALHOST};
use crate::{Access, Category, Facts, Policy, Subject, Verdict, builtin};

/// How much of each subject a card shows when it has several, in bytes.
const MAX_SHOWN_SUBJECT: usize = 200;

/// Whether undo could take back what these objections are to. `is_saved` says that the run's changes are recorded.
pub fn undo_of(objections: &[Verdict], is_saved: bool) -> Undo {
    let of_one = |verdict: &Verdict| match (&verdict.subject, &verdict.category) {
        (_, Category::Unsaved | Category::Secret) => Undo::Impossible,
        (
            Subject::File {
                access: Access::Read,
                ..
            }
            | Subject::Folder {
                access: Access::Read,
                ..
            },
            _,
        ) => Undo::Needless,
        (Subject::File { .. } | Subject::Folder { .. }, _)
        | (_, Category::Git | Category::Deletion)
            if is_saved =>
        {
            Undo::Possible
        }
        _ => Undo::Impossible,
    };
    objections
        .iter()
        .map(of_one)
        .max()
        .unwrap_or(Undo::Needless)
}

/// Who must approve `objection`, one of `all`. A rule's own approvers stand for the other rules about the same command too.
fn lists_for<'a>(objection: &'a Verdict, all: &'a [Verdict]) -> BTreeSet<&'a ApproverList> {
    let about_it = all
        .iter()
        .filter(|other| other.subject == objection.subject);
    let mut lists: BTreeSet<_> = about_it.map(|other| &other.approvers).collect();
    if lists.len() > 1 {
        lists.remove(&ApproverList::General);
    }
    lists
}

/// See [`Question::approver_lists`].
pub fn approver_lists(objections: &[Verdict]) -> Vec<ApproverList> {
    if objections
        .iter()
        .all(|objection| objection.approvers == ApproverList::General)
    {
        return Vec::new();
    }
    let lists: BTreeSet<_> = objections
        .iter()
        .flat_map(|objection| lists_for(objection, objections))
        .collect();
    lists.into_iter().cloned().collect()
}

/// Of the objections to a script, those that go to the same people as the first. The gate asks about the others as they come.
fn for_one_card(verdicts: Vec<Verdict>) -> Vec<Verdict> {
    let is_mixed = approver_lists(&verdicts).len() > 1
        && verdicts
            .iter()
            .all(|verdict| verdict.decision == Decision::Ask);
    let Some(first) = verdicts.first().filter(|_| is_mixed) else {
        return verdicts;
    };
    let goes_along = |other: &&Verdict| lists_for(other, &verdicts) == lists_for(first, &verdicts);
    verdicts.iter().filter(goes_along).cloned().collect()
}

impl Policy {
    /// The objections to all of it, or else the verdicts that allow it.
    pub fn consult(&self, consultation: &Consultation, facts: &dyn Facts) -> Vec<Verdict> {
        let of_tool = consultation
            .tool
            .as_ref()
            .and_then(|name| self.tool_objection(name));
        if let Some(denial) = of_tool
            .clone()
            .filter(|verdict| verdict.decision == Decision::Deny)
        {
            return vec![denial];
        }
        // Only the gate can tell the run's own server from another, and it does when the connection is made.
        let is_left_to_gate = |check: &Check, verdict: &Verdict| {
            let is_local =
                |url: &str| Endpoint::of_url(url).is_some_and(|(to, _)| to.host == LOCALHOST);
            consultation.tool.is_some()
                && facts.is_in_run()
                && verdict.decision == Decision::Ask
                && matches!(check, Check::Network { url } if is_local(url))
        };
        let of_check = |check| {
            self.verdicts(check, facts)
                .into_iter()
                .filter(move |verdict| !is_left_to_gate(check, verdict))
        };
        let mut verdicts: Vec<_> = consultation.checks.iter().flat_map(of_check).collect();
        if let Some(ask) = of_tool.filter(|ask| !verdicts.contains(ask)) {
            verdicts.push(ask);
        }
        // What would be refused in silence later raises no card now.
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.muted) {
            verdict.decision = Decision::Deny;
        }
        if verdicts.iter().any(|verdict| !verdict.is_allowed()) {
            verdicts.retain(|verdict| !verdict.is_allowed());
        }
        if facts.is_in_run() {
            for_one_card(verdicts)
        } else {
            verdicts
        }
    }

    /// `file` is the user's policy.
    pub fn question(
        &self,
        consultation: &Consultation,
        objections: &[Verdict],
        file: &[u8],
        facts: &dyn Facts,
    ) -> Question {
        let riskiest = objections
            .iter()
            .rev()
            .max_by_key(|objection| objection.risk as u8);
        let verdict = Verdict::sum(riskiest.cloned().into_iter().collect());
        let mut reasons: Vec<_> = objections
            .iter()
            .map(|objection| match objections {
                [_] if objection.subject.to_string() == consultation.subject() => {
                    objection.reason.clone()
                }
                _ => format!(
                    "{}: {}",
                    text::shortened(masked(&objection.subject.to_string()), MAX_SHOWN_SUBJECT),
                    objection.reason
                ),
            })
            .collect();
        reasons.dedup();
        Question {
            key: consultation.key(&reasons),
            kind: verdict.kind(),
            what: text::shortened(masked(&consultation.subject()), text::MAX_SHOWN),
            program: consultation.asker.clone(),
            folder: consultation.folder().unwrap_or_default(),
            rule: verdict.rule.to_string(),
            reason: text::shortened(masked(&reasons.join("; ")), text::MAX_SHOWN),
            risk: verdict.risk,
            parents: Vec::new(),
            environment: Vec::new(),
            grants: "this call of the tool".into(),
            always: self.always(objections, file, facts),
            wider: None,
            approvers: self.approvers.clone(),
            approver_lists: approver_lists(objections),
            project: Some(text::visible(self.context.project())),
            follows: None,
            binding: self.binding(objections, Asked::Ahead(consultation), facts),
            briefing: Briefing {
                agent: builtin::agent_of(&self.context),
                tool_call: consultation.tool_call(),
                undo: Some(undo_of(
                    objections,
                    facts.is_in_run() && self.context.masks_files,
                )),
                ..Briefing::default()
            },
        }
    }
}
