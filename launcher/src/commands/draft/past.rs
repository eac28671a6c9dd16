//! What a past run needed, as its refusals tell.

use std::path::Path;

use anyhow::{Result, ensure};
use warden_client::journal::recall;
use warden_policy::draft::Lesson;
use warden_policy::{Facts, Policy};
use warden_protocol::{Recall, text};

use crate::commands::recorded::named_run;

/// `policy` is that of `workspace`, in which the command is given.
pub fn lessons(
    run: &str,
    workspace: &Path,
    policy: &Policy,
    facts: &dyn Facts,
) -> Result<Vec<Lesson>> {
    let run = named_run(run)?.run;
    ensure!(
        run.launch.workspace == Some(text::path(workspace)),
        "run {} worked in {}, so draft there",
        run.id,
        run.launch.folder
    );
    let mut lessons: Vec<Lesson> = Vec::new();
    let rules = recall(Recall::Refusals(run.id))?
        .into_iter()
        .filter_map(|event| event.details.allow);
    for need in rules.filter_map(|rule| policy.need_behind(&rule, facts)) {
        match lessons.iter_mut().rfind(|known| known.need == need) {
            Some(known) => known.count += 1,
            None => lessons.push(Lesson { need, count: 1 }),
        }
    }
    Ok(lessons)
}
