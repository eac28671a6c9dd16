//! Holds secrets against a program that swaps a path after the gate has looked at it.
//!
//! Landlock cannot hide a file in a folder that it opens. So each secret gets a fanotify mark, and the run is
//! refused any open of its own: what the owner allows, the gate opens. Everyone else is let through at once.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bstr::BString;
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response,
};
use rustix::fs::{FileType, Mode, ResolveFlags};
use warden_host::{Inode, Pinned, list};
use warden_policy::{Access, Policy, paths};
use warden_sys::{Pid, process, procfs};

use super::resolve::HANDLE;
use super::{Files, Job};
use crate::{Gate, lock};

/// The workspace is searched again for secrets that others have added, with at most this share of the time.
const DUTY: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_secs(1);

pub struct Backstop {
    group: Fanotify,
    marked: Mutex<HashMap<Inode, BString>>,
    is_active: AtomicBool,
}

impl Backstop {
    /// Needs `CAP_SYS_ADMIN`, which adding marks does not.
    pub fn new() -> Option<Self> {
        let flags = InitFlags::FAN_CLASS_CONTENT | InitFlags::FAN_CLOEXEC | InitFlags::FAN_UNLIMITED_QUEUE;
        let group =
            Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_NONBLOCK | EventFFlags::O_CLOEXEC)
                .ok()?;
        Some(Self { group, marked: Mutex::default(), is_active: false.into() })
    }

    pub(super) fn note_activity(&self) {
        self.is_active.store(true, Ordering::Relaxed);
    }

    fn mark(&self, path: &[u8], file: &Pinned) {
        if file.kind() == FileType::RegularFile {
            lock(&self.marked).insert(file.inode(), path.into());
            let mark = || {
                Ok(self.group.mark(
                    MarkFlags::FAN_MARK_ADD,
                    MaskFlags::FAN_OPEN_PERM,
                    file,
                    Some(file.handle().as_str()),
                )?)
            };
            // It fails for a file that the user cannot read either.
            let _: std::io::Result<()> = file.with_rights(0o400, mark);
        }
    }

    /// Marks the secrets in one folder, and gives the folders in it.
    fn search(&self, files: &Files, policy: &Policy, folder: &[u8]) -> Vec<BString> {
        let Ok(held) = rustix::fs::openat2(
            &files.root,
            [b".", folder].concat(),
            HANDLE,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ) else {
            return Vec::new();
        };
        let mut folders = Vec::new();
        for (name, _, kind) in list(&held).unwrap_or_default() {
            let path = paths::attach(folder, &name);
            if kind != FileType::Directory && !policy.is_granted(&path, Access::Read) {
                Pinned::at(&held, &name).iter().flatten().for_each(|file| self.mark(&path, file));
            }
            folders.extend(
                (matches!(kind, FileType::Directory | FileType::Unknown) && name != ".git").then_some(path),
            );
        }
        folders
    }

    fn search_all(&self, files: &Files, policy: &Policy, workspace: &BString) {
        let mut pending = VecDeque::from([workspace.clone()]);
        while let Some(folder) = pending.pop_front() {
            pending.extend(self.search(files, policy, &folder));
        }
    }

    fn keep_marking(&self, gate: &Gate, files: &Files, workspace: &BString) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
        loop {
            let began = Instant::now();
            self.search_all(files, &gate.policy(), workspace);
            std::thread::sleep(DUTY * began.elapsed());
            while !self.is_active.swap(false, Ordering::Relaxed) {
                std::thread::sleep(SHORTEST_REST);
            }
            std::thread::sleep(SHORTEST_REST);
        }
    }

    /// A parent that exits during the look cuts the lineage short, and a run could bring that about.
    fn is_outsider(gate: &Gate, pid: Pid) -> bool {
        let look = |_| match procfs::lineage(pid).find(|process| [gate.keeper, 0].contains(&process.parent)) {
            Some(top) => Some(top.parent == 0),
            None => procfs::stat(pid).is_err().then_some(true),
        };
        pid == process::own_id() || (0..100).find_map(look) == Some(true)
    }

    /// Whether a marked file has stopped being a secret: by a new rule, or a new and only name.
    fn is_released(&self, gate: &Gate, files: &Files, file: BorrowedFd<'_>) -> Option<bool> {
        let (place, policy) =
            (files.place_of(Pinned::of(file.try_clone_to_owned().ok()?).ok()?, None).ok()?, gate.policy());
        let (file, is_granted) = (place.file().ok()?, |path: &BString| policy.is_granted(path, Access::Read));
        let is_renamed = file.stat.stx_nlink == 1 && !place.is_deleted;
        Some(
            is_granted(&place.path)
                && (is_renamed || lock(&self.marked).get(&file.inode()).is_some_and(is_granted)),
        )
    }

    fn answer(&self, gate: &Gate, files: &Files) {
        loop {
            for event in self.group.read_events().unwrap_or_default() {
                let Some(file) = event.fd() else { continue };
                let allows =
                    Self::is_outsider(gate, event.pid()) || self.is_released(gate, files, file) == Some(true);
                let _ = self.group.write_response(FanotifyResponse::new(
                    file,
                    if allows { Response::FAN_ALLOW } else { Response::FAN_DENY },
                ));
            }
        }
    }
}

/// The top folder is marked before the run starts, and the rest in the background. A gate's marks go with it,
/// so its successor sets them all before it answers a call.
pub(crate) fn start(gate: &Arc<Gate>, is_successor: bool) -> std::io::Result<()> {
    fn parts(gate: &Gate) -> Option<(&Files, &Backstop, &BString)> {
        let files = gate.files.as_ref()?;
        Some((files, files.backstop.as_ref()?, gate.setup.context.workspace.as_ref()?))
    }
    let Some((files, backstop, workspace)) = parts(gate) else { return Ok(()) };
    let (answering, marking) = (Arc::clone(gate), Arc::clone(gate));
    std::thread::Builder::new()
        .spawn(move || parts(&answering).map(|(files, backstop, _)| backstop.answer(&answering, files)))?;
    match is_successor {
        true => backstop.search_all(files, &gate.policy(), workspace),
        false => drop(backstop.search(files, &gate.policy(), workspace)),
    }
    std::thread::Builder::new().spawn(move || {
        parts(&marking).map(|(files, backstop, top)| backstop.keep_marking(&marking, files, top))
    })?;
    Ok(())
}

impl Job<'_> {
    pub(super) fn watch_if_secret(&self, path: &[u8], file: impl AsFd) {
        let backstop = self
            .files
            .backstop
            .as_ref()
            .filter(|_| self.policy.is_in_workspace(path) && !self.policy.is_granted(path, Access::Read));
        if let Some(backstop) = backstop
            && let Ok(file) = file.as_fd().try_clone_to_owned().and_then(Pinned::of)
        {
            backstop.mark(path, &file);
        }
    }
}
