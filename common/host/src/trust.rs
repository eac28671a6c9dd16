//! A workspace's policy arrives with a clone, and the agent can edit it. What it narrows applies at
//! once. What it widens, and dropping a narrowing seen before, wait for the owner's trust.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_policy::format::Document;
use warden_policy::listing::{self, Listed};
use warden_protocol::{Layer, Source, places, text};

use crate::files::save;
use crate::sources::read_layer;

const VERSION: u32 = 1;

/// Kept in the user's state folder, one for each workspace.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    workspace: String,
    /// The digest of the content that the owner trusted.
    trusted: Option<String>,
    /// The files seen since then whose narrowings still hold.
    held: Vec<Source>,
}

impl Record {
    /// A workspace with no record has nothing trusted and nothing held.
    fn read(file: &Path, workspace: &Path) -> Result<Self> {
        match std::fs::read(file) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self {
                version: VERSION,
                workspace: text::path(workspace),
                ..Self::default()
            }),
            Err(error) => Err(error.into()),
        }
    }
}

pub struct WorkspacePolicy {
    pub file: PathBuf,
    current: Vec<Source>,
    record: Record,
    record_file: PathBuf,
}

fn rules(sources: &[Source]) -> Vec<Listed> {
    let parsed = sources
        .iter()
        .filter_map(|source| Some(listing::list(source, &Document::parse(source).ok()?)));
    parsed.flatten().collect()
}

/// Where a workspace's trust is recorded.
pub fn record_file(workspace: &Path, state: &Path) -> PathBuf {
    let name = hex::encode(Sha256::digest(workspace.as_os_str().as_encoded_bytes()));
    state.join(format!("trust/{name}.json"))
}

impl WorkspacePolicy {
    pub fn read(workspace: &Path, state: &Path) -> Result<Self> {
        let record_file = record_file(workspace, state);
        let record = Record::read(&record_file, workspace).with_context(|| {
            format!("cannot read the trust record {}", text::path(&record_file))
        })?;
        ensure!(
            record.version == VERSION,
            "{} was written by a newer warden",
            text::path(&record_file)
        );
        let file = workspace.join(places::WORKSPACE_POLICY);
        Ok(Self {
            current: read_layer(Layer::Workspace, std::slice::from_ref(&file))?.sources,
            file,
            record,
            record_file,
        })
    }

    fn digest(&self) -> String {
        let mut digest = Sha256::new();
        for source in &self.current {
            digest.update(Sha256::digest(&source.text));
        }
        hex::encode(digest.finalize())
    }

    pub fn is_trusted(&self) -> bool {
        self.record
            .trusted
            .as_ref()
            .is_some_and(|digest| *digest == self.digest())
    }

    pub fn exists(&self) -> bool {
        !self.current.is_empty()
    }

    /// Whether trust would change what a run may do.
    pub fn needs_trust(&self) -> bool {
        !self.widenings().is_empty() || !self.removals().is_empty()
    }

    /// The grants that wait for trust.
    pub fn widenings(&self) -> Vec<Listed> {
        if self.is_trusted() {
            return Vec::new();
        }
        let mut rules = rules(&self.current);
        rules.retain(|rule| rule.widens);
        rules
    }

    /// The narrowings of `earlier` that the file no longer has, each once.
    fn dropped_from(&self, earlier: &[Source]) -> Vec<Listed> {
        let now = rules(&self.current);
        let mut dropped: Vec<Listed> = Vec::new();
        for rule in rules(earlier) {
            let is_among =
                |others: &[Listed]| others.iter().any(|other| other.says_the_same(&rule));
            if !rule.widens && !is_among(&now) && !is_among(&dropped) {
                dropped.push(rule);
            }
        }
        dropped
    }

    /// The narrowings that are gone from the file, and hold until it is trusted.
    pub fn removals(&self) -> Vec<Listed> {
        self.dropped_from(&self.record.held)
    }

    /// The earlier versions of the file that have a narrowing which it has lost since.
    fn still_held(&self) -> impl Iterator<Item = &Source> {
        self.record.held.iter().filter(|held| {
            let is_current = self.current.iter().any(|source| source.text == held.text);
            !is_current && !self.dropped_from(std::slice::from_ref(held)).is_empty()
        })
    }

    pub fn in_force(&self) -> Vec<Source> {
        self.sources(self.is_trusted())
    }

    /// The layer as it is with or without trust.
    pub fn sources(&self, trusted: bool) -> Vec<Source> {
        let mut sources = Vec::new();
        for held in self.still_held() {
            sources.push(Source {
                name: format!("{} (earlier version)", held.name),
                trusted: false,
                ..held.clone()
            });
        }
        for current in &self.current {
            sources.push(Source {
                trusted,
                ..current.clone()
            });
        }
        sources
    }

    fn store(&mut self, trusted: Option<String>, held: Vec<Source>) -> Result<()> {
        let record = Record {
            version: VERSION,
            workspace: self.record.workspace.clone(),
            trusted,
            held,
        };
        if record != self.record {
            let saved = save(&self.record_file, &serde_json::to_vec(&record)?);
            saved.with_context(|| format!("cannot write {}", text::path(&self.record_file)))?;
            self.record = record;
        }
        Ok(())
    }

    /// Notes today's narrowings before a run, which could edit them away.
    pub fn remember(&mut self) -> Result<()> {
        self.store(
            self.record.trusted.clone(),
            self.still_held().chain(&self.current).cloned().collect(),
        )
    }

    /// Trusts exactly the content that was read.
    pub fn trust(&mut self) -> Result<()> {
        self.store(Some(self.digest()), self.current.clone())
    }
}
