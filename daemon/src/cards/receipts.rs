//! A yes is kept after it has been sent, in case the daemon or the gate dies with it on its way.

use std::io;

use warden_protocol::{Answer, Kind};

use super::card::{RETRY_WINDOW, Receipt};
use super::store::{CardStore, LockedCard};
use super::waiter::Waiter;

/// How many of a user's latest yeses can be given again.
const MAX_RECEIPTS: usize = 64;

/// `None` unless a gate asks, since nobody else comes back for a lost answer.
fn receipt_for(waiters: &[Waiter]) -> Option<Receipt> {
    let gate = waiters.last()?.asker.gate?;
    let its_own = waiters
        .iter()
        .filter(|waiter| waiter.asker.gate == Some(gate));
    Some(Receipt {
        gate,
        waiters: its_own.map(|waiter| waiter.id).collect(),
    })
}

/// Notes in a card's file that its yes is going to these calls, so that it counts for no others.
/// Where that cannot be noted, the card is removed.
pub fn use_up(
    store: &CardStore,
    mut open: LockedCard<'_>,
    yes: Answer,
    waiters: &[Waiter],
) -> io::Result<()> {
    open.yes = Some(yes);
    open.receipt = receipt_for(waiters);
    open.expire_in(RETRY_WINDOW);
    if open.receipt.is_none() || open.card.question.kind == Kind::Action || open.save().is_err() {
        return open.remove();
    }
    let uid = open.card.uid;
    open.commit();
    drop_oldest(store, uid);
    Ok(())
}

fn drop_oldest(store: &CardStore, uid: u32) {
    let mut receipts = store.list(|open| open.receipt.is_some() && open.card.uid == uid);
    receipts.sort_by_key(|open| open.time_left());
    let excess = receipts.len().saturating_sub(MAX_RECEIPTS);
    for oldest in &receipts[..excess] {
        if let Some(open) = store.try_lock(|open| open.card.id == oldest.card.id) {
            let _ = open.remove();
        }
    }
}
