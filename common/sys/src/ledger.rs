//! The ids of the calls that a gate has received and not answered, in memory that outlives it.
//!
//! The kernel delivers a call only once. Without this, one that a killed gate held would wait forever.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

/// How many bytes at the start of its file the ledger takes.
pub const SIZE: usize = 64 << 10;
/// How many threads can receive calls, beside the first.
pub const MORE_RECEIVERS: usize = 8;
/// The words of a `seccomp_notif`, which begins with its id. The ledger begins with one for the first receiver, and
/// ends with those of the others. Each word between them is an id, or zero.
const INBOX: usize = size_of::<libc::seccomp_notif>() / size_of::<u64>();

/// Makes a memory file that holds an empty ledger, and that may grow beyond it.
pub fn create() -> io::Result<std::os::fd::OwnedFd> {
    let file = rustix::fs::memfd_create(
        "warden-notes",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?;
    rustix::fs::ftruncate(&file, SIZE as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
    Ok(file)
}

/// Stays mapped for the rest of the process's life.
#[derive(Clone, Copy)]
pub struct Ledger(&'static [AtomicU64]);

impl Ledger {
    pub fn map(file: BorrowedFd<'_>) -> io::Result<Self> {
        let cannot_shrink = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        if !cannot_shrink || rustix::fs::fstat(file)?.st_size < SIZE as i64 {
            return Err(io::Error::other("this file holds no ledger"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned, backed in full and never removed, and is used only as atomics.
        Ok(Self(unsafe {
            let start = rustix::mm::mmap(
                std::ptr::null_mut(),
                SIZE,
                access,
                MapFlags::SHARED,
                file,
                0,
            )?;
            std::slice::from_raw_parts(start.cast(), SIZE / size_of::<u64>())
        }))
    }

    /// Where the kernel writes the next call, so that it is on record from the moment it is received.
    pub(crate) fn inbox(self, receiver: usize) -> &'static [AtomicU64] {
        let start = if receiver == 0 {
            0
        } else {
            self.0.len() - receiver.min(MORE_RECEIVERS) * INBOX
        };
        &self.0[start..][..INBOX]
    }

    fn held(self) -> &'static [AtomicU64] {
        &self.0[INBOX..self.0.len() - MORE_RECEIVERS * INBOX]
    }

    /// Records `id` until the returned word is cleared. Gives `None` if the ledger is full.
    pub(crate) fn enter(self, id: u64) -> Option<&'static AtomicU64> {
        let claim = |word: &&AtomicU64| {
            word.load(Ordering::Relaxed) == 0
                && word
                    .compare_exchange(0, id, Ordering::SeqCst, Ordering::Relaxed)
                    .is_ok()
        };
        self.held().iter().find(claim)
    }

    /// Every word that holds an id.
    pub(crate) fn entries(self) -> impl Iterator<Item = &'static AtomicU64> {
        (0..=MORE_RECEIVERS)
            .map(move |receiver| &self.inbox(receiver)[0])
            .chain(self.held())
            .filter(|word| word.load(Ordering::SeqCst) != 0)
    }
}
