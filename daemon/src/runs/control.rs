//! What the daemon asks of a run's gate on a device's behalf.

use std::time::Duration;

use anyhow::{Result, bail};
use warden_protocol::{Channel, Control, Controlled, Reply, Request, ToGate, unexpected};

use super::run::LiveRun;

const PROGRESS_TIMEOUT: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(6);

impl LiveRun {
    fn control(&self, control: Control, by: &str, timeout: Duration) -> Result<Controlled> {
        let (mut ours, theirs) = Channel::pair()?;
        self.mailbox.post_with(
            ToGate::Owner(by.into()),
            theirs.stream().try_clone()?.into(),
        )?;
        drop(theirs);
        ours.send(&Request::Control(control))?;
        match ours.receive_within(timeout)? {
            Reply::Controlled(result) => Ok(result),
            Reply::Error(problem) => bail!(problem),
            _ => Err(unexpected().into()),
        }
    }

    /// Asks the gate for the run's progress. One that is busy leaves the last figures.
    pub fn refresh(&self) {
        if let Ok(Controlled::Progress {
            state,
            changed_files,
        }) = self.control(Control::Progress, "wardend", PROGRESS_TIMEOUT)
        {
            self.set_usage(state.usage);
            let mut activity = self.activity.lock();
            (activity.paused, activity.changed_files) = (state.paused, changed_files);
        }
    }

    /// Pauses or resumes it.
    pub fn order(&self, control: Control, by: &str) -> Result<()> {
        let result = self.control(control, by, ORDER_TIMEOUT);
        self.refresh();
        result.map(drop)
    }
}
