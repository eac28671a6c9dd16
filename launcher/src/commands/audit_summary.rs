//! `warden audit summary`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use warden_client::journal::own_journal;
use warden_client::output::{print, print_json, print_table, say};
use warden_protocol::text::{self, name_of};
use warden_protocol::{Client, Counts, Filter, Grouping, Reply, Request, SummaryRow};

const ALL: [Grouping; 3] = [Grouping::User, Grouping::Rule, Grouping::Day];
const COLUMNS: [&str; 6] = [
    "runs", "cards", "approved", "declined", "refusals", "entries",
];

fn count(path: Option<&Path>, filter: Filter, by: &[Grouping]) -> Result<Vec<SummaryRow>> {
    if path.is_none()
        && let Some(mut client) = Client::find()?
    {
        let mut rows = Vec::new();
        let mut reply = client.request(&Request::Summary {
            filter,
            by: by.into(),
        })?;
        while let Reply::Rows(more) = reply {
            rows.extend(more);
            reply = client.reply()?;
        }
        return Ok(rows);
    }
    let own = own_journal()?;
    if path.is_none() && !own.exists() {
        return Ok(Vec::new());
    }
    let path = path.unwrap_or(&own);
    warden_journal::summarize(path, &filter, by, |_| true)
        .with_context(|| format!("cannot read {}", text::path(path)))
}

/// The rows added up by the one of their keys that is at `place`.
fn folded(rows: &[SummaryRow], place: usize) -> Vec<SummaryRow> {
    let mut sums = BTreeMap::<Option<&String>, Counts>::new();
    for row in rows {
        sums.entry(row.keys.get(place)).or_default().add(row.counts);
    }
    sums.into_iter()
        .map(|(key, counts)| SummaryRow {
            keys: key.into_iter().cloned().collect(),
            counts,
        })
        .collect()
}

fn as_json(by: &[Grouping], rows: &[SummaryRow]) -> Value {
    let object = |row: &SummaryRow| {
        let mut object = json!(row.counts);
        for (grouping, key) in by.iter().zip(&row.keys) {
            object[name_of(grouping)] = key.as_str().into();
        }
        object
    };
    rows.iter().map(object).collect()
}

fn print_rows(by: &[Grouping], rows: &[SummaryRow]) -> Result<()> {
    let heading: Vec<_> = by
        .iter()
        .map(name_of)
        .chain(COLUMNS.map(String::from))
        .map(|name| name.to_uppercase())
        .collect();
    let line = |row: &SummaryRow| {
        let counts = json!(row.counts);
        row.keys
            .iter()
            .map(text::visible)
            .chain(COLUMNS.map(|column| counts[column].to_string()))
            .collect()
    };
    print_table(
        &[heading]
            .into_iter()
            .chain(rows.iter().map(line))
            .collect::<Vec<Vec<_>>>(),
    )
}

/// With nothing to go `by`, there is a table for each grouping.
pub fn summary(
    path: Option<&Path>,
    filter: Filter,
    by: &[Grouping],
    wants_json: bool,
) -> Result<u8> {
    let chosen: Vec<_> = ALL
        .into_iter()
        .filter(|grouping| by.is_empty() || by.contains(grouping))
        .collect();
    let rows = count(path, filter, &chosen)?;
    let is_empty = rows.is_empty();
    let tables = match by {
        [] => ALL
            .iter()
            .enumerate()
            .map(|(place, grouping)| (vec![*grouping], folded(&rows, place)))
            .collect(),
        _ => vec![(chosen, rows)],
    };
    if wants_json {
        let name = |keys: &[Grouping]| keys.iter().map(name_of).collect::<Vec<_>>().join(",");
        print_json(
            &tables
                .iter()
                .map(|(keys, rows)| (name(keys), as_json(keys, rows)))
                .collect::<Map<_, _>>(),
        )?;
    } else if is_empty {
        say("no entry matches");
    } else {
        for (place, (keys, rows)) in tables.iter().enumerate() {
            if place > 0 {
                print("")?;
            }
            print_rows(keys, rows)?;
        }
    }
    Ok(0)
}
