//! What a run is doing, as far as its entries and its gate have told. It is kept in memory, for devices to show.

use std::time::{Duration, Instant};

use warden_protocol::mask::masked;
use warden_protocol::{Event, EventName, PausedBy, text};

/// The most bytes of a call that are kept.
const MAX_DOING: usize = 200;
/// A gate is asked for its progress no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Activity {
    pub doing: Option<String>,
    pub paused: Option<PausedBy>,
    pub changed_files: Option<usize>,
    /// Once a hook has reported a call, the programs that calls start say less.
    has_hook: bool,
    asked: Option<Instant>,
}

impl Activity {
    pub fn note(&mut self, Event { event, details, .. }: &Event) {
        let what = details.what.as_deref().unwrap_or_default();
        let doing = match (event, &details.tool) {
            (EventName::Check, Some(tool)) => {
                self.has_hook = true;
                format!("{tool}: {}", masked(what))
            }
            (EventName::Exec, _) if !self.has_hook => masked(what),
            _ => return,
        };
        self.doing = Some(text::shortened(text::visible(doing), MAX_DOING));
    }

    /// Whether the gate is to be asked now.
    pub fn claim_refresh(&mut self) -> bool {
        let is_due = self.asked.is_none_or(|time| time.elapsed() > FRESH_FOR);
        if is_due {
            self.asked = Some(Instant::now());
        }
        is_due
    }
}
