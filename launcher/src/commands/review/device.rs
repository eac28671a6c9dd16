//! A review for a phone. Through a relay each few kilobytes cost a message, so it is cut, and says where.

use anyhow::Result;
use warden_protocol::FileChange;
use warden_protocol::phone::{Review, ReviewSection, ReviewedFile};
use warden_protocol::text;

use super::account::{Account, effort, title_of};
use crate::commands::changes::{Chosen, closing_note};
use crate::commands::diff::{PatchLine, heading, patch_lines};
use crate::commands::history::{Incident, times};

const MAX_FILES: usize = 100;
const MAX_SECTION_LINES: usize = 12;
/// In bytes: a line, the diff of one file, and all diffs together.
const MAX_LINE: usize = 240;
const MAX_DIFF: usize = 6 << 10;
const MAX_DIFFS: usize = 32 << 10;

fn brief(line: &str) -> String {
    text::shortened(line.into(), MAX_LINE)
}

fn section(title: &str, lines: impl ExactSizeIterator<Item = String>) -> Option<ReviewSection> {
    let left_out = lines
        .len()
        .checked_sub(1)?
        .saturating_sub(MAX_SECTION_LINES - 1);
    let shown = lines.take(MAX_SECTION_LINES).map(|line| brief(&line));
    let lines = shown
        .chain((left_out > 0).then(|| format!("and {left_out} more")))
        .collect();
    Some(ReviewSection {
        title: title.into(),
        lines,
    })
}

fn sections(account: &Account) -> Vec<ReviewSection> {
    let history = &account.history;
    let incidents = |title, list: &[Incident]| {
        section(title, list.iter().map(|incident| incident.what.clone()))
    };
    let irreversible = history
        .irreversible
        .iter()
        .map(|item| format!("{}: {}{}", item.what, item.reason, times(item.count)));
    let refusals: Vec<_> = account
        .plain_refusals()
        .map(|group| format!("{}: {}{}", group.what, group.reason, times(group.count)))
        .collect();
    let prompts = history
        .prompts
        .iter()
        .rev()
        .map(|prompt| format!("{} ({})", title_of(prompt), effort(prompt)));
    let notes: Vec<_> = account
        .warnings
        .iter()
        .cloned()
        .chain(closing_note(&account.changes))
        .collect();
    let all = [
        section("Notes", notes.into_iter()),
        section(
            "Waiting for you",
            account
                .questions
                .iter()
                .map(|card| card.question.what.clone()),
        ),
        section("Undo cannot take back", irreversible),
        incidents("Look at these files", &history.attention),
        incidents("Interruptions", &history.incidents),
        incidents("Signed with your key", &history.signatures),
        incidents("Containers", &history.containers),
        section("Refused", refusals.into_iter()),
        section("Prompts, the latest first", prompts),
    ];
    all.into_iter().flatten().collect()
}

/// `room` is how many bytes of diffs may still be given.
fn file(change: &FileChange, room: &mut usize) -> ReviewedFile {
    let patch = patch_lines(change.patch.as_deref().unwrap_or_default());
    let lines: Vec<&str> = patch
        .filter(|(kind, _)| *kind != PatchLine::Names)
        .map(|(_, line)| line)
        .collect();
    let floor = room.saturating_sub(MAX_DIFF);
    let fits = |line: &String| {
        room.checked_sub(line.len() + 1)
            .filter(|left| *left >= floor)
            .map(|left| *room = left)
            .is_some()
    };
    let diff: Vec<String> = lines
        .iter()
        .map(|line| brief(line))
        .take_while(fits)
        .collect();
    ReviewedFile {
        title: brief(&heading(change)),
        cut: lines.len() - diff.len(),
        diff,
    }
}

pub fn review(run: Option<&str>) -> Result<Review> {
    let account = Account::gather(&Chosen::run(run)?, true)?;
    let changes: Vec<&FileChange> = account
        .changes
        .changes
        .iter()
        .filter(|change| !change.is_folder)
        .collect();
    let mut room = MAX_DIFFS;
    let summary = [
        account.work(),
        account.change_counts(),
        format!("used {}", account.usage()),
    ];
    Ok(Review {
        state: account.state.clone(),
        summary: summary
            .into_iter()
            .filter(|line| !line.is_empty())
            .collect(),
        sections: sections(&account),
        files: changes
            .iter()
            .take(MAX_FILES)
            .map(|change| file(change, &mut room))
            .collect(),
        more_files: changes.len().saturating_sub(MAX_FILES),
    })
}
