//! POSIX shared memory and named semaphores, which are files directly in `/dev/shm`.
//!
//! That folder is also scratch space. So a file there that the run did not make is taken for someone else's IPC object
//! only if it is opened as one, is named as one, or is in use.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use warden_host::{Pinned, list};
use warden_policy::{Access, Policy, Subject, Verdict, paths};
use warden_protocol::{Kind, text};
use warden_sys::lease;

use crate::files::outcome::{Halt, deny};
use crate::files::place::Place;
use crate::notes::{Note, Notes};
use crate::support::lock;

const FOLDER: &[u8] = b"/dev/shm";
/// From this many files on, the removed ones are forgotten whenever the count has doubled.
const FIRST_CLEANUP: usize = 256;

#[derive(Default)]
struct Admitted {
    /// By inode number, which tmpfs does not use again.
    files: HashSet<u64>,
    cleaned_at: usize,
}

/// The files there that the run has made, or has found to be plain scratch files.
pub struct SharedMemory {
    notes: &'static Notes,
    admitted: Mutex<Admitted>,
}

/// The inode number of one of those.
#[derive(Serialize, Deserialize)]
struct Admission(u64);

impl Note for Admission {
    const TOPIC: &str = "shm";
}

fn is_in_folder(place: &Place) -> bool {
    paths::ancestors(&place.path).nth(1) == Some(FOLDER)
}

/// Whether any process has it open or mapped for writing.
fn is_in_use(file: &Pinned) -> bool {
    let opened = file.open(OFlags::RDONLY | OFlags::NONBLOCK);
    opened
        .and_then(|opened| lease::has_writer(opened.as_fd()))
        .unwrap_or(true)
}

impl SharedMemory {
    pub fn new(notes: &'static Notes) -> io::Result<Self> {
        let files = notes
            .read()?
            .into_iter()
            .map(|Admission(number)| number)
            .collect();
        Ok(Self {
            notes,
            admitted: Mutex::new(Admitted {
                files,
                cleaned_at: 0,
            }),
        })
    }

    fn admit(&self, place: &Place, number: u64) {
        // A successor that lacks it only refuses the file.
        let _ = self.notes.add(&Admission(number));
        let mut admitted = lock(&self.admitted);
        admitted.files.insert(number);
        if admitted.files.len() > FIRST_CLEANUP.max(2 * admitted.cleaned_at)
            && let Ok(entries) = place.entry().and_then(|(folder, _)| list(folder))
        {
            let present: HashSet<u64> = entries.into_iter().map(|(_, number, _)| number).collect();
            admitted.files.retain(|number| present.contains(number));
            admitted.cleaned_at = admitted.files.len();
        }
    }

    /// For a file that the run has just made.
    pub fn note_made(&self, place: &Place, file: impl AsFd) -> Result<(), Halt> {
        if is_in_folder(place) {
            self.admit(place, rustix::fs::fstat(file)?.st_ino);
        }
        Ok(())
    }

    /// Refuses someone else's object. `flags` are those of an open, and empty for any other use.
    pub fn check(&self, policy: &Policy, place: &Place, flags: OFlags) -> Result<(), Halt> {
        let Some(file) = &place.found else {
            return Ok(());
        };
        if !is_in_folder(place) || place.is_deleted || file.kind() != FileType::RegularFile {
            return Ok(());
        }
        let is_granted_by_name = policy.is_work(&place.path);
        if is_granted_by_name || lock(&self.admitted).files.contains(&file.stat.stx_ino) {
            return Ok(());
        }
        // The C libraries' `shm_open` adds these two.
        let is_opened_as_object = flags.contains(OFlags::NOFOLLOW | OFlags::CLOEXEC);
        let is_semaphore = paths::name(&place.path).starts_with(b"sem.");
        if is_opened_as_object || is_semaphore || is_in_use(file) {
            let subject = Subject::other(
                Kind::File,
                format!("using the shared memory {}", text::visible(&place.path)),
            );
            let mut verdict = Verdict::fixed_denial(
                subject,
                "a run can use only the IPC objects that it has made",
            );
            verdict.allow_rule = policy.folder_grant(&place.path, Access::Write);
            return deny(&place.path, verdict);
        }
        // From here on the writer may be the run itself.
        if flags.intersects(OFlags::RWMODE) {
            self.admit(place, file.stat.stx_ino);
        }
        Ok(())
    }
}
