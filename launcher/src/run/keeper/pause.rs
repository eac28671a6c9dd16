//! Stops every process of the run, and continues them, so that none of them sees another stopped.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use warden_sys::procfs::{self, Activity};
use warden_sys::{Pid, process};

const LOOK_INTERVAL: Duration = Duration::from_micros(500);
/// A thread that stays in one system call for this long waits for the gate or a disk, and stops when that ends.
const BUSY_TIME: Duration = Duration::from_millis(20);
/// After this long the gate is told that the run cannot be paused.
const GIVE_UP: Duration = Duration::from_secs(15);

/// The run goes on when this is dropped.
pub struct Pause {
    /// The gate closes its end when the run may go on.
    gate: OwnedFd,
    /// Parents first. Those that were stopped already stay so, and are not among them.
    stopped: Vec<Pid>,
}

fn has_halted(pid: Pid, may_be_busy: bool) -> bool {
    let threads = procfs::threads(pid).into_iter();
    threads
        .flat_map(procfs::stat)
        .all(|thread| match thread.activity {
            Activity::Awake => false,
            Activity::Busy => may_be_busy,
            Activity::Stopped | Activity::Held | Activity::Ended => true,
        })
}

impl Pause {
    /// Tells the gate once every process has stopped.
    pub fn begin(gate: OwnedFd) -> Option<Self> {
        let mut pause = Self {
            gate,
            stopped: Vec::new(),
        };
        let mut seen = HashSet::new();
        let began = Instant::now();
        while began.elapsed() < GIVE_UP {
            let mut is_settled = true;
            for pid in procfs::descendants(process::own_id()) {
                let is_new = seen.insert(pid);
                if is_new
                    && !procfs::stat(pid).is_ok_and(|process| process.activity == Activity::Stopped)
                {
                    pause.stopped.push(pid);
                }
                if is_new || !has_halted(pid, began.elapsed() > BUSY_TIME) {
                    process::kill(pid, libc::SIGSTOP);
                    is_settled = false;
                }
            }
            if is_settled {
                return rustix::io::write(&pause.gate, &[0])
                    .is_ok()
                    .then_some(pause);
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
        None
    }
}

impl AsFd for Pause {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.gate.as_fd()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        // An id may have gone to a stranger, if its process was killed meanwhile.
        let ours: HashSet<Pid> = procfs::descendants(process::own_id()).into_iter().collect();
        for pid in self.stopped.iter().rev().filter(|pid| ours.contains(pid)) {
            process::kill(*pid, libc::SIGCONT);
        }
    }
}
