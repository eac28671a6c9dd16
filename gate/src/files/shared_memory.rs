//! POSIX shared memory and named semaphores, which are files directly in `/dev/shm`.
//!
//! That folder is also scratch space. So a file there that the run did not make is taken for someone else's IPC object
//! only if it is opened as one, is named as one, or is in use.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::fs::{FileType, OFlags};
use warden_host::{Pinned, list};
use warden_policy::{Access, Verdict, paths};
use warden_protocol::{Decision, Kind, text};
use warden_sys::lease;

use super::passes::Objection;
use super::resolve::Place;
use super::{Halt, Job};
use crate::lock;
use crate::notes::Note;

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
pub struct SharedMemory(Mutex<Admitted>);

impl SharedMemory {
    pub fn from_notes(notes: &[Note]) -> Self {
        let mut admitted = Admitted::default();
        for note in notes {
            if let Note::SharedMemory(number) = note {
                admitted.files.insert(*number);
            }
        }
        Self(admitted.into())
    }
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

impl Job<'_> {
    fn admit(&self, place: &Place, number: u64) {
        // A successor that lacks it only refuses the file.
        let _ = self.gate.notes.add(&Note::SharedMemory(number));
        let mut admitted = lock(&self.files.shared_memory.0);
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
    pub(super) fn own_shared_memory(&self, place: &Place, file: impl AsFd) -> Result<(), Halt> {
        if is_in_folder(place) {
            self.admit(place, rustix::fs::fstat(file)?.st_ino);
        }
        Ok(())
    }

    /// Refuses someone else's object. `flags` are those of an open, and empty for any other use.
    pub(super) fn may_use_shared_memory(&self, place: &Place, flags: OFlags) -> Result<(), Halt> {
        let Some(file) = &place.found else {
            return Ok(());
        };
        if !is_in_folder(place) || place.is_deleted || file.kind() != FileType::RegularFile {
            return Ok(());
        }
        let is_granted_by_name = self.policy.is_work(&place.path);
        if is_granted_by_name
            || lock(&self.files.shared_memory.0)
                .files
                .contains(&file.stat.stx_ino)
        {
            return Ok(());
        }
        // The C libraries' `shm_open` adds these two.
        let is_opened_as_object = flags.contains(OFlags::NOFOLLOW | OFlags::CLOEXEC);
        let is_semaphore = paths::name(&place.path).starts_with(b"sem.");
        if is_opened_as_object || is_semaphore || is_in_use(file) {
            let subject = format!("using the shared memory {}", text::visible(&place.path));
            let reason = "a run can use only the IPC objects that it has made";
            let mut verdict = Verdict::new(Decision::Deny, Kind::File, subject, reason);
            verdict.rule = "built in".into();
            verdict.grant = self.policy.folder_grant(&place.path, Access::Write);
            return Err(Halt::Objects(
                Objection::new(&place.path, Access::Write, false, verdict).into(),
            ));
        }
        // From here on the writer may be the run itself.
        if flags.intersects(OFlags::RWMODE) {
            self.admit(place, file.stat.stx_ino);
        }
        Ok(())
    }
}
