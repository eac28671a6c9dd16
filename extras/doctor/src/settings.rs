//! `doctor.toml`: the user's if there is one, or else the system's.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use warden_protocol::places::{SYSTEM_CONFIG, UserFolders};
use warden_protocol::{Layer, Source, text};

/// A server that speaks OpenAI's chat protocol.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    #[serde(default)]
    pub name: String,
    /// The variable that holds its key.
    pub key_env: Option<String>,
    pub timeout_seconds: Option<u64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    version: Option<u32>,
    /// Watched beside the usual ones.
    pub services: Vec<String>,
    /// `HOST:PORT`, to tell whether the outside can be reached.
    pub targets: Vec<String>,
    /// Codes, or subjects such as a unit or a mount point.
    pub mute: Vec<String>,
    pub model: Option<Endpoint>,
    pub cloud: Option<Endpoint>,
}

impl Settings {
    pub fn load() -> Result<Self> {
        for file in [&UserFolders::find()?.config, Path::new(SYSTEM_CONFIG)]
            .map(|folder| folder.join("doctor.toml"))
        {
            if let Some(written) = warden_host::files::read(&file)? {
                let settings: Self = warden_policy::format::parse(&Source::new(
                    Layer::User,
                    text::path(&file),
                    written,
                ))?;
                ensure!(
                    settings.version.is_none_or(|version| version == 1),
                    "{}: this warden reads version 1",
                    text::path(&file)
                );
                return Ok(settings);
            }
        }
        Ok(Self::default())
    }
}
