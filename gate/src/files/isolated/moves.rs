//! Renames and removes what the kernel will not: an overlay's mount point, a folder of its real part, and anything on
//! its way from one mount to another.
//!
//! A call's paths only say what is meant. Each step then finds its file anew in the view, and follows no link.

use std::fs::File;
use std::io;

use bstr::BString;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, StatxAttributes};
use rustix::io::Errno;
use warden_host::{Pinned, list};
use warden_layer::Layer;
use warden_policy::paths;
use warden_undo::{Kind, State, Tree, content, split};

use crate::files::calls::Name;
use crate::files::place::Place;
use crate::files::resolve::{Last, Resolver};
use crate::files::view::View;
use crate::support::errno;

const OVERLAYFS_MAGIC: u64 = 0x794c_7630;
/// A deeper tree is not moved piece by piece.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub struct Mover {
    pub layer: &'static Layer,
    pub view: &'static View,
}

pub struct Move {
    from: BString,
    to: BString,
    flags: RenameFlags,
}

fn is_mount_root(file: &Pinned) -> bool {
    file.stat
        .stx_attributes
        .contains(StatxAttributes::MOUNT_ROOT)
}

fn is_on_overlay(file: &Pinned) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u64 == OVERLAYFS_MAGIC)
}

/// With the rights that the user has, so it opens no folder that its mode closes.
fn holder(tree: &mut Tree, path: &[u8]) -> io::Result<Pinned> {
    tree.pin(&[split(path).0, b"/."].concat())?
        .ok_or_else(|| errno(libc::ENOENT))
}

fn rename_in(tree: &mut Tree, from: &[u8], to: &[u8], flags: RenameFlags) -> io::Result<()> {
    let (source, target) = (holder(tree, from)?, holder(tree, to)?);
    Ok(rustix::fs::renameat_with(
        &source,
        split(from).1,
        &target,
        split(to).1,
        flags,
    )?)
}

/// Makes a copy of anything but a folder, under a name of its own beside `to`, and renames that.
fn copy_to(tree: &mut Tree, file: &Pinned, to: &[u8], flags: RenameFlags) -> io::Result<()> {
    let (state, folder) = (State::of(file)?, holder(tree, to)?);
    let draft = format!(".warden-move-{}", file.inode());
    let made = match &state.kind {
        Kind::File(_) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let copy = File::from(rustix::fs::openat(
                &folder,
                &draft,
                flags,
                Mode::from_raw_mode(0o600),
            )?);
            warden_undo::read(file).and_then(|file| content::copy(&file, &copy))
        }
        Kind::Link(target) => Ok(rustix::fs::symlinkat(&**target, &folder, &draft)?),
        _ => Ok(rustix::fs::mknodat(
            &folder,
            &draft,
            file.kind(),
            Mode::empty(),
            0,
        )?),
    };
    let placed = made.and_then(|()| {
        let copy = Pinned::at(&folder, draft.as_bytes())?.ok_or_else(|| errno(libc::ENOENT))?;
        state.stamp(&copy)?;
        Ok(rustix::fs::renameat_with(
            &folder,
            &draft,
            &folder,
            split(to).1,
            flags,
        )?)
    });
    if placed.is_err() {
        let _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
    }
    placed
}

impl Mover {
    fn is_overlays_point(&self, path: &[u8]) -> bool {
        let found = self.layer.view().and_then(|mut plain| plain.pin(path));
        found
            .is_ok_and(|found| found.is_some_and(|folder| self.layer.overlay_at(&folder).is_some()))
    }

    fn entry(&self, resolver: &Resolver<'_>, name: &Name) -> Option<Place> {
        let place = resolver.resolve(name, Last::Entry).ok()?;
        let is_inside = self.layer.is_writable(split(&place.path).0);
        (is_inside && !place.is_dots() && !place.is_too_long() && !place.is_in_deleted_folder())
            .then_some(place)
    }

    /// A mount point is busy only where something is mounted on it, and in the gate's own namespace nothing is.
    fn remove_folder(&self, tree: &mut Tree, path: &[u8]) -> io::Result<()> {
        let folder = tree.pin(path)?.ok_or_else(|| errno(libc::ENOENT))?;
        let holder = if !is_mount_root(&folder) {
            holder(tree, path)?
        } else if !self.is_overlays_point(path) {
            return Err(errno(libc::EBUSY));
        } else if folder.with_rights(0o500, || list(&folder))?.is_empty() {
            holder(&mut self.layer.view()?, path)?
        } else {
            return Err(errno(libc::ENOTEMPTY));
        };
        Ok(rustix::fs::unlinkat(
            holder,
            split(path).1,
            AtFlags::REMOVEDIR,
        )?)
    }

    /// Gives `None` if the name is no mount point's.
    pub fn remove_mount_point(
        &self,
        resolver: &Resolver<'_>,
        name: &Name,
        flags: u32,
    ) -> Option<io::Result<()>> {
        let place = self
            .entry(resolver, name)
            .filter(|_| flags == libc::AT_REMOVEDIR as u32)?;
        place
            .found
            .as_ref()
            .filter(|found| is_mount_root(found) && place.is_folder())?;
        Some(
            self.view
                .tree()
                .and_then(|mut tree| self.remove_folder(&mut tree, &place.path)),
        )
    }

    /// Gives `None` if the kernel answers this rename as it would in a plain folder.
    pub fn plan(
        &self,
        resolver: &Resolver<'_>,
        from: &Name,
        to: &Name,
        flags: u32,
    ) -> Option<Move> {
        let flags =
            RenameFlags::from_bits(flags).filter(|flags| !flags.contains(RenameFlags::WHITEOUT))?;
        let (source, target) = (self.entry(resolver, from)?, self.entry(resolver, to)?);
        let mounts = [&source, &target].map(|place| Some(place.entry().ok()?.0.stat.stx_mnt_id));
        let is_special =
            |file: &Pinned| file.kind().is_dir() && (is_mount_root(file) || is_on_overlay(file));
        let has_slash = from.path.ends_with(b"/") || to.path.ends_with(b"/");
        let needs_help = is_special(source.found.as_ref()?)
            || target.found.as_ref().is_some_and(is_special)
            || mounts[0] != mounts[1];
        (needs_help && (source.is_folder() || !has_slash) && source.path != target.path).then_some(
            Move {
                from: source.path,
                to: target.path,
                flags,
            },
        )
    }

    /// Moves what `from` holds into a new folder. On a failure it moves that back.
    fn move_by_pieces(
        &self,
        tree: &mut Tree,
        folder: &Pinned,
        from: &[u8],
        to: &[u8],
        depth: usize,
    ) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(errno(libc::EXDEV));
        }
        let state = State::of(folder)?;
        rustix::fs::mkdirat(holder(tree, to)?, split(to).1, Mode::from_raw_mode(0o700))?;
        folder.set_mode(state.mode | 0o700)?;
        let mut moved = Vec::new();
        let mut move_all = || {
            for (name, ..) in list(folder)? {
                let [inner_from, inner_to] = [from, to].map(|top| paths::attach(top, &name));
                self.move_to_vacancy(tree, &inner_from, &inner_to, depth + 1)?;
                moved.push((inner_from, inner_to));
            }
            self.remove_folder(tree, from)
        };
        if let Err(error) = move_all() {
            for (inner_from, inner_to) in moved {
                let _ = self.move_to_vacancy(tree, &inner_to, &inner_from, depth + 1);
            }
            let _ = (self.remove_folder(tree, to), folder.set_mode(state.mode));
            return Err(error);
        }
        state.stamp(&tree.pin(to)?.ok_or_else(|| errno(libc::ENOENT))?)
    }

    fn move_to_vacancy(
        &self,
        tree: &mut Tree,
        from: &[u8],
        to: &[u8],
        depth: usize,
    ) -> io::Result<()> {
        self.move_one(tree, from, to, RenameFlags::NOREPLACE, depth)
    }

    fn move_one(
        &self,
        tree: &mut Tree,
        from: &[u8],
        to: &[u8],
        flags: RenameFlags,
        depth: usize,
    ) -> io::Result<()> {
        tree.lock();
        let file = tree.pin(from)?.ok_or_else(|| errno(libc::ENOENT))?;
        if is_mount_root(&file) && !self.is_overlays_point(from) {
            return Err(errno(libc::EBUSY));
        }
        // A mount follows its mount point.
        match rename_in(tree, from, to, flags) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {}
            result => return result,
        }
        if file.kind().is_dir() {
            return self.move_by_pieces(tree, &file, from, to, depth);
        }
        rustix::fs::access(holder(tree, from)?.handle(), rustix::fs::Access::WRITE_OK)?;
        copy_to(tree, &file, to, flags)?;
        Ok(rustix::fs::unlinkat(
            holder(tree, from)?,
            split(from).1,
            AtFlags::empty(),
        )?)
    }

    fn exchange(&self, tree: &mut Tree, from: &[u8], to: &[u8]) -> io::Result<()> {
        let aside = paths::attach(split(to).0, b".warden-exchange");
        self.move_to_vacancy(tree, to, &aside, 0)?;
        if let Err(error) = self.move_to_vacancy(tree, from, to, 0) {
            return self.move_to_vacancy(tree, &aside, to, 0).and(Err(error));
        }
        self.move_to_vacancy(tree, &aside, from, 0)
    }

    /// It makes the kernel's checks in the kernel's order, since between two mounts the kernel makes none.
    pub fn rename(&self, Move { from, to, flags }: &Move) -> io::Result<()> {
        let tree = &mut self.view.tree()?;
        let source = tree.pin(from)?.ok_or_else(|| errno(libc::ENOENT))?;
        let target = tree.pin(to)?;
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let is_closed = |tree: &mut Tree, path| {
            holder(tree, path).is_ok_and(|folder| {
                rustix::fs::access(folder.handle(), rustix::fs::Access::WRITE_OK).is_err()
            })
        };
        let is_immovable =
            source.kind().is_dir() && split(from).0 != split(to).0 && source.mode() & 0o200 == 0;
        let failure = match target.as_ref().map(|target| target.kind().is_dir()) {
            _ if is_exchange && flags.contains(RenameFlags::NOREPLACE) => libc::EINVAL,
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => libc::EEXIST,
            None if is_exchange => libc::ENOENT,
            _ if paths::is_within(to, from) => libc::EINVAL,
            _ if paths::is_within(from, to) && is_exchange => libc::EINVAL,
            _ if paths::is_within(from, to) => libc::ENOTEMPTY,
            _ if is_closed(tree, from) || is_closed(tree, to) => libc::EACCES,
            Some(false) if source.kind().is_dir() && !is_exchange => libc::ENOTDIR,
            Some(true) if !source.kind().is_dir() && !is_exchange => libc::EISDIR,
            _ if is_immovable => libc::EACCES,
            _ if is_exchange => return self.exchange(tree, from, to),
            Some(true) => {
                return self
                    .remove_folder(tree, to)
                    .and_then(|()| self.move_to_vacancy(tree, from, to, 0));
            }
            _ => return self.move_one(tree, from, to, *flags, 0),
        };
        Err(errno(failure))
    }
}
