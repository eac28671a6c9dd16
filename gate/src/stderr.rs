//! Puts warden's lines on the standard error of a run's process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use warden_sys::{Pid, process, socket};

use crate::Gate;

/// How long a refusal waits for its line to be taken.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);

/// Has the keeper write a line, and waits until it has. Its standard input is its mailbox.
fn write_through(keeper: Pid, target: &File, line: &str) -> io::Result<()> {
    let mailbox = process::descriptor(keeper, libc::STDIN_FILENO)?;
    let (mut done, keepers_end) = UnixStream::pair()?;
    socket::send(
        mailbox,
        line.as_bytes(),
        &[target.as_fd(), keepers_end.as_fd()],
    )?;
    drop(keepers_end);
    let _ = done.read(&mut [0]);
    Ok(())
}

fn write(keeper: Pid, mut target: File, line: &str) {
    // A socket's reader can see who wrote. journald would file the gate's line under the gate's unit, and drop it.
    let is_socket = target
        .metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    if !is_socket || write_through(keeper, &target, line).is_err() {
        let _ = target.write_all(line.as_bytes());
    }
}

impl Gate {
    /// Writes to a process's standard error. Whoever reads that may be waiting for the gate.
    pub(crate) fn tell(&self, pid: Pid, line: String) {
        let Ok(stderr) = process::descriptor(pid, libc::STDERR_FILENO) else {
            return;
        };
        let (writing, written) = mpsc::channel::<()>();
        let keeper = self.keeper;
        self.workers.run(move || {
            write(keeper, stderr.into(), &line);
            drop(writing);
        });
        let _ = written.recv_timeout(WRITE_TIMEOUT);
    }
}
