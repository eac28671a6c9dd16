//! The policy files that the daemon itself reads. It checks and keeps them; gates apply them.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use warden_host::layers;
use warden_policy::format::{Document, Error};
use warden_policy::{DEFAULT_JOURNAL_SIZE, NoFacts, Policy};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Context, Layer, Mode, Source};

use crate::approvers::Approvers;
use crate::custody;

#[derive(Clone)]
pub struct Rules {
    /// The system layer, which only the system daemon holds for its clients.
    pub system: Option<Vec<Source>>,
    pub journal_size: u64,
    pub limits: Limits,
    pub approvers: Approvers,
}

/// What each user may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub runs: usize,
    pub connections: usize,
    pub cards: usize,
    /// Bytes of journal a day.
    pub journal: Option<u64>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            system: None,
            journal_size: DEFAULT_JOURNAL_SIZE,
            limits: Limits {
                runs: 256,
                connections: 1024,
                cards: 100,
                journal: None,
            },
            approvers: Approvers::default(),
        }
    }
}

impl Rules {
    /// Takes the settings of one file. A later file's stand.
    fn apply(&mut self, source: &Source) -> Result<()> {
        let document = Document::parse(source)?;
        self.journal_size = document.journal.max_size.unwrap_or(self.journal_size);
        if let Some(list) = document
            .approval
            .approvers
            .filter(|_| source.layer == Layer::System)
        {
            let place =
                |error: anyhow::Error| Error::at(source, list.span().start, error.to_string());
            self.approvers = Approvers::resolve(list.get_ref()).map_err(place)?;
        }
        let (set, limits) = (
            document
                .limits
                .map(|limits| limits.into_inner())
                .unwrap_or_default(),
            &mut self.limits,
        );
        limits.runs = set.runs.map_or(limits.runs, NonZeroUsize::get);
        limits.connections = set
            .connections
            .map_or(limits.connections, NonZeroUsize::get);
        limits.cards = set.cards.map_or(limits.cards, NonZeroUsize::get);
        limits.journal = set.journal.or(limits.journal);
        Ok(())
    }
}

pub fn read(mode: Mode) -> Result<Rules> {
    let (mut sources, files) = layers::system()?;
    let mut rules = Rules {
        system: (mode == Mode::System).then(|| sources.clone()),
        ..Rules::default()
    };
    if mode == Mode::System {
        // Whoever can write to the folders can remove a file from them.
        custody::ensure_root_only(&Path::new(places::SYSTEM_CONFIG).join("policy.d"))?;
        files
            .iter()
            .try_for_each(|file| custody::ensure_root_only(file))?;
    } else {
        sources.extend(
            warden_host::sources::read_layer(
                Layer::User,
                &[UserFolders::find()?.config.join("policy.toml")],
            )?
            .sources,
        );
    }
    let anywhere = Context {
        home: "/home/user".into(),
        tmpdir: "/tmp".into(),
        ..Context::default()
    };
    for zone in sources
        .iter()
        .map(|source| source.zone.clone())
        .chain([None])
        .collect::<BTreeSet<_>>()
    {
        Policy::compile(
            &sources,
            Context {
                zone,
                ..anywhere.clone()
            },
            &NoFacts,
        )?;
    }
    sources
        .iter()
        .filter(|source| source.zone.is_none())
        .try_for_each(|source| rules.apply(source))?;
    if mode == Mode::System {
        rules.limits.journal.get_or_insert(rules.journal_size / 4);
    }
    Ok(rules)
}
