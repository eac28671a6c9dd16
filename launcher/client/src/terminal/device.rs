//! The owner's real terminal.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::PollFlags;
use rustix::termios::{self, OptionalActions, QueueSelector, Termios, Winsize};

/// Puts its settings back when dropped.
pub struct Terminal {
    file: File,
    /// The settings from before we made it raw.
    cooked: Option<Termios>,
    is_locked: bool,
}

impl Terminal {
    /// The controlling terminal, or else one that a standard stream leads to.
    pub fn find() -> io::Result<Option<Self>> {
        let streams = [
            rustix::stdio::stdin(),
            rustix::stdio::stderr(),
            rustix::stdio::stdout(),
        ];
        let file = if let Ok(file) = File::options().read(true).write(true).open("/dev/tty") {
            file
        } else if let Some(stream) = streams.into_iter().find(IsTerminal::is_terminal) {
            stream.try_clone_to_owned()?.into()
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            file,
            cooked: None,
            is_locked: false,
        }))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether we may read from it without being stopped. Job control applies only to a controlling terminal.
    pub fn is_foreground(&self) -> bool {
        termios::tcgetpgrp(&self.file).map_or(true, |group| group == rustix::process::getpgrp())
    }

    pub fn size(&self) -> Winsize {
        termios::tcgetwinsize(&self.file).unwrap_or(Winsize {
            ws_row: 24,
            ws_col: 80,
            ws_xpixel: 0,
            ws_ypixel: 0,
        })
    }

    /// Keeps anyone from opening it anew. A run may open any pty of its user, and could
    /// otherwise read the answer to a card, or paint over one.
    pub fn lock(&mut self) {
        self.is_locked = termios::ioctl_tiocexcl(&self.file).is_ok();
    }

    pub fn unlock(&mut self) {
        if std::mem::take(&mut self.is_locked) {
            let _ = termios::ioctl_tiocnxcl(&self.file);
        }
    }

    pub fn is_raw(&self) -> bool {
        self.cooked.is_some()
    }

    /// Has every key delivered as typed. With `shared`, others write to it too and need their line ends translated.
    pub fn take_raw(&mut self, shared: bool) -> io::Result<()> {
        if self.cooked.is_none() {
            let cooked = termios::tcgetattr(&self.file)?;
            let mut raw = cooked.clone();
            raw.make_raw();
            if shared {
                raw.output_modes = cooked.output_modes;
            }
            termios::tcsetattr(&self.file, OptionalActions::Now, &raw)?;
            self.cooked = Some(cooked);
        }
        Ok(())
    }

    pub fn restore(&mut self) {
        if let Some(cooked) = self.cooked.take()
            && self.is_foreground()
        {
            let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &cooked);
        }
    }

    pub fn discard_input(&self) {
        let _ = termios::tcflush(&self.file, QueueSelector::IFlush);
    }

    /// What has been typed, or `None` if the terminal has gone. Call it when it polls readable.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut keys = vec![0; 4096];
        match (&self.file).read(&mut keys) {
            Ok(0) => None,
            Ok(length) => Some(keys[..length].to_vec()),
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Some(Vec::new()),
                _ => None,
            },
        }
    }

    /// A terminal that has gone takes nothing, which its reader finds out.
    pub fn write(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match (&self.file).write(bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = warden_sys::poll([Some((self.as_fd(), PollFlags::OUT))], None)
                }
                Err(_) => return,
            }
        }
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
        self.unlock();
    }
}
