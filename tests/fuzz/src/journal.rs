//! A signed journal with damage done to it.

use std::fs;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use warden_journal::{Journal, Limits};
use warden_protocol::{Details, Event, EventName, Status};

use crate::fixture::SCRATCH;

const ENTRIES: usize = 2;

static GENUINE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let path = SCRATCH.join("journal.jsonl");
    let mut journal = Journal::open(&path, Limits::for_total(1 << 30)).unwrap();
    let details = Details {
        what: Some("ls".into()),
        ..Details::default()
    };
    journal
        .append(vec![
            Event::now(EventName::Exec, Status::Allowed, details);
            ENTRIES
        ])
        .unwrap();
    journal.sync().unwrap();
    fs::read(path).unwrap()
});

/// Two bytes say where the damage is, and one how much it removes. The rest is put there.
pub fn journal(input: &[u8]) {
    let [high, low, removed, inserted @ ..] = input else {
        return;
    };
    let start = usize::from(u16::from_be_bytes([*high, *low])) % (GENUINE.len() + 1);
    let kept = GENUINE
        .get(start + usize::from(*removed)..)
        .unwrap_or_default();
    let (path, damaged) = (
        SCRATCH.join("journal.jsonl"),
        [&GENUINE[..start], inserted, kept].concat(),
    );
    fs::write(&path, &damaged).unwrap();
    let report = warden_journal::read(&path, &path, |_| ControlFlow::Continue(()));
    // Only a torn write after the last signature is no fault.
    assert!(
        report.fault.is_some()
            || (damaged.starts_with(&GENUINE) && report.entries == ENTRIES as u64)
    );
    assert!(report.fault.is_none() || damaged != *GENUINE);
}
