//! Tells the devices behind the relay when their cards change. Nothing else is sent to them unasked.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warden_protocol::phone::Outcome;

use super::relay_health::Allowance;
use super::view::ShownCards;

/// Changes that come sooner after a message share the next one.
const SPACING: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Known {
    /// The ids and versions of the cards that the device was last told of.
    cards: Vec<(String, String)>,
    last_sent: Option<Instant>,
    is_held_back: bool,
}

/// By each device's key.
#[derive(Default)]
pub struct Updates(HashMap<String, Known>);

impl Updates {
    /// The device gets these cards in a reply.
    pub fn note_shown(&mut self, key: &str, shown: &ShownCards) {
        self.0.entry(key.into()).or_default().cards = shown.versions();
    }

    /// The device has answered this card, and so knows that it has gone.
    pub fn note_answered(&mut self, key: &str, card: &str) {
        self.0
            .entry(key.into())
            .or_default()
            .cards
            .retain(|(id, _)| id != card);
    }

    pub fn news_for(
        &mut self,
        key: &str,
        shown: ShownCards,
        allowance: Allowance,
    ) -> Option<Outcome> {
        let known = self.0.entry(key.into()).or_default();
        let waiting = shown.versions();
        let has_fresh = waiting.iter().any(|card| !known.cards.contains(card));
        // A card that has gone is not worth a message of the reserve. An answer to it is refused, and says so.
        let is_news =
            has_fresh || (waiting.len() < known.cards.len() && allowance == Allowance::Ample);
        known.is_held_back =
            is_news && known.last_sent.is_some_and(|time| time.elapsed() < SPACING);
        if !is_news || known.is_held_back {
            return None;
        }
        known.last_sent = Some(Instant::now());
        Some(shown.beyond(&std::mem::replace(&mut known.cards, waiting)))
    }

    /// When a message that was held back is to go.
    pub fn next_due(&self) -> Option<Instant> {
        let due = self
            .0
            .values()
            .filter(|known| known.is_held_back)
            .filter_map(|known| Some(known.last_sent? + SPACING));
        // A device may have been revoked since.
        due.filter(|due| due.elapsed() < SPACING).min()
    }
}
