//! Counts a journal's entries by user, rule and day. It verifies nothing, so that it is quick.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Deserialize;
use warden_protocol::{
    Counts, Details, Event, EventName, Filter, Grouping, Status, SummaryRow, text,
};

use crate::files::Files;
use crate::reader::{next_line, snapshot};

/// Further rows are counted together, under [`OTHERS`].
const MAX_ROWS: usize = 50_000;
const MAX_KEY: usize = 200;
const OTHERS: &str = "(others)";
const NONE: &str = "-";

/// The fields of an entry that a filter or a grouping looks at.
#[derive(Deserialize)]
struct Line<'a> {
    time: Timestamp,
    event: EventName,
    status: Status,
    run: Option<String>,
    uid: Option<u32>,
    user: Option<String>,
    #[serde(borrow)]
    rule: Option<Cow<'a, str>>,
    approver: Option<u32>,
    concerns: Option<String>,
    muted: Option<bool>,
    trace_id: Option<String>,
    manifest_hash: Option<String>,
}

impl From<Line<'_>> for Event {
    fn from(line: Line<'_>) -> Self {
        let Line {
            time,
            event,
            status,
            run,
            uid,
            user,
            rule,
            approver,
            concerns,
            muted,
            trace_id,
            manifest_hash,
        } = line;
        let details = Details {
            rule: rule.map(Into::into),
            approver,
            concerns,
            muted,
            trace_id,
            manifest_hash,
            ..Details::default()
        };
        Self {
            time,
            event,
            status,
            run,
            uid,
            user,
            details,
        }
    }
}

fn key_of(event: &Event, grouping: Grouping) -> String {
    let key = match grouping {
        Grouping::User => event
            .user
            .clone()
            .or_else(|| event.uid.map(|uid| uid.to_string())),
        Grouping::Rule => event.details.rule.clone(),
        Grouping::Day => Some(Offset::UTC.to_datetime(event.time).date().to_string()),
    };
    key.map_or(NONE.into(), |key| text::shortened(key, MAX_KEY))
}

/// The rows are in the order of their keys.
pub fn summarize(
    path: &Path,
    filter: &Filter,
    by: &[Grouping],
    is_visible: impl Fn(&Event) -> bool,
) -> io::Result<Vec<SummaryRow>> {
    let mut rows = BTreeMap::<Vec<String>, Counts>::new();
    let mut line = Vec::new();
    for (_, file) in snapshot(&Files::at(path)).1 {
        let mut reader = BufReader::new(file?);
        while next_line(&mut reader, &mut line)? {
            let event = str::from_utf8(&line)
                .ok()
                .and_then(|line| serde_json::from_str::<Line<'_>>(line).ok())
                .map(Event::from);
            let Some(event) = event.filter(|event| is_visible(event) && filter.matches(event))
            else {
                continue;
            };
            let mut keys: Vec<_> = by
                .iter()
                .map(|grouping| key_of(&event, *grouping))
                .collect();
            if rows.len() >= MAX_ROWS && !rows.contains_key(&keys) {
                keys.fill(OTHERS.into());
            }
            rows.entry(keys).or_default().add(Counts::of(&event));
        }
    }
    Ok(rows
        .into_iter()
        .map(|(keys, counts)| SummaryRow { keys, counts })
        .collect())
}
