//! What a run finds at the daemon's socket: its own gate, which checks, asks, takes checkpoints and passes on a request for an action.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use warden_policy::{Access, Subject, Verdict, Word};
use warden_protocol::elevation::{Effect, Elevated, Elevation};
use warden_protocol::{
    Answer, Briefing, Channel, Checked, Client, Consultation, Decision, Mode, Outcome,
    REPLY_TIMEOUT, Reply, Request, VERSION, Welcome, places,
};
use warden_sys::notify::Call;
use warden_sys::{Pid, poll, readable};

use crate::approvals::Approvals;
use crate::controls::{Controls, Sender};

pub struct Inside {
    pub approvals: &'static Approvals,
    pub controls: &'static Controls,
}

impl Inside {
    pub fn serve(&self, call: Call) {
        let connected = Channel::pair().and_then(|(ours, theirs)| {
            call.add_descriptor(theirs.as_fd(), Some(call.args[0] as i32), true)?;
            ours.stream().set_write_timeout(Some(REPLY_TIMEOUT))?;
            Ok(ours)
        });
        match connected {
            Ok(channel) => {
                let caller = call.tid;
                call.finish(Ok(0));
                let _ = self.converse(channel, caller);
            }
            Err(error) => call.finish(Err(error)),
        }
    }

    fn consult(&self, consultation: &Consultation, channel: &Channel) -> Checked {
        let Approvals {
            run,
            rules,
            view,
            grants,
            link,
            learner,
            ..
        } = *self.approvals;
        let policy = rules.policy();
        let file = &run.setup.user_policy;
        let objections = policy.consult(consultation, view.facts());
        let verdict = Verdict::sum(objections.clone());
        if learner.is_some()
            && objections
                .iter()
                .all(|objection| objection.is_allowed() || policy.waives(objection))
        {
            return Verdict {
                decision: Decision::Allow,
                ..verdict
            }
            .into();
        }
        let wait = match consultation.wait_seconds {
            Some(seconds) if verdict.decision == Decision::Ask && run.setup.interactive => {
                Duration::from_secs(seconds)
            }
            _ => return verdict.unasked(file),
        };

        let question = policy.question(consultation, &objections, file, view.facts());
        let is_answered = {
            let grants = grants.lock();
            grants.answers(&question.key) || grants.has_announced(&objections)
        };
        let outcome = if is_answered {
            Some(Outcome::Answered(Answer::Once))
        } else {
            let is_waiting = || {
                poll([readable(channel)], Some(Duration::ZERO)).is_ok_and(|[news]| news.is_empty())
            };
            let measure = |briefing: &mut Briefing| {
                warden_measure::stakes_ahead(
                    briefing,
                    &objections,
                    consultation,
                    &policy,
                    view.facts(),
                )
            };
            warden_measure::ask(
                question.clone(),
                &measure,
                wait.min(policy.timeout),
                |question, wait| link.ask(question, wait, &is_waiting),
            )
        };
        if let Some(Outcome::Answered(answer)) = outcome
            && answer != Answer::Deny
        {
            self.approvals.remember(&question, answer);
            grants.lock().announce(&objections);
            for objection in &objections {
                match &objection.subject {
                    Subject::File {
                        path: Word::Exact(path),
                        access: Access::Read,
                    }
                    | Subject::Folder {
                        path,
                        access: Access::Read,
                    } => self.controls.checkpoints.files.reveal(path),
                    _ => {}
                }
            }
        }
        verdict.after(outcome.as_ref(), file)
    }

    /// Passes the request on to the service as this run's, for as long as the asker waits.
    fn elevate(&self, elevation: Elevation, asker: &Channel) -> io::Result<Reply> {
        let ended = |result, why: &str| {
            Ok(Reply::Elevated(Elevated {
                result,
                output: why.into(),
            }))
        };
        if self.approvals.run.mode != Mode::System {
            return ended(
                Effect::Refused,
                "an action needs root, and so the system service; this is user mode",
            );
        } else if !self.approvals.run.setup.interactive {
            return ended(Effect::NobodyAtHand, "");
        }
        let elevation = Elevation {
            chooser: "the guarded run".into(),
            approvers: self.approvals.rules.policy().approvers.clone(),
            ..elevation
        };
        let mut service = Client::connect(&places::system_socket())?;
        service.channel.send(&Request::Elevate {
            elevation,
            run: Some(self.approvals.run.id.clone()),
        })?;
        if !poll([readable(asker), readable(&service.channel)], None)?[0].is_empty() {
            service
                .channel
                .stream()
                .shutdown(std::net::Shutdown::Write)?;
        }
        service.reply()
    }

    fn converse(&self, mut channel: Channel, caller: Pid) -> io::Result<()> {
        channel.send(&Reply::Welcome(Welcome {
            version: VERSION,
            mode: self.approvals.run.mode,
            inside: Some(self.approvals.run.id.clone()),
        }))?;
        loop {
            let reply = match channel.receive_within(REPLY_TIMEOUT)? {
                Request::Check(check) => Reply::Checked(
                    self.approvals
                        .rules
                        .policy()
                        .check(&check, self.approvals.view.facts()),
                ),
                Request::Consult(consultation) => {
                    let mut checked = self.consult(&consultation, &channel);
                    if let Some(call) = &consultation.call {
                        self.approvals
                            .harness
                            .note_call(call, consultation.tool_call());
                        checked.news = self.approvals.inbox.take();
                    }
                    self.approvals.link.record(consultation.event(&checked));
                    Reply::Checked(checked)
                }
                Request::Control(control) => self.controls.serve(control, Sender::Run(caller)),
                Request::Elevate { elevation, .. } => self
                    .elevate(elevation, &channel)
                    .unwrap_or_else(|error| Reply::Error(error.to_string())),
                _ => Reply::Error("this cannot be done from inside a run".into()),
            };
            channel.send(&reply)?;
        }
    }
}
