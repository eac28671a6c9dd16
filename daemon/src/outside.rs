//! Cards and journal entries from outside any run: of a hook, an SDK or a contract.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use warden_protocol::mask::masked;
use warden_protocol::{Details, Event, Outcome, Question, text};
use warden_sys::{Waker, poll, readable};

use crate::caller::Caller;
use crate::state::{Daemon, random};

impl Daemon {
    /// Nothing in it can pass for an answer, or for the work of a run.
    pub fn note(
        &self,
        caller: &Caller,
        Event {
            event,
            status,
            details,
            ..
        }: Event,
    ) -> Result<()> {
        ensure!(
            event.is_from_client(),
            "only the daemon and its gates record that event"
        );
        let clean = |claim: Option<String>| {
            claim.map(|claim| text::shortened(text::visible(claim), 2 * text::MAX_SHOWN))
        };
        let details = Details {
            what: clean(details.what.as_deref().map(masked)),
            program: clean(details.program),
            folder: clean(details.folder),
            rule: clean(details.rule),
            reason: clean(details.reason.as_deref().map(masked)),
            remedy: clean(details.remedy.as_deref().map(masked)),
            by: clean(details.by),
            trace_id: clean(details.trace_id),
            manifest_hash: clean(details.manifest_hash),
            step_id: clean(details.step_id),
            exit_status: details.exit_status,
            pid: Some(caller.peer.pid),
            ..Details::default()
        };
        self.record(vec![Event {
            uid: Some(caller.peer.uid),
            ..Event::now(event, status, details)
        }])
    }

    /// Raises a card, and waits until it ends or `end` is readable.
    pub fn await_card(
        &self,
        run: &str,
        uid: u32,
        question: Question,
        timeout: Duration,
        end: BorrowedFd<'_>,
    ) -> Result<Outcome> {
        let (waiter, waker) = (u64::from_ne_bytes(random()?), Arc::new(Waker::new()?));
        let mut state = self.lock();
        state.cards.watchers.follow(&waker);
        state.cards.outcomes.insert(waiter, None);
        drop(state);
        let mut outcome = self.ask(run, uid, Some(waiter), question, timeout);
        while outcome.is_none()
            && poll([readable(&end), readable(&*waker)], None).is_ok_and(|[end, _]| end.is_empty())
        {
            waker.reset();
            outcome = self.lock().cards.outcomes.get(&waiter).cloned().flatten();
        }
        let mut state = self.lock();
        state.cards.outcomes.remove(&waiter);
        state.cards.withdraw(run, Some(waiter));
        let Some(outcome) = outcome else {
            bail!("the question was withdrawn")
        };
        Ok(outcome)
    }
}
