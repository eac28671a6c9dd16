//! What is mounted in a view. The launcher plans that, and the keeper carries it out in a namespace of its own.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bstr::BString;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::Layer;
use warden_policy::isolation::ViewSources;
use warden_policy::{Facts, FileKind, paths};
use warden_protocol::text;
use warden_sys::{creds, mounts, process};

use super::frame::Frame;
use super::objects;

/// The links that every `/dev` has.
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
const CONSOLE: &str = "/dev/console";
/// Settings that forbid a namespace, each with the value that does and the way out.
const OBSTACLES: [(&str, &str, &str); 3] = [
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor allows one only to programs that have a profile. Install warden with its installer or its package, \
         which adds /etc/apparmor.d/warden",
    ),
    (
        "/proc/sys/kernel/unprivileged_userns_clone",
        "0",
        "Allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "/proc/sys/user/max_user_namespaces",
        "0",
        "Allow them with `sudo sysctl user.max_user_namespaces=15000`",
    ),
];
const OTHER_OBSTACLES: &str = "A container, a chroot or a unit's RestrictNamespaces can forbid them: start warden outside, \
    or let it make user and mount namespaces there";

enum Source {
    /// A real file or folder, which nothing in the view can change.
    ReadOnly(BString),
    /// The real one, as it is.
    Shared,
    /// What the view's own folder has there, where a mount above would hide that.
    Own,
    /// With its real folder, unless that is gone.
    Overlay {
        folder: PathBuf,
        real: Option<BString>,
    },
    Memory,
    Terminals,
}

pub struct Mounts {
    root: BString,
    /// In the order of their places.
    list: Vec<(BString, Source)>,
    folder: BString,
    /// Whoever holds a copy of this keeps other commands out of the layer.
    lock: File,
}

fn explain_refusal(error: &io::Error) -> anyhow::Error {
    let holds = |(file, value, _): &&(&str, &str, &str)| {
        fs::read_to_string(file).is_ok_and(|now| now.trim() == *value)
    };
    let advice = OBSTACLES
        .iter()
        .find(holds)
        .map_or(OTHER_OBSTACLES, |(.., advice)| advice);
    anyhow::anyhow!(
        "--isolated needs a user namespace, and this system refuses one ({error}). {advice}. Nothing was run"
    )
}

/// Fails if the system allows no namespace, before anything is copied for one. The caller must have one thread.
pub fn probe() -> Result<()> {
    let Some(child) = process::fork()? else {
        // Under Ubuntu's AppArmor it is made, but with no right to mount.
        let entered = mounts::enter_namespace().and_then(|()| mounts::create("tmpfs", &[]));
        process::exit_now(
            entered.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EPERM), |_| 0),
        );
    };
    match process::wait_for(child)? {
        Some(0) => Ok(()),
        number => Err(explain_refusal(&io::Error::from_raw_os_error(
            number.unwrap_or(libc::EPERM),
        ))),
    }
}

fn open(path: &[u8]) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(
        CWD,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

fn overlay(folder: &std::path::Path, real: Option<&BString>) -> io::Result<OwnedFd> {
    // By their descriptors, since the options have no way to spell some names.
    let handle = |fd: &OwnedFd| format!("/proc/self/fd/{}", fd.as_raw_fd());
    let [upper, shield, work] =
        ["upper", "shield", "work"].map(|name| open(&bytes_of(folder.join(name))));
    let (upper, shield, work) = (upper?, shield?, work?);
    let real = real.map(|real| open(real)).transpose()?;
    // A look-up costs more for each layer, and most shields are empty.
    let is_needed = real.is_none() || fs::read_dir(folder.join("shield"))?.next().is_some();
    let lower: Vec<String> = is_needed
        .then_some(&shield)
        .into_iter()
        .chain(&real)
        .map(handle)
        .collect();
    let options = [
        &format!("lowerdir={}", lower.join(":")),
        &format!("upperdir={}", handle(&upper)),
        &format!("workdir={}", handle(&work)),
        "userxattr",
        // Otherwise the last unmount would wait for the whole file system.
        "volatile",
    ];
    mounts::create("overlay", &options)
}

/// Makes a missing place that writes through. One whose name has an extension is a file.
fn ensure_real(place: &[u8]) -> io::Result<()> {
    let path = as_path(place);
    match path.parent() {
        _ if path.exists() => Ok(()),
        Some(folder) if path.extension().is_some() => {
            fs::create_dir_all(folder)?;
            warden_host::files::save(path, b"")
        }
        _ => fs::create_dir_all(path),
    }
}

impl Mounts {
    fn covers(&self, path: &[u8]) -> bool {
        let innermost = self
            .list
            .iter()
            .filter(|(place, _)| paths::is_within(path, place));
        innermost
            .max_by_key(|(place, _)| place.len())
            .is_some_and(|(_, source)| !matches!(source, Source::Own))
    }

    /// Adds a mount of something real, and makes its mount point.
    fn add(&mut self, frame: &mut Frame, place: &BString, source: Source) -> Result<()> {
        if !self.covers(place) {
            match Machine::default().kind(place) {
                Some(FileKind::Folder) => frame.add_folder(place)?,
                Some(FileKind::Other) => frame.add_file(place, b"")?,
                _ => return Ok(()),
            }
        }
        self.list.push((place.clone(), source));
        Ok(())
    }

    fn add_made(&mut self, frame: &mut Frame, place: BString, source: Source) -> Result<()> {
        frame.add_folder(&place)?;
        self.list.push((place, source));
        Ok(())
    }

    fn add_system(&mut self, frame: &mut Frame, sources: &ViewSources) -> Result<()> {
        for place in &sources.system {
            if !self.covers(place) {
                self.add(frame, place, Source::ReadOnly(place.clone()))?;
            }
        }
        self.add_made(frame, "/dev/pts".into(), Source::Terminals)?;
        self.add_made(frame, "/dev/shm".into(), Source::Memory)?;
        frame.add_file(CONSOLE.as_bytes(), b"")?;
        for (link, target) in DEVICE_LINKS {
            frame.add_link(link.as_bytes(), target.as_bytes())?;
        }
        for folder in &sources.split {
            frame.add_folder(folder)?;
            for (name, _) in Machine::default()
                .list(folder)
                .iter()
                .filter(|(_, kind)| *kind == FileKind::Link)
            {
                let link = paths::attach(folder, name);
                frame.add_link(&link, &bytes_of(fs::read_link(as_path(&link))?))?;
            }
        }
        Ok(())
    }

    /// `folder` is where the command starts.
    pub(super) fn plan(
        layer: &Layer,
        frame: &mut Frame,
        sources: &ViewSources,
        programs: &[BString],
        folder: BString,
        lock: File,
    ) -> Result<Self> {
        let facts = Machine::default();
        let mut mounts = Self {
            root: bytes_of(layer.folder.join("view")),
            list: Vec::new(),
            folder,
            lock,
        };
        mounts.add_system(frame, sources)?;
        for place in sources.shared.iter().chain(&sources.unshared) {
            ensure_real(place).with_context(|| format!("cannot make {}", text::visible(place)))?;
        }
        for place in &sources.shared {
            mounts.add(frame, place, Source::Shared)?;
        }
        let places = layer.overlay_places()?;
        let is_overlaid = |path: &[u8]| {
            places
                .iter()
                .flatten()
                .any(|place| paths::is_beneath(path, place))
        };
        let own = layer
            .header
            .roots
            .iter()
            .chain(&layer.header.writable)
            .map(|place| &place.0);
        let own: std::collections::BTreeSet<&BString> = own.chain(&sources.unshared).collect();
        for place in own
            .into_iter()
            .filter(|place| !is_overlaid(place) && !place.starts_with(b"/dev/"))
        {
            let is_shared = sources
                .shared
                .iter()
                .any(|shared| paths::is_within(place, shared));
            if is_shared && !sources.unshared.contains(place) {
                continue;
            }
            let is_inside = layer
                .header
                .writable
                .iter()
                .any(|top| paths::is_beneath(place, top));
            let is_needed = facts
                .kind(place)
                .map_or(!is_inside, |kind| kind == FileKind::Folder);
            if is_needed && frame.lacks(place) {
                frame.add_folder(place)?;
            }
            if mounts.covers(place) && facts.kind(place).is_some() && !frame.lacks(place) {
                mounts.list.push((place.clone(), Source::Own));
            }
        }
        for (number, place) in places.iter().enumerate() {
            let origin = &layer.header.overlays[number].origin.0;
            let is_there =
                facts.kind(origin) == Some(FileKind::Folder) && facts.resolve(origin) == *origin;
            let source = Source::Overlay {
                folder: layer.overlay_folder(number),
                real: is_there.then(|| origin.clone()),
            };
            mounts
                .list
                .extend(place.clone().map(|place| (place, source)));
        }
        for number in 0..layer.header.objects.len() {
            let frozen = bytes_of(objects::frozen_folder(layer, number));
            mounts.add_made(
                frame,
                objects::mount_point(number),
                Source::ReadOnly(frozen),
            )?;
        }
        for program in programs.iter().map(|program| facts.resolve(program)) {
            let is_mount_point = layer.start().is_ok_and(|start| {
                start
                    .get(&program)
                    .is_some_and(|node| node.size() == Some(0))
            });
            if !mounts.covers(&program) && (frame.lacks(&program) || is_mount_point) {
                mounts.add(frame, &program, Source::ReadOnly(program.clone()))?;
            }
        }
        for way in &sources.ways {
            frame.add_way(way, &|link| mounts.covers(link))?;
        }
        for file in &sources.sign_ins {
            frame.add_folder(warden_undo::split(file).0)?;
        }
        if !mounts.covers(&mounts.folder) && frame.lacks(&mounts.folder) {
            frame.add_folder(&mounts.folder)?;
        }
        mounts.list.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(mounts)
    }

    fn make(&self, place: &[u8], source: &Source) -> io::Result<OwnedFd> {
        match source {
            Source::ReadOnly(real) => {
                let mount = mounts::duplicate(open(real)?.as_fd())?;
                // Landlock closes it to writing, and a program may open its own descriptors there.
                if real != "/proc" {
                    mounts::make_read_only(mount.as_fd())?;
                }
                Ok(mount)
            }
            Source::Shared => mounts::duplicate(open(place)?.as_fd()),
            Source::Own => mounts::duplicate(open(&[&self.root, place].concat())?.as_fd()),
            Source::Overlay { folder, real } => overlay(folder, real.as_ref()),
            Source::Memory => mounts::create("tmpfs", &["mode=1777"]),
            Source::Terminals => mounts::create("devpts", &["ptmxmode=666", "mode=620"]),
        }
    }

    /// Moves the calling process into the view, for good. It must have one thread, and keep the result while the run lasts.
    pub fn enter(self, pty: Option<&OwnedFd>) -> Result<File> {
        if let Err(error) = mounts::enter_namespace() {
            return Err(explain_refusal(&error));
        }
        let mut made = Vec::new();
        for (place, source) in &self.list {
            match (self.make(place, source), source) {
                (Ok(mount), _) => made.push((place.clone(), mount)),
                (Err(error), Source::Overlay { .. }) => bail!(
                    "cannot overlay {}: {error}. The layer must lie on a local file system such as ext4, btrfs or XFS; \
                     name a folder on one in XDG_STATE_HOME",
                    text::visible(place)
                ),
                (Err(error), _) => bail!("cannot mount {}: {error}", text::visible(place)),
            }
        }
        // The view has terminals of its own, so `ttyname` must find the run's under another name.
        if let Some(pty) = pty {
            let name = bytes_of(fs::read_link(format!("/proc/self/fd/{}", pty.as_raw_fd()))?);
            made.extend(
                open(&name)
                    .and_then(|pty| mounts::duplicate(pty.as_fd()))
                    .map(|mount| (CONSOLE.into(), mount)),
            );
        }

        let folder = open(&self.root)?;
        let root = mounts::duplicate(folder.as_fd())?;
        mounts::attach(root.as_fd(), folder.as_fd())?;
        for (place, mount) in made {
            let scope = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
            let target = rustix::fs::openat2(
                &root,
                place.as_slice(),
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                scope,
            );
            target
                .map_err(io::Error::from)
                .and_then(|target| mounts::attach(mount.as_fd(), target.as_fd()))
                .with_context(|| format!("cannot mount {}", text::visible(&place)))?;
        }
        mounts::make_root(root.as_fd()).context("cannot enter the run's view")?;
        creds::drop_privileges()?;
        std::env::set_current_dir(as_path(&self.folder)).with_context(|| {
            format!(
                "the run's view has no folder {}",
                text::visible(&self.folder)
            )
        })?;
        Ok(self.lock)
    }
}
