//! FIFOs, whose opening waits, and ptys, of which a run may open only its own.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::pipe::SpliceFlags;
use rustix::pty::OpenptFlags;
use warden_host::Pinned;
use warden_policy::{Subject, Verdict};
use warden_protocol::{Kind, text};
use warden_sys::notify::Call;
use warden_sys::{poll, procfs, readable};

use super::judge::FileJudge;
use crate::files::calls::FINDING;
use crate::files::outcome::{Done, Halt, deny};
use crate::files::place::Place;
use crate::interruptions::keep_waiting;
use crate::support::errno;

const PTY_MAJOR: u32 = 136;
/// `/dev/tty`, which stands for the controlling terminal of whoever opens it.
const CONTROLLING_TERMINAL: (u32, u32) = (5, 0);
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// Repeats `attempt` until it gives something, and gives up if the caller has a signal to take.
fn retry<T>(call: &Call, mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
        keep_waiting(call, false)?;
    }
}

/// Opens a FIFO or a leased file, and waits for the other side as the kernel would.
pub fn open_when_ready(call: &Call, file: &Pinned, flags: OFlags) -> Result<Done, Halt> {
    let waits = !flags.contains(OFlags::NONBLOCK);
    let opened = retry(call, || {
        match file.open(flags & !FINDING | OFlags::NONBLOCK) {
            Err(error)
                if waits && matches!(error.raw_os_error(), Some(libc::ENXIO | libc::EAGAIN)) =>
            {
                Ok(None)
            }
            opened => opened.map(Some),
        }
    })?;
    if file.kind() == FileType::Fifo && !flags.intersects(OFlags::RWMODE) {
        return await_writer(call, opened.into(), flags);
    }
    rustix::fs::fcntl_setfl(&opened, flags)?;
    Ok(Done::Opened(opened.into(), flags))
}

/// Waits as the kernel would, until a FIFO that is open for reading has a writer or has had one.
pub fn await_writer(call: &Call, fifo: OwnedFd, flags: OFlags) -> Result<Done, Halt> {
    if !flags.contains(OFlags::NONBLOCK) {
        let (_unread, copies) = io::pipe()?;
        retry(call, || {
            // `tee` takes nothing out. It finds the end of the data only where there is no writer.
            let has_writer = rustix::pipe::tee(&fifo, &copies, 1, SpliceFlags::NONBLOCK) != Ok(0);
            let had_writer = !poll([readable(&fifo)], Some(Duration::ZERO))?[0].is_empty();
            Ok((has_writer || had_writer).then_some(()))
        })?;
    }
    rustix::fs::fcntl_setfl(&fifo, flags)?;
    Ok(Done::Opened(fifo, flags))
}

/// The caller's controlling terminal, if `file` is `/dev/tty`. In a run that is always a pty.
pub fn terminal_behind(judge: &FileJudge<'_>, file: &Pinned) -> io::Result<Option<Pinned>> {
    let device = (file.stat.stx_rdev_major, file.stat.stx_rdev_minor);
    if file.kind() != FileType::CharacterDevice || device != CONTROLLING_TERMINAL {
        return Ok(None);
    }
    let terminal = procfs::stat(judge.caller.call.tid)?.terminal;
    if rustix::fs::major(terminal) != PTY_MAJOR {
        return Err(errno(libc::ENXIO));
    }
    let path = format!("/dev/pts/{}", rustix::fs::minor(terminal));
    judge
        .approvals
        .view
        .pin(path.as_bytes())?
        .ok_or_else(|| errno(libc::ENXIO))
        .map(Some)
}

/// False for what is no pty. Another's pty is refused.
pub fn is_own_pty(judge: &FileJudge<'_>, place: &Place) -> Result<bool, Halt> {
    let file = place.file()?;
    let (major, number) = (file.stat.stx_rdev_major, file.stat.stx_rdev_minor);
    if file.kind() != FileType::CharacterDevice || major != PTY_MAJOR {
        return Ok(false);
    }
    judge.caller.need_to_wait()?;
    let keeper = judge.approvals.run.keeper;
    let device = rustix::fs::makedev(major, number);
    if procfs::stat(keeper)?.terminal == device
        || procfs::descendants(keeper)
            .into_iter()
            .any(|pid| procfs::holds_pty(pid, number))
    {
        return Ok(true);
    }
    let subject = Subject::other(
        Kind::File,
        format!("opening {}", text::visible(&place.path)),
    );
    deny(
        &place.path,
        Verdict::fixed_denial(subject, "it is a terminal outside the run"),
    )
}

pub fn pty_peer(call: &Call, master: i32, flags: OFlags) -> Result<Done, Halt> {
    let wanted = OpenptFlags::from_bits_retain((flags | OFlags::NOCTTY | OFlags::CLOEXEC).bits());
    Ok(Done::Opened(
        rustix::pty::ioctl_tiocgptpeer(call.descriptor(master)?, wanted)?,
        flags,
    ))
}
