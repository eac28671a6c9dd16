//! The last answers to each paired user's cards, for their devices to show. The journal is the record.

use std::path::PathBuf;

use jiff::Timestamp;
use warden_protocol::phone::Ending;
use warden_protocol::{Answer, Card, text};

use super::stored;

/// For each user, and for each view.
pub const LENGTH: usize = 30;

#[derive(Default)]
pub struct History {
    file: PathBuf,
    /// Newest first.
    pub endings: Vec<Ending>,
}

impl History {
    pub(super) fn open(file: PathBuf) -> Self {
        Self {
            endings: stored::load(&file).unwrap_or_default(),
            file,
        }
    }

    pub fn add(&mut self, card: &Card, answer: Option<Answer>, by: Option<String>) {
        let (what, time) = (
            text::shortened(card.question.what.clone(), 300),
            Timestamp::now(),
        );
        let ending = Ending {
            card: card.id.clone(),
            run: card.run.clone(),
            uid: card.uid,
            what,
            time,
            answer,
            by,
        };
        self.endings.insert(0, ending);
        let mut count = 0;
        self.endings.retain(|ending| {
            count += usize::from(ending.uid == card.uid);
            ending.uid != card.uid || count <= LENGTH
        });
        let _ = stored::save(&self.file, &self.endings);
    }
}
