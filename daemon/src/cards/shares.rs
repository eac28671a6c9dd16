//! Each run's share of cards, and how many are kept of the runs that have ended.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use warden_protocol::NO_RUN;

use super::{Open, is_active};
use crate::runs::Runs;

/// The cards that one user's ended runs have left may come to this many shares.
const ENDED_SHARES: usize = 2;

/// Fails if the run has `limit` unanswered cards. A user's cards from outside any run count as one run's.
pub fn ensure_room(cards: &[Open], uid: u32, run: &str, limit: usize) -> Result<()> {
    let is_counted =
        |open: &&Open| open.card.uid == uid && open.card.run == run && open.late.is_none();
    let count = cards.iter().filter(is_counted).count();
    let whose = if run == NO_RUN {
        "you have reached your"
    } else {
        "this run has reached its"
    };
    ensure!(
        count < limit,
        "{whose} limit of {limit} waiting cards ([limits] cards)"
    );
    Ok(())
}

/// The place of a card that has to go, if ended runs have left too many: the oldest of the run that left most.
pub fn surplus(cards: &[Open], runs: &Runs, uid: u32, limit: usize) -> Option<usize> {
    let mut by_run: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, Open { card, late, .. }) in cards.iter().enumerate() {
        if card.uid == uid && late.is_none() && card.run != NO_RUN && !is_active(runs, &card.run) {
            by_run.entry(&card.run).or_default().push(index);
        }
    }
    if by_run.values().map(Vec::len).sum::<usize>() <= limit.saturating_mul(ENDED_SHARES) {
        return None;
    }
    let fullest = by_run
        .into_values()
        .min_by_key(|places| (std::cmp::Reverse(places.len()), places[0]))?;
    fullest.first().copied()
}
