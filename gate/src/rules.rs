//! The policy in force for the run, and how it changes while the run lasts. The floor stays as it was at launch.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use warden_host::{Snapshot, as_path, layers, trust};
use warden_policy::Policy;
use warden_protocol::{
    Context, Details, Event, EventName, Layer, Mode, Setup, Source, Status, places,
};

use crate::notes::Note;
use crate::{Gate, lock};

#[derive(Clone)]
pub struct Rules {
    pub policy: Arc<Policy>,
    system: Vec<Source>,
    /// The user's and the workspace's layers.
    own: Vec<Source>,
}

/// While calls come, the policy's files are looked at this often.
pub const GLANCE: Duration = Duration::from_millis(3);
const SAVING: Duration = Duration::from_millis(250);

/// The files of the policy, each as it was last seen.
pub struct Edits {
    files: Vec<(PathBuf, Option<Stamp>)>,
    looked: Instant,
    /// Since when one has been empty or missing.
    midway: Option<Instant>,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Path) -> Option<Stamp> {
    file.metadata()
        .ok()
        .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl Edits {
    pub fn of(setup: &Setup, mode: Mode) -> Self {
        let workspace = setup.context.workspace.iter().map(|top| as_path(top));
        let of_workspace = workspace.flat_map(|top| {
            [
                top.join(places::WORKSPACE_POLICY),
                trust::record_file(top, as_path(&setup.state)),
            ]
        });
        // A service hands over its own layer, when it is reloaded.
        let system =
            (mode == Mode::User).then(|| Path::new(places::SYSTEM_CONFIG).join("policy.toml"));
        let included = setup
            .sources
            .iter()
            .filter(|source| source.layer > Layer::System)
            .map(|source| PathBuf::from(&source.name));
        let mut files: Vec<_> = of_workspace
            .chain(system)
            .chain(included)
            .chain([as_path(&setup.user_policy).into()])
            .collect();
        files.sort();
        files.dedup();
        Self {
            files: files
                .into_iter()
                .map(|file| (file.clone(), stamp(&file)))
                .collect(),
            looked: Instant::now(),
            midway: None,
        }
    }

    fn has_news(&mut self) -> bool {
        let now: Vec<_> = self.files.iter().map(|(file, _)| stamp(file)).collect();
        let mut changed = now
            .iter()
            .zip(&self.files)
            .filter(|(now, (_, seen))| *now != seen)
            .map(|(now, _)| now)
            .peekable();
        // An editor empties or moves a file on the way to saving it, and its denies must not lapse meanwhile.
        let (has_changed, is_midway) = (
            changed.peek().is_some(),
            changed.any(|now| now.is_none_or(|(_, size, ..)| size == 0)),
        );
        self.looked = Instant::now();
        self.midway = is_midway.then(|| self.midway.unwrap_or(self.looked));
        if self.midway.is_some_and(|since| since.elapsed() < SAVING) {
            return false;
        }
        self.files
            .iter_mut()
            .zip(now)
            .for_each(|((_, seen), now)| *seen = now);
        has_changed
    }
}

/// The system layer, and the layers after it.
fn split(sources: Vec<Source>) -> (Vec<Source>, Vec<Source>) {
    sources
        .into_iter()
        .partition(|source| source.layer <= Layer::System)
}

/// Where a gate gets its first policy.
pub enum Origin {
    /// From the launcher that it was forked from.
    Compiled(Box<Policy>),
    /// From the setup, under the service's system layer, whatever the launcher says that is.
    Service(Vec<Source>),
}

impl Rules {
    fn compile(system: Vec<Source>, own: Vec<Source>, context: Context) -> Result<Self> {
        let sources = [system.as_slice(), &own].concat();
        let policy = Policy::compile(&sources, context, &Snapshot::default())?;
        Ok(Self {
            policy: Arc::new(policy),
            system,
            own,
        })
    }

    pub(crate) fn first(origin: Origin, setup: &Setup, notes: &[Note]) -> Result<Self> {
        let (system, own) = split(setup.sources.clone());
        let reloaded = notes.iter().rev().find_map(|note| match note {
            Note::Layers(own, context) => Some((own.clone(), Context::clone(context))),
            _ => None,
        });
        match origin {
            Origin::Compiled(policy) => Ok(Self {
                policy: policy.into(),
                system,
                own,
            }),
            Origin::Service(system) => {
                let (own, context) = reloaded.unwrap_or_else(|| (own, setup.context.clone()));
                Self::compile(system, own, context)
            }
        }
    }
}

impl Gate {
    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.rules).policy)
    }

    /// Applies an edit of the policy, unless its files were looked at within `since`.
    pub(crate) fn follow_edits(&self, since: Duration) {
        let mut edits = lock(&self.edits);
        if self.learner.is_some() || edits.looked.elapsed() < since || !edits.has_news() {
            return;
        }
        let system = (self.mode == Mode::System).then(|| lock(&self.rules).system.clone());
        let reason = self
            .reload_with(system)
            .err()
            .map(|error| format!("kept the last good policy: {error:#}"));
        let status = if reason.is_some() {
            Status::Failed
        } else {
            Status::Ok
        };
        self.link.record(Event::now(
            EventName::PolicyReload,
            status,
            Details {
                reason,
                by: Some("an edit".into()),
                ..Details::default()
            },
        ));
    }

    pub(crate) fn set_system(&self, system: Vec<Source>) -> Result<()> {
        let (_edits, before) = (lock(&self.edits), lock(&self.rules).clone());
        if before.system != system {
            let rules = Rules::compile(system, before.own, before.policy.context().clone())?;
            *lock(&self.rules) = rules;
        }
        Ok(())
    }

    /// Reads the policy files again. A service's layer comes first, so that a run cannot keep it
    /// out by breaking its workspace's file.
    pub(crate) fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        system
            .iter()
            .try_for_each(|system| self.set_system(system.clone()))?;
        // One at a time, so that an older system layer is never put back.
        let _edits = lock(&self.edits);
        // A draft measures its whole run against one policy.
        if self.learner.is_some() {
            Ok(())
        } else {
            self.reload_with(system)
        }
    }

    fn reload_with(&self, system: Option<Vec<Source>>) -> Result<()> {
        let (
            Setup {
                user_policy, state, ..
            },
            mut context,
        ) = (&self.setup, self.setup.context.clone());
        let (system, own) = split(
            layers::load(system, as_path(user_policy), as_path(state), &mut context)?.sources,
        );
        let rules = Rules::compile(system, own.clone(), context.clone())?;
        self.notes.add(&Note::Layers(own, context.into()))?;
        *lock(&self.rules) = rules;
        Ok(())
    }
}
