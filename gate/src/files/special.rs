//! FIFOs, whose opening waits, and ptys, of which a run may open only its own.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::pty::OpenptFlags;
use warden_host::Pinned;
use warden_policy::{Access, Verdict};
use warden_protocol::{Decision, Kind, text};
use warden_sys::{poll, procfs, readable};

use super::open::FINDING;
use super::passes::Objection;
use super::resolve::Place;
use super::{Done, Halt, Job};
use crate::interruptions::keep_waiting;

const PTY_MAJOR: u32 = 136;

impl Job<'_> {
    /// Waits for the other end as the kernel would, and gives up if the caller has a signal to take.
    pub(super) fn open_patiently(&self, fifo: &Pinned, flags: OFlags) -> io::Result<OwnedFd> {
        let (waits, mut pause) = (!flags.contains(OFlags::NONBLOCK), Duration::from_micros(200));
        let mut rest = || {
            std::thread::sleep(pause);
            pause = Duration::from_millis(10).min(2 * pause);
            keep_waiting(self.call, false)
        };
        let file = loop {
            match fifo.open(flags & !FINDING | OFlags::NONBLOCK) {
                Err(error) if waits && matches!(error.raw_os_error(), Some(libc::ENXIO | libc::EAGAIN)) => {
                    rest()?
                }
                file => break file?,
            }
        };
        // A writer shows only once it has written, or gone.
        while waits
            && !flags.intersects(OFlags::RWMODE)
            && poll([readable(&file)], Some(Duration::ZERO))?[0].is_empty()
        {
            rest()?;
        }
        rustix::fs::fcntl_setfl(&file, flags)?;
        Ok(file.into())
    }

    /// False for what is no pty. Another's pty is refused.
    pub(super) fn is_own_pty(&self, place: &Place) -> Result<bool, Halt> {
        let file = place.file()?;
        let (major, number) = (file.stat.stx_rdev_major, file.stat.stx_rdev_minor);
        if file.kind() != FileType::CharacterDevice || major != PTY_MAJOR {
            return Ok(false);
        }
        self.slowly()?;
        let (keeper, device) = (self.gate.keeper, rustix::fs::makedev(major, number));
        if procfs::stat(keeper)?.terminal == device
            || procfs::descendants(keeper).into_iter().any(|pid| procfs::holds_pty(pid, number))
        {
            return Ok(true);
        }
        let verdict = Verdict::new(
            Decision::Deny,
            Kind::File,
            format!("opening {}", text::visible(&place.path)),
            "it is a terminal outside the run",
        );
        Err(Halt::Objects(
            Objection::new(&place.path, Access::Write, false, Verdict { rule: "built in".into(), ..verdict })
                .into(),
        ))
    }

    pub(super) fn pty_peer(&self, master: i32, flags: OFlags) -> Result<Done, Halt> {
        let wanted = OpenptFlags::from_bits_retain((flags | OFlags::NOCTTY | OFlags::CLOEXEC).bits());
        Ok(Done::Opened(rustix::pty::ioctl_tiocgptpeer(self.call.descriptor(master)?, wanted)?, flags))
    }
}
