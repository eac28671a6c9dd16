//! Sends a client those of the journal's entries that it may see.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use warden_protocol::{Channel, Entry, Event, Filter, Grouping, Recall, Reply, Verification};

use crate::caller::{Caller, ROOT};

/// About how many bytes of a run's history go into one message.
const BATCH_SIZE: usize = 64 << 10;
const ROWS_PER_MESSAGE: usize = 200;
const MAX_GROUPINGS: usize = 3;

pub struct Reader<'a> {
    pub journal: &'a Path,
    pub sees_all: bool,
    pub caller: &'a Caller,
    pub channel: &'a Channel,
}

impl Reader<'_> {
    /// In the system's journal, an entry of no user is root's.
    fn may_see(&self, uid: Option<u32>) -> bool {
        self.sees_all || self.caller.owns(uid.unwrap_or(ROOT))
    }

    /// A reviewer also sees the answers that they gave.
    fn may_see_event(&self, event: &Event) -> bool {
        self.may_see(event.uid) || event.details.approver == Some(self.caller.peer.uid)
    }

    pub fn summarize(&self, filter: &Filter, by: &[Grouping]) -> io::Result<()> {
        let by = &by[..by.len().min(MAX_GROUPINGS)];
        let rows =
            warden_journal::summarize(self.journal, filter, by, |event| self.may_see_event(event))?;
        rows.chunks(ROWS_PER_MESSAGE)
            .try_for_each(|rows| self.channel.send(&Reply::Rows(rows.into())))
    }

    fn send(&self, entry: Entry) -> io::Result<()> {
        self.channel.send(&Reply::Entry(Box::new(entry)))
    }

    pub fn search(&self, wanted: &Recall) -> io::Result<()> {
        warden_journal::recall(
            self.journal,
            wanted,
            |entry| self.may_see(entry.event.uid),
            |entry| self.send(entry),
        )
    }

    pub fn history(&self, run: &str) -> io::Result<()> {
        let mut batch = String::new();
        warden_journal::history(
            self.journal,
            run,
            |uid| self.may_see(uid),
            |line| {
                batch.extend([line, "\n"]);
                if batch.len() < BATCH_SIZE {
                    return Ok(());
                }
                self.channel.send(&Reply::Lines(std::mem::take(&mut batch)))
            },
        )?;
        self.channel.send(&Reply::Lines(batch))
    }

    /// Verifies the whole journal, and sends the entries that `filter` selects. It stops if the client has gone.
    pub fn verify(&self, filter: Option<&Filter>) -> (Verification, io::Result<()>) {
        let mut sent = Ok(());
        let mut verification = warden_journal::read(self.journal, self.journal, |entry| {
            let is_selected = filter.is_some_and(|filter| filter.matches(&entry.event));
            if is_selected && self.may_see_event(&entry.event) {
                sent = self.send(entry);
            }
            match sent {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        verification
            .signers
            .retain(|signer| self.may_see(Some(signer.uid)));
        (verification, sent)
    }
}
