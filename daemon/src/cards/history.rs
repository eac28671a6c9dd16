//! How the latest cards ended, for the bus's signals and for devices to show. The journal is the record.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use warden_protocol::phone::Ending;
use warden_protocol::{Answer, Card, text};

use crate::devices::Devices;
use crate::storage::durable;
use crate::util::Lock;

/// How many endings are kept for each user who has a device, and shown on each device.
pub const LENGTH: usize = 30;
const MAX_RECENT: usize = 1024;

/// An answer, and who gave it.
pub struct Given {
    pub answer: Answer,
    pub name: String,
    pub uid: Option<u32>,
}

struct State {
    /// The latest cards of all users by id, newest first, each with its answer unless it expired.
    recent: VecDeque<(String, Option<Answer>)>,
    /// Newest first.
    for_devices: Vec<Ending>,
    is_saved: bool,
}

pub struct History {
    devices: Arc<Devices>,
    state: Lock<State>,
    /// Locked while it is written.
    file: Lock<PathBuf>,
}

impl History {
    pub fn open(file: PathBuf, devices: Arc<Devices>) -> Self {
        Self {
            devices,
            state: Lock::new(State {
                recent: VecDeque::new(),
                for_devices: durable::load(&file).unwrap_or_default(),
                is_saved: true,
            }),
            file: Lock::new(file),
        }
    }

    /// Changes memory only. A card for which nothing was `given` has expired.
    pub fn add(&self, card: &Card, given: Option<Given>) {
        let (answer, approver) = (
            given.as_ref().map(|given| given.answer),
            given.as_ref().and_then(|given| given.uid),
        );
        let has_device = approver
            .into_iter()
            .chain([card.uid])
            .any(|uid| self.devices.has_any_for(uid));
        let mut state = self.state.lock();
        state.recent.push_front((card.id.clone(), answer));
        state.recent.truncate(MAX_RECENT);
        if !has_device {
            return;
        }
        let ending = Ending {
            card: card.id.clone(),
            run: card.run.clone(),
            uid: card.uid,
            what: text::shortened(card.question.what.clone(), text::MAX_SHOWN),
            time: Timestamp::now(),
            answer,
            approver,
            by: given.map(|given| given.name),
            agent: card.question.briefing.agent.clone(),
            project: card.question.project.clone(),
        };
        state.for_devices.insert(0, ending);
        let mut count = 0;
        state.for_devices.retain(|ending| {
            if ending.uid != card.uid {
                return true;
            }
            count += 1;
            count <= LENGTH
        });
        state.is_saved = false;
    }

    /// A failure costs only the devices' history after a restart.
    pub fn save_if_changed(&self) {
        let file = self.file.lock();
        let was_saved = std::mem::replace(&mut self.state.lock().is_saved, true);
        if !was_saved {
            let _ = durable::save(&file, &self.for_devices());
        }
    }

    pub fn for_devices(&self) -> Vec<Ending> {
        self.state.lock().for_devices.clone()
    }

    /// How a card ended, in the word that the bus's signal has for it.
    pub fn outcome_name(&self, card: &str) -> &'static str {
        match self.state.lock().recent.iter().find(|(id, _)| id == card) {
            Some((_, Some(answer))) => answer.name(),
            Some((_, None)) => "expired",
            None => "unknown",
        }
    }
}
