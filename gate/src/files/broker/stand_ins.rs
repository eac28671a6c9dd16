//! The memory files that a run gets in the place of masked ones. `cp` and editors compare what `fstat` says of a
//! descriptor with what `stat` said of its path, so `fstat` must show the real file.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use warden_host::{Inode, Pinned};
use warden_sys::notify::Call;
use warden_sys::{process, procfs, status};

use crate::files::backend::{COPY_COUNT, FIRST_COPY};
use crate::support::lock;

/// How many are remembered. An older one that is still open shows its own status.
const REMEMBERED: usize = 128;

#[derive(Default)]
pub struct StandIns(Mutex<VecDeque<(Inode, Pinned)>>);

/// A number among those for which `fstat` is trapped. A caller that has closed a standard stream means to reopen that.
fn free_number(call: &Call) -> Option<i32> {
    let is_free = |number: &i32| procfs::folder(call.tid, *number).is_err();
    let limit = process::descriptor_limit(call.tid)
        .ok()
        .filter(|_| !(0..3).any(|number| is_free(&number)))?;
    (FIRST_COPY..FIRST_COPY + COPY_COUNT)
        .filter(|number| u64::from(*number) < limit)
        .map(|number| number as i32)
        .find(is_free)
}

impl StandIns {
    /// Ends a call with `copy` as its result.
    pub fn hand_over(&self, call: Call, copy: OwnedFd, real: Pinned, close_on_exec: bool) {
        // Held throughout, so that two threads of one process do not get the same number.
        let mut known = lock(&self.0);
        let number = Pinned::of(copy).and_then(|copy| {
            known.truncate(REMEMBERED);
            known.push_front((copy.inode(), real));
            call.add_descriptor(copy.as_fd(), free_number(&call), close_on_exec)
        });
        call.finish(number);
    }

    /// The file that this one stands in for, if any.
    pub fn real(&self, copy: &Pinned) -> io::Result<Option<Pinned>> {
        let known = lock(&self.0);
        known
            .iter()
            .find(|(inode, _)| *inode == copy.inode())
            .map(|(_, real)| real.again())
            .transpose()
    }

    fn write_status(&self, call: &Call) -> io::Result<bool> {
        let copy = Pinned::of(call.descriptor(call.args[0] as i32)?)?;
        let Some(real) = self.real(&copy)? else {
            return Ok(false);
        };
        if call.number != libc::SYS_fstat && call.args[1] != 0 && call.read(call.args[1], 1)? != [0]
        {
            return Ok(false);
        }
        let (real, size) = (real.as_fd(), copy.stat.stx_size);
        match call.number {
            libc::SYS_statx => call.write(
                call.args[4],
                &status::as_statx(real, size, call.args[3] as u32)?,
            )?,
            libc::SYS_fstat => call.write(call.args[1], &status::as_stat(real, size)?)?,
            _ => call.write(call.args[2], &status::as_stat(real, size)?)?,
        }
        Ok(true)
    }

    /// Serves `fstat` and its like. They only look, so the kernel may make any that is about something else.
    pub fn serve_status(&self, call: Call) {
        match self.write_status(&call) {
            Ok(true) => call.finish(Ok(0)),
            _ => call.proceed(),
        }
    }
}
