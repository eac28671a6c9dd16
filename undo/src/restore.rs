//! Carries out a plan. Each path is saved before it is changed, and each step can be repeated.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use bstr::BString;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use warden_host::{Inode, Pinned};

use crate::outcome::Effect;
use crate::plan::{Plan, Step};
use crate::record::Record;
use crate::saver::Saver;
use crate::state::{Bytes, Kind, State};
use crate::tree::{Tree, split};

/// A file is made under this name, and then renamed into place.
const DRAFT: &[u8] = b".warden-undo-draft";

struct Restorer<'a> {
    record: &'a Record,
    saver: &'a mut Saver,
    tree: Tree,
    shared: HashMap<Inode, BString>,
}

impl Restorer<'_> {
    /// Saves what is there, and then has `change` replace or remove it.
    fn replace(
        &mut self,
        found: Option<&Pinned>,
        change: impl FnOnce() -> Result<(), Errno>,
    ) -> io::Result<()> {
        if let Some(file) = found.filter(|file| self.saver.owes(file))
            && !self.saver.keep_by_moving(file, u64::MAX)?
        {
            self.saver.keep_by_copying(file, u64::MAX)?;
        }
        Ok(change().inspect_err(|_| found.iter().for_each(|file| _ = self.saver.detach(file.inode())))?)
    }

    /// Removes what should not be there, or is a folder where none belongs, or the reverse.
    fn clear(&mut self, Step { path, wanted, .. }: &Step) -> io::Result<()> {
        let Some(found) = self.tree.pin(path)? else { return Ok(()) };
        let is_folder = found.kind() == FileType::Directory;
        if wanted.as_ref().is_some_and(|wanted| wanted.is_folder() == is_folder) {
            return Ok(());
        }
        let (holder, flags) =
            (self.tree.holder(path)?, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() });
        self.replace(Some(&found), || fs::unlinkat(&*holder, split(path).1, flags))
    }

    fn make(&mut self, Step { path, effect, .. }: &Step, wanted: &State) -> io::Result<()> {
        let (found, content) = (self.tree.pin(path)?, self.record.content(wanted)?);
        let inode = wanted.shared();
        // Only its attributes differ, unless it has to be joined to its other names again.
        let is_apart = inode.is_some() && found.as_ref().map(Pinned::inode) != inode;
        let can_be_made = content.is_some() || !matches!(wanted.kind, Kind::File(_));
        let stays = content.is_none()
            && matches!(effect, Effect::Touched | Effect::Attributes)
            && !(is_apart && can_be_made);
        match (&found, content) {
            (Some(_), _) if wanted.is_folder() => Ok(()),
            (Some(file), _) if stays => wanted.stamp(file),
            // Its other names must get the old content too.
            (Some(file), Some(mut content)) if Some(file.inode()) == inode => {
                if self.saver.owes(file) {
                    self.saver.keep_by_copying(file, u64::MAX)?;
                }
                io::copy(
                    &mut content,
                    &mut file.with_rights(0o200, || file.open(OFlags::WRONLY | OFlags::TRUNC))?,
                )?;
                wanted.stamp(file)
            }
            (_, content) => {
                let twin = inode
                    .and_then(|inode| self.shared.get(&inode))
                    .map(|twin| self.tree.pin(twin))
                    .transpose()?
                    .flatten();
                let (holder, name) = (self.tree.holder(path)?, split(path).1);
                if wanted.is_folder() {
                    return Ok(fs::mkdirat(&*holder, name, Mode::RWXU)?);
                }
                let _ = fs::unlinkat(&*holder, DRAFT, AtFlags::empty());
                let made = draft(&holder, wanted, twin, content).and_then(|()| {
                    self.replace(found.as_ref(), || fs::renameat(&*holder, DRAFT, &*holder, name))
                });
                let _ = fs::unlinkat(&*holder, DRAFT, AtFlags::empty());
                made.map(|()| {
                    inode.into_iter().for_each(|inode| _ = self.shared.entry(inode).or_insert(path.clone()))
                })
            }
        }
    }
}

fn draft(folder: &Pinned, wanted: &State, twin: Option<Pinned>, content: Option<File>) -> io::Result<()> {
    let private = Mode::RUSR | Mode::WUSR;
    match (&wanted.kind, twin, content) {
        (_, Some(twin), _) => {
            return Ok(fs::linkat(CWD, twin.handle(), folder, DRAFT, AtFlags::SYMLINK_FOLLOW)?);
        }
        (_, _, Some(mut content)) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            io::copy(&mut content, &mut File::from(fs::openat(folder, DRAFT, flags, private)?))?;
        }
        (Kind::Link(Bytes(target)), ..) => fs::symlinkat(target.as_slice(), folder, DRAFT)?,
        (Kind::Fifo, ..) => fs::mknodat(folder, DRAFT, FileType::Fifo, private, 0)?,
        (Kind::Socket, ..) => fs::mknodat(folder, DRAFT, FileType::Socket, private, 0)?,
        _ => return Err(io::Error::other("it was not saved")),
    }
    wanted.stamp(&Pinned::at(folder, DRAFT)?.ok_or(io::ErrorKind::NotFound)?)
}

impl Plan {
    /// Returns the paths that could not be put back. An error means that nothing was changed.
    pub fn carry_out(&self, record: &Record, saver: &mut Saver) -> io::Result<Vec<(BString, io::Error)>> {
        let mut restorer = Restorer { record, saver, tree: Tree::new()?, shared: self.shared.clone() };
        for Step { path, .. } in &self.steps {
            for place in [split(path).0, path].into_iter().filter(|place| !place.is_empty()) {
                restorer.saver.note(place, restorer.tree.pin(place)?.as_ref())?;
            }
        }
        let mut failures = Vec::new();
        let mut check = |step: &Step, result: io::Result<()>| {
            failures.extend(result.err().map(|error| (step.path.clone(), error)))
        };
        self.steps.iter().rev().for_each(|step| check(step, restorer.clear(step)));
        let wanted = self.steps.iter().filter_map(|step| Some((step, step.wanted.as_ref()?)));
        wanted.clone().for_each(|(step, wanted)| check(step, restorer.make(step, wanted)));
        // Folders come last, since all the above changes their times and may need their modes.
        for (step, wanted) in wanted.rev().filter(|(_, wanted)| wanted.is_folder()) {
            restorer.tree.lock();
            check(
                step,
                restorer
                    .tree
                    .pin(&step.path)
                    .and_then(|found| found.map_or(Ok(()), |folder| wanted.stamp(&folder))),
            );
        }
        restorer.tree.lock();
        Ok(failures)
    }
}
