//! Takes checkpoints, and goes back to them.
//!
//! Going back is one more change of the run's, which comes after a checkpoint of its own. So it can be taken back, and
//! nothing is lost if it is cut short.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::BString;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use warden_host::Pinned;
use warden_protocol::{Checkpoint, CheckpointCause, CheckpointId, Edited, Effect, Rewound};
use warden_sys::Pid;

use crate::copies::Copies;
use crate::originals::{Originals, stored_size};
use crate::plan::Plan;
use crate::record::Record;
use crate::saver::Saver;
use crate::store::Store;
use crate::tree::Tree;
use crate::{database, folder, open_databases};

/// It is in a run's folder for as long as going back has not been finished.
const UNFINISHED: &str = "going-back.json";

/// A request to go back.
pub struct Rewind<'a> {
    pub to: CheckpointId,
    /// The paths to keep to, if any.
    pub only: &'a [BString],
    pub edited: Edited,
}

#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    to: CheckpointId,
    from: CheckpointId,
}

impl Unfinished {
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(UNFINISHED)).ok()?).ok()
    }

    pub fn advice(&self, run: &str) -> String {
        let Self { to, from } = self;
        format!(
            "going back to checkpoint {to} was cut short; `warden undo --to {to} {run}` finishes it, \
             and `warden undo --to {from} {run}` takes it back"
        )
    }
}

/// A plan to go back, with the record that it is made from.
pub struct Planned {
    record: Record,
    plan: Plan,
    /// A database on which a program of the run is in the middle of a transaction.
    busy: Option<BString>,
}

impl Planned {
    /// `is_in_run` tells the processes of a paused run.
    fn new(
        record: Record,
        request: &Rewind<'_>,
        is_in_run: &dyn Fn(Pid) -> bool,
    ) -> io::Result<Self> {
        let mut plan = record.plan(request.only, request.edited, None)?;
        plan.open_in_run = Vec::from_iter(plan.held.extract_if(.., |held| {
            !held.programs.is_empty() && held.programs.iter().all(|(pid, _)| is_in_run(*pid))
        }));
        let mut tree = record.tree()?;
        let mut busy = None;
        for held in plan.open_in_run.iter().filter(|held| held.is_in_the_way) {
            if open_databases::is_in_transaction(&held.path, &mut tree)? {
                busy = Some(database::main_file(&held.path).into());
            }
        }
        let is_removed = |path: &[u8]| {
            plan.step(path)
                .is_some_and(|step| step.effect == Effect::Created)
        };
        let is_side_file = |path: &&BString| {
            let main = database::main_file(path);
            main != path.as_slice() && plan.is_open_in_run(main) && !is_removed(main)
        };
        let open = plan.open_in_run.iter().map(|held| &held.path);
        let emptied: Vec<_> = open
            .filter(is_side_file)
            .filter(|path| is_removed(path))
            .cloned()
            .collect();
        plan.steps.retain(|step| !emptied.contains(&step.path));
        plan.emptied = emptied;
        Ok(Self { record, plan, busy })
    }

    /// Whether a program may be out of the way in a moment.
    pub fn is_worth_waiting(&self) -> bool {
        self.busy.is_some() || self.plan.first_held().is_some()
    }

    pub fn preview(&self, request: &Rewind<'_>) -> Rewound {
        let mut preview = self
            .plan
            .preview(&self.record, request.only, request.edited);
        if let Some(path) = &self.busy {
            let path = self.record.shown(path);
            preview.obstacle = Some(format!(
                "a program of the run is in the middle of a transaction on {path}. Try again, or stop the run first"
            ));
        }
        Rewound {
            preview,
            done: None,
        }
    }
}

impl Saver {
    fn copy_open_files(
        &mut self,
        interval: &mut Originals,
        files: &[(Vec<BString>, Pinned)],
    ) -> io::Result<Copies> {
        let mut copies = Copies::new(&self.whole.record.folder);
        for (names, file) in files {
            let file = crate::stamp::current(file)?;
            copies.add(&file, vec![interval.record.content_file(file.inode())])?;
            for name in names {
                interval.note(name, Some(&file))?;
            }
            interval.note_copy(file.inode(), stored_size(&file));
        }
        Ok(copies)
    }

    /// Marks this moment. Files that the run has open for writing are copied while what `pause` returns is held.
    pub fn checkpoint<Guard>(
        &mut self,
        cause: CheckpointCause,
        label: String,
        limit: u64,
        pause: impl FnOnce() -> io::Result<Guard>,
    ) -> io::Result<Checkpoint> {
        let checkpoint = self.add_checkpoint(cause, label, limit, pause)?;
        self.intervals.thin();
        Ok(checkpoint)
    }

    fn add_checkpoint<Guard>(
        &mut self,
        cause: CheckpointCause,
        label: String,
        limit: u64,
        pause: impl FnOnce() -> io::Result<Guard>,
    ) -> io::Result<Checkpoint> {
        self.whole.log()?;
        let open = self.tell_watch(|watch| {
            let inodes = watch.open_files().into_iter();
            Vec::from_iter(
                inodes.filter_map(|inode| Some((watch.names_of(inode), watch.find(inode)?))),
            )
        });
        let open = open.unwrap_or_default();
        let mut guard = None;
        if !open.is_empty() {
            self.reserve(open.iter().map(|(_, file)| stored_size(file)).sum(), limit)?;
            guard = Some(pause()?);
        }
        let (checkpoint, mut interval) =
            self.intervals
                .prepare(&self.whole.record.header, cause, label);
        let copies = match interval.log() {
            Ok(_) => self.copy_open_files(&mut interval, &open),
            Err(error) => Err(error),
        };
        drop(guard);
        if let Err(error) = copies.and_then(Copies::finish) {
            let _ = folder::remove(&interval.record.folder);
            return Err(error);
        }
        self.intervals.begin(interval);
        Ok(checkpoint)
    }

    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        self.whole.record.checkpoints()
    }

    pub fn unfinished(&self) -> Option<Unfinished> {
        Unfinished::read(&self.whole.record.folder)
    }

    /// What has changed since a checkpoint.
    pub fn since(&mut self, id: CheckpointId) -> Result<Record> {
        let mut tree = self.whole.record.tree()?;
        let (left, doubts) = self
            .tell_watch(|watch| watch.snapshot(&mut tree))
            .unwrap_or_default();
        let whole = &mut self.whole.record;
        whole.left = left;
        whole.doubts = doubts;
        let since = whole.since(id);
        whole.left.clear();
        whole.doubts.clear();
        since
    }

    /// The run must be paused from here until the plan has been carried out.
    pub fn plan_rewind(
        &mut self,
        request: &Rewind<'_>,
        is_in_run: &dyn Fn(Pid) -> bool,
    ) -> Result<Planned> {
        Ok(Planned::new(self.since(request.to)?, request, is_in_run)?)
    }

    /// Keeps the programs that hold files from tripping over their new content.
    fn mend_open_files(&mut self, before: &[Pinned], plan: &Plan) -> io::Result<()> {
        for (held, file) in plan.open_in_run.iter().zip(before) {
            let now = crate::stamp::current(file)?;
            if self.databases.is_mistakable(&now)? {
                self.renumber(&now)?;
            }
            // SQLite has mapped all of it, and would crash beyond its end.
            if database::is_shared_memory(&held.path) && now.stat.stx_size < file.stat.stx_size {
                self.open_to_write(&now, OFlags::WRONLY)?
                    .set_len(file.stat.stx_size)?;
            }
        }
        Ok(())
    }

    /// What going back has left is the run's own, unless someone else got in its way.
    fn accept(
        &mut self,
        plan: &Plan,
        failures: &[(BString, io::Error)],
        tree: &mut Tree,
    ) -> io::Result<()> {
        let is_disturbed = |path: &BString| {
            failures
                .iter()
                .any(|(failed, error)| failed == path && error.kind() == io::ErrorKind::Other)
        };
        for path in plan
            .steps
            .iter()
            .map(|step| &step.path)
            .filter(|path| !is_disturbed(path))
        {
            let found = tree.pin(path)?;
            self.tell_watch(|watch| watch.accept(path, found.as_ref()));
        }
        Ok(())
    }

    /// Carries out a plan, unless something is in its way or there is nothing to do.
    pub fn rewind(&mut self, planned: &Planned, request: &Rewind<'_>) -> Result<Rewound> {
        const UNCHANGED: &str = "nothing was changed, since what is there now cannot be saved";
        let Planned { record, plan, .. } = planned;
        let marker = self.whole.record.folder.join(UNFINISHED);
        let mut result = planned.preview(request);
        if !result.preview.has_work {
            let _ = fs::remove_file(&marker);
        }
        if result.preview.obstacle.is_some() || !result.preview.has_work {
            return Ok(result);
        }
        let mut tree = record.tree()?;
        let mut open = Vec::new();
        for held in &plan.open_in_run {
            let file = tree.pin(&held.path)?.context(UNCHANGED)?;
            self.databases.remember(&file)?;
            open.push(file);
        }

        // Nothing is thinned meanwhile, since the plan needs the intervals as they are.
        let label = format!("before going back to {}", request.to);
        let from = self
            .add_checkpoint(CheckpointCause::Owner, label, u64::MAX, || Ok(()))
            .context(UNCHANGED)?
            .id;
        let unfinished = self.unfinished().map_or(from, |earlier| earlier.from);
        fs::write(
            &marker,
            serde_json::to_vec(&Unfinished {
                to: request.to,
                from: unfinished,
            })?,
        )
        .context(UNCHANGED)?;
        let failures = match plan.carry_out(record, self) {
            Ok(failures) => failures,
            Err(error) => {
                let _ = fs::remove_file(&marker);
                return Err(error).context(UNCHANGED);
            }
        };
        self.mend_open_files(&open, plan)?;
        self.accept(plan, &failures, &mut record.tree()?)?;
        let restored = record.restored(&failures);
        if !restored.lacks_room {
            fs::remove_file(&marker)?;
            self.intervals.thin();
        }
        result.done = Some((from, restored));
        Ok(result)
    }
}

impl Store {
    pub fn unfinished(&self, id: &str) -> Option<Unfinished> {
        Unfinished::read(&self.folder(id))
    }

    /// For a run that has ended, and whose record has been concluded.
    pub fn plan_rewind(&self, record: &mut Record, request: &Rewind<'_>) -> Result<Planned> {
        Ok(Planned::new(
            record.since_in_ended(request.to)?,
            request,
            &|_| false,
        )?)
    }

    /// Opens the record of such a run again, goes back, and seals it.
    pub fn rewind(&self, id: &str, request: &Rewind<'_>) -> Result<Rewound> {
        ensure!(
            !self.is_in_use(id),
            "another `warden undo` is at work on run {id}"
        );
        let mut record = self.record(id)?.context("its undo data has gone")?;
        let lines = record.catch_up()?;
        let mut saver = Saver::new(self.clone(), record.header)?;
        for line in lines {
            saver.whole.add(line)?;
        }
        let root = rustix::fs::open(
            "/",
            OFlags::PATH | OFlags::CLOEXEC,
            rustix::fs::Mode::empty(),
        )?;
        let mut saver = saver.watching(root)?;
        let result = saver
            .plan_rewind(request, &|_| false)
            .and_then(|planned| saver.rewind(&planned, request));
        // If this fails, as on a full disk, the next command seals it.
        let _ = saver.seal(&mut Tree::new()?);
        result
    }
}
