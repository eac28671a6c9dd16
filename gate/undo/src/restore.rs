//! Carries out a plan, and checks the result. Each path is saved before it is changed, and each step can be repeated.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;

use bstr::{BStr, BString};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use warden_host::{Inode, Pinned, bytes_of};
use warden_policy::git;
use warden_policy::paths;
use warden_protocol::Effect;

use crate::copies::Copies;
use crate::plan::{Plan, Step};
use crate::record::Record;
use crate::saver::Saver;
use crate::scan::Identity;
use crate::stamp;
use crate::state::{self, Bytes, Kind, State};
use crate::tree::{Tree, split};
use crate::{builds, content};

/// A file is made under this name, and then renamed into place.
const DRAFT: &[u8] = b".warden-undo-draft";

struct Restorer<'a> {
    record: &'a Record,
    plan: &'a Plan,
    saver: &'a mut Saver,
    tree: Tree,
    shared: HashMap<Inode, BString>,
    /// The files whose content the undo has written where they are, so that all their names differ from the plan.
    rewritten: HashSet<Inode>,
    failures: Vec<(BString, io::Error)>,
}

impl<'a> Restorer<'a> {
    fn attempt(&mut self, step: &Step, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Err(error) = work(self) {
            self.failures.push((step.path.clone(), error));
        }
        self.saver.show_progress();
    }

    /// What is at the step's path, unless someone has changed that since the plan was made.
    fn pin_as_planned(&mut self, step: &Step) -> io::Result<Option<Pinned>> {
        let found = self.tree.pin(&step.path)?;
        let is_changed = found.as_ref().is_some_and(|file| {
            file.kind() != FileType::Directory
                && !self.rewritten.contains(&file.inode())
                && !step.seen.as_ref().is_some_and(|seen| seen.fits(file))
        });
        if is_changed {
            Err(io::Error::other("it was changed while the undo went on"))
        } else {
            Ok(found)
        }
    }

    /// Saves what is there, and then has `change` replace or remove it.
    fn replace(
        &mut self,
        found: Option<&Pinned>,
        change: impl FnOnce() -> Result<(), Errno>,
    ) -> io::Result<()> {
        if let Some(file) = found
            && self.saver.owes(file)
            && !self.saver.keep_by_linking(file, u64::MAX)?
        {
            self.saver.keep_by_copying(file, u64::MAX)?;
        }
        let result = change();
        if let (Err(_), Some(file)) = (result, found) {
            let _ = self.saver.detach(file.inode());
        }
        Ok(result?)
    }

    /// The folder that is to hold `path`. The plan does not make one that someone else made, and the run removed.
    fn make_holder(&mut self, path: &[u8]) -> io::Result<std::rc::Rc<Pinned>> {
        let folder = split(path).0;
        if !folder.is_empty() && self.tree.pin(folder)?.is_none() {
            let above = self.make_holder(folder)?;
            self.saver.note(folder, None)?;
            let gets_its_mode = self
                .plan
                .step(folder)
                .is_some_and(|step| step.wanted.is_some());
            let mode = if gets_its_mode {
                Mode::RWXU
            } else {
                Mode::RWXU | Mode::RWXG | Mode::RWXO
            };
            fs::mkdirat(&*above, split(folder).1, mode)?;
            self.saver.made(folder, &above, split(folder).1);
        }
        self.tree.holder(path)
    }

    /// Whether nothing has this path, and nothing but folders is on the way to it.
    fn is_vacant(&mut self, path: &[u8]) -> io::Result<bool> {
        for place in paths::ancestors(path).take_while(|place| *place != b"/") {
            if let Some(found) = self.tree.pin(place)? {
                return Ok(place != path && found.kind() == FileType::Directory);
            }
        }
        Ok(true)
    }

    /// The steps that can be done by renaming a file back, each with the step that would remove it from where it is.
    fn find_renames(&mut self) -> io::Result<Vec<(&'a Step, &'a Step)>> {
        let mut renames = Vec::new();
        let mut taken = HashSet::new();
        for step in &self.plan.steps {
            let (Some(wanted), Some(source)) = (&step.wanted, &step.source) else {
                continue;
            };
            let Some(source) = self
                .plan
                .step(source)
                .filter(|source| source.changes_content())
            else {
                continue;
            };
            // Other names of the file may need a copy of it.
            let is_alone = wanted.links == 1
                && source
                    .seen
                    .as_ref()
                    .is_some_and(|seen| seen.inode.is_like(wanted.inode));
            if is_alone && self.is_vacant(&step.path)? && taken.insert(&source.path) {
                renames.push((step, source));
            }
        }
        Ok(renames)
    }

    /// Copies into the run's record each renamed file that is needed, and that cannot be renamed back.
    fn copy_renamed(&mut self, renames: &[(&Step, &Step)]) -> io::Result<()> {
        let wanted_inode = |step: &Step| step.wanted.as_ref().map(|wanted| wanted.inode);
        let mut done: HashSet<Inode> = renames
            .iter()
            .filter_map(|(step, _)| wanted_inode(step))
            .collect();
        let needed = self
            .plan
            .steps
            .iter()
            .filter_map(|step| wanted_inode(step).zip(step.source.as_ref()));
        let going = self
            .plan
            .uncopied
            .iter()
            .map(|(inode, source)| (*inode, source));
        let mut copies = Copies::new(&self.record.folder);
        for (inode, source) in needed.chain(going) {
            if done.insert(inode) {
                copies.add(
                    &self.tree.pin(source)?.ok_or(io::ErrorKind::NotFound)?,
                    vec![self.record.content_file(inode)],
                )?;
            }
        }
        copies.finish()
    }

    /// Saves at one go the files that are about to be replaced, and to which the undo's record cannot link.
    fn copy_unlinkable(&mut self, renames: &[(&Step, &Step)]) -> io::Result<()> {
        let store = Pinned::at(CWD, &bytes_of(self.record.folder.join(".")))?
            .ok_or(io::ErrorKind::NotFound)?;
        let renamed: HashSet<_> = renames.iter().map(|(_, source)| &source.path).collect();
        let mut paths = Vec::new();
        for step in self
            .plan
            .steps
            .iter()
            .filter(|step| step.changes_content() && !renamed.contains(&step.path))
        {
            let Some(file) = self.tree.pin(&step.path)? else {
                continue;
            };
            if file.stat.stx_nlink > 1 || file.stat.stx_mnt_id != store.stat.stx_mnt_id {
                paths.push(step.path.clone());
            }
        }
        self.saver
            .keep_all_by_copying(&paths, &mut self.tree, u64::MAX)
    }

    fn rename_back(&mut self, step: &Step, source: &Step) -> io::Result<()> {
        let file = self
            .pin_as_planned(source)?
            .ok_or(io::ErrorKind::NotFound)?;
        let to = self.make_holder(&step.path)?;
        let from = self.tree.holder(&source.path)?;
        let (old, new) = (split(&source.path).1, split(&step.path).1);
        match fs::renameat_with(&*from, old, &*to, new, RenameFlags::NOREPLACE) {
            // NFS knows no such flag.
            Err(Errno::INVAL) => fs::renameat(&*from, old, &*to, new)?,
            result => result?,
        }
        step.wanted
            .as_ref()
            .map_or(Ok(()), |wanted| wanted.stamp(&file))
    }

    /// Removes what should not be there, or is a folder where none belongs, or the reverse.
    fn clear(&mut self, step: &Step) -> io::Result<()> {
        let Some(found) = self.tree.pin(&step.path)? else {
            return Ok(());
        };
        let is_folder = found.kind() == FileType::Directory;
        if step
            .wanted
            .as_ref()
            .is_some_and(|wanted| wanted.is_folder() == is_folder)
        {
            return Ok(());
        }
        let found = self.pin_as_planned(step)?;
        let holder = self.tree.holder(&step.path)?;
        let flags = if is_folder {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        self.replace(found.as_ref(), || {
            fs::unlinkat(&*holder, split(&step.path).1, flags)
        })
    }

    /// Saves a file, and opens it empty.
    fn rewrite(&mut self, file: &Pinned) -> io::Result<File> {
        if self.saver.owes(file) {
            self.saver.keep_by_copying(file, u64::MAX)?;
        }
        file.with_rights(0o200, || {
            // This undo has set its mode: just now, or for another of its names.
            if !self.rewritten.insert(file.inode()) {
                let now = stamp::current(file)?;
                self.saver.tell_watch(|watch| watch.accept_file(&now));
            }
            self.saver
                .open_to_write(file, OFlags::WRONLY | OFlags::TRUNC)
        })
    }

    fn empty(&mut self, path: &[u8]) -> io::Result<()> {
        let file = self.tree.pin(path)?.ok_or(io::ErrorKind::NotFound)?;
        self.saver.note(path, Some(&file))?;
        self.rewrite(&file).map(drop)
    }

    fn make(&mut self, step: &Step, wanted: &State) -> io::Result<()> {
        let found = self.pin_as_planned(step)?;
        let content = self.record.saved_content(wanted)?;
        let inode = wanted.shared();
        // Only its attributes differ, unless it has to be joined to its other names again.
        let is_apart = inode.is_some() && found.as_ref().map(Pinned::inode) != inode;
        let can_be_made = content.is_some() || !matches!(wanted.kind, Kind::File(_));
        // To replace a file with its like would take it from under a program that has it open.
        let has_one_name = found.as_ref().is_some_and(|file| file.stat.stx_nlink == 1);
        let stays = (content.is_none() || has_one_name)
            && !step.changes_content()
            && !(is_apart && can_be_made);
        let plan = self.plan;
        let is_open_in_run =
            |file: &Pinned| file.stat.stx_nlink == 1 && plan.is_open_in_run(&step.path);
        match (&found, content) {
            (Some(_), _) if wanted.is_folder() => Ok(()),
            (Some(file), _) if stays => {
                self.rewritten.insert(file.inode());
                wanted.stamp(file)
            }
            // Its other names must get the old content too, and so must a program that has it open.
            (Some(file), Some(content)) if Some(file.inode()) == inode || is_open_in_run(file) => {
                content::copy(&content, &self.rewrite(file)?)?;
                wanted.stamp(file)
            }
            (_, content) => self.put_in_place(step, wanted, found.as_ref(), content),
        }
    }

    fn put_in_place(
        &mut self,
        step: &Step,
        wanted: &State,
        found: Option<&Pinned>,
        content: Option<File>,
    ) -> io::Result<()> {
        let path = &step.path;
        let twin = match wanted.shared().and_then(|inode| self.shared.get(&inode)) {
            Some(twin) => self.tree.pin(twin)?,
            None => None,
        };
        let holder = self.make_holder(path)?;
        let name = split(path).1;
        if wanted.is_folder() {
            return Ok(fs::mkdirat(&*holder, name, Mode::RWXU)?);
        }
        let _ = fs::unlinkat(&*holder, DRAFT, AtFlags::empty());
        let made = draft(&holder, wanted, twin, content).and_then(|()| {
            // The copy may have taken long.
            self.pin_as_planned(step)?;
            self.replace(found, || fs::renameat(&*holder, DRAFT, &*holder, name))
        });
        let _ = fs::unlinkat(&*holder, DRAFT, AtFlags::empty());
        if let (Ok(()), Some(inode)) = (&made, wanted.shared()) {
            self.shared.entry(inode).or_insert_with(|| path.clone());
        }
        made
    }

    /// Gives a restored source file the present time.
    fn retime(&mut self, step: &Step, wanted: &State, now: jiff::Timestamp) -> io::Result<()> {
        let Some(file) = self
            .tree
            .pin(&step.path)?
            .filter(|file| file.kind().is_file())
        else {
            return Ok(());
        };
        if git::git_folder(&step.path).is_some() || !builds::is_text(state::read(&file)?) {
            return Ok(());
        }
        self.saver.note_retimed(&step.path, wanted.modified)?;
        State {
            modified: (now.as_second(), now.subsec_nanosecond() as u32),
            ..wanted.clone()
        }
        .stamp(&file)
    }

    /// Whether the path is as it was before the run. Its group and time may not be the user's to set.
    fn verify(&mut self, step: &Step) -> io::Result<()> {
        let found = self.tree.pin(&step.path)?;
        let is_as_wanted = match (&step.wanted, &found) {
            (Some(wanted), Some(file)) => {
                let now = State {
                    group: wanted.group,
                    ..State::of(file)?
                };
                // The kernel clears set-group-id for a group that the user is not in.
                let now = State {
                    mode: now.mode & !0o2000 | wanted.mode & 0o2000,
                    ..now
                };
                let identity = if step.changes_content() {
                    Identity::ByInode
                } else {
                    Identity::Assumed
                };
                let effect = self
                    .record
                    .compare(&step.path, Some((file, &now)), identity)?;
                matches!(effect, None | Some(Effect::Touched))
            }
            (wanted, found) => wanted.is_none() && found.is_none(),
        };
        if is_as_wanted {
            Ok(())
        } else {
            Err(io::Error::other(
                "it differs again already, so another program may be writing to it",
            ))
        }
    }

    /// The steps that have not failed so far.
    fn remaining(&self) -> Vec<&'a Step> {
        let failed: HashSet<&BStr> = self
            .failures
            .iter()
            .map(|(path, _)| path.as_ref())
            .collect();
        self.plan
            .steps
            .iter()
            .filter(|step| !failed.contains(BStr::new(&step.path)))
            .collect()
    }

    /// Saves the state of every path that is about to change. An error means that nothing was changed.
    fn prepare(&mut self) -> io::Result<Vec<(&'a Step, &'a Step)>> {
        for Step { path, .. } in &self.plan.steps {
            for place in [split(path).0, path]
                .into_iter()
                .filter(|place| !place.is_empty())
            {
                self.saver.note(place, self.tree.pin(place)?.as_ref())?;
            }
        }
        self.saver.sync()?;
        let renames = self.find_renames()?;
        self.copy_renamed(&renames)?;
        self.copy_unlinkable(&renames)?;
        Ok(renames)
    }

    fn restore(&mut self, renames: &[(&'a Step, &'a Step)]) {
        let mut renamed = HashSet::new();
        for (step, source) in renames {
            match self.rename_back(step, source) {
                Ok(()) => _ = renamed.insert(&step.path),
                // It is the only copy, so it stays.
                Err(error) => {
                    self.failures.push((step.path.clone(), error));
                    self.failures.push((
                        source.path.clone(),
                        io::Error::other("it could not be renamed back"),
                    ));
                }
            }
        }
        for step in self.remaining().into_iter().rev() {
            self.attempt(step, |restorer| restorer.clear(step));
        }
        for step in self
            .remaining()
            .into_iter()
            .filter(|step| !renamed.contains(&step.path))
        {
            if let Some(wanted) = &step.wanted {
                self.attempt(step, |restorer| restorer.make(step, wanted));
            }
        }
        for path in &self.plan.emptied {
            if let Err(error) = self.empty(path) {
                self.failures.push((path.clone(), error));
            }
        }
        if self.plan.has_stale_outputs {
            // All get one time, so that none seems to be built from another.
            let now = builds::fresh_time(self.plan);
            for step in self.remaining() {
                if let Some(wanted) = &step.wanted
                    && step.needs_content()
                {
                    self.attempt(step, |restorer| restorer.retime(step, wanted, now));
                }
            }
        }
        // Folders come last, since all the above changes their times and may need their modes.
        for step in self.remaining().into_iter().rev() {
            let Some(wanted) = step.wanted.as_ref().filter(|wanted| wanted.is_folder()) else {
                continue;
            };
            self.tree.lock();
            self.attempt(step, |restorer| {
                restorer
                    .tree
                    .pin(&step.path)?
                    .map_or(Ok(()), |folder| wanted.stamp(&folder))
            });
        }
        self.tree.lock();
        for step in self.remaining() {
            self.attempt(step, |restorer| restorer.verify(step));
        }
        self.tree.lock();
    }
}

fn draft(
    folder: &Pinned,
    wanted: &State,
    twin: Option<Pinned>,
    content: Option<File>,
) -> io::Result<()> {
    let private = Mode::RUSR | Mode::WUSR;
    match (&wanted.kind, twin, content) {
        (_, Some(twin), _) => {
            return Ok(fs::linkat(
                CWD,
                twin.handle(),
                folder,
                DRAFT,
                AtFlags::SYMLINK_FOLLOW,
            )?);
        }
        (_, _, Some(content)) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            content::copy(
                &content,
                &File::from(fs::openat(folder, DRAFT, flags, private)?),
            )?;
        }
        (Kind::Link(Bytes(target)), ..) => fs::symlinkat(target.as_slice(), folder, DRAFT)?,
        (Kind::Fifo, ..) => fs::mknodat(folder, DRAFT, FileType::Fifo, private, 0)?,
        (Kind::Socket, ..) => fs::mknodat(folder, DRAFT, FileType::Socket, private, 0)?,
        _ => return Err(io::Error::other("it was not saved")),
    }
    wanted.stamp(&Pinned::at(folder, DRAFT)?.ok_or(io::ErrorKind::NotFound)?)
}

impl Plan {
    /// Returns the paths that are not as they were before the run. An error means that nothing was changed.
    pub fn carry_out(
        &self,
        record: &Record,
        saver: &mut Saver,
    ) -> io::Result<Vec<(BString, io::Error)>> {
        let mut restorer = Restorer {
            record,
            plan: self,
            saver,
            tree: record.tree()?,
            shared: self.shared.clone(),
            rewritten: HashSet::new(),
            failures: Vec::new(),
        };
        let renames = restorer.prepare()?;
        restorer.restore(&renames);
        Ok(restorer.failures)
    }
}
