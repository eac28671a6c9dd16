//! The size of what would be deleted, and the diff of what would be written.

use std::time::Instant;

use bstr::{BString, ByteSlice};
use similar::TextDiff;
use warden_policy::resources::amount;
use warden_policy::{FileKind, paths};
use warden_protocol::text::{self, counted};
use warden_protocol::{Proposal, Resource};

use crate::tally::Tally;

const DIFF_CONTEXT: usize = 2;

#[derive(Default)]
pub struct Size {
    files: usize,
    bytes: u64,
}

impl Size {
    /// Adds all beneath `top`. It gives `None` when the time is up.
    pub fn add_tree(&mut self, tally: &Tally<'_>, top: BString) -> Option<()> {
        let mut pending = Vec::from_iter(tally.facts.kind(&top).map(|kind| (top, kind)));
        while let Some((path, kind)) = pending.pop() {
            (Instant::now() < tally.deadline).then_some(())?;
            if kind == FileKind::Folder {
                let entries = tally.facts.list(&path).into_iter();
                pending.extend(entries.map(|(name, kind)| (paths::attach(&path, &name), kind)));
            } else {
                self.files += 1;
                self.bytes += tally.facts.size(&path).unwrap_or(0);
            }
        }
        Some(())
    }

    pub fn describe(&self, is_complete: bool) -> String {
        let bound = if is_complete { "" } else { "at least " };
        format!(
            "{bound}{}, {}",
            counted(self.files, "file"),
            amount(Resource::Disk, self.bytes)
        )
    }
}

/// A program may delete less than all that its words name, as `find` does.
pub fn deletion(tally: &mut Tally<'_>, words: &[BString], folder: &[u8]) -> Option<()> {
    let operands = words
        .iter()
        .skip(1)
        .filter(|word| !word.is_empty() && !word.starts_with(b"-"));
    let place = |word: &BString| {
        let path = paths::attach(folder, word);
        // A slash at the end leads through a link.
        if word.ends_with(b"/") {
            tally.facts.resolve(&path)
        } else {
            paths::join(b"/", &path)
        }
    };
    let places: Vec<BString> = operands
        .map(place)
        .filter(|path| tally.facts.kind(path).is_some())
        .collect();
    let mut size = Size::default();
    let result = places
        .iter()
        .try_for_each(|top| size.add_tree(tally, top.clone()));
    if places.is_empty() {
        return None;
    }
    let heading = format!("What it names holds {}", size.describe(result.is_some()));
    tally.list(heading, places.iter().map(text::visible).collect());
    result
}

pub fn change(tally: &mut Tally<'_>, path: &[u8], proposal: Option<&Proposal>) {
    let size = tally
        .facts
        .size(path)
        .filter(|_| tally.facts.kind(path) == Some(FileKind::Other));
    // The real content of a file with secrets belongs on no card.
    let proposal = proposal
        .filter(|_| tally.policy.is_granted(path, warden_policy::Access::Read) || size.is_none());
    let Some(Proposal::Text { old, new }) = proposal else {
        if let Some(size) = size {
            tally.say(format!(
                "The file is there, and has {}",
                amount(Resource::Disk, size)
            ));
        }
        if proposal.is_some() {
            tally.say("The new content is too large for a diff, or is not text".into());
        }
        return;
    };
    let present = || {
        tally
            .facts
            .read_up_to(path, Proposal::MAX as u64)
            .map(|content| content.to_str_lossy().into_owned())
    };
    let Some(old) = old
        .clone()
        .or_else(present)
        .or(size.is_none().then(String::new))
    else {
        return tally.say("The file is too large for a diff".into());
    };
    let diff = TextDiff::configure()
        .deadline(tally.deadline)
        .diff_lines(&old, new);
    tally.show_diff(
        &diff
            .unified_diff()
            .context_radius(DIFF_CONTEXT)
            .missing_newline_hint(false)
            .to_string(),
    );
}
