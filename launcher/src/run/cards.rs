//! Which of a run's cards its own terminal shows, and whether its owner is at that terminal.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use warden_client::terminal::Feed;
use warden_protocol::{Card, Client, Request};

const ESCAPE: u8 = 0x1b;
/// While the owner types, the daemon is told of that no more often than this.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct RunCards {
    pub feed: Feed,
    run: String,
    /// Whether it was started with `--away`, and nobody has typed since.
    began_away: bool,
    last_report: Option<Instant>,
}

impl RunCards {
    pub fn new(run: &str, is_away: bool) -> Self {
        Self {
            feed: Feed::new(Some(run.into())),
            run: run.into(),
            began_away: is_away,
            last_report: None,
        }
    }

    /// Those that may cover the agent's screen. One that is only kept would hold its output up all night.
    pub fn pressing(&self) -> Vec<Card> {
        let now = Timestamp::now();
        self.feed
            .cards
            .iter()
            .filter(|card| now < card.waits_until)
            .cloned()
            .collect()
    }

    /// Takes note of what the terminal has sent. Its replies to queries, which are escape sequences, are no sign of life.
    pub fn note_keys(&mut self, keys: &[u8]) {
        let is_typed = keys.contains(&b'\r') || keys.first().is_some_and(|key| *key != ESCAPE);
        let may_be_away = self.began_away || !self.feed.cards.is_empty();
        if !is_typed
            || !may_be_away
            || self
                .last_report
                .is_some_and(|last| last.elapsed() < REPORT_INTERVAL)
        {
            return;
        }
        self.began_away = false;
        self.last_report = Some(Instant::now());
        // Unreported, calls are refused at once and their cards kept, as before.
        if let Ok(Some(mut client)) = Client::find() {
            let _ = client.request(&Request::Present {
                run: self.run.clone(),
            });
        }
    }
}
