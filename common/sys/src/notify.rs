//! The listener of a seccomp filter, and the calls that it delivers.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::PollFlags;

use crate::affinity::{self, CpuPin};
use crate::ledger::Ledger;
use crate::{Pid, check, creds, process};

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS` and its one flag, from Linux 6.6.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: u64 = 1;

#[derive(Clone)]
pub struct Listener {
    fd: Arc<OwnedFd>,
    ledger: Ledger,
}

impl Listener {
    pub fn new(fd: OwnedFd, ledger: Ledger) -> Self {
        // Hands the CPU straight between caller and gate. Older kernels refuse, and are only slower.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self {
            fd: Arc::new(fd),
            ledger,
        }
    }

    /// Fails the calls that an earlier user of the ledger received and never answered.
    pub fn fail_abandoned(&self, errno: i32) {
        for word in self.ledger.entries() {
            self.respond(word.load(Ordering::SeqCst), 0, errno, 0);
            word.store(0, Ordering::SeqCst);
        }
    }

    /// Takes the next call. Fails with `ENOENT` if its caller was interrupted or killed meanwhile,
    /// or has been turned away because too many calls are held.
    ///
    /// Each thread that receives has a number of its own, up to [`MORE_RECEIVERS`](crate::ledger::MORE_RECEIVERS).
    pub fn receive(&self, receiver: usize) -> io::Result<Call> {
        let inbox = self.ledger.inbox(receiver);
        // The kernel requires it zeroed.
        inbox
            .iter()
            .for_each(|word| word.store(0, Ordering::Release));
        self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, inbox.as_ptr().cast_mut())?;
        // `seccomp_notif`: the id; the thread and flags; the call and the ABI; its address; its arguments.
        let word = |index: usize| inbox[index].load(Ordering::Acquire);
        let (id, tid, number) = (word(0), word(1) as Pid, (word(2) as i32).into());
        let Some(entry) = self.ledger.enter(id) else {
            self.respond(id, 0, libc::EAGAIN, 0);
            return Err(io::Error::from_raw_os_error(libc::ENOENT));
        };
        let args = std::array::from_fn(|index| word(4 + index));
        Ok(Call {
            listener: self.clone(),
            id,
            entry: Some(entry),
            tid,
            number,
            args,
        })
    }

    /// Waits at most this long until no process has the filter.
    pub fn await_desertion(&self, patience: Duration) {
        // A hang-up is reported without being asked for.
        let _ = crate::poll([Some((self.as_fd(), PollFlags::empty()))], Some(patience));
    }

    fn respond(&self, id: u64, val: i64, errno: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp {
            id,
            val,
            error: -errno,
            flags,
        };
        // This fails only when the caller is gone, and then nobody needs the answer.
        let _ = self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn request<T>(&self, request: libc::Ioctl, argument: *mut T) -> io::Result<i64> {
        loop {
            // SAFETY: each caller in this file passes the structure that its request is defined with.
            match check(unsafe { libc::ioctl(self.fd.as_raw_fd(), request, argument) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(i64::from),
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A system call that waits for its answer. Dropped unanswered, it fails with `EPERM`.
pub struct Call {
    listener: Listener,
    id: u64,
    /// Its place in the ledger, until it has been answered.
    entry: Option<&'static AtomicU64>,
    pub tid: Pid,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

impl Call {
    /// No other call of the run has it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Fails unless the caller still waits, which proves that `tid` has not gone to another thread.
    pub fn confirm(&self) -> io::Result<()> {
        self.listener
            .request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id })
            .map(drop)
    }

    /// Lets the kernel make the call, with whatever its arguments point to by then.
    pub fn proceed(mut self) {
        self.answer(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Ends the call with this result, without the kernel making it.
    pub fn finish(mut self, result: io::Result<i64>) {
        match result {
            Ok(value) => self.answer(value, 0, 0),
            Err(error) => self.answer(0, error.raw_os_error().unwrap_or(libc::EPERM), 0),
        }
    }

    pub fn fail(mut self, errno: i32) {
        self.answer(0, errno, 0);
    }

    fn answer(&mut self, val: i64, errno: i32, flags: u32) {
        if self.entry.is_some() {
            self.listener.respond(self.id, val, errno, flags);
            self.leave_ledger();
        }
    }

    fn leave_ledger(&mut self) {
        if let Some(entry) = self.entry.take() {
            entry.store(0, Ordering::Release);
        }
    }

    /// Copies exactly `length` bytes of the caller's memory.
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let bytes = process::read_memory(self.tid, address, length)?;
        self.confirm()?;
        if bytes.len() == length {
            Ok(bytes)
        } else {
            Err(io::Error::from_raw_os_error(libc::EFAULT))
        }
    }

    /// Stores a result in the caller's memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        use std::os::unix::fs::FileExt;
        // Unlike a thread id, the open file cannot come to mean another process. An undumpable one's is root's.
        let path = format!("/proc/{}/mem", self.tid);
        let memory = creds::with_ptrace(|| std::fs::File::options().write(true).open(path));
        self.confirm()?;
        match memory {
            Ok(memory) => memory.write_all_at(bytes, address),
            Err(_) => process::write_memory(self.tid, address, bytes),
        }
    }

    /// Our own copy of one of the caller's descriptors.
    pub fn descriptor(&self, fd: i32) -> io::Result<OwnedFd> {
        thread_local! {
            /// A thread tends to make several calls in a row.
            static LAST: RefCell<Option<(Pid, OwnedFd)>> = const { RefCell::new(None) };
        }
        let copy = LAST.with_borrow_mut(|last| {
            let known = last.as_ref().filter(|(tid, _)| *tid == self.tid);
            if let Some(Ok(copy)) = known.map(|(_, thread)| process::copy_descriptor(thread, fd)) {
                return Ok(copy);
            }
            process::copy_descriptor(&last.insert(process::open_thread(self.tid)?).1, fd)
        })?;
        self.confirm().map(|()| copy)
    }

    /// Copies a C string of fewer than `limit` bytes.
    pub fn read_string(&self, address: u64, limit: usize) -> io::Result<Vec<u8>> {
        for length in [limit.min(256), limit] {
            let mut bytes = process::read_memory(self.tid, address, length)?;
            match bytes.iter().position(|&byte| byte == 0) {
                Some(end) => bytes.truncate(end),
                None if bytes.len() < length => {
                    return Err(io::Error::from_raw_os_error(libc::EFAULT));
                }
                None => continue,
            }
            return Ok(bytes);
        }
        Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
    }

    /// Ends the call with a descriptor as its result.
    pub fn finish_with(self, ours: OwnedFd, close_on_exec: bool) {
        // The caller has to wake to take it, and then wakes us. Unpinned, each would move to an idle CPU.
        // `SECCOMP_ADDFD_FLAG_SEND` would save a step, but let the caller go on while it is pinned.
        affinity::stay_here();
        let held = CpuPin::of(self.tid);
        let number = self.add_descriptor(ours.as_fd(), None, close_on_exec);
        drop(held);
        // While our copy is open, the caller could not run what it writes.
        drop(ours);
        self.finish(number);
    }

    /// Gives the caller a copy of `ours`, in the place of its descriptor `at` or under a new number.
    pub fn add_descriptor(
        &self,
        ours: BorrowedFd<'_>,
        at: Option<i32>,
        close_on_exec: bool,
    ) -> io::Result<i64> {
        let flags = if at.is_some() {
            libc::SECCOMP_ADDFD_FLAG_SETFD
        } else {
            0
        };
        let mut request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: flags as u32,
            srcfd: ours.as_raw_fd() as u32,
            newfd: at.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        self.listener
            .request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.answer(0, libc::EPERM, 0);
    }
}
