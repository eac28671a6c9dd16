//! What the agent is to be told at its next tool call.

use std::io;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use warden_protocol::{Answer, News, text};

use crate::notes::{Note, Notes};
use crate::support::lock;

/// Beyond so many, the oldest that is not urgent gives way. A run with no hook never takes any.
const MAX_NEWS: usize = 16;
const MAX_SHOWN_SUBJECT: usize = 300;

/// All the urgent news that wait. The last such note counts.
#[derive(Serialize, Deserialize)]
struct Waiting(Vec<News>);

impl Note for Waiting {
    const TOPIC: &str = "news";
}

pub struct Inbox {
    notes: &'static Notes,
    waiting: Mutex<Vec<News>>,
}

impl Inbox {
    pub fn new(notes: &'static Notes) -> io::Result<Self> {
        let earlier = notes.read()?.pop().map(|Waiting(news)| news);
        Ok(Self {
            notes,
            waiting: earlier.unwrap_or_default().into(),
        })
    }

    fn save(&self, waiting: &[News]) {
        let urgent = waiting.iter().filter(|news| news.is_urgent).cloned();
        // The notes are in memory, so this fails only when the machine has none left.
        let _ = self.notes.add(&Waiting(urgent.collect()));
    }

    pub fn add(&self, text: String, is_urgent: bool) {
        let news = News { text, is_urgent };
        let mut waiting = lock(&self.waiting);
        waiting.retain(|earlier| *earlier != news);
        waiting.push(news);
        if waiting.len() > MAX_NEWS {
            let oldest = waiting.iter().position(|news| !news.is_urgent).unwrap_or(0);
            waiting.remove(oldest);
        }
        if is_urgent {
            self.save(&waiting);
        }
    }

    pub fn add_late_answer(&self, what: String, answer: Answer, message: Option<String>) {
        let what = text::shortened(what, MAX_SHOWN_SUBJECT);
        if let Some(message) = message {
            self.add(
                format!("The owner has now said no to `{what}`, and adds: {message}"),
                true,
            );
        } else if answer == Answer::Deny {
            self.add(
                format!(
                    "The owner has now said no to `{what}`. Do not try it again, or another way."
                ),
                false,
            );
        } else {
            self.add(format!("The owner has now approved `{what}`. Try exactly that again, if it is still needed."), true);
        }
    }

    pub fn take(&self) -> Vec<News> {
        let mut waiting = lock(&self.waiting);
        if waiting.iter().any(|news| news.is_urgent) {
            self.save(&[]);
        }
        std::mem::take(&mut waiting)
    }
}
