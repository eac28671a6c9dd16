//! The keeper's mailbox, through which the gate pauses or ends the run, and has lines written.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use warden_protocol::KeeperMail;
use warden_sys::socket;

const MAX_MAIL: usize = 64 << 10;

/// What the gate asks of the keeper itself.
pub enum Order {
    Pause(OwnedFd),
    End { status: u8, reason: String },
}

/// journald files a line under the unit of the process that wrote it, and a service's gate has a unit of its own.
fn write_line(line: String, [target, done]: [OwnedFd; 2]) {
    // Its reader may be slow. The gate's own limit on threads bounds these.
    let _ = std::thread::Builder::new().spawn(move || {
        let _ = File::from(target).write_all(line.as_bytes());
        drop(done);
    });
}

pub struct Mailbox(UnixDatagram);

impl Mailbox {
    /// Puts the sending end in the place of standard input, from where each gate of the run copies it.
    pub fn open() -> io::Result<Self> {
        let (receiving, sending) = UnixDatagram::pair()?;
        rustix::stdio::dup2_stdin(sending)?;
        Ok(Self(receiving))
    }

    /// Takes one piece of mail. A line is written here.
    pub fn take(&self) -> Option<Order> {
        let mut mail = vec![0; MAX_MAIL];
        let mut descriptors = Vec::new();
        let length = socket::receive(&self.0, &mut mail, &mut descriptors).ok()?;
        match serde_json::from_slice(&mail[..length]).ok()? {
            KeeperMail::Line(line) => {
                write_line(line, descriptors.try_into().ok()?);
                None
            }
            KeeperMail::Pause => descriptors.pop().map(Order::Pause),
            KeeperMail::End { status, reason } => Some(Order::End { status, reason }),
        }
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
