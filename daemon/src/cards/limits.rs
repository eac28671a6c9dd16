//! How many cards a run may have waiting, and how many are kept of the runs that have ended.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use warden_protocol::NO_RUN;

use super::card::OpenCard;
use super::store::CardStore;
use crate::runs::Runs;

/// The cards that one user's ended runs have left may come to this many times the limit of one run.
const ENDED_RUNS_FACTOR: usize = 2;

/// Fails if the run has `limit` unanswered cards. A user's cards from outside any run count as one run's.
pub fn ensure_room<'a>(
    cards: impl Iterator<Item = &'a OpenCard>,
    uid: u32,
    run: &str,
    limit: usize,
) -> Result<()> {
    let count = cards
        .filter(|open| open.card.uid == uid && open.card.run == run && open.is_unanswered())
        .count();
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

/// The id of a card that has to go, if ended runs have left too many: the oldest of the run that left most.
pub fn surplus(store: &CardStore, runs: &Runs, uid: u32, limit: usize) -> Option<String> {
    let left = store.list(|open| {
        let card = &open.card;
        card.uid == uid && open.is_unanswered() && card.run != NO_RUN && !runs.is_active(&card.run)
    });
    if left.len() <= limit.saturating_mul(ENDED_RUNS_FACTOR) {
        return None;
    }
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for open in &left {
        *counts.entry(&open.card.run).or_default() += 1;
    }
    let oldest = left
        .iter()
        .min_by_key(|open| Reverse(counts.get(open.card.run.as_str())))?;
    Some(oldest.card.id.clone())
}
