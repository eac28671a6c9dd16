//! Decides for the proxy, on behalf of the process that made a connection.

use super::requests::{Plan, RequestJudge};
use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use warden_policy::requests::normalised;
use warden_proxy_client::messages::{Admission, Request};

use warden_policy::draft::Need;
use warden_policy::grants::{Grant, Holder, ProcessId, Reason, Scope};
use warden_policy::hosts::{Endpoint, Passage};
use warden_policy::masking::{self, Renewal};
use warden_policy::{Facts, Policy, Rule, Subject, Verdict};
use warden_protocol::{Answer, Decision, Details, Event, EventName, Status};
use warden_proxy_client::{Access, Judge, Protocol, Refusal};
use warden_sys::procfs::{self, Stat};

use super::connections::Slot;
use super::hosts::Hosts;
use crate::approvals::Approvals;
use crate::attempt::{A_CONTAINER, Attempt};
use crate::ceilings::Watch;
use crate::learning::Learner;
use crate::rules::EDIT_CHECK_INTERVAL;
use crate::run::identity;
use crate::support::lock;

pub struct ConnectionJudge {
    approvals: &'static Approvals,
    hosts: &'static Hosts,
    ceilings: &'static Watch,
    process: ProcessId,
    /// What this connection does on the owner's yes. A rule that goes away does not end that.
    approved: Mutex<Vec<Subject>>,
    /// The verdict on a host that is watched. Where it asks, that waits until the request shows what the card is about.
    watched: OnceLock<Verdict>,
    has_downloaded: AtomicBool,
    /// The refresh token that it has last sent.
    renewing: Mutex<Option<masking::Slot>>,
    _slot: Slot,
}

impl ConnectionJudge {
    pub fn new(
        approvals: &'static Approvals,
        hosts: &'static Hosts,
        ceilings: &'static Watch,
        process: &Stat,
        slot: Slot,
    ) -> Self {
        Self {
            approvals,
            hosts,
            ceilings,
            process: identity(process),
            approved: Mutex::default(),
            watched: OnceLock::new(),
            has_downloaded: AtomicBool::new(false),
            renewing: Mutex::default(),
            _slot: slot,
        }
    }

    fn facts(&self) -> &dyn Facts {
        self.approvals.view.facts()
    }

    fn is_approved(&self, subject: &Subject) -> bool {
        let covers = |approved: &Subject| {
            approved.includes(subject)
                || matches!(
                    (approved, subject),
                    (
                        Subject::Host(_) | Subject::OtherProtocol(_),
                        Subject::Request { .. }
                    )
                )
        };
        lock(&self.approved).iter().any(covers)
    }

    fn is_waiting(&self) -> bool {
        procfs::stat(self.process.pid)
            .is_ok_and(|now| now.started == self.process.started && !now.is_zombie)
    }

    fn claim_first_host(&self, to: &Endpoint) -> bool {
        let lineage = self.approvals.run.lineage_test(self.process.pid);
        self.approvals.grants.lock().claim_first_host(to, &lineage)
    }

    fn irreversible(&self, to: &Endpoint, verdict: &Verdict) -> Option<String> {
        let (_, passage) = self.approvals.rules.policy().host(to, self.facts());
        let passage = if self.hosts.has_credential(to) {
            Passage::Inspected
        } else {
            passage
        };
        Policy::irreversible_traffic(verdict, passage).map(Into::into)
    }

    fn record(&self, to: &Endpoint, verdict: &Verdict, status: Status) {
        let details = Details {
            irreversible: self.irreversible(to, verdict),
            what: Some(verdict.subject.to_string()),
            rule: Some(verdict.rule.to_string()),
            pid: Some(self.process.pid),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Network, status, details));
    }

    /// The key of the question whether this process may reach a host.
    fn key_of_host(&self, to: &Endpoint) -> String {
        let (verdict, _) = self.approvals.rules.policy().host(to, self.facts());
        self.approvals
            .question(&Attempt::by(self.process.pid, verdict.clone()), &verdict)
            .key
    }

    /// Acts on a verdict about the host `to`.
    fn enforce(&self, to: &Endpoint, verdict: Verdict) -> Result<(), Refusal> {
        if let Some(problem) = self.approvals.link.failure() {
            return Err(self.refuse(to, &format!("it could not be recorded: {problem}")));
        }
        match verdict.decision {
            Decision::Allow => self.record(to, &verdict, Status::Allowed),
            Decision::Deny => {
                return Err(self.approvals.reporter.explain(self.process.pid, &verdict));
            }
            Decision::Ask => {
                self.get_approval(to, &verdict)?;
                if !self.is_approved(&verdict.subject) {
                    lock(&self.approved).push(verdict.subject);
                }
            }
        }
        Ok(())
    }

    /// Earlier answers come first, and then the owner.
    fn get_approval(&self, to: &Endpoint, verdict: &Verdict) -> Result<(), Refusal> {
        let lineage = self.approvals.run.lineage_test(self.process.pid);
        if !self
            .approvals
            .grants
            .lock()
            .covers_host(to, verdict, &lineage)
        {
            if let Some(line) = self.hosts.earlier_refusal(self.process, to, verdict) {
                return Err(line);
            }
            if !self.claim_first_host(to) {
                return self.ask_owner(to, verdict);
            }
        }
        self.record(to, verdict, Status::Approved);
        Ok(())
    }

    fn ask_owner(&self, to: &Endpoint, verdict: &Verdict) -> Result<(), Refusal> {
        let (scope, extent) = match &verdict.subject {
            Subject::Host(_) => (Scope::Host(to.clone()), "host and port"),
            part => (
                Scope::PartOfHost(part.clone()),
                "and nothing else of the host",
            ),
        };
        let mut attempt = Attempt::by(self.process.pid, verdict.clone());
        attempt.grants = Some(format!("this {extent}, to this program and what it starts"));
        attempt.irreversible = self.irreversible(to, verdict);
        if !self.approvals.run.contains(self.process.pid) {
            attempt.program = A_CONTAINER.into();
            attempt.grants = Some(format!("this {extent}, to the run's containers"));
        }
        if matches!(verdict.subject, Subject::Address { .. }) {
            attempt.follows = Some(self.key_of_host(to));
        }
        let holder = match self.approvals.decide(attempt, &|| self.is_waiting()) {
            Ok(Answer::Once) => Holder::Tree(self.process),
            Ok(_) => Holder::Run,
            Err(refused) => {
                if refused.is_owners_no {
                    let grant = Grant::new(scope, Holder::Tree(self.process), Reason::Card);
                    self.hosts.note_declined(grant, refused.line.clone());
                }
                return Err(refused.line);
            }
        };
        self.approvals
            .grants
            .add(Grant::new(scope, holder, Reason::Card));
        Ok(())
    }

    /// Whether this is learn mode, and it lets through what the policy would not.
    fn learns(&self, verdict: &Verdict, need: impl FnOnce() -> Need) -> bool {
        !verdict.is_allowed()
            && self.approvals.link.failure().is_none()
            && self.approvals.learns(verdict, None, need)
    }

    /// Whether the process has the permit for a push to this host, whose requests must then be seen.
    fn is_pushed_to(&self, to: &Endpoint) -> bool {
        let permit = self
            .approvals
            .grants
            .lock()
            .push_permit(&self.approvals.run.lineage_test(self.process.pid));
        let is_there = |url: &String| {
            url.starts_with("http") && Endpoint::of_url(url).is_some_and(|(host, _)| host == *to)
        };
        permit.is_some_and(|permit| permit.urls.iter().any(is_there))
    }

    /// Whether the process may send a placeholder: it or one above it has read one, or it was started with one.
    fn may_send_placeholder(&self) -> bool {
        let Approvals {
            run,
            secrets,
            harness,
            ..
        } = *self.approvals;
        let pid = self.process.pid;
        let is_given = |name| {
            procfs::read(pid, name).is_ok_and(|words| !secrets.placeholders_in(&words).is_empty())
        };
        // The harness reads files for the model, and hands them on to no program.
        let is_reader = |process: Stat| {
            secrets.is_reader(identity(&process))
                && (process.pid == pid || !harness.is_known() || !harness.contains(process.pid))
        };
        !secrets.is_empty()
            && (run.lineage(pid).any(is_reader) || is_given("environ") || is_given("cmdline"))
    }

    /// The verdict on a download that a registry has sent its client on to, in the place of one that asks.
    fn follow_redirect(&self, to: &Endpoint, path: Option<&str>, verdict: Verdict) -> Verdict {
        if verdict.decision != Decision::Ask || !self.hosts.is_redirect(to, path) {
            return verdict;
        }
        Verdict::new(
            Decision::Allow,
            verdict.subject,
            "a toolchain's registry keeps this download there",
        )
        .by(Rule::Registry)
    }

    /// A yes to one GraphQL request is none to the next, though both have one path.
    fn ask_about_query(
        &self,
        to: &Endpoint,
        verdict: Verdict,
        request: &Request,
    ) -> Result<(), Refusal> {
        let lineage = self.approvals.run.lineage_test(self.process.pid);
        let mut attempt = Attempt::by(self.process.pid, verdict.clone());
        attempt
            .exact
            .extend(request.body.iter().map(|body| body.bytes.clone().into()));
        attempt.grants = Some("this request".into());
        attempt.irreversible = self.irreversible(to, &verdict);
        if self
            .approvals
            .grants
            .lock()
            .covers_host(to, &verdict, &lineage)
        {
            self.record(to, &verdict, Status::Approved);
            return Ok(());
        }
        self.approvals
            .decide(attempt, &|| self.is_waiting())
            .map(drop)
            .map_err(|refused| refused.line)
    }

    /// The learner, if this host is inspected only to learn its requests.
    fn guesser(&self, to: &Endpoint) -> Option<&'static Learner> {
        let learner = self.approvals.learner?;
        let policy = self.approvals.rules.policy();
        let (verdict, _) = policy.host(to, self.facts());
        let is_guessing = !verdict.is_allowed()
            && policy.waives(&verdict)
            && !policy.has_denied_requests(to)
            && !self.hosts.has_credential(to);
        is_guessing.then_some(learner)
    }
}

impl Judge for ConnectionJudge {
    fn host(&self, to: &Endpoint) -> Result<Passage, Refusal> {
        self.approvals.rules.follow_edits(EDIT_CHECK_INTERVAL);
        let policy = self.approvals.rules.policy();
        let (found, mut passage) = policy.host(to, self.facts());
        let verdict = self.follow_redirect(to, None, found.clone());
        if verdict != found
            || policy.forge_at(to).is_some()
            || policy.renews_at(to)
            || self.is_pushed_to(to)
        {
            passage = Passage::Inspected;
        }
        let is_harnesss_own = matches!(&verdict.rule, Rule::Written(citation) if citation.is_of_harness)
            && !policy.autoloads();
        if passage != Passage::Inspected
            && self.approvals.learner.is_none()
            && verdict.decision != Decision::Deny
            && !is_harnesss_own
            && !self.hosts.has_credential(to)
            && self.hosts.is_watchable(to)
            && self.may_send_placeholder()
        {
            if verdict.is_allowed() {
                self.enforce(to, verdict.clone())?;
            }
            let _ = self.watched.set(verdict);
            return Ok(Passage::Watched);
        }
        // A publisher may read one host's index before it uploads to another.
        if verdict.is_allowed() && verdict.rule != Rule::Registry {
            self.claim_first_host(to);
        }
        match self.approvals.learner {
            Some(learner) if self.learns(&verdict, || Need::Connect(to.clone())) => {
                let is_spliced = learner.splices(to) && !policy.has_denied_requests(to);
                passage = if is_spliced {
                    Passage::Opaque
                } else {
                    Passage::Inspected
                };
            }
            _ => self.enforce(to, verdict)?,
        }
        if self.hosts.has_credential(to) {
            passage = Passage::Inspected;
        }
        if passage != Passage::Inspected {
            self.ceilings.count_request();
        }
        Ok(passage)
    }

    fn host_unread(&self, to: &Endpoint) -> Result<Passage, Refusal> {
        let (verdict, passage) = self.approvals.rules.policy().host(to, self.facts());
        if !self.watched.get().is_some_and(Verdict::is_allowed) {
            self.enforce(to, verdict)?;
        }
        self.ceilings.count_request();
        Ok(passage)
    }

    fn opaque(&self, to: &Endpoint) -> Result<(), Refusal> {
        let policy = self.approvals.rules.policy();
        let verdict = policy.opaque(to);
        let (host, passage) = policy.host(to, self.facts());

        if let Some(learner) = self.approvals.learner
            && (!host.is_allowed() || passage != Passage::Opaque)
            && self.learns(&verdict, || Need::Opaque(to.clone()))
        {
            learner.splice(to);
            return Ok(());
        }
        // Then it is watched only for the sake of a credential, and has been allowed as it is.
        if passage == Passage::Opaque {
            Ok(())
        } else {
            self.enforce(to, verdict)
        }
    }

    fn address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal> {
        let verdict = self
            .approvals
            .rules
            .policy()
            .address(to, address, self.facts());
        let need = || Need::Address(to.clone(), address);
        if verdict.is_allowed() {
            // A registry's address needs no rule, until a draft gives its host one.
            if let Some(learner) = self.approvals.learner
                && !to.is_address()
            {
                learner.note(need(), None);
            }
            return Ok(());
        }
        if self.learns(&verdict, need) {
            Ok(())
        } else {
            self.enforce(to, verdict)
        }
    }

    fn request(&self, to: &Endpoint, request: &Request) -> Result<Admission, Refusal> {
        self.approvals.rules.follow_edits(EDIT_CHECK_INTERVAL);
        let policy = self.approvals.rules.policy();
        let Request {
            method,
            path,
            written_path,
            ..
        } = request;
        let mut verdict = policy.request(to, method, path, self.facts());
        if method == "GET" || method == "HEAD" {
            verdict = self.follow_redirect(to, Some(path), verdict);
        }
        let judge = RequestJudge {
            approvals: self.approvals,
            hosts: self.hosts,
            policy: &policy,
            pid: self.process.pid,
            to,
            request,
            is_waiting: &|| self.is_waiting(),
        };
        let plan = match verdict.decision {
            Decision::Deny => Plan {
                verdict: Some(verdict.clone()),
                credentials: self.hosts.credentials(to, request.is_secure),
            },
            _ if judge.needs_body() => return Ok(Admission::NeedsBody),
            _ => judge.plan(verdict.clone())?,
        };
        match plan.verdict {
            Some(verdict)
                if self.learns(&verdict, || {
                    Need::Request(to.clone(), method.into(), path.into())
                }) => {}
            Some(verdict)
                if verdict.decision == Decision::Ask && policy.is_forge_query(to, method, path) =>
            {
                self.ask_about_query(to, verdict, request)?
            }
            Some(verdict) => self.enforce(to, verdict)?,
            None => self.record(to, &verdict, Status::Approved),
        }
        if !verdict.is_allowed() && !self.is_approved(&verdict.subject) {
            lock(&self.approved).push(verdict.subject.clone());
        }
        self.has_downloaded
            .store(verdict.rule == Rule::Registry, Ordering::Relaxed);
        self.ceilings.count_request();
        // A yes to the whole host is one to either form.
        let is_allowed_too = |written: &String| {
            let other = policy.request(to, method, written, self.facts());
            other.is_allowed() || (matches!(other.subject, Subject::Host(_)) && other == verdict)
        };
        let renewal = judge.renewal().map(|(renewal, slot)| {
            *lock(&self.renewing) = Some(slot);
            renewal
        });
        Ok(Admission::Send {
            renewal,
            credentials: plan.credentials,
            keeps_path: written_path.as_ref().is_some_and(is_allowed_too),
        })
    }

    fn renewed(&self, response: &[u8]) -> Vec<u8> {
        let Some(old) = lock(&self.renewing).clone() else {
            return Vec::new();
        };
        Renewal::masked_response(response, |token| {
            self.approvals
                .secrets
                .with_vault(|vault| vault.replace(&old, token.as_bytes()))
                .to_string()
        })
    }

    fn redirected(&self, url: &str) {
        if self.has_downloaded.load(Ordering::Relaxed)
            && url.starts_with("http")
            && let Some((to, url)) = Endpoint::of_url(url)
            && let Ok(path) = normalised(url.path())
        {
            self.hosts.note_redirect(to, path);
        }
    }

    fn recheck(&self, to: &Endpoint, access: &Access) -> Result<(), Refusal> {
        // A draft measures its whole run against one policy.
        if self.approvals.learner.is_some() {
            return Ok(());
        }
        let policy = self.approvals.rules.policy();
        let verdict = match access {
            Access::Request { method, path } => policy.request(to, method, path, self.facts()),
            Access::Address(address) => policy.address(to, *address, self.facts()),
            Access::Splice(protocol) => match policy.host(to, self.facts()) {
                (verdict, _) if verdict.decision == Decision::Deny => verdict,
                (verdict, Passage::Opaque) => verdict,
                (verdict, Passage::Web) if *protocol == Protocol::Web => verdict,
                (verdict, _) => Verdict {
                    subject: verdict.subject,
                    ..policy.opaque(to)
                },
            },
        };
        let remedy = match verdict.decision {
            Decision::Allow => return Ok(()),
            Decision::Ask if self.is_approved(&verdict.subject) => return Ok(()),
            Decision::Ask => "A new connection is judged afresh.".into(),
            Decision::Deny => self.approvals.reporter.remedy(&verdict),
        };
        let reason = format!(
            "the policy changed while it was open, and {}",
            verdict.reason
        );
        Err(self.approvals.reporter.explain_with(
            self.process.pid,
            &Verdict { reason, ..verdict },
            remedy,
        ))
    }

    fn report(&self, to: &Endpoint, problem: &str) {
        if self
            .hosts
            .tell_once(self.process.pid, format!("warden: {to}: {problem}\n"))
        {
            let details = Details {
                what: Some(Subject::Host(to.clone()).to_string()),
                reason: Some(problem.into()),
                pid: Some(self.process.pid),
                ..Details::default()
            };
            self.approvals
                .link
                .record(Event::now(EventName::Network, Status::Failed, details));
        }
    }

    fn may_probe(&self, to: &Endpoint) -> bool {
        self.guesser(to)
            .is_some_and(|learner| learner.may_probe(to))
    }

    fn give_up_inspecting(&self, to: &Endpoint, has_failed: bool) {
        if self.watched.get().is_some() {
            self.hosts.note_unwatchable(to);
            self.report(to, "the program does not trust the run's certificates; connect again, though no placeholder will be swapped");
        }
        if let Some(learner) = self.guesser(to) {
            learner.splice(to);
            learner.note(Need::Uninspectable(to.clone(), has_failed), None);
        }
    }

    fn refuse(&self, to: &Endpoint, reason: &str) -> Refusal {
        let verdict = Verdict::fixed_denial(Subject::Host(to.clone()), reason);
        self.approvals.reporter.explain(self.process.pid, &verdict)
    }
}
