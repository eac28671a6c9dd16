//! Serves a program that writes in place a file that is masked, or is judged by content: it gets a memory file instead.

use super::masks::object_to_loss;
use super::whole_file::read_up_to;
use crate::files::outcome::Done;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;
use std::time::{Duration, Instant};
use warden_policy::Policy;

use bstr::BString;
use rustix::fs::{self, FallocateFlags, FlockOperation, MemfdFlags, OFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::grants::ProcessId;
use warden_policy::operations::FileObjection;
use warden_policy::{Access, Subject, Verdict, paths};
use warden_protocol::text;
use warden_sys::notify::Call;
use warden_sys::procfs;

use super::cards::Cards;
use super::changes::Changes;
use super::judge::FileJudge;
use super::log::OpenLog;
use super::settings::objection;
use super::whole_file::{content, replace};
use crate::approvals::Approvals;
use crate::files::outcome::{Halt, fail};
use crate::files::place::Place;
use crate::run::{identity, is_alive};
use crate::support::lock;

const MAX_STAGES: usize = 256;
/// How soon a staged file is looked at again if no call comes.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// No trapped call shows a close, so a card can hold only the writer's next call. This is how long one is awaited.
const GRACE: Duration = Duration::from_secs(1);
/// The mode of refused content that is kept beside its place.
const OWNER_ONLY: u32 = 0o600;

/// Why a file is staged.
#[derive(Clone, Copy)]
pub struct Purpose {
    /// Its new content decides whether it may change.
    pub is_judged: bool,
    /// Its placeholders have to become real values again.
    pub is_masked: bool,
}

/// It stays in the list while its card waits, so that the run's end finds it. The asker holds the only other reference.
struct Stage {
    memory: Pinned,
    file: Pinned,
    writer: ProcessId,
    purpose: Purpose,
    /// When it was found closed, with content that asks.
    doubted: OnceLock<Instant>,
}

impl Stage {
    fn is_closed(&self) -> bool {
        fs::flock(&self.memory, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    fn is_asked_about(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    fn awaits_writer(&self) -> bool {
        self.doubted
            .get()
            .is_some_and(|since| since.elapsed() < GRACE)
            && is_alive(self.writer)
    }
}

/// What a closed stage would put where.
struct Draft {
    path: BString,
    role: Option<Role>,
    content: Vec<u8>,
    /// Whether it brings real values to a file that has none, and that the run may therefore have open.
    needs_new_file: bool,
    objection: Option<FileObjection>,
}

impl Draft {
    fn whereabouts(&self) -> String {
        format!(
            "Its content is in {}.refused; renaming that into place asks the owner.",
            text::visible(&self.path)
        )
    }
}

/// A full disk leaves the old content whole.
fn overwrite(mut file: std::fs::File, content: &[u8], time: SystemTime) -> io::Result<()> {
    let length = content.len() as u64;
    if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
        fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(error.into());
    }
    file.write_all(content)?;
    file.set_len(length)?;
    // Only its owner may do this.
    let _ = file.set_modified(time);
    Ok(())
}

pub struct Stages {
    approvals: &'static Approvals,
    changes: &'static Changes,
    list: Mutex<Vec<Arc<Stage>>>,
}

impl Stages {
    pub fn new(approvals: &'static Approvals, changes: &'static Changes) -> Self {
        Self {
            approvals,
            changes,
            list: Mutex::default(),
        }
    }

    /// The memory file for a program that would write `file` in place. It holds `start`.
    pub fn stage(
        &self,
        call: &Call,
        file: &Pinned,
        flags: OFlags,
        start: &[u8],
        purpose: Purpose,
    ) -> Result<Done, Halt> {
        let mut list = lock(&self.list);
        if list.len() >= MAX_STAGES {
            return fail(libc::ENFILE);
        }
        let memory = Pinned::of(fs::memfd_create("warden-stage", MemfdFlags::CLOEXEC)?)?;
        memory.open(OFlags::WRONLY)?.write_all(start)?;
        let theirs = memory.open(flags & (OFlags::RWMODE | OFlags::APPEND))?;
        // The lock lasts until its last copy is closed, which no trapped call would show.
        fs::flock(&theirs, FlockOperation::NonBlockingLockShared)?;
        let writer = identity(&procfs::process_of(call.tid)?);
        list.push(Arc::new(Stage {
            memory,
            file: file.again()?,
            writer,
            purpose,
            doubted: OnceLock::new(),
        }));
        Ok(if purpose.is_masked {
            Done::StandIn(theirs.into(), file.again()?.into(), flags)
        } else {
            Done::Opened(theirs.into(), flags)
        })
    }

    fn draft(&self, stage: &Stage) -> io::Result<Draft> {
        let policy = self.approvals.rules.policy();
        let Place {
            path, is_deleted, ..
        } = Place::of_descriptor(self.approvals.view, stage.file.again()?, None)?;
        let role = if stage.purpose.is_judged {
            policy.role(&path)
        } else {
            None
        };
        if is_deleted || (role.is_none() && !stage.purpose.is_masked) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let written = if role.is_some() {
            content(&stage.memory)
        } else {
            read_up_to(&stage.memory, u64::MAX)
        };
        let written = written.inspect_err(|error| self.report(stage, &path, error))?;
        let old = content(&stage.file).unwrap_or_default();
        let mut draft = Draft {
            path,
            role,
            content: written,
            needs_new_file: false,
            objection: None,
        };
        if stage.purpose.is_masked {
            self.restore(&policy, &mut draft, &old);
        }
        if let Some(role) = role
            && draft.objection.is_none()
        {
            draft.objection = objection(
                self.approvals,
                &policy,
                &draft.path,
                role,
                &old,
                &draft.content,
            );
        }
        Ok(draft)
    }

    /// Puts the real values back.
    fn restore(&self, policy: &Policy, draft: &mut Draft, old: &[u8]) {
        let format = policy.mask_format(&draft.path);
        self.approvals.secrets.with_vault(|vault| {
            vault.note_written(&draft.path, format, &draft.content);
            match vault.restore(&draft.path, format, &draft.content) {
                Ok(content) => {
                    draft.needs_new_file =
                        content != draft.content && !vault.finds_value(&draft.path, old);
                    draft.content = content;
                }
                Err(keys) => {
                    draft.objection = Some(object_to_loss(&draft.path, &draft.content, &keys))
                }
            }
        });
    }

    /// The program took its writing for done, so it has to be told.
    fn report(&self, stage: &Stage, path: &[u8], error: &io::Error) {
        let verdict = Verdict::fixed_denial(
            Subject::file(path, Access::Write),
            format!("it could not be written: {error}"),
        );
        self.approvals
            .reporter
            .explain_with(stage.writer.pid, &verdict, "Write it again.");
    }

    fn write_out(&self, log: &mut OpenLog<'_>, stage: &Stage, draft: &Draft) -> io::Result<()> {
        let now = stage.file.again()?;
        if draft.needs_new_file {
            return self
                .put(log, &draft.path, now.mode(), &draft.content)
                .inspect_err(|error| self.report(stage, &draft.path, error));
        }
        // `cp -p` and `tar` set it before they close the file.
        let written = rustix::fs::fstat(&stage.memory)?;
        let time = SystemTime::UNIX_EPOCH
            + Duration::new(written.st_mtime.max(0) as u64, written.st_mtime_nsec as u32);
        log.undo.revisit(&draft.path, Some(&now));
        let opened = now.with_rights(libc::S_IWUSR, || {
            log.undo.open_to_write(&now, OFlags::WRONLY)
        });
        log.wake_watcher();
        opened
            .and_then(|file| overwrite(file, &draft.content, time))
            .inspect_err(|error| self.report(stage, &draft.path, error))
    }

    /// Gives `path` a new file.
    fn put(&self, log: &mut OpenLog<'_>, path: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
        log.save_for_gate(path, self.approvals.rules.policy().undo.size)?;
        let folder = self
            .approvals
            .view
            .tree()?
            .pin(&paths::join(path, b".."))?
            .ok_or(io::ErrorKind::NotFound)?;
        replace(&folder, paths::name(path), mode, content)?;
        log.undo.made(path, &folder, paths::name(path));
        Ok(())
    }

    /// Keeps refused content beside its place, from where a rename asks. It is as the run wrote it, with no real value.
    fn set_aside(&self, log: &mut OpenLog<'_>, stage: &Stage, draft: &Draft) -> io::Result<()> {
        self.put(
            log,
            &[draft.path.as_slice(), b".refused"].concat(),
            OWNER_ONLY,
            &read_up_to(&stage.memory, u64::MAX)?,
        )
    }

    /// Installs or refuses a closed stage. Returns whether it has to await its writer instead.
    fn settle(&self, log: &mut OpenLog<'_>, stage: &Stage) -> io::Result<bool> {
        let draft = self.draft(stage)?;
        let Some(objection) = &draft.objection else {
            self.write_out(log, stage, &draft)?;
            return Ok(false);
        };
        // The next call of a harness is about something else, and it should not freeze there.
        if draft.role != Some(Role::Harness) {
            stage.doubted.get_or_init(Instant::now);
        }
        if stage.awaits_writer() {
            return Ok(true);
        }
        self.approvals.reporter.explain_with(
            stage.writer.pid,
            &objection.verdict,
            draft.whereabouts(),
        );
        self.set_aside(log, stage, &draft)?;
        Ok(false)
    }

    pub fn time_to_next_look(&self) -> Option<Duration> {
        if lock(&self.list).is_empty() {
            None
        } else {
            Some(LOOK_INTERVAL)
        }
    }

    /// Does `work` while no stage can come, go or be settled.
    pub fn while_unchanged<T>(&self, work: impl FnOnce() -> T) -> T {
        let _list = lock(&self.list);
        work()
    }

    /// Installs the staged files that have been closed. It comes before each call, so that the next one finds them.
    pub fn settle_closed(&self) {
        // Held throughout, so that a flush waits for a refusal that another thread is making.
        let mut list = lock(&self.list);
        if list.is_empty() {
            return;
        }
        // A change that is under way must not hold up other calls. The next change comes here again.
        let Some(mut turn) = self.changes.try_turn() else {
            return;
        };
        list.retain(|stage| {
            let is_due = !stage.is_asked_about() && stage.is_closed() && !stage.awaits_writer();
            !is_due || self.settle(&mut turn.log, stage).unwrap_or(false)
        });
    }

    /// The run is over, so no answer can come.
    pub fn settle_last(&self, log: &mut OpenLog<'_>) {
        for stage in lock(&self.list).drain(..).filter(|stage| stage.is_closed()) {
            let _ = self.settle(log, &stage);
        }
    }

    /// Asks about the doubted stages that the caller wrote, or a process above it.
    pub fn ask_about_doubted(&self, judge: &FileJudge<'_>, cards: &Cards) -> Result<(), Halt> {
        let needs_card =
            |stage: &Arc<Stage>| stage.doubted.get().is_some() && !stage.is_asked_about();
        if !lock(&self.list).iter().any(needs_card) {
            return Ok(());
        }
        judge.caller.need_to_wait()?;
        let call = judge.caller.call;
        let lineage = self.approvals.run.lineage_test(call.tid);
        let ours: Vec<_> = lock(&self.list)
            .iter()
            .filter(|stage| needs_card(stage) && lineage(stage.writer))
            .cloned()
            .collect();
        // The call itself is about another file, and goes on whatever the answer. If it dies, a later one settles the stage.
        for stage in ours {
            if self.ask_about(judge, cards, &stage).is_ok() || call.confirm().is_ok() {
                lock(&self.list).retain(|listed| !Arc::ptr_eq(listed, &stage));
            }
        }
        Ok(())
    }

    fn ask_about(&self, judge: &FileJudge<'_>, cards: &Cards, stage: &Stage) -> Result<(), Halt> {
        let mut change = self.changes.begin(judge)?;
        let mut draft = self.draft(stage)?;
        let mut judged = judge.require(draft.objection.clone());
        if let Err(Halt::Objects(objection)) = judged {
            drop(change);
            cards.is_overruled(judge, &objection)?;
            // The file may have been moved or changed while the card waited.
            change = self.changes.begin(judge)?;
            draft = self.draft(stage)?;
            judged = judge.require(draft.objection.clone());
        }
        if judged.is_ok() {
            return Ok(self.write_out(change.log.open_log(), stage, &draft)?);
        }
        self.set_aside(change.log.open_log(), stage, &draft)?;
        drop(change);
        let caller = procfs::status(judge.caller.call.tid)?.process;
        self.approvals
            .reporter
            .tell(caller, format!("warden: {}\n", draft.whereabouts()));
        Ok(())
    }
}
