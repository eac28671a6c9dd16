//! What a record has changed, with patches.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use similar::TextDiff;
use warden_policy::git::git_folder;
use warden_policy::paths;
use warden_protocol::{Changes, Effect, FileChange, text};

use crate::outcome::Outcome;
use crate::record::Record;
use crate::stamp;
use crate::state::{self, Kind, State};
use crate::tree::Tree;

/// A larger file's content is not shown.
const MAX_SHOWN: u64 = 4 << 20;
/// After this long, a less tidy patch is given.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a secret's content is withheld from its owner.
pub const SECRET: &str = "it may hold secrets; name it to see its content";

pub struct DiffOptions<'a> {
    /// The paths to keep to, if any.
    pub only: &'a [BString],
    /// How many bytes of patches to give. With none, no content is read.
    pub patch_budget: Option<usize>,
    /// Why a file's content is not to be shown, if it is not.
    pub withheld: &'a dyn Fn(&BString) -> Option<&'static str>,
    /// Whether a gate is still writing the record.
    pub is_live: bool,
}

/// One side of a patch: what a path had, if anything, and how to get at the content of that.
pub type Side<'a> = (
    Option<&'a State>,
    &'a mut dyn FnMut(&State) -> io::Result<Option<File>>,
);

/// Content as text, or why it is not shown.
fn content((state, open): Side<'_>) -> Result<Vec<u8>, String> {
    let Some(state) = state else {
        return Ok(Vec::new());
    };
    match &state.kind {
        Kind::File(size) if *size > MAX_SHOWN => Err(format!("too large to show: {size} bytes")),
        Kind::File(size) => {
            let unreadable = |error| format!("cannot be read: {error}");
            let file = open(state)
                .map_err(unreadable)?
                .ok_or("its content was not saved")?;
            let mut bytes = Vec::new();
            file.take(MAX_SHOWN)
                .read_to_end(&mut bytes)
                .map_err(unreadable)?;
            if bytes.contains(&0) {
                return Err(format!("binary, {size} bytes"));
            }
            Ok(bytes)
        }
        Kind::Link(target) => Ok([b"-> ", target.0.as_slice(), b"\n"].concat()),
        _ => Ok(Vec::new()),
    }
}

fn hunks(old: &[u8], new: &[u8]) -> String {
    let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old, &new);
    let mut patch = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        let _ = writeln!(patch, "{}", hunk.header());
        for change in hunk.iter_changes() {
            let line = change.value().strip_suffix(b"\n");
            let pieces = line.unwrap_or(change.value()).split_str("\t");
            let shown: Vec<_> = pieces.map(text::visible).collect();
            let _ = writeln!(patch, "{}{}", change.tag(), shown.join("\t"));
            if line.is_none() {
                patch.push_str("\\ No newline at end of file\n");
            }
        }
    }
    patch
}

/// What stands in the place of a patch.
pub fn remark(why: &str) -> String {
    format!("{:10} {why}\n", "")
}

/// The patch of the path that is shown as `name`, or why there is none.
pub fn patch(name: &str, before: Side<'_>, after: Side<'_>) -> Result<String, String> {
    let label = |side: &str, state: Option<&State>| match state {
        Some(_) => format!("{side}/{}", name.trim_start_matches('/')),
        None => "/dev/null".into(),
    };
    let names = format!(
        "--- {}\n+++ {}\n",
        label("a", before.0),
        label("b", after.0)
    );
    let (old, new) = (content(before)?, content(after)?);
    if old == new {
        return Ok(String::new());
    }
    Ok(names + &hunks(&old, &new))
}

impl Record {
    fn patch(&self, outcome: &Outcome, tree: &mut Tree) -> Result<String, String> {
        let path = outcome.path();
        let mut open_present = |_: &State| {
            let file = tree.pin(path)?.filter(|file| file.kind().is_file());
            file.as_ref().map(state::read).transpose()
        };
        patch(
            &self.shown(path),
            (self.before(path), &mut |state| self.content(state)),
            (outcome.after.as_ref(), &mut open_present),
        )
    }

    fn change(&self, outcome: &Outcome, tree: &mut Tree, is_live: bool) -> FileChange {
        let path = outcome.path();
        let before = self.before(path);
        let after = outcome.after.as_ref();
        let found = tree.pin(path).unwrap_or_default();
        let stands = outcome.stands(found.as_ref()).unwrap_or(false);
        let is_undone = !stands && self.is_as_before(path, found.as_ref()).unwrap_or(false);
        // A live run goes on writing after its log has been read.
        let is_past_log = is_live
            && !self.doubts.contains_key(path)
            && found
                .as_ref()
                .is_some_and(|file| stamp::time(file.stat.stx_ctime) >= self.read_at);
        FileChange {
            path: self.shown(path),
            change: outcome.effect,
            is_edited: !stands && !is_undone && !is_past_log,
            is_undone,
            is_folder: after.or(before).is_some_and(State::is_folder),
            modes: before
                .zip(after)
                .map(|(old, new)| (old.mode, new.mode))
                .filter(|(old, new)| old != new),
            patch: None,
            apart: None,
        }
    }

    pub fn diff(&self, options: &DiffOptions<'_>) -> io::Result<Changes> {
        let outcomes = self.outcomes(options.is_live)?;
        let is_new = |folder: &[u8]| {
            let found = outcomes.binary_search_by(|other| other.path().as_slice().cmp(folder));
            found.is_ok_and(|at| outcomes[at].effect == Effect::Created)
        };
        // Git's hooks and settings are shown like any file.
        let is_bookkeeping = |path: &BString| {
            let steers = path.ends_with(b"/config") || path.contains_str("/hooks/");
            options.only.is_empty()
                && git_folder(path)
                    .is_some_and(|folder| folder != path && (!steers || is_new(folder)))
        };
        let mut tree = self.tree()?;
        let mut budget = options.patch_budget;
        let mut all = Changes {
            unsaved: self.unsaved_places(options.only),
            ..Changes::default()
        };
        for outcome in &outcomes {
            let path = outcome.path();
            let is_chosen = options.only.is_empty()
                || options
                    .only
                    .iter()
                    .any(|place| paths::is_within(path, place));
            if !is_chosen || !self.is_notable(outcome) {
                continue;
            }
            let mut change = self.change(outcome, &mut tree, options.is_live);
            if is_bookkeeping(path) {
                all.git.push(change);
                continue;
            }
            if let Some(budget) = &mut budget {
                let patch = match (options.withheld)(path) {
                    _ if outcome.effect == Effect::Attributes => String::new(),
                    Some(why) => remark(why),
                    None if *budget == 0 => {
                        remark("there is too much to show; name it to see its content")
                    }
                    None => self
                        .patch(outcome, &mut tree)
                        .unwrap_or_else(|why| remark(&why)),
                };
                *budget = budget.saturating_sub(patch.len());
                change.patch = Some(patch);
            }
            all.changes.push(change);
        }
        Ok(all)
    }
}
