//! What has gone wrong with the journal, its keys and the daemon's other files. An alert shows in every status, across
//! restarts, until the owner acknowledges it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::{places, text};

use crate::atomic::replace;
use crate::files::Files;
use crate::health;

const FILE: &str = "alerts.json";
const JOURNAL_FOLDER: &str = "journal";
const VERSION: u32 = 1;
/// The first ones are kept. The journal has them all.
const MAX_ALERTS: usize = 20;
pub const ADVICE: &str = "`wardend acknowledge` clears this, and deletes nothing";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    /// The journal does not verify.
    Damage,
    /// Something else happened to the journal or its keys.
    Journal,
    Phone,
    /// The file of alerts itself.
    Alerts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub time: Timestamp,
    pub concern: Concern,
    pub text: String,
}

impl std::fmt::Display for Alert {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} (found at {:.0})",
            text::visible(&self.text),
            self.time
        )
    }
}

/// The files in the state folder that would be made anew if they were missing, each with what its loss means.
const RECREATED: [(&str, Concern, &str); 3] = [
    (
        JOURNAL_FOLDER,
        Concern::Journal,
        "the journal's entries are gone",
    ),
    (
        "phone/devices.json",
        Concern::Phone,
        "the paired and revoked devices are forgotten; pair them again",
    ),
    (
        "phone/web.json",
        Concern::Phone,
        "the phone app gets a new certificate and a new key for Web Push",
    ),
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    version: u32,
    alerts: Vec<Alert>,
    /// Those of [`RECREATED`] that existed at the last look.
    present: BTreeSet<String>,
    /// The key that the journal began with.
    first_key: Option<String>,
}

pub struct Alerts {
    state: PathBuf,
    content: Content,
    saved: Content,
}

impl Alerts {
    /// Reads those of a state folder, and changes nothing.
    pub fn read(state: &Path) -> Self {
        let file = state.join(FILE);
        let empty = Content {
            version: VERSION,
            ..Content::default()
        };
        let read = match fs::read(&file) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(io::Error::from),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(empty.clone()),
            Err(error) => Err(error),
        };
        let content = read.as_ref().map_or(empty, Content::clone);
        let mut alerts = Self {
            state: state.into(),
            saved: content.clone(),
            content,
        };
        if let Err(error) = read {
            let file = text::path(&file);
            alerts.raise(
                Concern::Alerts,
                format!("{file} cannot be read, so alerts may be lost: {error}"),
            );
        }
        alerts
    }

    pub fn save(&mut self) -> io::Result<()> {
        if self.content != self.saved {
            replace(&self.state.join(FILE), &serde_json::to_vec(&self.content)?)?;
            self.saved = self.content.clone();
        }
        Ok(())
    }

    pub fn list(&self) -> &[Alert] {
        &self.content.alerts
    }

    pub fn has(&self, concern: Concern) -> bool {
        self.list().iter().any(|alert| alert.concern == concern)
    }

    pub fn raise(&mut self, concern: Concern, text: String) {
        let has_room = self.list().len() < MAX_ALERTS || !self.has(concern);
        if has_room && !self.list().iter().any(|alert| alert.text == text) {
            self.content.alerts.push(Alert {
                time: Timestamp::now(),
                concern,
                text,
            });
        }
    }

    pub fn remove(&mut self, acknowledged: &[Alert]) {
        self.content
            .alerts
            .retain(|alert| !acknowledged.contains(alert));
    }

    /// Raises an alert for each file that has gone since the last look, and gives their texts.
    pub fn look_for_losses(&mut self) -> Vec<String> {
        let mut losses = Vec::new();
        for (name, concern, meaning) in RECREATED {
            let path = self.state.join(name);
            if path.exists() {
                self.content.present.insert(name.into());
            } else if self.content.present.remove(name) {
                let loss = format!("{} was removed, so {meaning}", text::path(path));
                self.raise(concern, loss.clone());
                losses.push(loss);
                if name == JOURNAL_FOLDER {
                    self.content.first_key = None;
                }
            }
        }
        losses
    }

    /// Notes the key that the journal began with. If it is another journal than last time, raises an alert and gives its text.
    pub fn recognise_journal(&mut self, first_key: String) -> Option<String> {
        let earlier = self.content.first_key.replace(first_key.clone())?;
        if earlier == first_key {
            return None;
        }
        let change =
            format!("the journal that began under the key {earlier} has given way to another");
        self.raise(Concern::Journal, change.clone());
        Some(change)
    }

    /// What a status says of a state folder while no daemon serves it.
    pub fn at_rest(state: &Path) -> Vec<String> {
        let mut alerts = Self::read(state);
        alerts.look_for_losses();
        let journal = state.join(places::JOURNAL_FILE);
        let should_exist = alerts.content.first_key.is_some() || Files::at(&journal).exists();
        if should_exist
            && !alerts.has(Concern::Damage)
            && let Some(problem) = health::examine(&journal)
        {
            alerts.raise(Concern::Journal, problem);
        }
        alerts.list().iter().map(Alert::to_string).collect()
    }
}
