//! Has what one call is about to change saved for undo. Where that fails, the change asks.

use std::io;

use bstr::BString;
use warden_host::Pinned;
use warden_policy::{Area, git, paths};
use warden_undo::{Saver, Tree};

use super::selection::{Change, Saving, Selection, Start};
use super::state::OpenLog;
use crate::files::broker::judge::FileJudge;
use crate::files::outcome::Halt;
use crate::files::place::Place;

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// Nothing of its content.
    Attributes,
    /// It is renamed, with however many others. Its content goes with it.
    Place,
    /// Its content may change.
    Content,
    /// It is emptied.
    Truncation,
    /// The name is removed, or given to something else.
    Name,
}

/// A path that is about to change.
#[derive(Clone, Copy)]
struct Entry<'a> {
    path: &'a [u8],
    /// The folder around it, unless that moves too.
    holder: Option<&'a Pinned>,
    found: Option<&'a Pinned>,
    /// What the path has, or is about to.
    is_folder: bool,
}

impl<'a> Entry<'a> {
    fn of(place: &'a Place, is_folder: bool) -> Self {
        let holder = match &place.entry {
            Some((holder, _)) if !place.is_dots() => Some(holder),
            _ => None,
        };
        Self {
            path: &place.path,
            holder,
            found: place.found.as_ref(),
            is_folder,
        }
    }
}

pub struct Recorder<'a> {
    log: OpenLog<'a>,
    judge: &'a FileJudge<'a>,
}

impl<'a> Recorder<'a> {
    pub fn new(log: OpenLog<'a>, judge: &'a FileJudge<'a>) -> Self {
        Self { log, judge }
    }

    /// The record, which is told of each change after it is made.
    pub fn undo(&mut self) -> &mut Saver {
        &mut self.log.undo
    }

    pub fn open_log(&mut self) -> &mut OpenLog<'a> {
        &mut self.log
    }

    fn tree(&self) -> io::Result<Tree> {
        self.judge.approvals.view.tree()
    }

    /// Consults the run's selection of what to save.
    fn select<T>(&mut self, work: impl FnOnce(&mut Selection, &Start<'_>) -> T) -> T {
        let run = self.judge.approvals.run;
        let start = Start {
            view: self.judge.approvals.view,
            policy: self.judge.policy,
            saver: &self.log.undo,
            own_folders: &run.setup.own_folders,
            time: run.began,
        };
        work(&mut self.log.selection, &start)
    }

    fn change<'p>(&self, path: &'p [u8], found: Option<&'p Pinned>, is_folder: bool) -> Change<'p> {
        Change {
            path,
            found,
            is_folder,
            removes: false,
            caller: self.judge.caller.call.tid,
        }
    }

    /// Whether the file at `path` is the owner's work, and in no build folder.
    pub fn is_saved(&mut self, path: &[u8]) -> bool {
        let change = self.change(path, None, false);
        self.judge.policy.is_work(path)
            && self
                .select(|selection, start| selection.judge_place(start, change))
                .is_saved()
    }

    /// Whether renaming a folder from or to `path` is saved.
    pub fn is_folder_saved(&mut self, path: &[u8]) -> bool {
        let caller = self.judge.caller.call.tid;
        self.select(|selection, start| selection.is_folder_saved(start, path, caller))
    }

    pub fn forget_if_gone(&mut self, path: &[u8]) {
        self.select(|selection, start| selection.forget_if_gone(start, path));
    }

    /// Records the folders from `top` down to `path`, which undo may have to make again.
    fn note_folders(&mut self, top: &[u8], path: &[u8]) -> io::Result<()> {
        let mut tree = self.tree()?;
        for folder in paths::ancestors(path)
            .skip(1)
            .take_while(|folder| paths::is_within(folder, top))
        {
            if !self.log.undo.has_noted_lately(folder) {
                self.log.undo.note(folder, tree.pin(folder)?.as_ref())?;
            }
        }
        Ok(())
    }

    /// A change under one name is a change under all, and the kernel does not say which those are.
    fn note_other_names(&mut self, path: &[u8], file: &Pinned) -> Result<(), Halt> {
        if file.stat.stx_nlink < 2
            || file.kind().is_dir()
            || self.log.undo.has_noted_lately(path)
            || git::git_folder(path).is_some()
        {
            return Ok(());
        }
        let Some(workspace) = &self.judge.policy.context().workspace else {
            return Ok(());
        };
        self.judge.caller.need_to_wait()?;
        let mut tree = self.tree()?;
        for name in self.log.hard_links(workspace, file.stat.stx_ino) {
            if self.is_saved(name)
                && let Some(other) = tree.pin(name)?
                && other.inode() == file.inode()
            {
                let above = paths::join(name, b"..");
                self.log.undo.note(name, Some(&other))?;
                self.log.undo.note(&above, tree.pin(&above)?.as_ref())?;
            }
        }
        Ok(())
    }

    /// Puts what has been noted beyond the reach of a power cut, before `file` changes.
    fn commit(&mut self, file: &Pinned) -> Result<(), Halt> {
        if self.log.undo.commit_waits(file) {
            self.judge.caller.need_to_wait()?;
        }
        Ok(self.log.undo.commit(file)?)
    }

    fn keep(&mut self, file: &Pinned, loss: Loss) -> Result<(), Halt> {
        if loss == Loss::Place {
            return Ok(());
        }
        self.log.undo.note_known_names(file)?;
        self.commit(file)?;
        if loss == Loss::Attributes || !self.log.undo.owes(file) {
            return Ok(());
        }
        let limit = self.judge.policy.undo.size;
        if loss == Loss::Name && self.log.undo.keep_by_linking(file, limit)? {
            return Ok(());
        }
        // A copy waits for the disk, and perhaps for a lease.
        self.judge.caller.need_to_wait()?;
        Ok(self.log.undo.keep_by_copying(file, limit)?)
    }

    /// Lets a change go ahead unsaved, if the owner has said so.
    fn go_unsaved(&mut self, path: &[u8], error: &io::Error) -> Result<(), Halt> {
        self.judge.require(Some(
            self.judge
                .policy
                .object_to_unsaved(path, &error.to_string()),
        ))?;
        self.log.undo.note_unsaved(path);
        Ok(())
    }

    fn note(&mut self, entry: Entry<'_>, loss: Loss) -> Result<(), Halt> {
        let Entry {
            path,
            holder,
            found,
            is_folder,
        } = entry;
        let change = Change {
            removes: loss == Loss::Name,
            ..self.change(path, found, is_folder)
        };
        let unsaved_around = match self.select(|selection, start| selection.admit(start, change)) {
            Saving::Yes { inside } => inside,
            Saving::No(reason) => {
                if let Some(place) = reason.reported_place() {
                    self.log.undo.note_unsaved(place);
                }
                return Ok(());
            }
        };
        if let Some(top) = unsaved_around
            && found.is_some()
            && !self.log.undo.has_noted_lately(path)
        {
            self.note_folders(top, path)?;
        }
        if let Some(holder) = holder
            && let Some(above) = paths::ancestors(path).nth(1)
            && above != b"/"
        {
            self.log.undo.note(above, Some(holder))?;
        }
        if let Some(file) = found {
            self.note_other_names(path, file)?;
        }
        self.log.undo.note(path, found)?;
        if let Some(file) = found
            && matches!(loss, Loss::Name | Loss::Truncation)
        {
            self.log.undo.adopt_if_edited(path, file)?;
        }
        self.log.wake_watcher();
        Ok(())
    }

    fn save_entry(&mut self, entry: Entry<'_>, loss: Loss) -> Result<(), Halt> {
        let saved = self.note(entry, loss).and_then(|()| match entry.found {
            // Even where the path is not saved: it may be a saved file under another name.
            Some(file) => self.keep(file, loss),
            None => Ok(()),
        });
        let Err(Halt::Failed(error)) = saved else {
            return saved;
        };
        self.go_unsaved(entry.path, &error)?;
        if let Some(file) = entry.found {
            self.log.undo.forgo(file);
        }
        Ok(())
    }

    pub fn save(&mut self, place: &Place, loss: Loss) -> Result<(), Halt> {
        if matches!(loss, Loss::Content | Loss::Truncation) {
            let change = self.change(&place.path, place.found.as_ref(), false);
            self.select(|selection, start| selection.note_write(start, change));
        }
        match &place.found {
            Some(file) if place.is_deleted => self.keep(file, loss),
            _ => self.save_entry(Entry::of(place, place.is_folder()), loss),
        }
    }

    /// Notes that nothing has the name of `place`, which a folder or something else is about to get.
    pub fn save_vacancy(&mut self, place: &Place, is_folder: bool) -> Result<(), Halt> {
        // A folder on the way to a toolchain's cache is no more the owner's work than that is.
        let policy = self.judge.policy;
        if is_folder
            && !policy.is_in_project(&place.path)
            && policy.leads_to_grant(&place.path, warden_policy::Access::Write)
        {
            return Ok(());
        }
        self.save_entry(Entry::of(place, is_folder), Loss::Name)
    }

    /// Saves a file whose number of names or whose times are about to change, unless it is in a cache. pnpm and uv
    /// link thousands of cached files into each project, and Go marks what it uses by its time.
    pub fn save_unless_cached(&mut self, place: &Place) -> Result<(), Halt> {
        if self.judge.policy.area(&place.path) == Area::Cache {
            return Ok(());
        }
        self.save(place, Loss::Attributes)
    }

    /// Saves what has this name, and then has `act` remove or replace it.
    pub fn displace(
        &mut self,
        place: &Place,
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Halt> {
        self.save(place, Loss::Name)?;
        if let Err(error) = act() {
            if let Some(file) = &place.found {
                let _ = self.log.undo.detach(file.inode());
            }
            return Err(error.into());
        }
        self.forget_if_gone(&place.path);
        Ok(())
    }

    /// The run tries to rename `from`, whatever comes of it.
    pub fn note_rename(&mut self, from: &Place, to: &Place) {
        let [from, to] =
            [from, to].map(|end| self.change(&end.path, end.found.as_ref(), from.is_folder()));
        self.select(|selection, start| selection.note_rename(start, from, to));
    }

    /// Notes both ends of one path's move. Returns whether its file leaves the owner's saved work.
    fn note_move(&mut self, old: Entry<'_>, new: Entry<'_>) -> Result<bool, Halt> {
        let Some(file) = old.found else {
            return Ok(false);
        };
        self.save_entry(old, Loss::Place)?;
        self.select(|selection, start| selection.note_arrival(start, old.path, new.path));
        self.save_entry(new, Loss::Place)?;
        let stays_saved = self.log.undo.has_noted(new.path) && self.judge.policy.is_work(new.path);
        Ok(self.log.undo.owes(file) && !stays_saved)
    }

    /// Saves a rename. `beneath` are the paths under `from`, each from its slash on. Only what leaves the owner's saved
    /// work is copied: undo finds the rest where it went.
    pub fn save_move(&mut self, from: &Place, to: &Place, beneath: &[BString]) -> Result<(), Halt> {
        let mut leaving = Vec::new();
        if self.note_move(
            Entry::of(from, from.is_folder()),
            Entry::of(to, from.is_folder()),
        )? {
            leaving.push(from.path.clone());
        }
        if !beneath.is_empty() {
            let mut sources = self.tree()?;
            let mut targets = self.tree()?;
            for relative in beneath {
                let [old, new] = [from, to].map(|end| [end.path.as_slice(), relative].concat());
                let source = sources.pin(&old)?;
                let target = targets.pin(&new)?;
                let is_folder = source.as_ref().is_some_and(|file| file.kind().is_dir());
                let entry = |path, found| Entry {
                    path,
                    holder: None,
                    found,
                    is_folder,
                };
                if self.note_move(entry(&old, source.as_ref()), entry(&new, target.as_ref()))? {
                    leaving.push(old.into());
                }
            }
        }
        match self.keep_moved(from, &leaving) {
            Err(Halt::Failed(error)) => self.go_unsaved(&from.path, &error),
            result => result,
        }
    }

    fn keep_moved(&mut self, from: &Place, leaving: &[BString]) -> Result<(), Halt> {
        self.commit(from.file()?)?;
        if leaving.is_empty() {
            return Ok(());
        }
        self.judge.caller.need_to_wait()?;
        let mut tree = self.tree()?;
        Ok(self
            .log
            .undo
            .keep_all_by_copying(leaving, &mut tree, self.judge.policy.undo.size)?)
    }
}
