//! What `/proc` says about other processes.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};

use crate::Pid;
use crate::creds::with_ptrace;

/// No real process tree is deeper; the limit ends a walk that reused ids have turned into a loop.
const MAX_DEPTH: usize = 4096;

/// The content of `/proc/PID/name`.
pub fn read(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    // Through `take`, since a file's own `read_to_end` first asks for a size that `/proc` does not know.
    with_ptrace(|| File::open(format!("/proc/{pid}/{name}")))?
        .take(u64::MAX)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The target of the link `/proc/PID/name`.
pub fn link(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    with_ptrace(|| fs::read_link(format!("/proc/{pid}/{name}")))
        .map(|path| path.into_os_string().into_vec())
}

/// What the link `/proc/PID/name` leads to, held but not open for reading or writing.
pub fn open_link(pid: Pid, name: &str) -> io::Result<OwnedFd> {
    let path = format!("/proc/{pid}/{name}");
    Ok(with_ptrace(|| {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    })?)
}

/// The strings of `cmdline` or `environ`.
pub fn strings(pid: Pid, name: &str) -> io::Result<Vec<Vec<u8>>> {
    let bytes = read(pid, name)?;
    let bytes = bytes.strip_suffix(b"\0").unwrap_or(&bytes);
    Ok(bytes.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub pid: Pid,
    pub name: Vec<u8>,
    pub is_zombie: bool,
    pub activity: Activity,
    pub parent: Pid,
    pub group: Pid,
    /// The device of its controlling terminal.
    pub terminal: u64,
    /// In clock ticks since boot. With `pid`, it names one process for good.
    pub started: u64,
    /// In clock ticks, with that of the children which it has waited for.
    pub cpu_time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Running, or asleep until any signal comes.
    Awake,
    /// Inside a system call that no signal breaks off.
    Busy,
    /// By a signal.
    Stopped,
    /// By its tracer.
    Held,
    Ended,
}

pub fn stat(pid: Pid) -> io::Result<Stat> {
    let line = read(pid, "stat")?;
    let parse = || {
        // The name may hold any byte, parentheses included.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&str> = str::from_utf8(line.get(close + 2..)?)
            .ok()?
            .split(' ')
            .collect();
        Some(Stat {
            pid,
            name: line.get(open + 1..close)?.to_vec(),
            is_zombie: fields.first() == Some(&"Z"),
            activity: match *fields.first()? {
                "D" => Activity::Busy,
                "T" => Activity::Stopped,
                "t" => Activity::Held,
                "Z" | "X" => Activity::Ended,
                _ => Activity::Awake,
            },
            cpu_time: fields
                .get(11..15)?
                .iter()
                .filter_map(|ticks| ticks.parse::<u64>().ok())
                .sum(),
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            terminal: fields.get(4)?.parse().unwrap_or(0),
            started: fields.get(19)?.parse().ok()?,
        })
    };
    parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Whether this id still belongs to the process that began at that time.
pub fn is_same(pid: Pid, started: u64) -> bool {
    stat(pid).is_ok_and(|process| process.started == started)
}

/// A process, then its parent, and so on. It ends early where one has exited.
pub fn lineage(pid: Pid) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid).ok(), |child| stat(child.parent).ok()).take(MAX_DEPTH)
}

pub struct Status {
    /// The process that the thread belongs to.
    pub process: Pid,
    pub tracer: Pid,
    /// Whether the thread's ids mean the same to it as to us.
    pub shares_our_pids: bool,
    /// Pending signals that are neither blocked nor ignored; bit 0 is signal 1.
    pub deliverable: u64,
    /// Whether one of those can go to no other thread.
    pub must_take_signal: bool,
    /// Whether it sleeps so that only a fatal signal wakes it.
    pub is_uninterruptible: bool,
    /// The signals that have a handler.
    pub caught: u64,
    ignored: u64,
}

/// These signals as a set of the kind that [`Status`] holds.
pub fn signal_mask(signals: &[i32]) -> u64 {
    signals.iter().fold(0, |mask, signal| {
        mask | 1u64.wrapping_shl(signal.wrapping_sub(1) as u32)
    })
}

impl Status {
    pub fn catches(&self, signal: i32) -> bool {
        self.caught & signal_mask(&[signal]) != 0
    }

    /// Whether the signal does nothing, by the program's wish or by default.
    pub fn ignores(&self, signal: i32) -> bool {
        let by_default = signal_mask(&[libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]);
        (self.ignored | by_default & !self.caught) & signal_mask(&[signal]) != 0
    }
}

pub fn status(tid: Pid) -> io::Result<Status> {
    let bytes = read(tid, "status")?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::trim)
    };
    let mask = |name: &str| u64::from_str_radix(field(name)?, 16).ok();
    let parse = || {
        let open = !mask("SigBlk:")? & !mask("SigIgn:")?;
        let (own, shared) = (mask("SigPnd:")? & open, mask("ShdPnd:")? & open);
        Some(Status {
            process: field("Tgid:")?.parse().ok()?,
            tracer: field("TracerPid:")?.parse().ok()?,
            shares_our_pids: field("NSpid:").is_none_or(|ids| !ids.contains('\t')),
            deliverable: own | shared,
            must_take_signal: own != 0 || (shared != 0 && field("Threads:")? == "1"),
            is_uninterruptible: field("State:")?.starts_with('D'),
            caught: mask("SigCgt:")?,
            ignored: mask("SigIgn:")?,
        })
    };
    parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The process that a thread belongs to.
pub fn process_of(tid: Pid) -> io::Result<Stat> {
    stat(status(tid)?.process)
}

/// The path of a thread's open folder or, for `AT_FDCWD`, of its current one.
pub fn folder(tid: Pid, fd: i32) -> io::Result<Vec<u8>> {
    thread_local! {
        /// Holding `/proc/TID` and its `fd` spares most of the look-up.
        static LAST: RefCell<[Option<(Pid, OwnedFd)>; 2]> = const { RefCell::new([None, None]) };
    }
    let is_current = fd == libc::AT_FDCWD;
    let name = if is_current {
        "cwd".into()
    } else {
        fd.to_string()
    };
    let read = |folder: &OwnedFd| {
        Ok(with_ptrace(|| rustix::fs::readlinkat(folder, &name, Vec::new()))?.into_bytes())
    };
    LAST.with_borrow_mut(|last| {
        let last = &mut last[usize::from(is_current)];
        if let Some(Ok(path)) = last
            .as_ref()
            .filter(|(known, _)| *known == tid)
            .map(|(_, folder)| read(folder))
        {
            return Ok(path);
        }
        let place = format!("/proc/{tid}/{}", if is_current { "" } else { "fd" });
        read(
            &last
                .insert((
                    tid,
                    rustix::fs::open(place, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
                ))
                .1,
        )
    })
}

/// The thread's umask, which is near the top of its status.
pub fn umask(tid: Pid) -> io::Result<u32> {
    thread_local! {
        static LAST: RefCell<Option<(Pid, File)>> = const { RefCell::new(None) };
    }
    let mut head = [0; 96];
    LAST.with_borrow_mut(|last| {
        match last
            .as_ref()
            .filter(|(known, _)| *known == tid)
            .map(|(_, file)| file.read_at(&mut head, 0))
        {
            Some(Ok(length)) => Ok(length),
            _ => last
                .insert((tid, File::open(format!("/proc/{tid}/status"))?))
                .1
                .read_at(&mut head, 0),
        }
    })?;
    let digits = head
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"Umask:\t"));
    let mask = digits.and_then(|digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
    mask.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Whether a process has the master of the pty with this number open.
pub fn holds_pty(pid: Pid, number: u32) -> bool {
    let wanted = format!("tty-index:\t{number}");
    let is_it = |about: String| about.lines().any(|line| line == wanted);
    entries(format!("/proc/{pid}/fdinfo"))
        .any(|fd| with_ptrace(|| fs::read_to_string(fd)).is_ok_and(is_it))
}

pub(crate) fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
    with_ptrace(|| fs::read_dir(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// The threads of the process that this thread belongs to.
pub fn threads(tid: Pid) -> Vec<Pid> {
    entries(format!("/proc/{tid}/task"))
        .filter_map(|task| task.file_name()?.to_str()?.parse().ok())
        .collect()
}

/// Every process beneath `root`, parents first. One that moves meanwhile can be missed.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = vec![root];
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        for task in entries(format!("/proc/{pid}/task")) {
            let children = fs::read_to_string(task.join("children")).unwrap_or_default();
            found.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse::<Pid>().ok()),
            );
        }
        next += 1;
    }
    found.split_off(1)
}

/// Whether a process has the socket with this inode open.
pub fn holds_socket(pid: Pid, inode: u32) -> bool {
    sockets(pid).any(|socket| socket.inode == u64::from(inode))
}

/// One of a process's descriptors that is a socket.
pub struct OpenSocket {
    pub number: i32,
    pub inode: u64,
}

pub fn sockets(pid: Pid) -> impl Iterator<Item = OpenSocket> {
    entries(format!("/proc/{pid}/fd")).filter_map(|fd| {
        let target = with_ptrace(|| fs::read_link(&fd)).ok()?;
        let inode = target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?;
        Some(OpenSocket {
            number: fd.file_name()?.to_str()?.parse().ok()?,
            inode: inode.parse().ok()?,
        })
    })
}

/// A number that sysctl(8) knows by this name, if this kernel has it.
pub fn setting(name: &str) -> Option<u32> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
    text.trim().parse().ok()
}

/// The major and minor number of the file system behind one of a process's mounts.
pub fn mount_device(pid: Pid, mount: u64) -> Option<(u32, u32)> {
    let table = read(pid, "mountinfo").ok()?;
    let prefix = format!("{mount} ");
    let table = String::from_utf8_lossy(&table);
    let (major, minor) = table
        .lines()
        .find(|line| line.starts_with(&prefix))?
        .split(' ')
        .nth(2)?
        .split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
