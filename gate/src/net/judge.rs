//! Decides for the proxy, on behalf of the process that made a connection.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use warden_policy::draft::Need;
use warden_policy::hosts::{Endpoint, LOCALHOST, Passage, REGISTRY};
use warden_policy::{Target, Verdict};
use warden_protocol::{Answer, Credential, Decision, Details, Event, EventName, Kind, Status};
use warden_proxy_client::{Access, Judge, Protocol, Refusal};
use warden_sys::Pid;
use warden_sys::procfs::{self, Stat};

use super::connections::Slot;
use crate::approval::Attempt;
use crate::notes::Note;
use crate::{Gate, lock};

/// An answer to a card about a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostPass {
    to: Endpoint,
    /// What was asked, if that was less than the whole host.
    subject: Option<String>,
    /// The same, exactly.
    #[serde(default)]
    target: Target,
    /// A process with all that it starts, by id and start time. Absent if it holds for the whole run.
    holder: Option<(Pid, u64)>,
    /// A no is kept too, since programs retry.
    refusal: Option<Refusal>,
    /// Whether it comes from a yes to the holder's command.
    is_of_command: bool,
}

pub struct Caller {
    gate: Arc<Gate>,
    process: Stat,
    /// What this connection does on the owner's yes. A rule that goes away does not end that.
    approved: Mutex<Vec<Target>>,
    _slot: Slot,
}

impl Caller {
    pub fn new(gate: Arc<Gate>, process: Stat, slot: Slot) -> Self {
        Self {
            gate,
            process,
            approved: Mutex::default(),
            _slot: slot,
        }
    }

    fn is_approved(&self, target: &Target) -> bool {
        let covers = |approved: &Target| {
            approved == target
                || matches!(
                    (approved, target),
                    (Target::Host(_), Target::Request { .. })
                )
        };
        lock(&self.approved).iter().any(covers)
    }

    fn is_alive(&self) -> bool {
        procfs::stat(self.process.pid)
            .is_ok_and(|now| now.started == self.process.started && !now.is_zombie)
    }

    fn add(&self, passes: &mut Vec<HostPass>, pass: HostPass) {
        passes.retain(|pass| {
            pass.holder
                .is_none_or(|(pid, started)| procfs::is_same(pid, started))
        });
        // A successor that lacks it only asks again.
        let _ = self.gate.notes.add(&Note::Host(pass.clone()));
        passes.push(pass);
    }

    /// What an earlier answer says.
    fn recall(
        &self,
        to: &Endpoint,
        is_whole: bool,
        verdict: &Verdict,
    ) -> Option<Result<(), Refusal>> {
        let (lineage, mut passes) = (
            self.gate.holders(self.process.pid),
            lock(&self.gate.net.passes),
        );
        let fits = |pass: &&HostPass| {
            let is_about = match &pass.subject {
                // Git may go on to the same host's web port, for large files.
                None if pass.is_of_command => {
                    pass.to == *to
                        || (pass.to.host == to.host && to.is_web() && to.host != LOCALHOST)
                }
                // A yes to a name is none to the private address that it may lead to.
                None => pass.to == *to && verdict.risk != warden_protocol::Risk::High,
                Some(_) => !is_whole && pass.target.includes(&verdict.target),
            };
            is_about
                && pass.holder.is_none_or(|holder| {
                    if pass.refusal.is_some() {
                        lineage.first() == Some(&holder)
                    } else {
                        lineage.contains(&holder)
                    }
                })
        };
        if let Some(pass) = passes
            .iter()
            .filter(fits)
            .min_by_key(|pass| pass.refusal.is_some())
        {
            return Some(pass.refusal.clone().map_or(Ok(()), Err));
        }
        self.spend(to, &lineage, &mut passes).then_some(Ok(()))
    }

    /// A yes to a command such as `git push` goes to the first host that it reaches for. Returns whether this is it.
    fn spend(&self, to: &Endpoint, lineage: &[(Pid, u64)], passes: &mut Vec<HostPass>) -> bool {
        let is_unspent = |holder: &(Pid, u64)| {
            !passes
                .iter()
                .any(|pass| pass.is_of_command && pass.holder == Some(*holder))
        };
        let holder = self
            .gate
            .approved_for("host")
            .into_iter()
            .find(|holder| lineage.contains(holder))
            .filter(is_unspent);
        if holder.is_some() {
            self.add(
                passes,
                HostPass {
                    to: to.clone(),
                    subject: None,
                    target: Target::Other,
                    holder,
                    refusal: None,
                    is_of_command: true,
                },
            );
        }
        holder.is_some()
    }

    fn record(&self, verdict: Verdict, status: Status) {
        let details = Details {
            what: Some(verdict.subject),
            rule: Some(verdict.rule),
            pid: Some(self.process.pid),
            ..Details::default()
        };
        self.gate
            .link
            .record(Event::now(EventName::Network, status, details));
    }

    /// The key of the question whether this process may reach a host.
    fn key_of_host(&self, to: &Endpoint) -> String {
        let (verdict, _) = self.gate.policy().host(to, &self.gate.machine);
        self.gate
            .question(&Attempt::by(self.process.pid, verdict.clone()), &verdict)
            .key
    }

    /// `is_whole` says that the verdict is about the host as such.
    fn settle(&self, to: &Endpoint, verdict: Verdict, is_whole: bool) -> Result<(), Refusal> {
        let asked = (verdict.decision == Decision::Ask).then(|| verdict.target.clone());
        self.enforce(to, verdict, is_whole)?;
        if let Some(target) = asked
            && !self.is_approved(&target)
        {
            lock(&self.approved).push(target);
        }
        Ok(())
    }

    fn enforce(&self, to: &Endpoint, verdict: Verdict, is_whole: bool) -> Result<(), Refusal> {
        if let Some(problem) = self.gate.link.failure() {
            return Err(self.refuse(to, &format!("it could not be recorded: {problem}")));
        }
        let subject = (!is_whole).then(|| verdict.subject.clone());
        if verdict.is_allowed() {
            self.record(verdict, Status::Allowed);
            return Ok(());
        }
        if verdict.decision == Decision::Ask
            && let Some(answer) = self.recall(to, is_whole, &verdict)
        {
            return answer.map(|()| self.record(verdict, Status::Approved));
        }
        let target = verdict.target.clone();
        let mut attempt = Attempt::by(self.process.pid, verdict);
        if matches!(target, Target::Address { .. }) {
            attempt.follows = Some(self.key_of_host(to));
        }
        attempt.grants = Some(format!(
            "this {}, to this program and what it starts",
            if is_whole {
                "host and port"
            } else {
                "and nothing else of the host"
            }
        ));
        let pass = HostPass {
            to: to.clone(),
            subject,
            target,
            holder: Some((self.process.pid, self.process.started)),
            refusal: None,
            is_of_command: false,
        };
        let answer = self.gate.decide(attempt, &|| self.is_alive());
        let mut passes = lock(&self.gate.net.passes);
        match &answer {
            Ok(Answer::Once) => self.add(&mut passes, pass),
            Ok(_) => self.add(
                &mut passes,
                HostPass {
                    holder: None,
                    ..pass
                },
            ),
            Err(refused) if refused.is_owners_no => self.add(
                &mut passes,
                HostPass {
                    refusal: Some(refused.line.clone()),
                    ..pass
                },
            ),
            Err(_) => {}
        }
        answer.map(drop).map_err(|refused| refused.line)
    }

    /// Whether this is learn mode, and it lets through what the policy would not.
    fn learns(&self, verdict: &Verdict, need: impl FnOnce() -> Need) -> bool {
        !verdict.is_allowed()
            && self.gate.link.failure().is_none()
            && self.gate.learns(verdict, None, need)
    }

    /// Whether a host is inspected only to learn its requests.
    fn is_guessing(&self, to: &Endpoint) -> bool {
        let policy = self.gate.policy();
        let verdict = policy.host(to, &self.gate.machine).0;
        !verdict.is_allowed()
            && policy.waives(&verdict)
            && !policy.has_denied_requests(to)
            && self.credentials(to).next().is_none()
    }

    /// Each with whether its rule names the port.
    fn credentials<'a>(&'a self, to: &'a Endpoint) -> impl Iterator<Item = (&'a Credential, bool)> {
        let bound = self
            .gate
            .net
            .credentials
            .iter()
            .filter(|(host, _)| host.matches(to));
        bound.map(|(host, credential)| (credential, host.port.is_some()))
    }
}

impl Judge for Caller {
    fn host(&self, to: &Endpoint) -> Result<Passage, Refusal> {
        self.gate.follow_edits(crate::rules::GLANCE);
        let (verdict, passage) = self.gate.policy().host(to, &self.gate.machine);
        // A publisher may read one host's index before it uploads to another.
        if verdict.is_allowed()
            && verdict.rule != REGISTRY
            && !self.gate.approved_for("host").is_empty()
        {
            self.spend(
                to,
                &self.gate.holders(self.process.pid),
                &mut lock(&self.gate.net.passes),
            );
        }
        let passage = match &self.gate.learner {
            Some(learner) if self.learns(&verdict, || Need::Connect(to.clone())) => {
                if learner.splices(to) && !self.gate.policy().has_denied_requests(to) {
                    Passage::Opaque
                } else {
                    Passage::Inspected
                }
            }
            _ => self.settle(to, verdict, true).map(|()| passage)?,
        };
        Ok(if self.credentials(to).next().is_some() {
            Passage::Inspected
        } else {
            passage
        })
    }

    fn opaque(&self, to: &Endpoint) -> Result<(), Refusal> {
        let policy = self.gate.policy();
        let (verdict, (host, passage)) = (policy.opaque(to), policy.host(to, &self.gate.machine));
        if (!host.is_allowed() || passage != Passage::Opaque)
            && self.learns(&verdict, || Need::Opaque(to.clone()))
        {
            self.gate
                .learner
                .iter()
                .for_each(|learner| learner.splice(to));
            return Ok(());
        }
        match passage {
            // It is watched only for the sake of a credential, and has been allowed as it is.
            Passage::Opaque => Ok(()),
            _ => self.settle(to, verdict, false),
        }
    }

    fn address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal> {
        let verdict = self.gate.policy().address(to, address, &self.gate.machine);
        let need = || Need::Address(to.clone(), address);
        // A registry's address needs no rule, until a draft gives its host one.
        if let Some(learner) = self
            .gate
            .learner
            .as_ref()
            .filter(|_| verdict.is_allowed() && !to.is_address())
        {
            learner.note(need(), None);
        }
        if verdict.is_allowed() || self.learns(&verdict, need) {
            Ok(())
        } else {
            self.settle(to, verdict, false)
        }
    }

    fn request(
        &self,
        to: &Endpoint,
        is_secure: bool,
        method: &str,
        path: &str,
    ) -> Result<Vec<Credential>, Refusal> {
        self.gate.follow_edits(crate::rules::GLANCE);
        let verdict = self
            .gate
            .policy()
            .request(to, method, path, &self.gate.machine);
        if !self.learns(&verdict, || {
            Need::Request(to.clone(), method.into(), path.into())
        }) {
            self.settle(to, verdict, false)?;
        }
        // A run must not get a secret sent in the clear by leaving out an `s`.
        let is_safe = |(_, has_port): &(_, bool)| {
            is_secure || (*has_port && to.port != 443) || to.host == LOCALHOST
        };
        Ok(self
            .credentials(to)
            .filter(is_safe)
            .map(|(credential, _)| credential.clone())
            .collect())
    }

    fn recheck(&self, to: &Endpoint, access: &Access) -> Result<(), Refusal> {
        // A draft measures its whole run against one policy.
        if self.gate.learner.is_some() {
            return Ok(());
        }
        let policy = self.gate.policy();
        let facts = &self.gate.machine;
        let verdict = match access {
            Access::Request { method, path } => policy.request(to, method, path, facts),
            Access::Address(address) => policy.address(to, *address, facts),
            Access::Splice(protocol) => match policy.host(to, facts) {
                (verdict, _) if verdict.decision == Decision::Deny => verdict,
                (verdict, Passage::Opaque) => verdict,
                (verdict, Passage::Web) if *protocol == Protocol::Web => verdict,
                (verdict, _) => Verdict {
                    subject: verdict.subject,
                    ..policy.opaque(to)
                },
            },
        };
        if verdict.is_allowed()
            || (verdict.decision == Decision::Ask && self.is_approved(&verdict.target))
        {
            return Ok(());
        }
        let remedy = match verdict.decision {
            Decision::Ask => "A new connection is judged afresh.".into(),
            _ => self.gate.remedy(&verdict),
        };
        let reason = format!(
            "the policy changed while it was open, and {}",
            verdict.reason
        );
        let verdict = Verdict { reason, ..verdict };
        Err(self.gate.refuse(
            &Attempt::by(self.process.pid, verdict.clone()),
            &verdict,
            remedy,
            None,
        ))
    }

    fn report(&self, to: &Endpoint, problem: &str) {
        let line = format!("warden: {to}: {problem}\n");
        if std::mem::replace(&mut *lock(&self.gate.net.last_report), line.clone()) == line {
            return;
        }
        let details = Details {
            what: Some(format!("reaching {to}")),
            reason: Some(problem.into()),
            pid: Some(self.process.pid),
            ..Details::default()
        };
        self.gate
            .link
            .record(Event::now(EventName::Network, Status::Failed, details));
        self.gate.tell(self.process.pid, line);
    }

    fn may_probe(&self, to: &Endpoint) -> bool {
        self.gate
            .learner
            .as_ref()
            .is_some_and(|learner| self.is_guessing(to) && learner.may_probe(to))
    }

    fn give_up_inspecting(&self, to: &Endpoint, has_failed: bool) {
        if let Some(learner) = self.gate.learner.as_ref().filter(|_| self.is_guessing(to)) {
            learner.splice(to);
            learner.note(Need::Uninspectable(to.clone(), has_failed), None);
        }
    }

    fn refuse(&self, to: &Endpoint, reason: &str) -> Refusal {
        let verdict = Verdict {
            rule: "built in".into(),
            ..Verdict::new(
                Decision::Deny,
                Kind::Network,
                format!("reaching {to}"),
                reason,
            )
        };
        self.gate.refuse(
            &Attempt::by(self.process.pid, verdict.clone()),
            &verdict,
            self.gate.remedy(&verdict),
            None,
        )
    }
}
