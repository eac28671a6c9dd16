//! The policy files that the daemon itself reads. It checks and keeps them; gates apply them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use warden_host::sources::read_layer;
use warden_host::{accounts, layers};
use warden_journal::signing::hash;
use warden_policy::format::Document;
use warden_policy::{DEFAULT_JOURNAL_SIZE, NoFacts, Policy};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{ApproverList, Context, Layer, Mode, Source};

use crate::approvers::Accounts;
use crate::caller::Caller;
use crate::storage::ownership;
use crate::util::Reloadable;

const DEFAULT_LIMITS: Limits = Limits {
    runs: 256,
    connections: 1024,
    cards: 100,
    journal: None,
};
/// Unless the policy says otherwise, it takes this many users' daily shares to fill the system's journal.
const SHARES_PER_JOURNAL: u64 = 4;

pub struct Settings {
    /// The system layer, which only the system daemon holds for its clients.
    pub system: Option<Vec<Source>>,
    pub journal_size: u64,
    pub limits: Limits,
    pub approvers: Accounts,
    /// The lists of the rules that have their own.
    pub rule_approvers: BTreeMap<ApproverList, Accounts>,
    auditors: Accounts,
    /// Of all the files that were read.
    pub hash: String,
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

impl Default for Settings {
    fn default() -> Self {
        Self {
            system: None,
            journal_size: DEFAULT_JOURNAL_SIZE,
            limits: DEFAULT_LIMITS,
            approvers: Accounts::every_way(),
            rule_approvers: BTreeMap::new(),
            auditors: Accounts::default(),
            hash: String::new(),
        }
    }
}

/// Fails unless the files compile, for runs in each zone and in none.
fn ensure_valid(sources: &[Source]) -> Result<()> {
    let mut zones: BTreeSet<_> = sources.iter().map(|source| source.zone.clone()).collect();
    zones.insert(None);
    for zone in zones {
        let anywhere = Context {
            home: "/home/user".into(),
            tmpdir: "/tmp".into(),
            zone,
            ..Context::default()
        };
        Policy::compile(sources, anywhere, &NoFacts)?;
    }
    Ok(())
}

impl Settings {
    pub fn read(mode: Mode) -> Result<Self> {
        let (mut sources, files) = layers::system()?;
        let mut settings = Self::default();
        match mode {
            Mode::System => {
                // Whoever can write to the folders can remove a file from them.
                ownership::ensure_root_only(&Path::new(places::SYSTEM_CONFIG).join("policy.d"))?;
                for file in &files {
                    ownership::ensure_root_only(file)?;
                }
                settings.system = Some(sources.clone());
            }
            Mode::User => {
                let file = UserFolders::find()?.config.join("policy.toml");
                sources.extend(read_layer(Layer::User, &[file])?.sources);
            }
        }
        ensure_valid(&sources)?;
        settings.hash = hash(
            sources
                .iter()
                .map(|source| hash(&source.text))
                .collect::<String>(),
        );
        for source in sources.iter().filter(|source| source.zone.is_none()) {
            settings.apply(source)?;
        }
        if mode == Mode::System && settings.limits.journal.is_none() {
            settings.limits.journal = Some(settings.journal_size / SHARES_PER_JOURNAL);
        }
        Ok(settings)
    }

    pub fn is_auditor(&self, caller: &Caller) -> bool {
        self.auditors.name(caller)
    }

    /// Whether the caller may see what belongs to `uid`.
    pub fn shows(&self, caller: &Caller, uid: u32) -> bool {
        caller.owns(uid) || self.is_auditor(caller)
    }

    /// Takes the settings of one file. A later file's replace them.
    fn apply(&mut self, source: &Source) -> Result<()> {
        let document = Document::parse(source)?;
        self.journal_size = document.journal.max_size.unwrap_or(self.journal_size);
        if source.layer == Layer::System {
            accounts::ensure_known(source)?;
            if let Some(list) = &document.approval.approvers {
                self.approvers = Accounts::resolve(list.get_ref())?;
            }
            if let Some(list) = &document.journal.auditors {
                self.auditors = Accounts::resolve(list.get_ref())?;
            }
            for rule in document.command.iter().map(|rule| rule.get_ref()) {
                if let Some(list) = &rule.approvers {
                    self.rule_approvers
                        .insert(rule.approver_list(), Accounts::resolve(list)?);
                }
            }
        }
        if let Some(written) = document.limits {
            let written = written.into_inner();
            let limits = &mut self.limits;
            limits.runs = written.runs.map_or(limits.runs, NonZeroUsize::get);
            limits.connections = written
                .connections
                .map_or(limits.connections, NonZeroUsize::get);
            limits.cards = written.cards.map_or(limits.cards, NonZeroUsize::get);
            limits.journal = written.journal.or(limits.journal);
        }
        Ok(())
    }
}

pub type Config = Reloadable<Settings>;
