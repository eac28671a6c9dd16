//! Goes through the places that a view is made from, and decides for each path how the view gets it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;

use bstr::{BString, ByteSlice};
use rustix::fs::{FileType, Statx};
use warden_host::{Machine, bytes_of};
use warden_layer::{Header, Repository, STAGE};
use warden_policy::git::{self, Index, WorkTree};
use warden_policy::isolation::{ClosedNames, Owner, Showing, ViewSources};
use warden_policy::{Facts, FileKind, Policy, paths};
use warden_sys::mounts;
use warden_undo::{Bytes, Tree};

/// How much a folder may hold.
#[derive(Clone, Copy)]
struct Size {
    entries: usize,
    bytes: u64,
}

/// A toolchain's folder, or a build folder, is overlaid if it holds more than this.
const SMALL: Size = Size {
    entries: 100,
    bytes: 4 << 20,
};
/// Any other, if it holds more than this and git tracks nothing in it.
const MODERATE: Size = Size {
    entries: 20_000,
    bytes: 256 << 20,
};
/// So much of the user's newest temporary files is copied.
const SCRATCH: Size = Size {
    entries: 500,
    bytes: 8 << 20,
};
const KERNELS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Default)]
pub struct Found {
    pub roots: Vec<BString>,
    pub folders: BTreeSet<BString>,
    /// All that is copied as it is, but for folders.
    pub files: BTreeMap<BString, Statx>,
    pub masked: Vec<BString>,
    pub hidden: Vec<BString>,
    pub overlays: Vec<(BString, Owner)>,
    /// Git's stores of objects.
    pub objects: Vec<BString>,
    pub repositories: Vec<Repository>,
    pub tracked_builds: Vec<BString>,
}

#[derive(Clone, Copy)]
struct Way {
    owner: Owner,
    /// Whether a folder above has a name that a closing rule is about.
    is_suspect: bool,
    /// Whether a folder above has been found small enough to copy.
    is_measured: bool,
}

pub struct Survey<'a> {
    pub found: Found,
    /// It keeps folders open to the user that are closed by their modes.
    pub real: Tree,
    policy: &'a Policy,
    facts: Machine,
    sources: &'a ViewSources,
    closed: ClosedNames,
    /// The places that an earlier launch has brought.
    earlier: Vec<BString>,
    /// What must not lie inside an overlay.
    uncovered: BTreeSet<BString>,
    /// The folders in which git tracks something.
    tracked: HashSet<BString>,
    seen_roots: HashSet<BString>,
    /// The closed files that have further names, by device and inode.
    linked_secrets: HashSet<(u32, u32, u64)>,
}

fn kind(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

fn identity(stat: &Statx) -> (u32, u32, u64) {
    (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino)
}

impl<'a> Survey<'a> {
    pub fn new(policy: &'a Policy, sources: &'a ViewSources, header: &Header) -> io::Result<Self> {
        let context = policy.context();
        let mut uncovered: BTreeSet<BString> =
            mounts::mount_points()?.iter().map(bytes_of).collect();
        let places = [
            &sources.shared,
            &sources.sign_ins,
            &sources.scratch,
            &sources.system,
        ];
        uncovered.extend(places.into_iter().flatten().chain(&context.sealed).cloned());
        uncovered.extend(context.git_folders.iter().map(|(_, shared)| shared.clone()));
        uncovered.extend(context.workspace.iter().chain([&context.home]).cloned());
        Ok(Self {
            found: Found::default(),
            real: Tree::new()?,
            policy,
            facts: Machine::default(),
            sources,
            closed: policy.closed_names(),
            earlier: header.roots.iter().map(|root| root.0.clone()).collect(),
            uncovered,
            tracked: HashSet::new(),
            seen_roots: HashSet::new(),
            linked_secrets: HashSet::new(),
        })
    }

    /// What is left of `room` after all in this folder, if that fits. Build folders in it are measured apart.
    fn room_after(&mut self, top: &[u8], mut room: Size) -> io::Result<Option<Size>> {
        let mut pending = vec![BString::from(top)];
        while let Some(folder) = pending.pop() {
            let entries = std::fs::read_dir(warden_host::as_path(&folder));
            for entry in entries.into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else {
                    continue;
                };
                let bytes = if found.is_file() { found.len() } else { 0 };
                match room
                    .entries
                    .checked_sub(1)
                    .zip(room.bytes.checked_sub(bytes))
                {
                    Some((entries, bytes)) => room = Size { entries, bytes },
                    None => return Ok(None),
                }
                if found.is_dir() {
                    let inner = bytes_of(entry.path());
                    let is_apart = self.policy.build_folder(&inner).is_some()
                        || paths::name(&inner) == b".git";
                    pending.extend((!is_apart).then_some(inner));
                }
            }
        }
        Ok(Some(room))
    }

    fn note_repository(&mut self, top: &[u8]) {
        let Some(tree) = WorkTree::around(top, &self.facts) else {
            return;
        };
        if let Some(index) = Index::parse(&tree.index(&self.facts).unwrap_or_default()) {
            index.for_each(|entry| {
                // A submodule's entry names a folder itself.
                let path = paths::attach(top, entry.path);
                let is_folder = !FileType::from_raw_mode(entry.mode).is_file();
                for folder in paths::ancestors(&path).skip(usize::from(!is_folder)) {
                    if folder.len() < top.len() || self.tracked.contains(folder.as_bstr()) {
                        break;
                    }
                    self.tracked.insert(folder.into());
                }
            });
        }
        let [own, shared] = [&tree.own, &tree.shared].map(|folder| self.facts.resolve(folder));
        let is_repository = self.facts.kind(&paths::attach(&own, b"HEAD")).is_some();
        if is_repository && self.policy.is_in_project(&own) && self.policy.is_in_project(&shared) {
            let known = &mut self.found.repositories;
            if known.iter().all(|other| other.shared.0 != shared) {
                known.push(Repository {
                    top: top.into(),
                    own: Bytes(own),
                    shared: Bytes(shared),
                });
            }
        }
    }

    fn is_objects(&self, folder: &[u8]) -> bool {
        let has = |name: &str| {
            self.facts
                .kind(&paths::join(folder, name.as_bytes()))
                .is_some()
        };
        paths::name(folder) == b"objects"
            && git::folder_of(folder, self.policy.context()).is_some()
            && has("../HEAD")
            && has("../refs")
    }

    /// The most that this folder may hold and be copied, unless it must be copied whatever it holds.
    fn limit_of(&mut self, folder: &BString, stat: &Statx, way: Way) -> Option<Size> {
        let context = self.policy.context();
        let is_build = self.policy.build_folder(folder).is_some();
        if self.tracked.contains(folder) {
            self.found
                .tracked_builds
                .extend(is_build.then(|| folder.clone()));
            return None;
        }
        let holds_uncovered = self
            .uncovered
            .range(folder.clone()..)
            .take_while(|place| place.starts_with(folder))
            .any(|place| paths::is_beneath(place, folder));
        let is_gits =
            git::folder_of(folder, context).is_some() && !folder.ends_with(b"/lfs/objects");
        // An overlay cannot change a file whose group has no name in the view.
        let is_of_other_group = stat.stx_gid != rustix::process::getegid().as_raw()
            && stat.stx_uid == rustix::process::geteuid().as_raw()
            && self.policy.is_in_workspace(folder);
        let is_top = context.workspace.as_ref() == Some(folder) || context.home == *folder;
        match way.owner {
            _ if holds_uncovered || is_gits || is_of_other_group || is_top => None,
            _ if is_build => Some(SMALL),
            _ if way.is_measured => None,
            Owner::Person if self.policy.is_in_project(folder) => Some(MODERATE),
            _ => Some(SMALL),
        }
    }

    /// Gives the way for what lies in it, unless that is not copied.
    fn take_folder(
        &mut self,
        folder: &BString,
        stat: &Statx,
        mut way: Way,
    ) -> io::Result<Option<Way>> {
        self.found.folders.insert(folder.clone());
        if way.owner == Owner::Person && self.is_objects(folder) {
            self.found.objects.push(folder.clone());
            return Ok(None);
        }
        let has_git = || self.facts.kind(&paths::attach(folder, b".git")).is_some();
        if self.policy.is_in_workspace(folder) && has_git() {
            self.note_repository(folder);
        }
        if let Some(limit) = self.limit_of(folder, stat, way) {
            way.is_measured = self.room_after(folder, limit)?.is_some();
            if !way.is_measured {
                self.found.overlays.push((folder.clone(), way.owner));
                return Ok(None);
            }
        }
        Ok(Some(way))
    }

    fn is_made_elsewhere(&self, path: &BString) -> bool {
        self.sources.system.contains(path)
            || self.sources.shared.contains(path)
            || self.sources.sign_ins.contains(path)
            || self.earlier.contains(path)
            || KERNELS.iter().any(|place| path == place)
            || paths::name(path) == STAGE.as_bytes()
    }

    fn walk(&mut self, top: &BString, owner: Owner) -> io::Result<()> {
        let Some(found) = self
            .real
            .pin(&[top.as_slice(), if top == "/" { b"." } else { b"" }].concat())?
        else {
            return Ok(());
        };
        let way = Way {
            owner,
            is_suspect: false,
            is_measured: false,
        };
        let mut pending = vec![(top.clone(), found.stat, way)];
        while let Some((path, stat, mut way)) = pending.pop() {
            if let Some(owner) = self.sources.private.get(&path) {
                self.seen_roots.insert(path.clone());
                way.owner = way.owner.max(*owner);
            }
            let is_folder = kind(&stat).is_dir();
            way.is_suspect |= self.closed.may_close(paths::name(&path));
            let showing = if way.is_suspect || path == *top {
                self.policy.showing(&path, is_folder, &self.facts)
            } else {
                Showing::AsItIs
            };
            if showing != Showing::AsItIs && stat.stx_nlink > 1 && !is_folder {
                self.linked_secrets.insert(identity(&stat));
            }
            match (showing, kind(&stat)) {
                (Showing::Masked, FileType::RegularFile) => self.found.masked.push(path),
                // What a link leads to is masked or hidden under its own name, or else under this one.
                (Showing::Masked, FileType::Symlink) => {
                    self.found.masked.push(self.facts.resolve(&path));
                    self.found.files.insert(path, stat);
                }
                (Showing::Hidden, _) => self.found.hidden.push(path),
                (_, FileType::Directory) => {
                    let Some(way) = self.take_folder(&path, &stat, way)? else {
                        continue;
                    };
                    for (name, stat) in self
                        .real
                        .entries(path.strip_suffix(b"/").unwrap_or(&path))?
                    {
                        let inner = paths::attach(&path, &name);
                        if !self.is_made_elsewhere(&inner) && !self.sources.scratch.contains(&inner)
                        {
                            pending.push((inner, stat, way));
                        }
                    }
                }
                _ => drop(self.found.files.insert(path, stat)),
            }
        }
        Ok(())
    }

    /// A prompt or a patch that the user has just put there is in the view too.
    fn take_scratch(&mut self, top: &BString) -> io::Result<()> {
        let mut entries = self.real.entries(top)?;
        entries.retain(|(name, stat)| {
            stat.stx_uid == rustix::process::geteuid().as_raw()
                && kind(stat) != FileType::Socket
                && !name.starts_with(b"warden-")
        });
        entries.sort_by_key(|(_, stat)| {
            std::cmp::Reverse((stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec))
        });
        let mut room = SCRATCH;
        for (name, stat) in entries.into_iter().take(SCRATCH.entries) {
            let path = paths::attach(top, &name);
            let places = self.sources.private.keys().chain(&self.uncovered);
            if places.clone().any(|place| paths::is_within(place, &path)) {
                continue;
            }
            let Some((entries, bytes)) = room
                .entries
                .checked_sub(1)
                .zip(room.bytes.checked_sub(stat.stx_size))
            else {
                continue;
            };
            let mut left = Some(Size { entries, bytes });
            if kind(&stat).is_dir() {
                let share = Size {
                    entries: entries.min(SMALL.entries),
                    bytes: bytes.min(SMALL.bytes),
                };
                left = self.room_after(&path, share)?.map(|unused| Size {
                    entries: entries - (share.entries - unused.entries),
                    bytes: bytes - (share.bytes - unused.bytes),
                });
            }
            if let Some(left) = left {
                room = left;
                self.walk(&path, Owner::Tool)?;
            }
        }
        Ok(())
    }

    /// `is_lacking` says whether the view has yet to get a place.
    pub fn take_in(
        &mut self,
        is_lacking: &mut dyn FnMut(&[u8]) -> bool,
        is_new: bool,
    ) -> io::Result<()> {
        let sources = self.sources;
        let unshared = sources.unshared.iter().map(|place| (place, &Owner::Tool));
        for (root, owner) in sources.private.iter().chain(unshared) {
            let holds_root = |place: &BString| paths::is_within(root, place);
            let is_brought = self.seen_roots.contains(root)
                || self
                    .found
                    .overlays
                    .iter()
                    .map(|(origin, _)| origin)
                    .chain(&self.earlier)
                    .any(holds_root)
                || (sources.shared.iter().any(holds_root) && !sources.unshared.contains(root))
                || sources.sign_ins.contains(root)
                || sources.scratch.contains(root);
            if !is_brought && is_lacking(root) {
                self.walk(root, *owner)?;
                self.found.roots.push(root.clone());
            }
        }
        for top in sources.scratch.iter().filter(|_| is_new) {
            self.take_scratch(top)?;
        }
        self.hide_other_names();
        Ok(())
    }

    /// A secret stays one under every name that it has.
    fn hide_other_names(&mut self) {
        let Found {
            files,
            masked,
            hidden,
            folders,
            ..
        } = &mut self.found;
        masked.sort();
        masked.dedup();
        masked.retain(|path| {
            let is_brought = files.remove(path).is_some() || self.policy.is_masked(path);
            let is_in_view = folders.contains(warden_undo::split(path).0.as_bstr())
                || self.sources.private.contains_key(path);
            is_brought && is_in_view && self.facts.kind(path) == Some(FileKind::Other)
        });
        let is_secret =
            |_: &BString, stat: &mut Statx| self.linked_secrets.contains(&identity(stat));
        let others: Vec<BString> = files
            .iter_mut()
            .filter_map(|(path, stat)| is_secret(path, stat).then(|| path.clone()))
            .collect();
        for path in others {
            files.remove(&path);
            hidden.push(path);
        }
    }
}
