//! Takes a live run's checkpoints, shows what has changed since one, and goes back to one.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bstr::BString;
use warden_host::as_path;
use warden_policy::{Access, Category, Discard, paths};
use warden_protocol::mask::masked;
use warden_protocol::{
    Changes, Checkpoint, CheckpointCause, CheckpointId, Details, Event, EventName, Rewound, Status,
    StepAction, text,
};
use warden_undo::{DiffOptions, Rewind, Saver};

use crate::files::backend::FileBackend;
use crate::inbox::Inbox;
use crate::link::Link;
use crate::pause::Pauser;
use crate::rules::Rules;
use crate::run::Run;
use crate::support::lock;

const MAX_LABEL: usize = 200;
/// Of the commands that only delete a folder, one in this time gets a checkpoint.
const FOLDER_INTERVAL: Duration = Duration::from_secs(2);
/// How long a program that is in the way of going back is given to get out of it, and how long the run then goes on.
const HOLDER_TIMEOUT: Duration = Duration::from_secs(2);
const HOLDER_POLL: Duration = Duration::from_millis(37);
/// The most bytes of patches in one reply.
const PATCH_BUDGET: usize = 32 << 20;
/// How many paths the agent is told of by name.
const MAX_NAMED: usize = 20;

/// Whom a diff is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Owner,
    Run,
}

pub fn label_of(words: &str) -> String {
    let line = words
        .split_whitespace()
        .take(MAX_LABEL)
        .collect::<Vec<_>>()
        .join(" ");
    let mut label = text::visible(masked(&line));
    if let Some((end, _)) = label.char_indices().nth(MAX_LABEL) {
        label.replace_range(end.., "…");
    }
    label
}

fn news_of(rewound: &Rewound, to: CheckpointId) -> String {
    let mut news = format!("The owner has put the files back as they were at checkpoint {to}.");
    let steps = &rewound.preview.steps;
    for (action, done) in [
        (StepAction::Restore, "Restored"),
        (StepAction::Remove, "Removed"),
    ] {
        let chosen = steps
            .iter()
            .filter(|step| step.action == action && step.repository.is_none());
        let paths: Vec<_> = chosen.map(|step| step.path.as_str()).collect();
        if !paths.is_empty() {
            news += &format!(" {done}: {}.", text::some_of(&paths, MAX_NAMED));
        }
    }
    if steps.iter().any(|step| step.repository.is_some()) {
        news += " Git's commits, branches and index went back too.";
    }
    for file in rewound.preview.taken.iter().take(MAX_NAMED) {
        news += &format!(" {file}, which may have to be restarted.");
    }
    news + " Read a file again before you edit it, and do not redo that work unless you are asked to."
}

pub struct Checkpoints {
    pub run: &'static Run,
    pub rules: &'static Rules,
    pub link: &'static Link,
    pub files: &'static dyn FileBackend,
    pub pauser: &'static Pauser,
    pub inbox: &'static Inbox,
    pub last_for_folder: Mutex<Option<Instant>>,
    /// Held while a layer's checkpoints are being changed.
    pub layer_turn: Mutex<()>,
}

impl Checkpoints {
    /// About how many files the run has changed, without git's own. From a change log, this reads none of them.
    pub fn changed_files(&self) -> Option<usize> {
        if self.files.layer().is_some() {
            let changes = self.diff(0, &[], false, Reader::Run).ok()?.changes;
            return Some(changes.iter().filter(|change| !change.is_folder).count());
        }
        let is_gits =
            |path: &[u8]| paths::ancestors(path).any(|place| paths::name(place) == b".git");
        let noted = self.with_log(|log| {
            let own = log.paths().filter(|path| !is_gits(path));
            Ok(Vec::from_iter(
                own.map(|path| (path.clone(), log.is_new(path))),
            ))
        });
        let is_changed_file =
            |(path, is_new): &(BString, bool)| match as_path(path).symlink_metadata() {
                Ok(found) => !found.is_dir(),
                Err(_) => !is_new,
            };
        Some(noted.ok()?.into_iter().filter(is_changed_file).count())
    }

    fn with_log<T>(&self, work: impl FnOnce(&mut Saver) -> Result<T>) -> Result<T> {
        let mut work = Some(work);
        let mut result = None;
        self.files
            .with_log(&mut |log| result = work.take().map(|work| work(log)));
        result.with_context(|| {
            format!(
                "run {} has --files kernel, which saves nothing",
                self.run.id
            )
        })?
    }

    fn take(&self, cause: CheckpointCause, label: String) -> Result<Checkpoint> {
        let policy = self.rules.policy();
        let failure = "no checkpoint was taken, and the earlier ones still hold; free some disk space, or raise [undo] max_size";
        if let Some(layer) = self.files.layer() {
            let _held = (lock(&self.layer_turn), self.pauser.hold()?);
            return layer.checkpoint(&policy, cause, label, 0).context(failure);
        }
        self.with_log(|log| {
            log.checkpoint(cause, label, policy.undo.size, || self.pauser.hold())
                .context(failure)
        })
    }

    /// Takes a checkpoint, and journals that as `event`.
    pub fn record(
        &self,
        event: EventName,
        cause: CheckpointCause,
        label: String,
    ) -> Result<Checkpoint> {
        let taken = self.take(cause, label.clone());
        let details = Details {
            what: Some(label),
            checkpoint: taken.as_ref().ok().map(|checkpoint| checkpoint.id),
            reason: taken.as_ref().err().map(|error| format!("{error:#}")),
            ..Details::default()
        };
        let status = if taken.is_ok() {
            Status::Ok
        } else {
            Status::Failed
        };
        self.link.record(Event::now(event, status, details));
        taken
    }

    /// Whether a command that discards this gets a checkpoint. It must not wait.
    pub fn is_due(&self, discard: Discard) -> bool {
        if !self.files.saves_changes() {
            return false;
        }
        let mut last = lock(&self.last_for_folder);
        if discard == Discard::Folder {
            if last.is_some_and(|last| last.elapsed() < FOLDER_INTERVAL) {
                return false;
            }
            *last = Some(Instant::now());
        }
        true
    }

    /// The command goes ahead even if this fails, since the run as a whole can still be undone.
    pub fn take_before(&self, command: &str) {
        let _ = self.record(
            EventName::Checkpoint,
            CheckpointCause::Discard,
            label_of(&format!("before {command}")),
        );
    }

    pub fn list(&self) -> Result<Vec<Checkpoint>> {
        match self.files.layer() {
            Some(layer) => Ok(layer.checkpoints()),
            None => self.with_log(|log| Ok(log.checkpoints())),
        }
    }

    /// What to do about going back, if an earlier gate was killed in the middle of that.
    pub fn unfinished(&self) -> Option<String> {
        Some(
            self.with_log(|log| Ok(log.unfinished()))
                .ok()??
                .advice(&self.run.id),
        )
    }

    pub fn diff(
        &self,
        since: CheckpointId,
        only: &[BString],
        has_patches: bool,
        reader: Reader,
    ) -> Result<Changes> {
        let policy = self.rules.policy();
        let withheld = |path: &BString| {
            let verdict = policy.file(path, Access::Read);
            match reader {
                Reader::Run if !verdict.is_allowed() => Some("the run may not read it"),
                Reader::Owner if verdict.category == Category::Secret && !only.contains(path) => {
                    Some(warden_undo::SECRET)
                }
                _ => None,
            }
        };
        let options = DiffOptions {
            only,
            patch_budget: has_patches.then_some(PATCH_BUDGET),
            withheld: &withheld,
            is_live: true,
        };
        if let Some(layer) = self.files.layer() {
            let _turn = lock(&self.layer_turn);
            return layer.diff(&policy, since, &options);
        }
        let (record, _pause) = self.with_log(|log| {
            let pause = match reader {
                Reader::Owner => Some(self.pauser.hold()?),
                Reader::Run => None,
            };
            Ok((log.since(since)?, pause))
        })?;
        Ok(record.diff(&options)?)
    }

    /// It must come before the run goes on, so that its very next tool call hears of it.
    fn announce(&self, rewound: &Rewound, to: CheckpointId) {
        if rewound.done.is_some() {
            self.inbox.add(news_of(rewound, to), true);
        }
    }

    /// Gives `None` if a program is in the way, and `may_wait`.
    fn try_rewind(
        &self,
        request: &Rewind<'_>,
        is_preview: bool,
        may_wait: bool,
    ) -> Result<Option<Rewound>> {
        if let Some(layer) = self.files.layer() {
            let _held = (lock(&self.layer_turn), self.pauser.hold()?);
            let rewound = layer.rewind(&self.rules.policy(), request, is_preview)?;
            self.announce(&rewound, request.to);
            return Ok(Some(rewound));
        }
        self.with_log(|log| {
            let _pause = self.pauser.hold()?;
            let planned = log.plan_rewind(request, &|pid| self.run.contains(pid))?;
            if may_wait && planned.is_worth_waiting() {
                return Ok(None);
            }
            if is_preview {
                return Ok(Some(planned.preview(request)));
            }
            let rewound = log.rewind(&planned, request)?;
            self.announce(&rewound, request.to);
            Ok(Some(rewound))
        })
    }

    /// `by` is who asks, for the journal.
    pub fn rewind(&self, request: &Rewind<'_>, is_preview: bool, by: &str) -> Result<Rewound> {
        let deadline = Instant::now() + HOLDER_TIMEOUT;
        let rewound = loop {
            match self.try_rewind(request, is_preview, Instant::now() < deadline)? {
                Some(rewound) => break rewound,
                None => std::thread::sleep(HOLDER_POLL),
            }
        };
        if let Some((from, restored)) = &rewound.done {
            let details = Details {
                what: Some(format!("back to checkpoint {}", request.to)),
                checkpoint: Some(*from),
                by: Some(by.into()),
                ..Details::default()
            };
            let status = if restored.failed.is_empty() {
                Status::Ok
            } else {
                Status::Failed
            };
            self.link
                .record(Event::now(EventName::Rewind, status, details));
        }
        Ok(rewound)
    }
}
