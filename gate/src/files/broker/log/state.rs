//! The run's undo record, and what is known of which paths belong in it.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::Thread;

use anyhow::Result;
use bstr::BString;
use jiff::Timestamp;
use warden_host::as_path;
use warden_undo::{Header, Saver, Store};

use super::retention::Retention;
use super::selection::Selection;
use crate::files::view::View;
use crate::run::Run;
use crate::support::lock;

pub struct ChangeLog {
    pub retention: Retention,
    view: &'static View,
    undo: Mutex<Saver>,
    selection: Mutex<Selection>,
    /// The names of each file that has several in the workspace, by its inode's number.
    hard_links: OnceLock<HashMap<u64, Vec<BString>>>,
    watcher: OnceLock<Thread>,
}

/// The log, for whoever has the turn to change files.
pub struct OpenLog<'a> {
    pub undo: MutexGuard<'a, Saver>,
    pub(super) selection: MutexGuard<'a, Selection>,
    log: &'a ChangeLog,
}

impl ChangeLog {
    pub fn new(run: &Run, view: &'static View) -> Result<Self> {
        let store = Store::new(as_path(&run.setup.state));
        let began = Timestamp::new(run.began.0, run.began.1 as i32)?;
        let header = Header::new(&run.id, run.setup.context.workspace.as_ref(), began, None);
        let undo =
            Saver::new(store.clone(), header)?.watching(view.root.as_fd().try_clone_to_owned()?)?;
        Ok(Self {
            retention: Retention::new(&run.id, store),
            view,
            undo: undo.into(),
            selection: Mutex::default(),
            hard_links: OnceLock::new(),
            watcher: OnceLock::new(),
        })
    }

    pub fn open(&self) -> OpenLog<'_> {
        OpenLog {
            undo: lock(&self.undo),
            selection: lock(&self.selection),
            log: self,
        }
    }

    pub fn set_watcher(&self, watcher: Thread) {
        let _ = self.watcher.set(watcher);
    }

    /// Says that the run may be about to write a file.
    pub fn wake_watcher(&self) {
        if let Some(watcher) = self.watcher.get() {
            watcher.unpark();
        }
    }
}

impl<'a> OpenLog<'a> {
    pub fn wake_watcher(&self) {
        self.log.wake_watcher();
    }

    /// The names that the file with this inode number had in the workspace, when that was first searched.
    pub(super) fn hard_links(&self, workspace: &[u8], number: u64) -> &'a [BString] {
        let all = self.log.hard_links.get_or_init(|| {
            let entries = self
                .log
                .view
                .tree()
                .and_then(|mut tree| tree.beneath(workspace));
            let mut names: HashMap<u64, Vec<BString>> = HashMap::new();
            for (relative, number) in entries.unwrap_or_default() {
                names
                    .entry(number)
                    .or_default()
                    .push([workspace, &relative].concat().into());
            }
            names.retain(|_, names| names.len() > 1);
            names
        });
        all.get(&number).map_or(&[], Vec::as_slice)
    }

    /// Saves what is at `path`, which the gate is about to replace for a reason of its own.
    pub fn save_for_gate(&mut self, path: &[u8], limit: u64) -> io::Result<()> {
        let earlier = self.log.view.tree()?.pin(path)?;
        self.undo.note(path, earlier.as_ref())?;
        if let Some(earlier) = earlier
            && self.undo.owes(&earlier)
        {
            self.undo.commit(&earlier)?;
            self.undo.keep_by_copying(&earlier, limit)?;
        }
        Ok(())
    }

    /// Nothing is saved of this new file, as if the run had made it in a scratch folder.
    pub fn adopt(&mut self, path: &[u8]) {
        self.selection.adopt(path);
    }

    /// Completes the record.
    pub fn seal(&mut self) -> io::Result<()> {
        self.undo.seal(&mut self.log.view.tree()?)
    }
}
