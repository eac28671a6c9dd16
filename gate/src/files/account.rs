//! Journals which files a run has changed, once it has ended.

use std::collections::BTreeMap;

use warden_protocol::{Details, Effect, Event, EventName, Status};

use crate::link::Link;

pub fn record_changes(link: &Link, changes: BTreeMap<String, Effect>) {
    let mut by_effect = BTreeMap::<&str, Vec<String>>::new();
    for (path, effect) in changes {
        let what = match effect {
            Effect::Created => "created",
            Effect::Deleted => "deleted",
            _ => "modified",
        };
        by_effect.entry(what).or_default().push(path);
    }
    for (what, files) in by_effect {
        let details = Details {
            what: Some(what.into()),
            ..Details::default()
        };
        for event in Event::now(EventName::FilesChanged, Status::Ok, details).naming(&files) {
            link.record(event);
        }
    }
}
