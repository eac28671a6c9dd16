//! The run's vault, and all that is needed to fill it: the key, the usual files, and what git has of each.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Mutex, OnceLock};

use bstr::{BString, ByteSlice};
use warden_host::as_path;
use warden_host::secrets::{committed_content, is_in_work_tree, learn_variables, new_vault};
use warden_policy::grants::ProcessId;
use warden_policy::masking::{Lesson, MAX_MASKED, Slot, Vault, holds_no_secret};
use warden_policy::{Facts, FileKind, Policy, paths};
use warden_protocol::NamedKind;

use super::direnv;
use super::uncommitted::Uncommitted;
use crate::files::view::View;
use crate::notes::{Note, Notes};
use crate::run::{Run, is_alive};
use crate::support::lock;

/// A larger file is masked on a worker, so that it holds up no other call.
const MAX_QUICK: usize = 32 << 10;
/// From this many readers on, those that have ended are forgotten.
const MAX_READERS: usize = 256;

impl Note for Lesson {
    const TOPIC: &str = "vault";
}

/// What a run gets to see of a file.
pub enum Shown {
    AsItIs,
    Masked(Vec<u8>),
    /// It cannot be masked with certainty.
    Nothing,
}

#[derive(Default)]
struct Memory {
    /// The folders whose masked files have been read.
    surveyed: HashSet<BString>,
    committed: HashMap<BString, Vec<u8>>,
    /// The settings in which nothing was to be masked, with their content and the vault's count at that time.
    harmless: HashMap<BString, (Vec<u8>, usize)>,
    readers: HashSet<ProcessId>,
}

pub struct Secrets {
    pub uncommitted: Uncommitted,
    run: &'static Run,
    view: &'static View,
    notes: &'static Notes,
    vault: OnceLock<Mutex<Vault>>,
    memory: Mutex<Memory>,
    /// Held while files are read into the vault, so that no caller goes on with half of them.
    surveying: Mutex<()>,
}

impl Secrets {
    pub fn new(run: &'static Run, view: &'static View, notes: &'static Notes) -> io::Result<Self> {
        let secrets = Self {
            uncommitted: Uncommitted::new(run, view, notes)?,
            run,
            view,
            notes,
            vault: OnceLock::new(),
            memory: Mutex::default(),
            surveying: Mutex::default(),
        };
        let mut earlier: Vec<Lesson> = notes.read()?;
        if let Some(isolated) = &run.setup.isolated {
            earlier.extend(isolated.secrets.iter().cloned().map(Lesson::Secret));
        }
        if !earlier.is_empty() {
            secrets.with_vault(|vault| {
                earlier.into_iter().for_each(|lesson| vault.learn(lesson));
                vault.take_lessons()
            });
        }
        Ok(secrets)
    }

    pub fn with_vault<T>(&self, work: impl FnOnce(&mut Vault) -> T) -> T {
        let state = as_path(&self.run.setup.state);
        let mut vault = lock(self.vault.get_or_init(|| new_vault(state).into()));
        let result = work(&mut vault);
        for lesson in vault.take_lessons() {
            // The notes are in memory, so this fails only when the machine has none left.
            let _ = self.notes.add(&lesson);
        }
        result
    }

    fn count(&self) -> usize {
        self.vault.get().map_or(0, |vault| lock(vault).count())
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// The placeholders in `text`, each with the places of its value.
    pub fn placeholders_in(&self, text: &[u8]) -> Vec<(BString, Vec<Slot>)> {
        self.vault
            .get()
            .map(|vault| lock(vault).placeholders_in(text))
            .unwrap_or_default()
    }

    /// Whether this is a file of settings in which nothing is to be masked. Git reads several at each start, so this
    /// does not wait.
    pub fn is_plainly_harmless(&self, policy: &Policy, path: &[u8], content: &[u8]) -> bool {
        if content.len() > MAX_QUICK || is_in_work_tree(policy, path) {
            return false;
        }
        let count = self.count();
        if lock(&self.memory)
            .harmless
            .get(path.as_bstr())
            .is_some_and(|(known, then)| known == content && *then == count)
        {
            return true;
        }
        let format = policy.mask_format(path);
        let is_harmless = holds_no_secret(format, content)
            && (count == 0
                || self
                    .with_vault(|vault| vault.mask(path, format, content, b""))
                    .is_some_and(|shown| shown == content));
        if is_harmless {
            lock(&self.memory)
                .harmless
                .insert(path.into(), (content.into(), count));
        }
        is_harmless
    }

    /// What `HEAD` had at this path when that was first asked.
    fn committed(&self, policy: &Policy, path: &[u8]) -> Vec<u8> {
        if !is_in_work_tree(policy, path) {
            return Vec::new();
        }
        if let Some(known) = lock(&self.memory).committed.get(path.as_bstr()) {
            return known.clone();
        }
        let is_uncommitted = |blob: &[u8]| self.uncommitted.has(policy, blob);
        let content = committed_content(policy, self.view.facts(), path, &is_uncommitted);
        lock(&self.memory)
            .committed
            .entry(path.into())
            .or_insert(content.unwrap_or_default())
            .clone()
    }

    fn mask(&self, policy: &Policy, path: &[u8], content: &[u8]) -> Option<Vec<u8>> {
        let format = policy.mask_format(path);
        let committed = if holds_no_secret(format, content) && self.is_empty() {
            Vec::new()
        } else {
            self.committed(policy, path)
        };
        self.with_vault(|vault| vault.mask(path, format, content, &committed))
    }

    fn learn_file(&self, policy: &Policy, path: &[u8]) {
        if policy.is_masked(path)
            && let Some(content) = self.view.facts().read_up_to(path, MAX_MASKED as u64)
        {
            self.mask(policy, path, &content);
        }
    }

    /// Learns the secrets that may turn up in the file at `path`: those beside it, and those in the usual places.
    pub fn survey_around(&self, policy: &Policy, path: &[u8]) {
        let _surveying = lock(&self.surveying);
        let context = policy.context();
        if lock(&self.memory).surveyed.is_empty() {
            self.with_vault(|vault| learn_variables(vault, context));
            for named in context
                .named
                .iter()
                .filter(|named| named.kind != NamedKind::Plain)
            {
                self.learn_file(policy, &named.path);
            }
        }
        for folder in context
            .workspace
            .iter()
            .cloned()
            .chain([paths::join(path, b"..")])
        {
            if !lock(&self.memory).surveyed.insert(folder.clone()) {
                continue;
            }
            let mut entries = self.view.facts().list(&folder);
            // `.env` comes before a copy of it that holds its placeholders.
            entries.sort_by_key(|(name, _)| name.len());
            for (name, _) in entries.iter().filter(|(_, kind)| *kind == FileKind::Other) {
                self.learn_file(policy, &paths::attach(&folder, name));
            }
        }
    }

    /// What a run may see of `content`, which belongs at `path`. This may wait for git.
    pub fn show(&self, policy: &Policy, path: &[u8], content: &[u8]) -> Shown {
        self.survey_around(policy, path);
        match self.mask(policy, path, content) {
            None => Shown::Nothing,
            Some(shown) if shown == content => Shown::AsItIs,
            Some(shown) => {
                // It fails if the owner has not allowed the file, or if this has been done before.
                let _ = direnv::allow_masked_copy(policy.context(), path, content, &shown);
                Shown::Masked(shown)
            }
        }
    }

    /// A process has been shown placeholders.
    pub fn note_reader(&self, process: ProcessId) {
        let readers = &mut lock(&self.memory).readers;
        if readers.len() >= MAX_READERS {
            readers.retain(|reader| is_alive(*reader));
        }
        readers.insert(process);
    }

    /// In an isolated run no read is seen, so any process may be one.
    pub fn is_reader(&self, process: ProcessId) -> bool {
        self.run.setup.isolated.is_some() || lock(&self.memory).readers.contains(&process)
    }
}
