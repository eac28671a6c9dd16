//! Keeps a run to the System V objects and POSIX message queues that it made.
//!
//! They belong to a user, not to a folder, so Landlock does not cover them. The gate makes each one for the run,
//! and so knows it. An id is in a register, so a call on one of the run's own can simply continue.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use bstr::BString;
use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, O_CREAT, O_EXCL};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use warden_protocol::text;
use warden_sys::ipc::{self, Kind};
use warden_sys::notify::Call;
use warden_sys::{Pid, process, procfs};

use crate::notes::{Note, Notes};
use crate::support::{errno, lock};

/// How often an object is looked for and made, while others keep removing and making it.
const MAX_ATTEMPTS: usize = 8;
/// From this many ids on, those of removed objects are forgotten whenever the count has doubled.
const FIRST_CLEANUP: usize = 64;
/// `IPC_INFO`, `MSG_INFO`, `SHM_INFO` and `SEM_INFO`, which give the system's limits and totals.
const fn information_commands(kind: Kind) -> [i32; 2] {
    match kind {
        Kind::Messages => [libc::IPC_INFO, 12],
        Kind::Memory => [libc::IPC_INFO, 14],
        Kind::Semaphores => [libc::IPC_INFO, 19],
    }
}

/// `MSG_STAT`, `SHM_STAT`, `SEM_STAT` and their `_ANY` forms, which take a place in the kernel's table for an id.
const fn listing_commands(kind: Kind) -> [i32; 2] {
    match kind {
        Kind::Messages => [11, 13],
        Kind::Memory => [13, 15],
        Kind::Semaphores => [18, 20],
    }
}

/// Something that the run has made, as a gate's successor learns of it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Made {
    Memory(i32),
    Semaphores(i32),
    Messages(i32),
    /// Its name, and its inode's number.
    Queue(BString, u64),
}

pub enum Answer {
    Continue,
    Value(i32),
    Queue(OwnedFd),
    /// It names this object, which is not the run's.
    Foreign(String),
    /// The run is in an IPC namespace in which the gate cannot make anything.
    OutOfReach,
}

/// Which IPC namespace a caller is in.
#[derive(PartialEq)]
enum Namespace {
    Gates,
    /// The run has made it, so all in it is the run's.
    Private,
    /// The run was started in another than the service's.
    Launchers,
}

#[derive(Default)]
struct Owned {
    objects: HashSet<(Kind, i32)>,
    queues: HashMap<BString, u64>,
    cleaned_at: usize,
}

impl Owned {
    fn add(&mut self, made: Made) {
        match made {
            Made::Memory(id) => _ = self.objects.insert((Kind::Memory, id)),
            Made::Semaphores(id) => _ = self.objects.insert((Kind::Semaphores, id)),
            Made::Messages(id) => _ = self.objects.insert((Kind::Messages, id)),
            Made::Queue(name, inode) => _ = self.queues.insert(name, inode),
        }
        // The kernel gives an id out again in the end, perhaps to someone else.
        if self.objects.len() > FIRST_CLEANUP.max(2 * self.cleaned_at) {
            self.objects.retain(|(kind, id)| ipc::exists(*kind, *id));
            self.cleaned_at = self.objects.len();
        }
    }
}

impl Note for Made {
    const TOPIC: &str = "ipc";
}

pub struct Ipc {
    keeper: Pid,
    notes: &'static Notes,
    owned: Mutex<Owned>,
}

fn describe(kind: Kind, id: i32) -> String {
    match kind {
        Kind::Memory => format!("shared memory segment {id}"),
        Kind::Semaphores => format!("semaphore set {id}"),
        Kind::Messages => format!("message queue {id}"),
    }
}

/// Makes an object, or finds the one that is there. Says whether it is new.
fn make_or_find<T>(
    is_exclusive: bool,
    make: impl Fn() -> io::Result<T>,
    find: impl Fn() -> io::Result<T>,
) -> io::Result<(T, bool)> {
    for _ in 0..MAX_ATTEMPTS {
        match make() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_exclusive => {}
            made => return Ok((made?, true)),
        }
        match find() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return Ok((found?, false)),
        }
    }
    Err(errno(libc::EAGAIN))
}

impl Ipc {
    pub fn new(keeper: Pid, notes: &'static Notes) -> io::Result<Self> {
        let mut owned = Owned::default();
        for made in notes.read()? {
            owned.add(made);
        }
        Ok(Self {
            keeper,
            notes,
            owned: owned.into(),
        })
    }

    fn remember(&self, made: Made) {
        // A successor that lacks it only refuses the object.
        let _ = self.notes.add(&made);
        lock(&self.owned).add(made);
    }

    fn namespace(&self, call: &Call) -> io::Result<Namespace> {
        let callers = procfs::link(call.tid, "ns/ipc")?;
        call.confirm()?;
        if callers == procfs::link(process::own_id(), "ns/ipc")? {
            Ok(Namespace::Gates)
        } else if callers == procfs::link(self.keeper, "ns/ipc")? {
            Ok(Namespace::Launchers)
        } else {
            Ok(Namespace::Private)
        }
    }

    #[allow(non_upper_case_globals, reason = "the libc crate's names for calls")]
    pub fn serve(&self, call: &Call) -> io::Result<Answer> {
        use libc::*;
        match self.namespace(call)? {
            Namespace::Gates => {}
            Namespace::Private => return Ok(Answer::Continue),
            Namespace::Launchers => return Ok(Answer::OutOfReach),
        }
        let int = |index: usize| call.args[index] as i32;
        match call.number {
            SYS_shmget => self.get(Kind::Memory, int(0), call.args[1], int(2)),
            SYS_semget => self.get(Kind::Semaphores, int(0), call.args[1], int(2)),
            SYS_msgget => self.get(Kind::Messages, int(0), 0, int(1)),
            SYS_shmctl => self.control(Kind::Memory, int(0), int(1)),
            SYS_semctl => self.control(Kind::Semaphores, int(0), int(2)),
            SYS_msgctl => self.control(Kind::Messages, int(0), int(1)),
            SYS_shmat => self.use_object(Kind::Memory, int(0)),
            SYS_semop | SYS_semtimedop => self.use_object(Kind::Semaphores, int(0)),
            SYS_msgsnd | SYS_msgrcv => self.use_object(Kind::Messages, int(0)),
            SYS_mq_open => self.open_queue(call),
            SYS_mq_unlink => self.remove_queue(call),
            _ => Err(errno(ENOSYS)),
        }
    }

    fn owns(&self, kind: Kind, id: i32) -> bool {
        lock(&self.owned).objects.contains(&(kind, id))
    }

    fn get(&self, kind: Kind, key: i32, size: u64, flags: i32) -> io::Result<Answer> {
        let make = || ipc::get(kind, key, size, flags | IPC_EXCL);
        let find = || ipc::get(kind, key, size, flags & !IPC_CREAT);
        let (id, is_new) = if key == IPC_PRIVATE || flags & IPC_CREAT != 0 {
            make_or_find(flags & IPC_EXCL != 0, make, find)?
        } else {
            (find()?, false)
        };
        if is_new {
            let made = match kind {
                Kind::Memory => Made::Memory(id),
                Kind::Semaphores => Made::Semaphores(id),
                Kind::Messages => Made::Messages(id),
            };
            self.remember(made);
        } else if !self.owns(kind, id) {
            return Ok(Answer::Foreign(describe(kind, id)));
        }
        Ok(Answer::Value(id))
    }

    fn control(&self, kind: Kind, id: i32, command: i32) -> io::Result<Answer> {
        if information_commands(kind).contains(&command) {
            return Ok(Answer::Continue);
        }
        if listing_commands(kind).contains(&command) {
            return Err(errno(libc::EACCES));
        }
        self.use_object(kind, id)
    }

    fn use_object(&self, kind: Kind, id: i32) -> io::Result<Answer> {
        if self.owns(kind, id) {
            Ok(Answer::Continue)
        } else if ipc::exists(kind, id) {
            Ok(Answer::Foreign(describe(kind, id)))
        } else {
            Err(errno(libc::EINVAL))
        }
    }

    fn queue_name(call: &Call) -> io::Result<CString> {
        Ok(CString::new(
            call.read_string(call.args[0], libc::PATH_MAX as usize)?,
        )?)
    }

    fn foreign_queue(name: &CString) -> Answer {
        Answer::Foreign(format!("message queue /{}", text::visible(name.as_bytes())))
    }

    fn queue_inode(&self, name: &CString) -> Option<u64> {
        lock(&self.owned)
            .queues
            .get(bstr::BStr::new(name.as_bytes()))
            .copied()
    }

    fn open_queue(&self, call: &Call) -> io::Result<Answer> {
        let name = Self::queue_name(call)?;
        let flags = call.args[1] as i32;
        let find = || ipc::open_queue(&name, flags & !O_CREAT, 0, None);
        let queue = if flags & O_CREAT == 0 {
            find()?
        } else {
            let mode = call.args[2] as u32 & 0o777 & !procfs::umask(call.tid)?;
            let attributes = match call.args[3] {
                0 => None,
                address => call.read(address, ipc::QUEUE_ATTRIBUTES)?.try_into().ok(),
            };
            let make = || ipc::open_queue(&name, flags | O_EXCL, mode, attributes.as_ref());
            let (queue, is_new) = make_or_find(flags & O_EXCL != 0, make, find)?;
            if is_new {
                self.remember(Made::Queue(
                    name.as_bytes().into(),
                    rustix::fs::fstat(&queue)?.st_ino,
                ));
                // The kernel has applied the gate's umask too.
                rustix::fs::fchmod(&queue, Mode::from_raw_mode(mode))?;
            }
            queue
        };
        if self.queue_inode(&name) != Some(rustix::fs::fstat(&queue)?.st_ino) {
            return Ok(Self::foreign_queue(&name));
        }
        Ok(Answer::Queue(queue))
    }

    fn remove_queue(&self, call: &Call) -> io::Result<Answer> {
        let name = Self::queue_name(call)?;
        let known = self.queue_inode(&name);
        let is_own = match ipc::open_queue(&name, libc::O_RDONLY, 0, None) {
            Ok(queue) => known == Some(rustix::fs::fstat(&queue)?.st_ino),
            // Its mode does not let it be read.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => known.is_some(),
            Err(error) => return Err(error),
        };
        if !is_own {
            return Ok(Self::foreign_queue(&name));
        }
        ipc::remove_queue(&name)?;
        lock(&self.owned)
            .queues
            .remove(bstr::BStr::new(name.as_bytes()));
        Ok(Answer::Value(0))
    }
}
