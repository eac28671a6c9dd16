//! Tells the owner, at a run's end, whose undo data the run has pushed out of the store.

use std::collections::BTreeMap;

use warden_protocol::text;
use warden_undo::{Cause, Dropped};

/// How many workspaces a line names, and how many runs of each.
const MAX_NAMED: usize = 3;

fn first_few(items: &[String], separator: &str) -> String {
    let named = items[..items.len().min(MAX_NAMED)].join(separator);
    match items.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named}{separator}and {more} more"),
    }
}

/// A line for each limit for which `run` had records dropped.
pub fn announcements(run: &str, dropped: &[Dropped]) -> Vec<String> {
    let mut lines = Vec::new();
    for cause in [Cause::Size, Cause::Age] {
        let mut by_workspace: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for record in dropped {
            if record.by.as_deref() == Some(run) && record.cause == Some(cause) {
                by_workspace
                    .entry(record.workspace())
                    .or_default()
                    .push(text::visible(&record.id));
            }
        }
        let mut groups = Vec::new();
        for (workspace, ids) in &by_workspace {
            let place = workspace.map_or("no workspace".into(), text::visible);
            groups.push(format!("{} in {place}", first_few(ids, ", ")));
        }
        if !groups.is_empty() {
            let count = text::counted(by_workspace.values().map(Vec::len).sum(), "run");
            let setting = cause.setting();
            lines.push(format!(
                "dropped the undo data of {count} to keep to {setting}: {}",
                first_few(&groups, "; ")
            ));
        }
    }
    lines
}
