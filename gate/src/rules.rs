//! The policy in force for the run, and how it changes while the run lasts. The floor stays as it was at launch.

use std::sync::Arc;

use anyhow::Result;
use warden_host::{Snapshot, as_path, layers};
use warden_policy::Policy;
use warden_protocol::{Context, Layer, Setup, Source};
use warden_sys::creds;

use crate::notes::Note;
use crate::{Gate, lock};

#[derive(Clone)]
pub struct Rules {
    pub policy: Arc<Policy>,
    system: Vec<Source>,
    /// The user's and the workspace's layers.
    own: Vec<Source>,
}

/// The system layer, and the layers after it.
fn split(sources: Vec<Source>) -> (Vec<Source>, Vec<Source>) {
    sources.into_iter().partition(|source| source.layer <= Layer::System)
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
        let policy = creds::as_plain_user(|| Policy::compile(&sources, context, &Snapshot::default()))??;
        Ok(Self { policy: Arc::new(policy), system, own })
    }

    pub(crate) fn first(origin: Origin, setup: &Setup, notes: &[Note]) -> Result<Self> {
        let (system, own) = split(setup.sources.clone());
        let reloaded = notes.iter().rev().find_map(|note| match note {
            Note::Layers(own, context) => Some((own.clone(), Context::clone(context))),
            _ => None,
        });
        match origin {
            Origin::Compiled(policy) => Ok(Self { policy: policy.into(), system, own }),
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

    pub(crate) fn set_system(&self, system: Vec<Source>) -> Result<()> {
        let before = lock(&self.rules).clone();
        if before.system != system {
            let rules = Rules::compile(system, before.own, before.policy.context().clone())?;
            *lock(&self.rules) = rules;
        }
        Ok(())
    }

    /// Reads the policy files again. A service's layer comes first, so that a run cannot keep it
    /// out by breaking its workspace's file.
    pub(crate) fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        system.iter().try_for_each(|system| self.set_system(system.clone()))?;
        let (Setup { user_policy, state, .. }, mut context) = (&self.setup, self.setup.context.clone());
        let load = || layers::load(system, as_path(user_policy), as_path(state), &mut context);
        let (system, own) = split(creds::as_plain_user(load)??.sources);
        let rules = Rules::compile(system, own.clone(), context.clone())?;
        self.notes.add(&Note::Layers(own, context.into()))?;
        *lock(&self.rules) = rules;
        Ok(())
    }
}
