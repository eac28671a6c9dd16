//! The place where a command is given, and the policy that holds there.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use warden_host::layers::{self, Layers};
use warden_host::{AddedRemotes, Snapshot, bytes_of, harness};
use warden_policy::Policy;
use warden_protocol::places::UserFolders;
use warden_protocol::{Context, Profile, Source, text};

use crate::args::Choice;

pub struct Project {
    pub folder: PathBuf,
    pub user: UserFolders,
    /// The file of the user layer.
    pub user_policy: PathBuf,
    pub context: Context,
    pub facts: Snapshot,
}

/// The file that a shell would start for this name.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return std::path::absolute(name).ok();
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

impl Project {
    pub fn here() -> Result<Self> {
        Self::with(&Choice::default())
    }

    /// The folder that `XDG_STATE_HOME` names or stands for, as the journal has it.
    pub fn state_home(&self) -> String {
        let folder = self.user.state.parent().unwrap_or(&self.user.state);
        text::path(folder.canonicalize().as_deref().unwrap_or(folder))
    }

    pub fn with(choice: &Choice) -> Result<Self> {
        Self::at(
            std::env::current_dir().context("cannot find the current folder")?,
            choice,
        )
    }

    /// For running `command`, with its harness's profile if it is one and no other was chosen.
    pub fn running(command: &[OsString], choice: &Choice) -> Result<Self> {
        let mut project = Self::with(choice)?;
        // If this fails, a remote that the owner adds again only asks.
        let _ = AddedRemotes::new(&project.user.state).forget_removed(&project.context);
        if let Some((name, arguments)) = command.split_first() {
            let words = &mut project.context.command;
            words.extend(find_program(name).map(bytes_of));
            words.extend(arguments.iter().map(bytes_of));
            if project.context.profile.is_none() {
                project.context.profile =
                    harness::profile_for(name.as_encoded_bytes(), &project.user.config)?;
            }
        }
        Ok(project)
    }

    pub fn default_to(&mut self, profile: &Profile) {
        self.context.profile.get_or_insert_with(|| profile.clone());
    }

    pub fn at(folder: PathBuf, choice: &Choice) -> Result<Self> {
        let user = UserFolders::find()?;
        let user_policy = match &choice.policy {
            Some(file) => folder.join(file),
            None => user.config.join("policy.toml"),
        };
        ensure!(
            choice.policy.is_none() || user_policy.exists(),
            "the policy {} does not exist",
            text::path(&user_policy)
        );
        let profile = match &choice.profile {
            Some(name) => Some(harness::find_profile(name, &folder, &user.config)?),
            None => None,
        };
        Ok(Self {
            context: Context {
                profile,
                zone: choice.zone.clone(),
                ..warden_host::discover(&folder, &user, &user_policy)
            },
            folder,
            user,
            user_policy,
            facts: Snapshot::default(),
        })
    }

    /// `system` is the system layer, if a service holds it.
    pub fn layers(&mut self, system: Option<Vec<Source>>) -> Result<Layers> {
        layers::load(
            system,
            &self.user_policy,
            &self.user.state,
            &mut self.context,
        )
    }

    /// The ways of approving that the user's own policy keeps to, if it names any.
    pub fn approvers(mut self) -> Result<Option<Vec<warden_protocol::Way>>> {
        let layers = self.layers(warden_protocol::daemon::system_policy(
            &mut warden_protocol::daemon::connect()?,
        )?)?;
        Ok(self.compile(&layers.sources)?.approvers)
    }

    /// The policy, for showing it. It may have restrictions that match nothing here.
    pub fn compile_as_written(&self, sources: &[Source]) -> Result<Policy> {
        Ok(Policy::compile(sources, self.context.clone(), &self.facts)?)
    }

    /// The policy, for deciding by it.
    pub fn compile(&self, sources: &[Source]) -> Result<Policy> {
        let policy = self.compile_as_written(sources)?;
        policy.ensure_no_flaw()?;
        Ok(policy)
    }
}
