//! The keeper's mailbox, through which the gate has its lines written from inside the run's own unit.
//!
//! journald files each line under the unit of the process that wrote it, and a service's gate has a unit of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use warden_sys::socket;

const MAX_LINE: usize = 64 << 10;

pub struct Mailbox(UnixDatagram);

impl Mailbox {
    /// Puts the sending end in the place of standard input, from where each gate of the run copies it.
    pub fn open() -> io::Result<Self> {
        let (receiving, sending) = UnixDatagram::pair()?;
        rustix::stdio::dup2_stdin(sending)?;
        Ok(Self(receiving))
    }

    /// Takes one line, which comes with where to write it and with a socket to close once that is done.
    pub fn deliver(&self) {
        let mut line = vec![0; MAX_LINE];
        let mut descriptors = Vec::new();
        let Ok(length) = socket::receive(&self.0, &mut line, &mut descriptors) else {
            return;
        };
        let Ok([target, done]) = <[OwnedFd; 2]>::try_from(descriptors) else {
            return;
        };
        line.truncate(length);
        // Its reader may be slow. The gate's own limit on threads bounds these.
        let _ = std::thread::Builder::new().spawn(move || {
            let _ = File::from(target).write_all(&line);
            drop(done);
        });
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
