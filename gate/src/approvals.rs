//! From an objection to a yes or a refusal: earlier answers first, and then the owner.

use crate::secrets::{Confidants, Secrets};
use warden_policy::Verdict;
use warden_policy::binding::Asked;
use warden_policy::draft::Need;
use warden_policy::grants::{Grant, Holder, ProcessId, Reason, Scope};
use warden_protocol::{
    Answer, Briefing, Decision, Details, Event, Kind, Outcome, Question, Status,
};
use warden_sys::notify::Call;
use warden_sys::{Pid, procfs};

use crate::attempt::Attempt;
use crate::files::view::View;
use crate::grant_store::GrantStore;
use crate::harness::Harness;
use crate::inbox::Inbox;
use crate::interruptions::is_waiting;
use crate::learning::Learner;
use crate::link::Link;
use crate::question::question;
use crate::reporter::Reporter;
use crate::rules::Rules;
use crate::run::{Run, identity};

pub struct Refused {
    /// What the process was told.
    pub line: String,
    pub is_owners_no: bool,
}

impl From<String> for Refused {
    fn from(line: String) -> Self {
        Self {
            line,
            is_owners_no: false,
        }
    }
}

pub struct Approvals {
    pub run: &'static Run,
    pub rules: &'static Rules,
    pub view: &'static View,
    pub grants: &'static GrantStore,
    pub link: &'static Link,
    pub reporter: &'static Reporter,
    pub harness: &'static Harness,
    pub inbox: &'static Inbox,
    pub secrets: &'static Secrets,
    pub confidants: &'static Confidants,
    /// Present in learn mode.
    pub learner: Option<&'static Learner>,
}

impl Approvals {
    pub fn question(&self, attempt: &Attempt, verdict: &Verdict) -> Question {
        question(
            self.run,
            &self.rules.policy(),
            self.view.facts(),
            attempt,
            verdict,
        )
    }

    /// In learn mode, notes what `verdict` objects to, and says whether it goes ahead. False in any other run.
    pub fn learns(
        &self,
        verdict: &Verdict,
        call: Option<&Call>,
        need: impl FnOnce() -> Need,
    ) -> bool {
        self.learner
            .is_some_and(|learner| learner.lets_through(verdict, call, need))
    }

    /// Keeps what an answer says about later questions. The daemon has had the rule of an "always" written.
    pub fn remember(&self, question: &Question, answer: Answer) {
        if answer != Answer::Once {
            self.grants.add(Grant::new(
                Scope::Question(question.key.clone()),
                Holder::Run,
                Reason::Card,
            ));
        }
    }

    /// Lets the process and what it starts do what was approved. A file's or a host's grant is its caller's to make.
    fn grant_to_tree(&self, attempt: &Attempt, process: ProcessId, reason: Reason) {
        if matches!(attempt.kind, Kind::File | Kind::Network) {
            return;
        }
        for objection in &attempt.objections {
            self.grants.add(Grant::new(
                Scope::Verdict(objection.clone()),
                Holder::Tree(process),
                reason,
            ));
        }
    }

    fn record_approval(&self, attempt: &Attempt, verdict: &Verdict, by: &str) {
        let details = Details {
            by: Some(by.into()),
            irreversible: attempt.irreversible.clone(),
            ..attempt.details(verdict)
        };
        self.link
            .record(Event::now(attempt.kind.into(), Status::Approved, details));
    }

    /// Gives the yes to an attempt, asking the owner if need be. A refusal has been explained when this returns.
    pub fn decide(
        &self,
        mut attempt: Attempt,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<Answer, Refused> {
        let Some(first) = attempt.objections.first().cloned() else {
            return Ok(Answer::Once);
        };
        let Ok(process) = procfs::stat(attempt.pid).map(|process| identity(&process)) else {
            return Err("warden: the program has ended\n".to_owned().into());
        };

        let lineage = self.run.lineage_test(attempt.pid);
        attempt
            .objections
            .retain(|objection| !self.grants.lock().covers(objection, &lineage));
        let Some(verdict) = Verdict::strictest(attempt.objections.clone()) else {
            attempt.irreversible = None;
            self.record_approval(&attempt, &first, "a yes to the command that started it");
            return Ok(Answer::Once);
        };
        if verdict.decision == Decision::Deny {
            return Err(self
                .reporter
                .refuse(&attempt, &verdict, self.reporter.remedy(&verdict), None)
                .into());
        }
        if self.grants.lock().spend_announced(&attempt.objections) {
            self.grant_to_tree(&attempt, process, Reason::Hook);
            self.record_approval(&attempt, &verdict, "a yes to the hook's card");
            return Ok(Answer::Once);
        }
        if !self.run.setup.interactive {
            let remedy = format!(
                "It needs approval, and this run is non-interactive. {}",
                self.reporter.remedy(&verdict)
            );
            return Err(self
                .reporter
                .refuse(&attempt, &verdict, remedy, None)
                .into());
        }
        let answer = self.ask_owner(&attempt, &verdict, is_waiting)?;
        self.grant_to_tree(&attempt, process, Reason::Card);
        Ok(answer)
    }

    fn ask_owner(
        &self,
        attempt: &Attempt,
        verdict: &Verdict,
        is_waiting: &dyn Fn() -> bool,
    ) -> Result<Answer, Refused> {
        let mut question = self.question(attempt, verdict);
        if self.grants.lock().answers(&question.key) {
            self.record_approval(attempt, verdict, "an earlier yes for this run");
            return Ok(Answer::Run);
        }
        tracing::debug!(
            pid = attempt.pid,
            what = question.what,
            rule = question.rule,
            "asking the owner"
        );
        let policy = self.rules.policy();
        question.binding = policy.binding(&attempt.objections, Asked::Now, self.view.facts());
        question.briefing.tool_call = self.harness.latest_call();
        let measure = |briefing: &mut Briefing| {
            let (objections, proposal) = (&attempt.objections, attempt.proposal.as_ref());
            warden_measure::stakes(briefing, objections, proposal, &policy, self.view.facts());
        };
        let outcome = warden_measure::ask(
            question.clone(),
            &measure,
            self.harness.wait(policy.timeout),
            |question, wait| self.link.ask(question, wait, is_waiting),
        );
        tracing::debug!(pid = attempt.pid, ?outcome, "the card is settled");
        if let Some(Outcome::Answered(answer)) = outcome
            && answer != Answer::Deny
        {
            self.remember(&question, answer);
            self.record_approval(attempt, verdict, "its card");
            return Ok(answer);
        }
        let card = outcome.as_ref().and_then(Outcome::kept_card);
        let advice = verdict.advice(outcome.as_ref(), &self.run.setup.user_policy);
        let line = self
            .reporter
            .refuse(attempt, verdict, advice, card.cloned());
        // The line may have gone where the model does not see it, as that of a harness's own fetch does.
        if card.is_some() && attempt.kind != Kind::Command {
            self.inbox
                .add(line.trim_start_matches("warden: ").trim_end().into(), false);
        }
        Err(Refused {
            line,
            is_owners_no: outcome.is_some_and(|outcome| outcome.is_owners_no()),
        })
    }

    /// As `decide`, for a call of the process `pid` that it may repeat many times.
    pub fn permits_call(&self, call: &Call, pid: Pid, verdict: Verdict) -> bool {
        if verdict.decision == Decision::Deny {
            self.reporter.explain_once(pid, &verdict);
            return false;
        }
        self.decide(Attempt::by(pid, verdict), &|| is_waiting(call))
            .is_ok()
    }
}
