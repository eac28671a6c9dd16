//! `warden diff`: what a run changed, as a patch.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;
use clap::ColorChoice;
use rustix::fs::OFlags;
use serde_json::json;
use similar::{ChangeTag, TextDiff};
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_client::terminal::card::{self, Style};
use warden_policy::git::git_folder;
use warden_policy::{Access, Category};
use warden_protocol::text;
use warden_protocol::text::name_of;
use warden_undo::{Effect, Kind, Outcome, Record, State, Tree};

use super::changes::Chosen;
use crate::cli::Diff;

/// A larger file's content is not shown.
const MAX_SHOWN: u64 = 4 << 20;
/// After this long, a less tidy patch is given.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Content as text, or why it is not shown.
fn content(
    state: Option<&State>,
    open: impl FnOnce() -> io::Result<Option<File>>,
) -> Result<Vec<u8>, String> {
    match state.map(|state| &state.kind) {
        Some(Kind::File(size)) if *size > MAX_SHOWN => {
            Err(format!("too large to show: {size} bytes"))
        }
        Some(Kind::File(size)) => {
            let mut bytes = Vec::new();
            let unreadable = |error| format!("cannot be read: {error}");
            open()
                .map_err(unreadable)?
                .ok_or("its content was not saved")?
                .take(MAX_SHOWN)
                .read_to_end(&mut bytes)
                .map_err(unreadable)?;
            if bytes.contains(&0) {
                Err(format!("binary, {size} bytes"))
            } else {
                Ok(bytes)
            }
        }
        Some(Kind::Link(target)) => Ok([b"-> ", target.0.as_slice(), b"\n"].concat()),
        _ => Ok(Vec::new()),
    }
}

fn hunks(old: &[u8], new: &[u8], style: Style) -> String {
    let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old, &new);
    let mut patch = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        let _ = writeln!(
            patch,
            "{}",
            style.paint(card::CYAN, &hunk.header().to_string())
        );
        for change in hunk.iter_changes() {
            let line = change.value().strip_suffix(b"\n");
            let shown: Vec<_> = line
                .unwrap_or(change.value())
                .split_str("\t")
                .map(text::visible)
                .collect();
            let _ = match (change.tag(), shown.join("\t")) {
                (ChangeTag::Equal, shown) => writeln!(patch, " {shown}"),
                (ChangeTag::Delete, shown) => {
                    writeln!(patch, "{}", style.paint(card::RED, &format!("-{shown}")))
                }
                (ChangeTag::Insert, shown) => {
                    writeln!(patch, "{}", style.paint(card::GREEN, &format!("+{shown}")))
                }
            };
            patch.extend(line.is_none().then_some("\\ No newline at end of file\n"));
        }
    }
    patch
}

struct Change<'a> {
    outcome: &'a Outcome,
    before: Option<&'a State>,
    name: String,
    is_edited: bool,
    is_undone: bool,
    /// Its content is shown only if it was asked for by name.
    is_secret: bool,
}

impl Change<'_> {
    fn heading(&self) -> String {
        let after = self.outcome.after.as_ref();
        let effect = self.outcome.effect;
        let modes = self
            .before
            .zip(after)
            .filter(|(old, new)| old.mode != new.mode);
        let remarks = [
            after
                .or(self.before)
                .filter(|state| state.is_folder())
                .map(|_| "/".to_owned()),
            modes.map(|(old, new)| format!(" (mode {:o} → {:o})", old.mode, new.mode)),
            self.is_edited.then(|| " (edited outside the run)".into()),
            self.is_undone.then(|| " (undone)".into()),
        ];
        format!(
            "{:10} {}{}",
            name_of(&effect),
            self.name,
            remarks.into_iter().flatten().collect::<String>()
        )
    }

    fn patch(&self, record: &Record, tree: &mut Tree, style: Style) -> String {
        let path = self.outcome.path();
        let after = self.outcome.after.as_ref();
        let mut open = || {
            tree.pin(path)?
                .filter(|file| file.kind().is_file())
                .map(|file| file.open(OFlags::RDONLY))
                .transpose()
        };
        let sides = || {
            Ok((
                content(self.before, || match self.before {
                    Some(old) => record.content(old),
                    None => Ok(None),
                })?,
                content(after, &mut open)?,
            ))
        };
        let label = |side: &str, state: Option<&State>| {
            state.map_or("/dev/null".into(), |_| {
                format!("{side}/{}", self.name.trim_start_matches('/'))
            })
        };
        match (self.outcome.effect != Effect::Attributes).then(sides) {
            Some(_) if self.is_secret => {
                format!(
                    "{:10} it may hold secrets; name it to see its content\n",
                    ""
                )
            }
            Some(Ok((old, new))) if old != new => format!(
                "--- {}\n+++ {}\n{}",
                label("a", self.before),
                label("b", after),
                hunks(&old, &new, style)
            ),
            Some(Err::<_, String>(why)) => format!("{:10} {why}\n", ""),
            _ => String::new(),
        }
    }
}

pub fn diff(
    Diff {
        scope,
        stat,
        color,
        output,
    }: Diff,
) -> Result<u8> {
    let chosen = Chosen::new(&scope)?;
    let outcomes = chosen
        .record
        .as_ref()
        .map(|record| record.outcomes(chosen.store.is_in_use(&chosen.id)))
        .transpose()?
        .unwrap_or_default();
    let policy = Project::here()
        .and_then(|mut project| {
            project
                .layers(None)
                .and_then(|layers| project.compile(&layers.sources))
        })
        .ok();
    let mut tree = Tree::new()?;
    let mut changes = Vec::new();
    let mut of_git = Vec::new();
    for (record, outcome) in chosen
        .record
        .iter()
        .flat_map(|record| outcomes.iter().map(move |outcome| (record, outcome)))
    {
        let path = outcome.path();
        if !record.is_notable(outcome) || !chosen.includes(path) {
            continue;
        }
        let found = tree.pin(path).unwrap_or_default();
        let stands = outcome.stands(found.as_ref()).unwrap_or(false);
        let is_undone = !stands && record.is_as_before(path, found.as_ref()).unwrap_or(false);
        let is_secret = !chosen.only.contains(path)
            && policy
                .as_ref()
                .is_some_and(|policy| policy.file(path, Access::Read).category == Category::Secret);
        let change = Change {
            outcome,
            before: record.before(path),
            name: chosen.shown(path),
            is_edited: !stands && !is_undone,
            is_undone,
            is_secret,
        };
        // Git's hooks and settings are shown like any file. Its bookkeeping is summed up.
        let steers = change.name.ends_with("/config") || change.name.contains("/hooks/");
        let is_new_repository = |folder: &[u8]| {
            outcomes
                .binary_search_by(|other| other.path().as_slice().cmp(folder))
                .is_ok_and(|at| outcomes[at].effect == Effect::Created)
        };
        match git_folder(path).filter(|folder| {
            folder != path && chosen.only.is_empty() && (!steers || is_new_repository(folder))
        }) {
            Some(_) => of_git.push(change),
            None => changes.push(change),
        }
    }

    let has_colour = match color {
        ColorChoice::Auto => io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
        choice => choice == ColorChoice::Always,
    };
    let style = Style {
        colour: has_colour && !output.json,
        ..Style::PLAIN
    };
    let mut patch = |change: &Change<'_>| match &chosen.record {
        Some(record) if !stat => Some(change.patch(record, &mut tree, style)),
        _ => None,
    };
    if output.json {
        let entry = |change: &Change<'_>, patch| json!({ "path": change.name, "change": change.outcome.effect, "editedSince": change.is_edited, "patch": patch });
        let changes: Vec<_> = changes
            .iter()
            .map(|change| entry(change, patch(change)))
            .collect();
        let of_git: Vec<_> = of_git.iter().map(|change| entry(change, None)).collect();
        print_json(
            &json!({ "run": chosen.id, "changes": changes, "git": of_git, "unsaved": chosen.unsaved() }),
        )?;
        return Ok(0);
    }
    for change in &changes {
        print(format_args!(
            "{}{}",
            style.paint(card::BOLD, &change.heading()),
            patch(change)
                .map(|patch| format!("\n{patch}"))
                .unwrap_or_default()
        ))?;
    }
    if !of_git.is_empty() {
        let telling = of_git.iter().filter(|change| {
            !change.name.contains("/logs/")
                && ["/refs/", "/index", "/HEAD", "/packed-refs"]
                    .iter()
                    .any(|part| change.name.contains(part))
        });
        let names: String = telling
            .take(10)
            .map(|change| format!("\n  {}", change.heading()))
            .collect();
        print(format_args!(
            "{}{names}",
            style.paint(
                card::BOLD,
                &format!(
                    "Git's own state, in {}:",
                    text::counted(of_git.len(), "file")
                )
            )
        ))?;
    }
    if let Some(note) = chosen.unsaved_note() {
        print(style.paint(card::YELLOW, &note))?;
    }
    if changes.is_empty() && of_git.is_empty() {
        say(chosen.nothing());
    }
    Ok(0)
}
