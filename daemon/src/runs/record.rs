//! What is kept in a file for as long as a run lasts, and what the journal says of the run.

use serde::{Deserialize, Serialize};
use warden_protocol::{
    Account, Details, Event, EventName, GateFeatures, Run, Status, Tally, Usage,
};

use crate::identity::Identity;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: Run,
    pub account: Account,
    pub launcher: Identity,
    pub keeper: Identity,
    pub gate: Identity,
    #[serde(default)]
    pub tally: Tally,
    #[serde(default, rename = "powers")]
    pub features: GateFeatures,
    /// As its gate last reported it.
    #[serde(default)]
    pub usage: Option<Usage>,
}

impl Record {
    pub fn event(&self, name: EventName, status: Status, details: Details) -> Event {
        Event::now(name, status, details).of_run(&self.run.id, self.run.uid)
    }

    /// What a run's end repeats of its start, which may have been pruned by then.
    fn common_details(&self) -> Details {
        let launch = &self.run.launch;
        Details {
            folder: Some(launch.folder.clone()),
            workspace: launch.workspace.clone(),
            state_home: launch.state_home.clone(),
            reason: launch.special_mode().map(Into::into),
            ..Details::default()
        }
    }

    pub fn start_event(&self) -> Event {
        let details = Details {
            what: Some(self.run.launch.command.clone()),
            pid: Some(self.launcher.pid),
            ..self.common_details()
        };
        self.event(EventName::RunStart, Status::Ok, details)
    }

    pub fn end_event(&self, exit_status: u8) -> Event {
        let details = Details {
            exit_status: Some(exit_status),
            usage: self.usage.map(Box::new),
            ..self.common_details()
        };
        let status = if exit_status == 0 {
            Status::Ok
        } else {
            Status::Failed
        };
        self.event(EventName::RunEnd, status, details)
    }

    pub fn unreported_end_event(&self) -> Event {
        let details = Details {
            reason: Some("its launcher ended without a report".into()),
            ..self.common_details()
        };
        self.event(EventName::RunEnd, Status::Failed, details)
    }
}
