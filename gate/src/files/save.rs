//! Has what is about to change saved for undo. Where that fails, the change asks.

use std::collections::HashMap;
use std::io;

use bstr::BString;
use rustix::fs::FileType;
use warden_host::Pinned;
use warden_policy::{Access, Verdict, category, paths};
use warden_protocol::{Decision, Kind, Risk, text};
use warden_undo::Saver;

use super::passes::Objection;
use super::resolve::Place;
use super::selection::{Change, Saving, Selection, Start};
use super::{Halt, Job};

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// Nothing of its content.
    Attributes,
    /// It is renamed, with however many others. Its content goes with it.
    Place,
    /// Its content may change.
    Content,
    /// The name is removed, or given to something else.
    Name,
}

impl Job<'_> {
    /// Consults the run's selection of what to save.
    pub(super) fn select<T>(
        &self,
        saver: &Saver,
        work: impl FnOnce(&mut Selection, &Start<'_>) -> T,
    ) -> T {
        let start = Start {
            root: &self.files.root,
            policy: &self.policy,
            saver,
            own_folders: &self.gate.setup.own_folders,
            time: self.files.began,
        };
        work(&mut crate::lock(&self.files.selection), &start)
    }

    pub(super) fn change<'p>(
        &self,
        path: &'p [u8],
        found: Option<&'p Pinned>,
        is_folder: bool,
    ) -> Change<'p> {
        Change {
            path,
            found,
            is_folder,
            removes: false,
            caller: self.call.tid,
        }
    }

    /// Whether `path` is the owner's work, and in no build folder.
    pub(super) fn is_saved(&self, saver: &Saver, path: &[u8], is_folder: bool) -> bool {
        let change = self.change(path, None, is_folder);
        self.policy.is_work(path)
            && self
                .select(saver, |selection, start| {
                    selection.judge_place(start, change)
                })
                .is_saved()
    }

    /// Records the folders from `top` down to `path`, which undo may have to make again.
    fn note_way(&self, saver: &mut Saver, top: &[u8], path: &[u8]) -> io::Result<()> {
        let mut tree = self.files.tree()?;
        for folder in paths::ancestors(path)
            .skip(1)
            .take_while(|folder| paths::is_within(folder, top))
        {
            if !saver.has_noted(folder) {
                saver.note(folder, tree.pin(folder)?.as_ref())?;
            }
        }
        Ok(())
    }

    /// A change under one name is a change under all, and the kernel does not say which those are.
    fn note_twins(&self, saver: &mut Saver, path: &[u8], file: &Pinned) -> Result<(), Halt> {
        let has_twins =
            file.stat.stx_nlink > 1 && file.kind() != FileType::Directory && !saver.has_noted(path);
        let Some(top) = self
            .policy
            .context()
            .workspace
            .as_ref()
            .filter(|_| has_twins && warden_undo::git_folder(path).is_none())
        else {
            return Ok(());
        };
        self.slowly()?;
        let mut tree = self.files.tree()?;
        let twins = self.files.twins.get_or_init(|| {
            let mut names: HashMap<u64, Vec<BString>> = HashMap::new();
            for (way, number) in tree.beneath(top).unwrap_or_default() {
                names
                    .entry(number)
                    .or_default()
                    .push([top.as_slice(), &way].concat().into());
            }
            names
                .into_iter()
                .filter(|(_, names)| names.len() > 1)
                .collect()
        });
        for name in twins.get(&file.stat.stx_ino).into_iter().flatten() {
            if self.is_saved(saver, name, false)
                && let Some(twin) = tree.pin(name)?.filter(|twin| twin.inode() == file.inode())
            {
                let above = paths::join(name, b"..");
                saver.note(name, Some(&twin))?;
                saver.note(&above, tree.pin(&above)?.as_ref())?;
            }
        }
        Ok(())
    }

    /// Puts what has been noted beyond the reach of a power cut, before `file` changes.
    pub(super) fn commit(&self, saver: &mut Saver, file: &Pinned) -> Result<(), Halt> {
        if saver.commit_waits(file) {
            self.slowly()?;
        }
        Ok(saver.commit(file)?)
    }

    fn keep(&self, saver: &mut Saver, file: &Pinned, loss: Loss) -> Result<(), Halt> {
        if loss == Loss::Place {
            return Ok(());
        }
        self.commit(saver, file)?;
        let limit = self.policy.undo.size;
        if loss == Loss::Attributes || !saver.owes(file) {
            return Ok(());
        }
        if loss == Loss::Name && saver.keep_by_linking(file, limit)? {
            return Ok(());
        }
        // A copy waits for the disk, and perhaps for a lease.
        self.slowly()?;
        Ok(saver.keep_by_copying(file, limit)?)
    }

    /// Lets a change go ahead unsaved, if the owner has said so.
    pub(super) fn go_unsaved(
        &self,
        saver: &mut Saver,
        path: &[u8],
        error: &io::Error,
    ) -> Result<(), Halt> {
        let reason = format!(
            "it cannot be saved for undo: {}",
            text::visible(error.to_string())
        );
        let verdict = Verdict::new(
            Decision::Ask,
            Kind::File,
            format!("changing {}", text::visible(path)),
            reason,
        );
        let verdict = Verdict {
            category: category::UNSAVED.into(),
            risk: Risk::High,
            rule: "[undo]".into(),
            ..verdict
        };
        self.require(Objection::new(b"/", Access::Write, true, verdict))?;
        saver.note_unsaved(path);
        Ok(())
    }

    /// `is_folder` says what the path has, or is about to.
    pub(super) fn save_file(
        &self,
        saver: &mut Saver,
        path: &[u8],
        holder: Option<&Pinned>,
        found: Option<&Pinned>,
        is_folder: bool,
        loss: Loss,
    ) -> Result<(), Halt> {
        let change = Change {
            removes: loss == Loss::Name,
            ..self.change(path, found, is_folder)
        };
        let mut attempt = || {
            match self.select(saver, |selection, start| selection.admit(start, change)) {
                Saving::Yes { inside } => {
                    if let Some(top) = inside
                        && found.is_some()
                        && !saver.has_noted(path)
                    {
                        self.note_way(saver, top, path)?;
                    }
                    let above = paths::ancestors(path).nth(1).filter(|above| *above != b"/");
                    if let (Some(holder), Some(above)) = (holder, above) {
                        saver.note(above, Some(holder))?;
                    }
                    found
                        .iter()
                        .try_for_each(|file| self.note_twins(saver, path, file))?;
                    saver.note(path, found)?;
                    self.files.rouse_watcher();
                }
                Saving::No(reason) => {
                    if let Some(place) = reason.reported_place() {
                        saver.note_unsaved(place);
                    }
                }
            }
            // Even here: it may be a saved file under another name.
            found.map_or(Ok(()), |file| self.keep(saver, file, loss))
        };
        match attempt() {
            Err(Halt::Failed(error)) => self
                .go_unsaved(saver, path, &error)
                .map(|()| found.iter().for_each(|file| saver.forgo(file))),
            result => result,
        }
    }

    pub(super) fn save(&self, saver: &mut Saver, place: &Place, loss: Loss) -> Result<(), Halt> {
        let (holder, found) = (
            place
                .entry
                .as_ref()
                .map(|(holder, _)| holder)
                .filter(|_| !place.is_dots()),
            place.found.as_ref(),
        );
        if loss == Loss::Content {
            self.select(saver, |selection, start| {
                selection.note_write(start, self.change(&place.path, found, false))
            });
        }
        match place.is_deleted {
            true => found.map_or(Ok(()), |file| self.keep(saver, file, loss)),
            false => self.save_file(
                saver,
                &place.path,
                holder,
                found,
                found.is_some_and(|file| file.kind() == FileType::Directory),
                loss,
            ),
        }
    }

    /// Saves what has this name, and then has `change` remove or replace it.
    pub(super) fn displace(
        &self,
        saver: &mut Saver,
        place: &Place,
        change: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Halt> {
        self.save(saver, place, Loss::Name)?;
        change().inspect_err(|_| {
            place
                .found
                .iter()
                .for_each(|file| _ = saver.detach(file.inode()))
        })?;
        self.select(saver, |selection, start| {
            selection.forget_if_gone(start, &place.path)
        });
        if place
            .found
            .as_ref()
            .is_some_and(|file| file.kind() == FileType::Directory)
        {
            self.leave_floor(&place.path);
        }
        Ok(())
    }

    /// The floor holds folders, not names: what comes to have this name is no longer in it.
    pub(super) fn leave_floor(&self, path: &[u8]) {
        crate::lock(&self.files.readable).retain(|folder| !paths::is_within(folder, path));
    }
}
