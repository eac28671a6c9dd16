//! Puts warden's lines on the standard error of a run's process.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use warden_sys::{Pid, process};

use crate::Gate;

/// How long a refusal waits for its line to be taken.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);

impl Gate {
    /// Writes to a process's standard error. Whoever reads that may be waiting for the gate.
    pub(crate) fn tell(&self, pid: Pid, line: String) {
        if let Ok(stderr) = process::descriptor(pid, libc::STDERR_FILENO) {
            let (writing, written) = mpsc::channel::<()>();
            self.workers.run(move || drop((File::from(stderr).write_all(line.as_bytes()), writing)));
            let _ = written.recv_timeout(WRITE_TIMEOUT);
        }
    }
}
