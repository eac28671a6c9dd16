//! Prints what an undo would do, what is in its way, and what it cannot take back.

use std::collections::BTreeSet;

use anyhow::Result;
use warden_client::output::print;
use warden_protocol::Preview;
use warden_protocol::text::{self, counted, name_of};

use crate::commands::changes::unsaved_note;
use crate::commands::history::Irreversible;

/// How many paths a preview names.
const MAX_LINES: usize = 200;
const MAX_IRREVERSIBLE: usize = 10;

fn print_steps(preview: &Preview) -> Result<()> {
    let (of_git, steps): (Vec<_>, Vec<_>) = preview
        .steps
        .iter()
        .partition(|step| step.repository.is_some());
    for step in steps.iter().take(MAX_LINES) {
        print(format_args!("  {:8} {}", name_of(&step.action), step.path))?;
    }
    if steps.len() > MAX_LINES {
        print(format_args!(
            "  and {} more; `warden diff --stat` lists them",
            steps.len() - MAX_LINES
        ))?;
    }
    if !of_git.is_empty() {
        let folders: BTreeSet<_> = of_git
            .iter()
            .filter_map(|step| step.repository.as_deref())
            .collect();
        let folders = text::some_of(&Vec::from_iter(folders), MAX_LINES);
        print(format_args!(
            "  git      its own files in {folders} ({})",
            counted(of_git.len(), "file")
        ))?;
    }
    Ok(())
}

fn print_remarks(remarks: impl Iterator<Item = impl std::fmt::Display>) -> Result<()> {
    for remark in remarks.take(MAX_LINES) {
        print(format_args!("  ! {remark}"))?;
    }
    Ok(())
}

pub fn print_preview(preview: &Preview, irreversible: &[Irreversible]) -> Result<()> {
    let Preview {
        edited,
        held,
        taken,
        strays,
        lost,
        warnings,
        unsaved,
        ..
    } = preview;
    print_steps(preview)?;
    print_remarks(
        edited
            .iter()
            .map(|remark| format!("{} {}", remark.path, remark.text)),
    )?;
    print_remarks(held.iter())?;
    print_remarks(
        taken
            .iter()
            .map(|file| format!("{file}, which may have to be restarted")),
    )?;
    print_remarks(strays.iter().map(|path| {
        format!("{path} stays: the run moved it here, and there is no other copy of it")
    }))?;
    print_remarks(
        lost.iter()
            .map(|path| format!("{path} cannot be put back: its content was not saved")),
    )?;
    print_remarks(warnings.iter())?;
    if let Some(note) = unsaved_note(unsaved) {
        print(note)?;
    }
    if !irreversible.is_empty() {
        print("Undo cannot take these back:")?;
    }
    for item in irreversible.iter().take(MAX_IRREVERSIBLE) {
        print(format_args!("  {item}"))?;
    }
    if irreversible.len() > MAX_IRREVERSIBLE {
        print(format_args!(
            "  and {} more; `warden review --all` lists them",
            irreversible.len() - MAX_IRREVERSIBLE
        ))?;
    }
    Ok(())
}
