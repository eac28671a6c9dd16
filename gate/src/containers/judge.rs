//! Answers the filter's questions about one client.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use warden_host::as_path;
use warden_host::volumes::Volumes;
use warden_policy::containers::Reach;
use warden_policy::grants::{Grant, Holder, Reason, Scope};
use warden_policy::{Subject, Verdict};
use warden_protocol::{Channel, Details, Event, EventName, Kind, Status, text};
use warden_proxy_client::Refusal;
use warden_proxy_client::engine::{Answer, Order, Question};
use warden_proxy_client::messages::shortened;
use warden_sys::{Pid, procfs, socket};

use super::mounts::Mounts;
use super::router::Router;
use crate::approvals::Approvals;
use crate::attempt::{A_CONTAINER, Attempt};
use crate::controls::Controls;
use crate::pause::Pause;
use crate::rules::EDIT_CHECK_INTERVAL;
use crate::support::lock;

/// Why undo cannot take back what the engine was allowed to do.
const ACTED_OUTSIDE: &str = "the engine acted outside the guard";

/// What all clients share.
pub struct Parts {
    pub approvals: &'static Approvals,
    pub controls: &'static Controls,
    pub mounts: &'static Mounts,
    pub router: Router,
    pub volumes: Mutex<Volumes>,
    /// It stands for each process in a container.
    pub filter: Pid,
}

impl Parts {
    fn record(&self, status: Status, what: String, reason: String) {
        let details = Details {
            what: Some(text::visible(what)),
            reason: Some(text::visible(reason)),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Container, status, details));
    }

    pub fn record_left_behind(&self, cause: &str) {
        let what = format!(
            "containers or networks named warden-{}-* may be left",
            self.approvals.run.id
        );
        self.record(Status::Failed, what, shortened(cause));
    }

    fn keep_volumes(&self, names: Vec<String>) -> io::Result<()> {
        for name in &names {
            self.record(
                Status::Ok,
                format!("volume {name}"),
                format!("kept until `warden discard {}`", self.approvals.run.id),
            );
        }
        let mut volumes = lock(&self.volumes);
        volumes.names = names;
        volumes.save()
    }

    fn connect_to_engine(&self) -> io::Result<OwnedFd> {
        let Approvals { run, view, .. } = *self.approvals;
        let engine = run
            .setup
            .context
            .engine
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?;
        // A service's gate may have another `/tmp` than its run, and an isolated run sees no socket.
        let stream = match view.pin(engine) {
            Ok(Some(pinned)) if pinned.kind().is_socket() => {
                UnixStream::connect(format!("/proc/self/fd/{}", pinned.as_fd().as_raw_fd()))
            }
            _ => socket::by_short_name(as_path(engine), UnixStream::connect),
        };
        stream.map(Into::into).map_err(|error| {
            io::Error::other(format!(
                "cannot reach the engine at {}: {error}",
                text::visible(engine)
            ))
        })
    }
}

pub struct Judge {
    parts: &'static Parts,
    pid: Pid,
    /// Present while the run is held for a start.
    pause: Option<Pause>,
}

enum Failure {
    Refused(Refusal),
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl Judge {
    pub fn new(parts: &'static Parts, pid: Pid) -> Self {
        Self {
            parts,
            pid,
            pause: None,
        }
    }

    fn refuse(&self, what: &str, reason: &str) -> Failure {
        let subject = Subject::other(Kind::Socket, text::visible(shortened(what)));
        let verdict = Verdict::fixed_denial(subject, text::visible(shortened(reason)));
        Failure::Refused(self.parts.approvals.reporter.explain(self.pid, &verdict))
    }

    fn permit(&self, reaches: &[Reach]) -> Result<(), Failure> {
        let approvals = self.parts.approvals;
        approvals.rules.follow_edits(EDIT_CHECK_INTERVAL);
        let policy = approvals.rules.policy();
        let mut objections = Vec::new();
        for reach in reaches {
            let verdict = policy.container(reach, approvals.view.facts());
            if verdict.is_allowed() {
                let details = Details {
                    irreversible: Some(ACTED_OUTSIDE.into()),
                    ..Attempt::by(self.pid, verdict.clone()).details(&verdict)
                };
                approvals
                    .link
                    .record(Event::now(EventName::Socket, Status::Allowed, details));
            } else if !objections.contains(&verdict) {
                objections.push(verdict);
            }
        }
        let Some(first) = objections.first() else {
            return Ok(());
        };
        let subjects: Vec<_> = objections
            .iter()
            .map(|objection| objection.subject.to_string())
            .collect();
        let is_lasting = objections.iter().all(|verdict| {
            matches!(&verdict.subject, Subject::Container(reach) if reach.is_asked_once())
        });
        let mut attempt = Attempt {
            what: subjects.join(", and "),
            exact: subjects.into_iter().map(Into::into).collect(),
            grants: Some(
                if is_lasting {
                    "this, for the rest of the run"
                } else {
                    "this, to this program and what it starts"
                }
                .into(),
            ),
            irreversible: Some(ACTED_OUTSIDE.into()),
            objections: objections.clone(),
            ..Attempt::by(self.pid, first.clone())
        };
        if self.pid == self.parts.filter {
            attempt.program = A_CONTAINER.into();
        }
        let is_waiting = || procfs::stat(self.pid).is_ok_and(|process| !process.is_zombie);
        approvals
            .decide(attempt, &is_waiting)
            .map_err(|refused| Failure::Refused(refused.line))?;
        if is_lasting {
            for verdict in objections {
                approvals.grants.add(Grant::new(
                    Scope::Verdict(verdict),
                    Holder::Run,
                    Reason::Card,
                ));
            }
        }
        Ok(())
    }

    fn check_sources(&self, sources: &[String]) -> Result<(), Failure> {
        match sources
            .iter()
            .find(|path| !self.parts.mounts.has_no_link(path))
        {
            Some(path) => Err(self.refuse(
                &format!("mounting {path}"),
                "it has been replaced by a link since it was approved",
            )),
            None => Ok(()),
        }
    }

    fn answer(&mut self, question: Question) -> Result<(Answer, Option<OwnedFd>), Failure> {
        let Parts {
            approvals,
            controls,
            mounts,
            router,
            volumes,
            ..
        } = self.parts;
        let answer = match question {
            Question::Engine => return Ok((Answer::Socket, Some(self.parts.connect_to_engine()?))),
            Question::Router => return Ok((Answer::Socket, Some(router.accept()?))),
            Question::Refuse { what, reason } => return Err(self.refuse(&what, &reason)),
            Question::Permit(reaches) => self.permit(&reaches).map(|()| Answer::Done)?,
            Question::Mount { path, is_read_only } => match mounts.source(&path, is_read_only) {
                Ok(source) => Answer::Source(source),
                Err(error) => {
                    return Err(self.refuse(&format!("mounting {path}"), &error.to_string()));
                }
            },
            Question::Refresh => {
                if let Some(problem) = approvals.link.failure() {
                    return Err(self.refuse(
                        "starting a program in a container",
                        &format!("it could not be recorded: {problem}"),
                    ));
                }
                mounts.refresh();
                Answer::Done
            }
            Question::Hold(sources) => {
                self.pause = Some(controls.checkpoints.pauser.hold()?);
                self.check_sources(&sources).map(|()| Answer::Done)?
            }
            Question::Release(sources) => {
                let Some(pause) = self.pause.take() else {
                    return Ok((Answer::Done, None));
                };
                let checked = self.check_sources(&sources);
                drop(pause);
                checked.map(|()| Answer::Done)?
            }
            Question::Publish(ports) => Answer::Published(router.publish(&ports)),
            Question::Limits => Answer::Limits(controls.ceilings.container_limits()),
            Question::Usage(amounts) => {
                Answer::Order(match controls.ceilings.count_containers(amounts) {
                    Order::Run if lock(&controls.pause).is_some() => Order::Pause,
                    order => order,
                })
            }
            Question::Stored(bytes) => {
                controls.ceilings.count_stored(bytes);
                Answer::Done
            }
            Question::MadeContainer { name, image } => {
                self.parts.record(
                    Status::Ok,
                    format!("container {name}"),
                    format!("made from {image}"),
                );
                Answer::Done
            }
            Question::MadeVolumes(names) => {
                let mut volumes = lock(volumes);
                volumes.names.extend(names);
                volumes.save().map(|()| Answer::Done)?
            }
            Question::KeptVolumes(names) => {
                self.parts.keep_volumes(names).map(|()| Answer::Done)?
            }
            Question::LeftBehind(cause) => {
                self.parts.record_left_behind(&cause);
                Answer::Done
            }
        };
        Ok((answer, None))
    }

    /// Ends when the client has gone.
    pub fn serve(mut self, mut channel: Channel) -> io::Result<()> {
        loop {
            let (answer, socket) = match self.answer(channel.receive()?) {
                Ok(answered) => answered,
                Err(Failure::Refused(line)) => (Answer::Refused(line), None),
                Err(Failure::Broken(error)) => (Answer::Refused(format!("warden: {error}")), None),
            };
            channel.send_with(&answer, socket.as_ref().map(AsFd::as_fd).as_slice())?;
        }
    }
}
