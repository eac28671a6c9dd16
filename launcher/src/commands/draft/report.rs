//! Tells what a draft has found.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use warden_policy::draft::{Denial, Unused};
use warden_protocol::text;

use crate::cli::Report;

/// With more rows than this, files share a row with others of their folder.
const MAX_ROWS: usize = 60;
/// Folding begins with folders of this depth, and goes up until the rows fit.
const MAX_FOLD_DEPTH: usize = 7;

#[derive(Serialize)]
pub struct Findings {
    pub command: Vec<String>,
    pub exit_status: Option<u8>,
    pub denials: Vec<Denial>,
    pub draft: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advisories: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<Vec<Unused>>,
}

/// The rows with each path cut to `depth` steps, and those that then agree as one.
fn folded(denials: &[Denial], depth: usize) -> Vec<Denial> {
    let mut rows = Vec::<(Denial, &str, usize)>::new();
    let mut places = HashMap::new();
    for denial in denials {
        let is_file = ["read", "write"].contains(&denial.operation.as_str());
        let folder = match denial.path.match_indices('/').nth(depth) {
            Some((slash, _)) if is_file => &denial.path[..=slash],
            _ => &denial.path,
        };
        let place = *places
            .entry((&denial.operation, folder, &denial.reason))
            .or_insert(rows.len());
        match rows.get_mut(place) {
            Some((row, _, paths)) => {
                row.count += denial.count;
                *paths += 1;
            }
            None => rows.push((denial.clone(), folder, 1)),
        }
    }
    let named = |(row, folder, paths)| {
        if paths > 1 {
            Denial {
                path: format!("{folder}… ({paths} paths)"),
                ..row
            }
        } else {
            row
        }
    };
    rows.into_iter().map(named).collect()
}

impl Findings {
    fn table(&self, form: Report) -> String {
        let is_long = form == Report::Pretty && self.denials.len() > MAX_ROWS;
        let mut rows = None;
        if is_long {
            for depth in (0..=MAX_FOLD_DEPTH).rev() {
                if rows.insert(folded(&self.denials, depth)).len() <= MAX_ROWS {
                    break;
                }
            }
        }
        let cells = |Denial {
                         operation,
                         path,
                         reason,
                         count,
                     }| {
            [
                operation,
                if form == Report::Pretty {
                    text::shortened(path, 100)
                } else {
                    path
                },
                reason,
                format!("{count}"),
            ]
        };
        let header = ["OPERATION", "PATH", "WHY", "SEEN"].map(String::from);
        let rows: Vec<_> = [header]
            .into_iter()
            .chain(
                rows.unwrap_or_else(|| self.denials.clone())
                    .into_iter()
                    .map(cells),
            )
            .collect();
        if form == Report::Pretty {
            text::table(&rows)
        } else {
            rows.iter().map(|row| row.join("\t") + "\n").collect()
        }
    }

    fn report(&self, form: Report, is_printed: bool) -> Result<String> {
        let mut report = String::new();
        let mut section = |title: &str, lines: &[String]| {
            writeln!(report, "\n{title}")?;
            for line in lines {
                writeln!(report, "  {line}")?;
            }
            std::fmt::Result::Ok(())
        };
        match (&self.written, self.added.as_deref()) {
            _ if form == Report::Json => {}
            (Some(file), Some([])) => section(&format!("Nothing to add to {file}."), &[])?,
            (Some(file), Some(added)) => section(&format!("Added to {file}:"), added)?,
            _ if is_printed => {}
            _ => section(
                "This is what it lacks:",
                &self.draft.lines().map(String::from).collect::<Vec<_>>(),
            )?,
        }
        if !self.denials.is_empty() && form != Report::Json {
            section(self.table(form).trim_end(), &[])?;
        }
        if !self.advisories.is_empty() {
            section("Not added, and why:", &self.advisories)?;
        }
        let line = |Unused { rule, key, value }: &Unused| format!("{key} {value} ({rule})");
        match self.unused.as_deref() {
            _ if form == Report::Json => {}
            Some([]) => section("The run needed every grant of this workspace.", &[])?,
            Some(unused) => section(
                "Unused by this run:",
                &unused.iter().map(line).collect::<Vec<_>>(),
            )?,
            None => {}
        }
        if self.added.as_ref().is_some_and(|added| !added.is_empty()) {
            section(
                "None of it is in force yet. Read it, and then run `warden policy trust`.",
                &[],
            )?;
        }
        Ok(report)
    }

    /// `output` is standard output, if that is kept for the fragment or the JSON.
    pub fn tell(&self, form: Report, output: Option<File>) -> Result<()> {
        let _ = io::stderr().write_all(self.report(form, output.is_some())?.as_bytes());
        let Some(mut output) = output else {
            return Ok(());
        };
        let text = if form == Report::Json {
            serde_json::to_string(self)? + "\n"
        } else {
            self.draft.clone()
        };
        Ok(output.write_all(text.as_bytes())?)
    }
}
