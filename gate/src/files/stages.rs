//! Serves a program that writes in place a file that is judged by content: it gets a memory file instead.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bstr::BString;
use rustix::fs::{self, FallocateFlags, FlockOperation, MemfdFlags, OFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::{Verdict, paths};
use warden_protocol::{Decision, Kind, text};
use warden_sys::procfs;
use warden_undo::Saver;

use super::content::{content, objection, replace};
use super::passes::{Holder, Objection};
use super::{Files, Halt, Job, fail};
use crate::approval::Attempt;
use crate::{Gate, lock};

const MAX_STAGES: usize = 256;
/// How soon a staged file is looked at again if no call comes.
const PATROL: Duration = Duration::from_millis(20);
/// No trapped call shows a close, so a card can hold only the writer's next call. This is how long one is awaited.
const GRACE: Duration = Duration::from_secs(1);

/// It stays in the list while its card waits, so that the run's end finds it. The asker holds the only other reference.
pub struct Stage {
    memory: Pinned,
    file: Pinned,
    writer: Holder,
    /// When it was found closed, with content that asks.
    doubted: OnceLock<Instant>,
}

/// What a closed stage would put where.
struct Draft {
    path: BString,
    role: Role,
    content: Vec<u8>,
    objection: Option<Objection>,
}

impl Draft {
    fn whereabouts(&self) -> String {
        format!(
            "Its content is in {}.refused; renaming that into place asks the owner.",
            text::visible(&self.path)
        )
    }

    /// Keeps refused content beside its place, from where a rename asks.
    fn set_aside(&self, gate: &Gate, files: &Files, saver: &mut Saver) -> io::Result<()> {
        let (aside, mut tree) = ([self.path.as_slice(), b".refused"].concat(), files.tree()?);
        let earlier = tree.pin(&aside)?;
        saver.note(&aside, earlier.as_ref())?;
        if let Some(earlier) = earlier.filter(|earlier| saver.owes(earlier)) {
            saver.commit(&earlier)?;
            saver.keep_by_copying(&earlier, gate.policy().undo.size)?;
        }
        let folder = tree
            .pin(&paths::join(&aside, b".."))?
            .ok_or(io::ErrorKind::NotFound)?;
        replace(&folder, paths::name(&aside), 0o600, &self.content)?;
        saver.made(&aside, &folder, paths::name(&aside));
        Ok(())
    }
}

impl Stage {
    fn is_closed(&self) -> bool {
        fs::flock(&self.memory, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    fn is_asked_about(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    fn awaits_writer(&self) -> bool {
        let (pid, started) = self.writer;
        self.doubted
            .get()
            .is_some_and(|since| since.elapsed() < GRACE)
            && procfs::is_same(pid, started)
    }

    fn draft(&self, gate: &Gate, files: &Files) -> io::Result<Draft> {
        let policy = gate.policy();
        let place = files.place_of(self.file.again()?, None)?;
        let role = policy
            .role(&place.path)
            .filter(|_| !place.is_deleted)
            .ok_or(io::ErrorKind::NotFound)?;
        let new =
            content(&self.memory).inspect_err(|error| self.report(gate, &place.path, error))?;
        let old = content(&self.file).unwrap_or_default();
        let objection = objection(gate, &policy, &place.path, role, &old, &new);
        Ok(Draft {
            path: place.path,
            role,
            content: new,
            objection,
        })
    }

    /// A full disk leaves the old content whole.
    fn write_out(
        &self,
        gate: &Gate,
        saver: &mut Saver,
        Draft { path, content, .. }: &Draft,
    ) -> io::Result<()> {
        let now = self.file.again()?;
        saver.revisit(path, Some(&now));
        saver.before_write(&now);
        let length = content.len() as u64;
        let write = |mut file: std::fs::File| match fs::fallocate(
            &file,
            FallocateFlags::KEEP_SIZE,
            0,
            length,
        ) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
            _ => file.write_all(content).and_then(|()| file.set_len(length)),
        };
        let file = self
            .file
            .with_rights(0o200, || self.file.open(OFlags::WRONLY));
        if file.is_ok() {
            saver.opened(&now, OFlags::WRONLY);
        }
        gate.files.iter().for_each(Files::rouse_watcher);
        file.and_then(write)
            .inspect_err(|error| self.report(gate, path, error))
    }

    fn refuse(&self, gate: &Gate, verdict: &Verdict, remedy: String) {
        gate.refuse(
            &Attempt::by(self.writer.0, verdict.clone()),
            verdict,
            remedy,
            None,
        );
    }

    /// The program took its writing for done, so it has to be told.
    fn report(&self, gate: &Gate, path: &[u8], error: &io::Error) {
        let (subject, reason) = (
            format!("changing {}", text::visible(path)),
            format!("it could not be written: {error}"),
        );
        let verdict = Verdict {
            rule: "built in".into(),
            ..Verdict::new(Decision::Deny, Kind::File, subject, reason)
        };
        self.refuse(gate, &verdict, "Write it again.".into());
    }

    /// Installs or refuses a closed stage. Returns whether it has to await its writer instead.
    fn settle(&self, gate: &Gate, files: &Files, saver: &mut Saver) -> io::Result<bool> {
        let draft = self.draft(gate, files)?;
        let Some(objection) = &draft.objection else {
            return self.write_out(gate, saver, &draft).map(|()| false);
        };
        // The next call of a harness is about something else, and it should not freeze there.
        if draft.role != Role::Harness {
            self.doubted.get_or_init(Instant::now);
        }
        if self.awaits_writer() {
            return Ok(true);
        }
        self.refuse(gate, &objection.verdict, draft.whereabouts());
        draft.set_aside(gate, files, saver).map(|()| false)
    }
}

impl Files {
    /// When the gate has something to do even if no call comes.
    pub(crate) fn patrol(&self) -> Option<Duration> {
        (!lock(&self.stages).is_empty()).then_some(PATROL)
    }

    /// Installs the staged files that have been closed. It comes before each call, so that the next one finds them.
    pub(crate) fn settle_stages(&self, gate: &Gate) {
        // Held throughout, so that a flush waits for a refusal that another thread is making.
        let mut stages = lock(&self.stages);
        if stages.is_empty() {
            return;
        }
        // A change that is under way must not hold up other calls. The next change comes here again.
        let Ok(mut saver) = self.saver.try_lock() else {
            return;
        };
        stages.retain(|stage| {
            let is_due = !stage.is_asked_about() && stage.is_closed() && !stage.awaits_writer();
            !is_due || stage.settle(gate, self, &mut saver).unwrap_or(false)
        });
    }

    /// The run is over, so no answer can come.
    pub(super) fn settle_last_stages(&self, gate: &Gate, saver: &mut Saver) {
        for stage in lock(&self.stages)
            .drain(..)
            .filter(|stage| stage.is_closed())
        {
            let _ = stage.settle(gate, self, saver);
        }
    }
}

impl Job<'_> {
    /// The memory file for a program that would write `file` in place.
    pub(super) fn stage(&self, file: &Pinned, flags: OFlags) -> Result<OwnedFd, Halt> {
        let mut stages = lock(&self.files.stages);
        if stages.len() >= MAX_STAGES {
            return fail(libc::ENFILE);
        }
        let memory = Pinned::of(fs::memfd_create("warden-stage", MemfdFlags::CLOEXEC)?)?;
        // The size is as when it was pinned, so a file that this open has made starts empty.
        if !flags.contains(OFlags::TRUNC) && file.stat.stx_size > 0 {
            memory.open(OFlags::WRONLY)?.write_all(&content(file)?)?;
        }
        let theirs = memory.open(flags & (OFlags::RWMODE | OFlags::APPEND))?;
        // The lock lasts until its last copy is closed, which no trapped call would show.
        fs::flock(&theirs, FlockOperation::NonBlockingLockShared)?;
        let writer = procfs::process_of(self.call.tid)?;
        let (file, writer) = (file.again()?, (writer.pid, writer.started));
        stages.push(Arc::new(Stage {
            memory,
            file,
            writer,
            doubted: OnceLock::new(),
        }));
        Ok(theirs.into())
    }

    /// Asks about the doubted stages that the caller wrote, or a process above it.
    pub(super) fn ask_about_stages(&self) -> Result<(), Halt> {
        let is_open = |stage: &Arc<Stage>| stage.doubted.get().is_some() && !stage.is_asked_about();
        if !lock(&self.files.stages).iter().any(is_open) {
            return Ok(());
        }
        self.slowly()?;
        let lineage = self.gate.holders(procfs::status(self.call.tid)?.process);
        let is_ours = |stage: &&Arc<Stage>| is_open(stage) && lineage.contains(&stage.writer);
        let ours: Vec<_> = lock(&self.files.stages)
            .iter()
            .filter(is_ours)
            .cloned()
            .collect();
        // The call itself is about another file, and goes on whatever the answer. If it dies, a later one settles the stage.
        for stage in ours {
            if self.ask_about(&stage).is_ok() || self.call.confirm().is_ok() {
                lock(&self.files.stages).retain(|listed| !Arc::ptr_eq(listed, &stage));
            }
        }
        Ok(())
    }

    /// It is judged again after the card, since the file may have been moved or changed meanwhile.
    fn ask_about(&self, stage: &Stage) -> Result<(), Halt> {
        let judge = || -> Result<_, Halt> {
            let (saver, draft) = (self.begin_change()?, stage.draft(self.gate, self.files)?);
            let judged = draft
                .objection
                .clone()
                .map_or(Ok(()), |objection| self.require(objection));
            Ok((saver, draft, judged))
        };
        let (mut saver, mut draft, mut judged) = judge()?;
        if let Err(Halt::Objects(objection)) = judged {
            drop(saver);
            self.is_overruled(&objection)?;
            (saver, draft, judged) = judge()?;
        }
        match judged {
            Ok(()) => Ok(stage.write_out(self.gate, &mut saver, &draft)?),
            Err(_) => {
                draft.set_aside(self.gate, self.files, &mut saver)?;
                drop(saver);
                self.gate.tell(
                    procfs::status(self.call.tid)?.process,
                    format!("warden: {}\n", draft.whereabouts()),
                );
                Ok(())
            }
        }
    }
}
