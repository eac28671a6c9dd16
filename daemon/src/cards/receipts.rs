//! A yes is kept after it has been sent, in case the daemon or the gate dies with it on its way.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use warden_protocol::{Answer, Kind, NO_RUN};

use super::{Open, RETRY_WINDOW};
use crate::runs::Identity;
use crate::state::{Daemon, State};

/// How many of a user's latest yeses can be given again.
const MAX_RECEIPTS: usize = 64;

/// The calls that a yes went to.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    gate: Identity,
    waiters: Vec<u64>,
}

impl Open {
    /// The yes that this call should have had already. A gate repeats a call's id only if no answer has
    /// come, and its successor asks only if it has no note of a yes for the run.
    pub(super) fn missed_by(&self, gate: Identity, waiter: u64) -> Option<Answer> {
        let (receipt, answer) = self.receipt.as_ref().zip(self.late)?;
        let is_missed = if receipt.gate == gate {
            receipt.waiters.contains(&waiter)
        } else {
            answer != Answer::Once
        };
        is_missed.then_some(answer)
    }
}

impl Daemon {
    /// Drops the receipts of runs that are over, and the late yeses that were for such a run alone.
    pub fn drop_receipts(&self, State { cards, runs, .. }: &mut State) {
        let is_spent = |open: &mut Open| {
            let is_for_run =
                open.card.run != NO_RUN && matches!(open.late, Some(Answer::Run | Answer::Folder));
            (open.receipt.is_some() || is_for_run) && !runs.contains_key(&open.card.run)
        };
        cards
            .open
            .extract_if(.., is_spent)
            .for_each(|open| _ = self.kept_cards.remove(&open.card.id));
    }

    /// Notes on disk that a card's yes is going to these calls, so that it counts for no others.
    pub(super) fn hand_over(
        &self,
        state: &mut State,
        index: usize,
        answer: Answer,
        waiters: Vec<u64>,
    ) -> Result<()> {
        let mut open = state.cards.open.remove(index);
        let live = state
            .runs
            .get(&open.card.run)
            .filter(|_| open.card.question.kind != Kind::Action);
        (open.late, open.receipt) = (
            Some(answer),
            live.map(|live| Receipt {
                gate: live.record.gate,
                waiters,
            }),
        );
        open.expire_in(RETRY_WINDOW)?;
        if open.receipt.is_none() || self.kept_cards.put(&open.card.id, &open).is_err() {
            return Ok(self.kept_cards.remove(&open.card.id)?);
        }
        let is_its_like =
            |other: &&Open| other.receipt.is_some() && other.card.uid == open.card.uid;
        let oldest = state
            .cards
            .open
            .iter()
            .rev()
            .filter(is_its_like)
            .nth(MAX_RECEIPTS - 1);
        if let Some(id) = oldest.map(|oldest| oldest.card.id.clone()) {
            state.cards.open.retain(|other| other.card.id != id);
            let _ = self.kept_cards.remove(&id);
        }
        state.cards.open.push(open);
        Ok(())
    }
}
