//! The place where a command is given, and the policy that holds there.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use warden_host::Snapshot;
use warden_host::layers::{self, Layers};
use warden_policy::Policy;
use warden_protocol::places::UserFolders;
use warden_protocol::{Context, Source, text};

pub struct Project {
    pub folder: PathBuf,
    pub user: UserFolders,
    /// The file of the user layer.
    pub user_policy: PathBuf,
    pub context: Context,
    pub facts: Snapshot,
}

impl Project {
    /// `policy` stands in for the user layer.
    pub fn here(policy: Option<&Path>) -> Result<Self> {
        let folder = std::env::current_dir().context("cannot find the current folder")?;
        let user = UserFolders::find()?;
        let user_policy = policy.map_or_else(|| user.config.join("policy.toml"), |file| folder.join(file));
        ensure!(
            policy.is_none() || user_policy.exists(),
            "the policy {} does not exist",
            text::path(&user_policy)
        );
        Ok(Self {
            context: warden_host::discover(&folder, &user, &user_policy),
            folder,
            user,
            user_policy,
            facts: Snapshot::default(),
        })
    }

    /// `system` is the system layer, if a service holds it.
    pub fn layers(&mut self, system: Option<Vec<Source>>) -> Result<Layers> {
        layers::load(system, &self.user_policy, &self.user.state, &mut self.context)
    }

    pub fn compile(&self, layers: &Layers) -> Result<Policy> {
        Ok(Policy::compile(&layers.sources, self.context.clone(), &self.facts)?)
    }
}
