//! `--files brokered`. The floor lets a run change nothing, so the gate makes every change itself:
//! it finds the file, judges what it found, saves it, and acts on that very file.
//!
//! Changes are made one at a time, so no name means something else between judging and acting.

mod alter;
pub mod calls;
mod cards;
mod content;
mod hard_links;
mod judge;
mod moves;
mod names;
mod open;
mod passes;
mod proc;
mod read;
mod resolve;
mod retention;
mod save;
mod selection;
mod shared_memory;
mod special;
mod stages;
mod tracked;
pub mod watcher;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use anyhow::Result;
use bstr::BString;
use rustix::fs::{Mode, OFlags};
use warden_host::{Pinned, as_path};
use warden_policy::{Policy, paths};
use warden_protocol::{Brokered, Setup};
use warden_sys::notify::Call;
use warden_sys::{creds, procfs};
use warden_undo::{Header, Saver, Store, Tree};

use self::calls::Request;
use self::cards::Recent;
use self::hard_links::LinkedSecrets;
pub use self::passes::Pass;
use self::passes::{Objection, Passes};
use self::resolve::HANDLE;
use self::retention::Retention;
use self::selection::Selection;
use self::shared_memory::SharedMemory;
use self::stages::Stage;
use crate::notes::Note;
use crate::{Gate, lock};

/// How many things one call may ask about.
const MAX_QUESTIONS: usize = 32;

pub struct Files {
    /// The run's root folder, which need not be the gate's.
    root: Pinned,
    /// The gate's own `/proc/self/fd`.
    descriptors: OwnedFd,
    has_changed_root: AtomicBool,
    /// Whether `/lib`, where each program finds its libraries, leads to `/usr/lib`.
    has_merged_lib: bool,
    /// The floor's folders that are still those that it was built on.
    readable: Mutex<HashSet<BString>>,
    programs: Vec<BString>,
    began: (i64, u32),
    retention: Retention,
    /// Held for the whole of each change.
    saver: Mutex<Saver>,
    watcher: OnceLock<Thread>,
    selection: Mutex<Selection>,
    /// The names of each file that has several in the workspace, by its inode's number.
    twins: OnceLock<HashMap<u64, Vec<BString>>>,
    passes: Mutex<Passes>,
    recent: Mutex<Recent>,
    stages: Mutex<Vec<Arc<Stage>>>,
    linked_secrets: LinkedSecrets,
    shared_memory: SharedMemory,
}

/// One attempt at one call.
struct Job<'a> {
    gate: &'a Gate,
    files: &'a Files,
    call: &'a Call,
    request: &'a Request,
    policy: Arc<Policy>,
    /// False on the thread that receives calls.
    may_wait: bool,
}

enum Done {
    /// The kernel may make the call, within the floor.
    Continue,
    Succeeded,
    Opened(OwnedFd, OFlags),
    /// A file or folder that is open only for reading.
    Read(OwnedFd, OFlags),
    /// A FIFO's reading end, to be handed over once it has a writer.
    AwaitsWriter(OwnedFd, OFlags),
    /// To be opened with no lock held: once a FIFO's other end is, or a lease has been given up.
    Pending(Box<Pinned>, OFlags),
}

enum Halt {
    Failed(io::Error),
    /// It has to be tried on a thread that may wait.
    Slow,
    Objects(Box<Objection>),
}

impl<E: Into<io::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn fail<T>(number: i32) -> Result<T, Halt> {
    Err(crate::errno(number).into())
}

impl Files {
    pub(crate) fn new(
        run: &str,
        root: &str,
        setup: &Setup,
        floor: &Brokered,
        began: (i64, u32),
        notes: &[Note],
    ) -> Result<Self> {
        let open = |path: &str| rustix::fs::open(path, HANDLE, Mode::empty());
        let (store, time) = (
            Store::new(as_path(&setup.state)),
            jiff::Timestamp::new(began.0, began.1 as i32)?,
        );
        let root_folder = Pinned::of(creds::with_ptrace(|| open(root))?)?;
        Ok(Self {
            descriptors: open("/proc/self/fd")?,
            has_changed_root: notes
                .iter()
                .any(|note| matches!(note, Note::ChangedRoot))
                .into(),
            has_merged_lib: creds::with_ptrace(|| std::fs::read_link(format!("{root}/lib")))
                .is_ok_and(|target| target.as_os_str() == "usr/lib"),
            readable: Mutex::new(floor.readable.iter().cloned().collect()),
            programs: floor.programs.clone(),
            began,
            saver: Saver::new(
                store.clone(),
                Header::new(run, setup.context.workspace.as_ref(), time, None),
            )?
            .watching(root_folder.as_fd().try_clone_to_owned()?)?
            .into(),
            root: root_folder,
            retention: Retention::new(run, store),
            watcher: OnceLock::new(),
            selection: Mutex::default(),
            twins: OnceLock::new(),
            passes: Passes::from_notes(notes).into(),
            recent: Mutex::default(),
            stages: Mutex::default(),
            shared_memory: SharedMemory::from_notes(notes),
            linked_secrets: LinkedSecrets::default(),
        })
    }

    pub(crate) fn change_root(&self) {
        self.has_changed_root.store(true, Ordering::SeqCst);
    }

    fn has_one_root(&self) -> bool {
        !self.has_changed_root.load(Ordering::SeqCst)
    }

    /// Whether the kernel lets the run read this. A file granted by itself may have been replaced since.
    pub(crate) fn is_in_floor(&self, path: &[u8]) -> bool {
        let readable = lock(&self.readable);
        paths::ancestors(path)
            .skip(1)
            .any(|folder| readable.contains(bstr::BStr::new(folder)))
    }

    fn tree(&self) -> io::Result<Tree> {
        Tree::under(self.root.as_fd().try_clone_to_owned()?)
    }

    /// Completes the run's undo record.
    pub(crate) fn end(&self, gate: &Gate) {
        let mut saver = lock(&self.saver);
        self.settle_last_stages(gate, &mut saver);
        // `warden` stands in for a gate that fails here.
        let _ = self.tree().and_then(|mut tree| saver.seal(&mut tree));
        self.enforce_retention(gate);
    }

    pub(crate) fn enforce_retention(&self, gate: &Gate) {
        self.retention.enforce(gate.policy().undo.age, &gate.link);
    }
}

impl<'a> Job<'a> {
    /// Takes the lock under which all changes are made.
    fn begin_change(&self) -> Result<MutexGuard<'a, Saver>, Halt> {
        let saver = if self.may_wait {
            lock(&self.files.saver)
        } else {
            self.files.saver.try_lock().map_err(|_| Halt::Slow)?
        };
        self.call.confirm()?;
        Ok(saver)
    }

    fn slowly(&self) -> Result<(), Halt> {
        if self.may_wait {
            Ok(())
        } else {
            Err(Halt::Slow)
        }
    }

    /// Makes something under the caller's umask. A default access list overrides that, so the kernel must apply it.
    fn masked<T>(&self, make: impl FnOnce() -> T) -> io::Result<T> {
        let own = rustix::process::umask(Mode::from_raw_mode(procfs::umask(self.call.tid)?));
        let made = make();
        rustix::process::umask(own);
        Ok(made)
    }

    fn attempt(&self) -> Result<Done, Halt> {
        self.ask_about_stages()?;
        match self.request {
            Request::Open(open) => return self.open(open),
            Request::PtyPeer(master, flags) => return self.pty_peer(*master, *flags),
            Request::Harmless => return Ok(Done::Continue),
            Request::Make(name, node) => self.make(name, node),
            Request::Remove(name, flags) => self.remove(name, *flags),
            Request::Rename(from, to, flags) => self.rename(from, to, *flags),
            Request::Link(from, to) => self.link(from, to),
            Request::Alter(target, alteration) => self.alter(target, alteration),
        }
        .map(|()| Done::Succeeded)
    }
}

impl Gate {
    /// Serves a call here if that needs no waiting, and otherwise on a worker.
    pub(crate) fn file_call(self: &Arc<Self>, call: Call) {
        let Some(files) = &self.files else { return };
        let request = match Request::read(&call) {
            Ok(request) => request,
            Err(error) => return call.finish(Err(error)),
        };
        match (Job {
            gate: self,
            files,
            call: &call,
            request: &request,
            policy: self.policy(),
            may_wait: false,
        })
        .attempt()
        {
            Ok(Done::Pending(..)) | Err(Halt::Slow | Halt::Objects(_)) => {
                let gate = Arc::clone(self);
                self.workers.run(move || {
                    let result = gate.file_call_patiently(&call, &request);
                    gate.reply(call, result);
                });
            }
            Ok(Done::AwaitsWriter(fifo, flags)) => {
                let gate = Arc::clone(self);
                self.workers.run(move || {
                    let result = special::await_writer(&call, fifo, flags);
                    gate.reply(call, result);
                });
            }
            result => self.reply(call, result),
        }
    }

    /// After each yes the call is judged afresh, since its files may have changed while the card waited.
    fn file_call_patiently(&self, call: &Call, request: &Request) -> Result<Done, Halt> {
        let Some(files) = &self.files else {
            return Ok(Done::Continue);
        };
        for _ in 0..MAX_QUESTIONS {
            self.follow_edits(Duration::ZERO);
            files.settle_stages(self);
            let job = Job {
                gate: self,
                files,
                call,
                request,
                policy: self.policy(),
                may_wait: true,
            };
            match job.attempt() {
                Ok(Done::Pending(file, flags)) => {
                    let opened = special::open_patiently(call, &file, flags)?;
                    if file.kind().is_file() && flags.intersects(OFlags::RWMODE | OFlags::TRUNC) {
                        lock(&files.saver).opened(&file, flags);
                        files.rouse_watcher();
                    }
                    return Ok(opened);
                }
                Ok(Done::AwaitsWriter(fifo, flags)) => {
                    return special::await_writer(call, fifo, flags);
                }
                Err(Halt::Objects(objection)) if job.is_overruled(&objection)? => {}
                result => return result,
            }
        }
        fail(libc::EACCES)
    }

    fn reply(&self, call: Call, result: Result<Done, Halt>) {
        match result {
            Ok(Done::Continue) => call.proceed(),
            Ok(Done::Succeeded) => call.finish(Ok(0)),
            Ok(Done::Opened(file, flags)) => {
                call.finish_with(file, flags.contains(OFlags::CLOEXEC))
            }
            Ok(Done::Read(file, flags)) => {
                call.finish_at_once_with(file, flags.contains(OFlags::CLOEXEC))
            }
            Err(Halt::Failed(error)) => self.waits.finish(call, Err(error)),
            Ok(Done::Pending(..) | Done::AwaitsWriter(..)) | Err(Halt::Slow | Halt::Objects(_)) => {
                call.fail(libc::EACCES)
            }
        }
    }
}
