//! Makes paths have what is wanted. All new content is written aside first, so a full disk changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;

use bstr::BString;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use warden_host::{Inode, Machine, Pinned};
use warden_policy::paths;
use warden_undo::{Kind, State, Tree, content, split};

use crate::layer::{Layer, remove_tree};
use crate::node::{Node, STAGE};

pub enum Source {
    /// Those that have one inode get one file.
    Node(Node),
    Bytes(Vec<u8>),
    /// It keeps its content, and gets only the mode and the attributes.
    InPlace,
}

pub struct Wanted {
    pub state: State,
    pub source: Source,
}

pub struct Step {
    pub path: BString,
    pub wanted: Option<Wanted>,
}

pub struct Writer<'a> {
    layer: &'a Layer,
    tree: Tree,
    /// Where the stage goes for the paths on its mount.
    top: BString,
    /// By the id of their mount.
    stages: BTreeMap<u64, (BString, Rc<Pinned>)>,
    /// For each step that has new content: the folder in which that waits, under the step's number.
    staged: HashMap<usize, Rc<Pinned>>,
}

fn missing() -> io::Error {
    io::ErrorKind::NotFound.into()
}

impl<'a> Writer<'a> {
    pub fn new(layer: &'a Layer, tree: Tree, top: &[u8]) -> Self {
        Self {
            layer,
            tree,
            top: top.into(),
            stages: BTreeMap::new(),
            staged: HashMap::new(),
        }
    }

    /// The innermost folder above `path` that exists.
    fn nearest_folder(&mut self, path: &[u8]) -> io::Result<(BString, Pinned)> {
        let mut above = split(path).0;
        loop {
            match self.tree.pin(&[above, b"/."].concat())? {
                Some(folder) => return Ok((above.into(), folder)),
                None if above.is_empty() => return Err(missing()),
                None => above = split(above).0,
            }
        }
    }

    fn stage_for(&mut self, nearest: &[u8], mount: u64) -> io::Result<Rc<Pinned>> {
        if let Some((_, stage)) = self.stages.get(&mount) {
            return Ok(Rc::clone(stage));
        }
        let top = self.tree.pin(&[&self.top, &b"/."[..]].concat())?;
        let is_on_top = top.is_some_and(|top| top.stat.stx_mnt_id == mount);
        let path = paths::attach(
            if is_on_top { &self.top } else { nearest },
            STAGE.as_bytes(),
        );
        // One that is there was left by a writer that was killed.
        remove_tree(&mut self.tree, &path)?;
        rustix::fs::mkdirat(
            &*self.tree.holder(&path)?,
            STAGE,
            Mode::from_raw_mode(0o700),
        )?;
        let stage = Rc::new(self.tree.pin(&path)?.ok_or_else(missing)?);
        self.stages.insert(mount, (path, Rc::clone(&stage)));
        create(&stage, ".gitignore")?.write_all(b"*\n")?;
        Ok(stage)
    }

    fn write(
        &self,
        stage: &Pinned,
        name: &str,
        Wanted { state, source }: &Wanted,
    ) -> io::Result<()> {
        let special = |kind| rustix::fs::mknodat(stage, name, kind, Mode::empty(), 0);
        match (&state.kind, source) {
            (Kind::Link(target), _) => Ok(rustix::fs::symlinkat(&**target, stage, name)?),
            (Kind::Fifo, _) => Ok(special(FileType::Fifo)?),
            (Kind::Socket, _) => Ok(special(FileType::Socket)?),
            (Kind::File(_), Source::Bytes(bytes)) => create(stage, name)?.write_all(bytes),
            (Kind::File(_), Source::Node(node)) => {
                let file = self.layer.content(node)?;
                let file = file
                    .ok_or_else(|| io::Error::other("its content has changed outside the run"))?;
                content::copy(&file, &create(stage, name)?)
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// It gets the present time, so that a build tool takes it for new, and the group that any new file there would.
    fn stamp(&mut self, path: &[u8], file: &Pinned, state: &State) -> io::Result<()> {
        let (_, folder) = self.nearest_folder(path)?;
        let group = match self.tree.pin(path)? {
            Some(old) => old.stat.stx_gid,
            None if Mode::from_raw_mode(folder.mode()).contains(Mode::SGID) => folder.stat.stx_gid,
            None => rustix::process::getegid().as_raw(),
        };
        let modified = Machine::now();
        State {
            group,
            modified,
            ..state.clone()
        }
        .stamp(file)
    }

    fn stage_one(
        &mut self,
        number: usize,
        path: &[u8],
        wanted: &Wanted,
        first: Option<usize>,
    ) -> io::Result<()> {
        let (nearest, folder) = self.nearest_folder(path)?;
        let stage = self.stage_for(&nearest, folder.stat.stx_mnt_id)?;
        let name = number.to_string();
        let is_linked = first.is_some_and(|first| {
            rustix::fs::linkat(&*stage, first.to_string(), &*stage, &name, AtFlags::empty()).is_ok()
        });
        if !is_linked {
            self.write(&stage, &name, wanted)?;
            let file = Pinned::at(&*stage, name.as_bytes())?.ok_or_else(missing)?;
            self.stamp(path, &file, &wanted.state)?;
        }
        self.staged.insert(number, stage);
        Ok(())
    }

    /// `steps` are in the order of their paths. None of those changes yet.
    pub fn stage(&mut self, steps: &[Step]) -> io::Result<()> {
        let mut first_steps: HashMap<Inode, usize> = HashMap::new();
        for (number, Step { path, wanted }) in steps.iter().enumerate() {
            let Some(wanted) = wanted.as_ref().filter(|wanted| !wanted.state.is_folder()) else {
                continue;
            };
            let first = match &wanted.source {
                Source::InPlace => continue,
                Source::Node(node) => Some(*first_steps.entry(node.state.inode).or_insert(number)),
                Source::Bytes(_) => None,
            };
            self.stage_one(number, path, wanted, first.filter(|first| *first != number))
                .map_err(|error| {
                    let path = self.layer.header.shown(path);
                    io::Error::new(error.kind(), format!("cannot write {path}: {error}"))
                })?;
        }
        self.tree.lock();
        Ok(())
    }

    /// Puts the new content on the disk, so that a power cut cannot leave an empty file in an old one's place.
    pub fn sync(&self) -> io::Result<()> {
        for (_, stage) in self.stages.values() {
            rustix::fs::syncfs(stage.open(OFlags::RDONLY)?)?;
        }
        Ok(())
    }

    /// Removes what is in the way of a step. One file takes another's place in a single move.
    fn clear(&mut self, Step { path, wanted }: &Step) -> io::Result<()> {
        let Some(is_folder) = self.tree.pin(path)?.map(|found| found.kind().is_dir()) else {
            return Ok(());
        };
        if wanted
            .as_ref()
            .is_some_and(|wanted| wanted.state.is_folder() == is_folder)
        {
            return Ok(());
        }
        let flags = if is_folder {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        Ok(rustix::fs::unlinkat(
            &*self.tree.holder(path)?,
            split(path).1,
            flags,
        )?)
    }

    fn put(&mut self, number: usize, path: &[u8], wanted: &Wanted) -> io::Result<()> {
        if let Some(stage) = self.staged.get(&number) {
            let holder = self.tree.holder(path)?;
            rustix::fs::renameat(&**stage, number.to_string(), &*holder, split(path).1)?;
        } else if wanted.state.is_folder() && self.tree.pin(path)?.is_none() {
            rustix::fs::mkdirat(
                &*self.tree.holder(path)?,
                split(path).1,
                Mode::from_raw_mode(0o700),
            )?;
        }
        Ok(())
    }

    fn remove_stages(&mut self) {
        for (path, _) in std::mem::take(&mut self.stages).into_values() {
            // The next writer removes what stays.
            let _ = remove_tree(&mut self.tree, &path);
        }
    }

    /// Carries out the steps that were staged, and gives those that failed. `on_progress` is called before each.
    pub fn place(mut self, steps: &[Step], on_progress: &dyn Fn()) -> BTreeMap<BString, io::Error> {
        let mut failures = BTreeMap::new();
        let mut note = |path: &BString, result: io::Result<()>| {
            on_progress();
            if let Err(error) = result {
                failures.entry(path.clone()).or_insert(error);
            }
        };
        for step in steps.iter().rev() {
            note(&step.path, self.clear(step));
        }
        let made = steps.iter().enumerate();
        let made =
            made.filter_map(|(number, step)| Some((number, &step.path, step.wanted.as_ref()?)));
        for (number, path, wanted) in made.clone() {
            note(path, self.put(number, path, wanted));
        }
        self.remove_stages();
        for (number, path, wanted) in made.rev() {
            if !self.staged.contains_key(&number) {
                self.tree.lock();
                let found = self
                    .tree
                    .pin(path)
                    .and_then(|found| found.ok_or_else(missing));
                note(
                    path,
                    found.and_then(|file| self.stamp(path, &file, &wanted.state)),
                );
            }
        }
        failures
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.remove_stages();
    }
}

fn create(folder: &Pinned, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o600))?.into())
}
