//! Output that the commands for contracts, workflows, recipes and templates share.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warden_client::args::Output;
use warden_contracts::{Subject, json};
use warden_protocol::text;

use super::approval;

/// A row for each summary, with these of its fields.
pub(super) fn table<const N: usize>(summaries: &[Value], columns: [&str; N]) -> String {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        value => text::visible(json::plain(value)),
    };
    let row = |summary: &Value| columns.map(|key| cell(&summary[key]));
    text::table(&Vec::from_iter(summaries.iter().map(row)))
        .trim_end()
        .into()
}

/// Writes a file that does not exist yet.
pub(super) fn create(file: &Path, document: &Value, output: Output) -> Result<u8> {
    ensure!(!file.exists(), "{} exists already", text::path(file));
    json::write(file, document)?;
    output.show(
        &json!({ "status": "created", "path": text::path(file) }),
        format_args!("Wrote {}", text::path(file)),
    )
}

pub(super) fn show_dry_run(subject: &Subject, report: &Value, output: Output) -> Result<u8> {
    output.show(
        report,
        approval::review(subject) + "This was a dry run; nothing was run.",
    )
}

/// Prints what a lint has found.
pub(super) fn findings(errors: &[String], warnings: &[String], output: Output) -> Result<u8> {
    let line = |label: &str, found: &String| format!("{label}: {}", text::visible(found));
    let lines = errors
        .iter()
        .map(|error| line("error", error))
        .chain(warnings.iter().map(|warning| line("warning", warning)));
    let words = lines
        .reduce(|all, next| format!("{all}\n{next}"))
        .unwrap_or("No issues found.".into());
    output.show(
        &json!({ "valid": errors.is_empty(), "errors": errors, "warnings": warnings }),
        words,
    )
}
