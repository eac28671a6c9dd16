//! Serves what the owner, or the run itself, asks of a live run: its state, a pause, and all about checkpoints.

use std::io;
use std::sync::Mutex;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use warden_policy::resources::describe;
use warden_protocol::{
    Channel, CheckpointCause, Control, Controlled, Details, Event, EventName, PausedBy, Reply,
    Request, RunState, Status,
};
use warden_sys::Pid;
use warden_undo::Rewind;

use crate::ceilings::Watch;
use crate::checkpoints::{Checkpoints, Reader, label_of};
use crate::harness::Harness;
use crate::notes::{Note, Notes};
use crate::pause::Pause;
use crate::support::lock;

/// Whether the run waits for `warden resume`. The last such note counts.
#[derive(Serialize, Deserialize)]
struct Paused(bool);

impl Note for Paused {
    const TOPIC: &str = "paused";
}

#[derive(Clone, Copy)]
pub enum Sender<'a> {
    /// As the daemon describes them.
    Owner(&'a str),
    /// A process of the run.
    Run(Pid),
}

pub struct Controls {
    pub checkpoints: &'static Checkpoints,
    pub ceilings: &'static Watch,
    pub harness: &'static Harness,
    pub notes: &'static Notes,
    pub pause: Mutex<Option<Pause>>,
}

impl Controls {
    /// Pauses the run again if it was paused under an earlier gate, or if that left its files half way back.
    pub fn take_over(&self) -> Result<()> {
        if matches!(self.notes.read()?.pop(), Some(Paused(true))) {
            self.pause("the gate that took over")?;
        } else if let Some(advice) = self.checkpoints.unfinished() {
            self.pause(&format!("the gate that took over, since {advice}"))?;
        }
        Ok(())
    }

    fn note(&self, event: EventName, by: &str) -> io::Result<()> {
        let details = Details {
            by: Some(by.into()),
            ..Details::default()
        };
        self.checkpoints
            .link
            .record(Event::now(event, Status::Ok, details));
        self.notes.add(&Paused(event == EventName::RunPause))
    }

    fn pause(&self, by: &str) -> io::Result<()> {
        let mut pause = lock(&self.pause);
        if pause.is_none() {
            *pause = Some(self.checkpoints.pauser.hold()?);
            self.note(EventName::RunPause, by)?;
        }
        Ok(())
    }

    fn resume(&self, by: &str) -> Result<()> {
        if lock(&self.pause).take().is_some() {
            self.note(EventName::RunResume, by)?;
        }
        let (ceilings, reached, _) = self.ceilings.standing();
        if let Some(resource) = reached {
            let ceiling = ceilings
                .get(&resource)
                .map(|ceiling| format!(" ({})", describe(resource, *ceiling)));
            bail!(
                "it is paused at a ceiling{}, and goes on after a yes to that card; see `warden approve list`",
                ceiling.unwrap_or_default()
            );
        }
        Ok(())
    }

    fn state(&self) -> RunState {
        let usage = self.ceilings.usage();
        let (ceilings, reached, has_cgroup) = self.ceilings.standing();
        let by_owner = lock(&self.pause).is_some().then_some(PausedBy::Owner);
        RunState {
            paused: reached.map(PausedBy::Ceiling).or(by_owner),
            usage,
            ceilings,
            has_cgroup,
        }
    }

    fn take_at_prompt(&self, text: &str, hook: Pid) {
        // The agent can run the hook too, and must not reach the quota of the owner's prompts by that.
        let (event, cause) = if self.harness.has_started_as_hook(hook) {
            (EventName::Prompt, CheckpointCause::Prompt)
        } else {
            (EventName::Checkpoint, CheckpointCause::Run)
        };
        // A failure is in the journal, and is no reason to hold a prompt up.
        let _ = self.checkpoints.record(event, cause, label_of(text));
    }

    fn try_serve(&self, control: Control, sender: Sender<'_>) -> Result<Controlled> {
        let checkpoints = self.checkpoints;
        Ok(match (control, sender) {
            (Control::State, _) => Controlled::State(self.state()),
            (Control::Progress, _) => Controlled::Progress {
                state: self.state(),
                changed_files: checkpoints.changed_files(),
            },
            (Control::Checkpoints, _) => Controlled::Checkpoints(checkpoints.list()?),
            (Control::Checkpoint { label }, _) => {
                let (cause, usual_label) = match sender {
                    Sender::Owner(_) => (CheckpointCause::Owner, "taken by the owner"),
                    Sender::Run(_) => (CheckpointCause::Run, "taken by the run"),
                };
                let label = label_of(label.as_deref().unwrap_or(usual_label));
                Controlled::Checkpoint(checkpoints.record(EventName::Checkpoint, cause, label)?)
            }
            (
                Control::Diff {
                    since,
                    only,
                    has_patches,
                },
                _,
            ) => {
                let reader = match sender {
                    Sender::Owner(_) => Reader::Owner,
                    Sender::Run(_) => Reader::Run,
                };
                Controlled::Changes(checkpoints.diff(since, &only, has_patches, reader)?)
            }
            (Control::Prompt { text, takes_news }, Sender::Run(hook)) => {
                self.take_at_prompt(&text, hook);
                Controlled::News(if takes_news {
                    checkpoints.inbox.take()
                } else {
                    Vec::new()
                })
            }
            (Control::Prompt { .. }, Sender::Owner(_)) => bail!("only a harness reports a prompt"),
            (Control::Pause, Sender::Owner(by)) => {
                self.pause(by)?;
                Controlled::State(self.state())
            }
            (Control::Resume, Sender::Owner(by)) => {
                self.resume(by)?;
                Controlled::State(self.state())
            }
            (
                Control::Rewind {
                    to,
                    only,
                    edited,
                    is_preview,
                },
                Sender::Owner(by),
            ) => {
                let rewound = checkpoints.rewind(
                    &Rewind {
                        to,
                        only: &only,
                        edited,
                    },
                    is_preview,
                    by,
                )?;
                // The agent must not work on files that are half way back.
                if rewound
                    .done
                    .as_ref()
                    .is_some_and(|(_, restored)| restored.lacks_room)
                {
                    self.pause(by)?;
                }
                Controlled::Rewound(rewound.into())
            }
            (Control::Pause | Control::Resume | Control::Rewind { .. }, Sender::Run(_)) => {
                bail!("this cannot be done from inside a run")
            }
        })
    }

    pub fn serve(&self, control: Control, sender: Sender<'_>) -> Reply {
        match self.try_serve(control, sender) {
            Ok(result) => Reply::Controlled(result),
            Err(error) => Reply::Error(format!("{error:#}")),
        }
    }

    /// Serves a socket that the daemon has passed on, until it closes.
    pub fn serve_owner(&self, mut channel: Channel, owner: &str) -> io::Result<()> {
        while let Request::Control(control) = channel.receive()? {
            channel.send(&self.serve(control, Sender::Owner(owner)))?;
        }
        Ok(())
    }
}
