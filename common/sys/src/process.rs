//! Starting, waiting for and signalling processes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::process::{PidfdFlags, PidfdGetfdFlags, Resource};

use crate::creds::with_ptrace;
use crate::{Pid, check, procfs};

/// A raw id as the type that `rustix` takes.
pub fn id(pid: Pid) -> io::Result<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.max(0))
        .ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
}

pub fn own_id() -> Pid {
    std::process::id() as Pid
}

/// Splits the process in two. Returns the child's id in the parent and `None` in the child.
///
/// Refuses if other threads exist, since the child would inherit their locks held.
pub fn fork() -> io::Result<Option<Pid>> {
    // A thread that has just been joined takes a moment more to go.
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(1);
    // A task folder has two links of its own, and one for each thread.
    while rustix::fs::stat("/proc/self/task")?.st_nlink > 3 {
        if std::time::Instant::now() > deadline {
            return Err(io::Error::other("cannot fork a process that has threads"));
        }
        std::thread::yield_now();
    }
    // SAFETY: this is the only thread, so the child may run any code.
    let pid = check(unsafe { libc::fork() })?;
    Ok((pid != 0).then_some(pid))
}

/// Exits without running destructors or flushing buffers that a parent owns too.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Sends a signal as kill(2) does: a negative id names a group. A target that is gone is no error.
pub fn kill(pid: Pid, signal: i32) {
    // SAFETY: the call takes only integers.
    unsafe { libc::kill(pid, signal) };
}

/// Sends a signal through a pidfd.
pub fn kill_pidfd(pidfd: BorrowedFd<'_>, signal: i32) -> io::Result<i64> {
    // SAFETY: the one pointer argument is null.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, 0, 0) })
}

/// A descriptor for a process. It polls readable once the process has exited.
pub fn open(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(id(pid)?, PidfdFlags::empty())?)
}

/// Our own copy of another process's descriptor.
pub fn descriptor(pid: Pid, fd: RawFd) -> io::Result<OwnedFd> {
    copy_descriptor(&open(pid)?, fd)
}

/// The same, of the process behind a pidfd.
pub fn copy_descriptor(process: &OwnedFd, fd: RawFd) -> io::Result<OwnedFd> {
    Ok(with_ptrace(|| {
        rustix::process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())
    })?)
}

/// A descriptor for a thread or, before Linux 6.9, for its process; and the id that it stands for.
pub(crate) fn open_thread(tid: Pid) -> io::Result<(Pid, OwnedFd)> {
    match rustix::process::pidfd_open(id(tid)?, PidfdFlags::from_bits_retain(libc::O_EXCL as u32)) {
        Ok(thread) => Ok((tid, thread)),
        Err(_) => {
            procfs::status(tid).and_then(|status| Ok((status.process, open(status.process)?)))
        }
    }
}

/// Copies up to `length` bytes of another process's memory, stopping where it is not mapped.
pub fn read_memory(pid: Pid, address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let local = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: length,
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: length,
    };
    let read = with_ptrace(|| {
        // SAFETY: `local` is our own buffer; the kernel checks `remote`.
        check(unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) } as i64)
    })?;
    bytes.truncate(read as usize);
    Ok(bytes)
}

pub(crate) fn write_memory(pid: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: bytes.len(),
    };
    // SAFETY: `local` is only read; the kernel checks `remote`.
    with_ptrace(|| check(unsafe { libc::process_vm_writev(pid, &local, 1, &remote, 1, 0) } as i64))
        .map(drop)
}

fn soft_limit(pid: Pid, resource: Resource) -> io::Result<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: no new limit is given, and `limit` outlives the call.
    check(unsafe { libc::prlimit(pid, resource as _, std::ptr::null(), &mut limit) })?;
    Ok(limit.rlim_cur)
}

/// The size to which a process limits its core file.
pub fn core_limit(pid: Pid) -> io::Result<u64> {
    soft_limit(pid, Resource::Core)
}

/// One more than the highest descriptor that a process can get.
pub fn descriptor_limit(pid: Pid) -> io::Result<u64> {
    soft_limit(pid, Resource::Nofile)
}

/// Copies a C string out of another process.
pub fn read_string(pid: Pid, address: u64) -> io::Result<Vec<u8>> {
    // The first size fits a path, the second the longest argument.
    for length in [4096, 128 << 10] {
        let mut bytes = read_memory(pid, address, length)?;
        if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
            bytes.truncate(end);
            return Ok(bytes);
        }
    }
    Err(io::Error::from_raw_os_error(libc::E2BIG))
}

/// What happened to a child or a traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Exited(u8),
    Killed(i32),
    /// Stopped by job control or, when traced, about to receive this signal.
    Stopped(i32),
    /// Traced, and stopped with a new program loaded.
    Loaded,
    /// Traced, and stopped at the tracer's request, at its birth, or on being continued.
    Interrupted,
    /// Traced, and stopped by job control.
    Suspended,
    /// Traced, and has started a thread or a process.
    Forked,
    /// The same, by `vfork` or `posix_spawn`.
    Vforked,
    /// Traced, and entering or leaving a system call.
    AtCall,
}

/// The next change among children and traced threads, or `None` if there is none yet.
/// Fails with `ECHILD` once there is nothing left to wait for.
pub fn next_change() -> io::Result<Option<(Pid, Change)>> {
    wait(libc::WUNTRACED)
}

/// Waits until this child has ended. Gives its status, unless a signal ended it.
pub fn wait_for(child: Pid) -> io::Result<Option<i32>> {
    let options = rustix::process::WaitOptions::empty();
    let ended = rustix::io::retry_on_intr(|| {
        rustix::process::waitpid(rustix::process::Pid::from_raw(child), options)
    })?;
    Ok(ended.and_then(|(_, status)| status.exit_status()))
}

/// The same as `next_change`, among the threads that the calling thread traces, and not the children of our other threads.
pub fn next_traced_change() -> io::Result<Option<(Pid, Change)>> {
    wait(libc::__WNOTHREAD)
}

/// Whether the calling thread traces any other, even one that has yet to report.
pub fn has_tracees() -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    let mut info = std::mem::MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` outlives the call.
    unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), options) == 0 }
}

fn wait(options: libc::c_int) -> io::Result<Option<(Pid, Change)>> {
    /// `PTRACE_O_TRACESYSGOOD` marks a stop at a call with this bit.
    const AT_CALL: i32 = libc::SIGTRAP | 0x80;
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid =
        check(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL | options) })?;
    let change = match status >> 16 {
        _ if pid == 0 => return Ok(None),
        _ if libc::WIFEXITED(status) => Change::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => Change::Killed(libc::WTERMSIG(status)),
        0 if libc::WSTOPSIG(status) == AT_CALL => Change::AtCall,
        0 => Change::Stopped(libc::WSTOPSIG(status)),
        libc::PTRACE_EVENT_EXEC => Change::Loaded,
        libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_CLONE => Change::Forked,
        libc::PTRACE_EVENT_VFORK => Change::Vforked,
        _ if libc::WSTOPSIG(status) == libc::SIGTRAP => Change::Interrupted,
        _ => Change::Suspended,
    };
    Ok(Some((pid, change)))
}

/// Kills and reaps everything beneath the caller, which must be a subreaper.
pub fn kill_descendants() {
    loop {
        for pid in procfs::descendants(own_id()) {
            kill(pid, libc::SIGKILL);
        }
        loop {
            match next_change() {
                Ok(Some(_)) => {}
                Ok(None) => break std::thread::sleep(std::time::Duration::from_millis(2)),
                Err(_) => return,
            }
        }
    }
}

/// The descriptors that a program started from here would inherit.
pub fn inherited_descriptors() -> io::Result<Vec<Inherited>> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
    // SAFETY: F_GETFD takes no argument, and fails on a descriptor that is closed.
    Ok(numbers
        .filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0)
        .map(Inherited)
        .collect())
}

/// A descriptor that this process was started with. Nothing in the process owns or closes it.
#[derive(Clone, Copy, Debug)]
pub struct Inherited(RawFd);

impl Inherited {
    /// Makes this number refer to what `other` does.
    pub fn replace(self, other: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the number stays open, and no owner relies on what it refers to.
        check(unsafe { libc::dup2(other.as_raw_fd(), self.0) }).map(drop)
    }
}

impl std::os::fd::AsFd for Inherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it was open when listed, and is only ever replaced.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

/// In a forked child: closes all that its parent had open, but `kept` and the standard three. The child must not return.
pub fn close_all_but(kept: BorrowedFd<'_>) {
    let kept = kept.as_raw_fd() as u32;
    for (first, last) in [(3, kept.saturating_sub(1)), (kept + 1, u32::MAX)] {
        // SAFETY: the owners of these descriptors lie in frames that the child never returns to.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// Points every inherited descriptor at `/dev/null`, so that a helper holds no pipe open.
pub fn drop_inherited_descriptors() -> io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    inherited_descriptors()?
        .into_iter()
        .try_for_each(|fd| fd.replace(std::os::fd::AsFd::as_fd(&null)))
}
