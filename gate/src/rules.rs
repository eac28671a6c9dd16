//! The policy in force for the run, and how it changes while the run lasts. The floor stays as it was at launch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use warden_host::{Snapshot, as_path, layers};
use warden_policy::Policy;
use warden_protocol::{Context, Details, Event, EventName, Layer, Mode, Source, Status};

use crate::link::Link;
use crate::notes::{Note, Notes};
use crate::policy_files::PolicyFiles;
use crate::run::Run;
use crate::support::lock;

/// While calls come, the policy's files are looked at this often.
pub const EDIT_CHECK_INTERVAL: Duration = Duration::from_millis(3);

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

/// The user's and the workspace's layers, as last reloaded.
#[derive(Serialize, Deserialize)]
struct Reloaded(Vec<Source>, Context);

impl Note for Reloaded {
    const TOPIC: &str = "layers";
}

#[derive(Clone)]
struct Compiled {
    policy: Arc<Policy>,
    system: Vec<Source>,
    /// The user's and the workspace's layers.
    own: Vec<Source>,
}

impl Compiled {
    fn new(system: Vec<Source>, own: Vec<Source>, context: Context) -> Result<Self> {
        let sources = [system.as_slice(), &own].concat();
        let policy = Policy::compile(&sources, context, &Snapshot::default())?;
        Ok(Self {
            policy: Arc::new(policy),
            system,
            own,
        })
    }
}

pub struct Rules {
    run: &'static Run,
    notes: &'static Notes,
    link: &'static Link,
    current: Mutex<Compiled>,
    /// Locked throughout a reload, so that an older system layer is never put back.
    files: Mutex<PolicyFiles>,
}

impl Rules {
    pub fn new(
        origin: Origin,
        run: &'static Run,
        notes: &'static Notes,
        link: &'static Link,
    ) -> Result<Self> {
        let (system, own) = split(run.setup.sources.clone());
        let first = match origin {
            Origin::Compiled(policy) => Compiled {
                policy: policy.into(),
                system,
                own,
            },
            Origin::Service(system) => match notes.read()?.pop() {
                Some(Reloaded(own, context)) => Compiled::new(system, own, context)?,
                None => Compiled::new(system, own, run.setup.context.clone())?,
            },
        };
        let files = PolicyFiles::of(&run.setup, run.mode).into();
        Ok(Self {
            run,
            notes,
            link,
            current: first.into(),
            files,
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.current).policy)
    }

    /// A draft measures its whole run against one policy.
    fn is_frozen(&self) -> bool {
        self.run.setup.learning.is_some()
    }

    /// Applies an edit of the policy, unless its files were looked at within `interval`.
    pub fn follow_edits(&self, interval: Duration) {
        let mut files = lock(&self.files);
        if self.is_frozen() || !files.have_changed(interval) {
            return;
        }
        let system = match self.run.mode {
            Mode::System => Some(lock(&self.current).system.clone()),
            Mode::User => None,
        };
        let mut details = Details {
            by: Some("an edit".into()),
            ..Details::default()
        };
        let status = match self.load(system) {
            Ok(()) => Status::Ok,
            Err(error) => {
                details.reason = Some(format!("kept the last good policy: {error:#}"));
                Status::Failed
            }
        };
        tracing::debug!(?status, "the policy was edited");
        self.link
            .record(Event::now(EventName::PolicyReload, status, details));
    }

    pub fn set_system(&self, system: Vec<Source>) -> Result<()> {
        let _reloading = lock(&self.files);
        let before = lock(&self.current).clone();
        if before.system != system {
            let compiled = Compiled::new(system, before.own, before.policy.context().clone())?;
            *lock(&self.current) = compiled;
        }
        Ok(())
    }

    /// Reads the policy files again. A service's layer comes first, so that a run cannot keep it
    /// out by breaking its workspace's file.
    pub fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        if let Some(system) = &system {
            self.set_system(system.clone())?;
        }
        let _reloading = lock(&self.files);
        if self.is_frozen() {
            Ok(())
        } else {
            self.load(system)
        }
    }

    /// Adds to the places that the policy refers to.
    pub fn extend(&self, add: impl FnOnce(&mut Context)) -> Result<()> {
        let _reloading = lock(&self.files);
        let Compiled {
            policy,
            system,
            own,
        } = lock(&self.current).clone();
        let mut context = policy.context().clone();
        add(&mut context);
        self.install(system, own, context)
    }

    fn install(&self, system: Vec<Source>, own: Vec<Source>, context: Context) -> Result<()> {
        let compiled = Compiled::new(system, own.clone(), context.clone())?;
        self.notes.add(&Reloaded(own, context))?;
        *lock(&self.current) = compiled;
        Ok(())
    }

    fn load(&self, system: Option<Vec<Source>>) -> Result<()> {
        let setup = &self.run.setup;
        let policy = self.policy();
        let Context {
            worktrees, caches, ..
        } = policy.context().clone();
        let mut context = Context {
            worktrees,
            caches,
            ..setup.context.clone()
        };
        let loaded = layers::load(
            system,
            as_path(&setup.user_policy),
            as_path(&setup.state),
            &mut context,
        )?;
        let (system, own) = split(loaded.sources);
        self.install(system, own, context)
    }
}
