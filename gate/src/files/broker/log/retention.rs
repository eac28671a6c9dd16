//! Keeps the undo store to its age limit, and journals each record that this run has had dropped.

use std::sync::Mutex;
use std::time::Duration;

use warden_protocol::{Details, Event, EventName, Status, text};
use warden_undo::{DropList, Store};

use crate::link::Link;
use crate::support::lock;

pub struct Retention {
    run: String,
    store: Store,
    dropped: Mutex<DropList>,
}

impl Retention {
    pub fn new(run: &str, store: Store) -> Self {
        Self {
            run: run.into(),
            dropped: store.drop_list().skip_earlier().into(),
            store,
        }
    }

    pub fn enforce(&self, max_age: Duration, journal: &Link) {
        let mut list = lock(&self.dropped);
        self.store.remove_older_than(&self.run, max_age);
        for dropped in list.read() {
            if dropped.by.as_ref() != Some(&self.run) {
                continue;
            }
            let details = Details {
                what: Some(format!(
                    "the undo data of run {}",
                    text::visible(&dropped.id)
                )),
                workspace: dropped.workspace().map(text::visible),
                rule: dropped.cause.map(|cause| cause.setting().into()),
                ..Details::default()
            };
            journal.record(Event::now(EventName::UndoDropped, Status::Ok, details));
        }
    }
}
