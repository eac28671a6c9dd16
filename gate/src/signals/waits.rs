//! Trapped calls that really block, such as opening a FIFO. A signal interrupts those as it would unguarded.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::fs::OFlags;
use rustix::net::{SocketType, sockopt};
use warden_sys::notify::Call;
use warden_sys::registers::{ERESTARTSYS, Syscall};
use warden_sys::{Pid, process, procfs};

use crate::support::lock;

/// From this many entries on, those of threads that have ended are dropped.
const CLEANUP_SIZE: usize = 1024;

#[derive(Clone, Copy)]
enum Wait {
    /// The gate has ended its own wait for a peer, because the thread has a signal to take.
    Interrupted,
    /// The kernel is connecting the socket with this inode number, or has done so.
    Connecting(u64),
}

/// What each thread's last trapped call waits for, if anything.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<Pid, Wait>>);

/// The inode number of a socket on which `connect` can block.
fn blocking_socket(socket: impl AsFd) -> Option<u64> {
    let blocks = !rustix::fs::fcntl_getfl(&socket)
        .ok()?
        .contains(OFlags::NONBLOCK)
        && sockopt::socket_type(&socket).ok()? != SocketType::DGRAM;
    blocks.then_some(rustix::fs::fstat(socket).ok()?.st_ino)
}

impl Waits {
    fn add(&self, tid: Pid, wait: Wait) {
        let mut waits = lock(&self.0);
        if waits.len() >= CLEANUP_SIZE {
            waits.retain(|tid, _| procfs::stat(*tid).is_ok());
        }
        waits.insert(tid, wait);
    }

    /// For a thread that has made another call.
    pub fn clear(&self, tid: Pid) {
        lock(&self.0).remove(&tid);
    }

    /// Ends a call for which the gate may have waited.
    pub fn finish(&self, call: Call, result: io::Result<i64>) {
        if result
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(ERESTARTSYS))
        {
            self.add(call.tid, Wait::Interrupted);
        }
        call.finish(result);
    }

    /// Lets the kernel make a `connect`.
    pub fn let_connect(&self, call: Call) {
        if let Some(inode) = call
            .descriptor(call.args[0] as i32)
            .ok()
            .and_then(blocking_socket)
        {
            self.add(call.tid, Wait::Connecting(inode));
        }
        call.proceed();
    }

    /// Whether the call that this signal has broken off had got past the gate, and was waiting for a peer.
    pub(super) fn was_blocked(&self, tid: Pid, call: &Syscall, signal: i32) -> bool {
        let Some(wait) = lock(&self.0).get(&tid).copied() else {
            return false;
        };
        let Ok(status) = procfs::status(tid) else {
            return false;
        };
        // With no handler the call is made again anyway, and the next signal may have one.
        if status.catches(signal) {
            self.clear(tid);
        }
        match wait {
            Wait::Interrupted => true,
            Wait::Connecting(inode) => {
                call.number == libc::SYS_connect
                    && process::descriptor(status.process, call.args[0] as i32)
                        .ok()
                        .and_then(blocking_socket)
                        == Some(inode)
            }
        }
    }
}
