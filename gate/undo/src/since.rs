//! What has changed since a checkpoint, as one record that can be shown or undone like a run's own.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use warden_host::Inode;
use warden_policy::git;
use warden_protocol::{Checkpoint, CheckpointCause, CheckpointId};

use crate::doubt::Doubt;
use crate::intervals::{self, continuation, folder_of};
use crate::log::Line;
use crate::record::{Record, Span};
use crate::stamp::{self, Stamp};
use crate::state::{Bytes, State};

/// The checkpoint that every run has.
pub fn start_checkpoint(time: Timestamp) -> Checkpoint {
    Checkpoint {
        id: 0,
        time,
        label: "the start of the run".into(),
        cause: CheckpointCause::Start,
    }
}

/// Builds one record from consecutive ones.
struct Merger {
    merged: Record,
    /// A second name for a file must get the state that the first had.
    states: HashMap<Inode, State>,
}

impl Merger {
    fn add(&mut self, later: &Record) -> io::Result<()> {
        for mut line in continuation(&self.merged, later) {
            if let Line::Before(_, Some(state)) = &mut line
                && !state.is_folder()
            {
                *state = self
                    .states
                    .entry(state.inode)
                    .or_insert_with(|| state.clone())
                    .clone();
            }
            self.merged.take_in(line);
        }
        for (from, to) in std::mem::take(&mut self.merged.carried) {
            if let Some(doubt) = self.merged.doubts.get(&from).copied() {
                self.merged.doubts.insert(to, doubt);
            }
        }
        let mut names: Vec<String> = later.forgone.iter().map(Inode::to_string).collect();
        // A run that has changed nothing has no folder.
        for entry in fs::read_dir(&later.folder).into_iter().flatten() {
            names.extend(entry?.file_name().into_string());
        }
        if let Span::Since { contents, .. } = &mut self.merged.span {
            for name in names {
                contents.entry(name).or_insert_with(|| later.folder.clone());
            }
        }
        self.merged.folder.clone_from(&later.folder);
        Ok(())
    }
}

impl Record {
    /// Oldest first.
    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        let mut all = vec![start_checkpoint(self.header.began)];
        all.extend(intervals::list(&self.folder));
        all
    }

    /// For a run that has ended: takes each path that has only been touched since, or that an undo has put back, as the
    /// run's own. Returns the lines that say so.
    pub(crate) fn catch_up(&mut self) -> io::Result<Vec<Line>> {
        let mut tree = self.tree()?;
        let mut lines = Vec::new();
        for outcome in self.outcomes(false)? {
            let path = outcome.path();
            if git::is_object(path) {
                continue;
            }
            let found = tree.pin(path)?;
            match self.left.get(path) {
                Some(left) if stamp::fits(left.as_ref(), found.as_ref()) => {}
                _ if outcome.stands(found.as_ref())? => {
                    lines.push(Line::Left(
                        Bytes(path.clone()),
                        found.as_ref().map(Stamp::of),
                    ));
                }
                Some(_) => {}
                None => lines.push(Line::Doubted(Bytes(path.clone()), outcome.doubt())),
            }
        }
        for line in &lines {
            self.take_in(line.clone());
        }
        Ok(lines)
    }

    /// What has changed since a checkpoint of this run, which has ended.
    pub fn since_in_ended(&mut self, id: CheckpointId) -> Result<Self> {
        self.catch_up()?;
        self.since(id)
    }

    /// This must be the record of a whole run, and say what that has left.
    pub(crate) fn since(&self, id: CheckpointId) -> Result<Self> {
        let all = self.checkpoints();
        let Some(at) = all.iter().position(|checkpoint| checkpoint.id == id) else {
            let run = &self.header.id;
            let fate = if all.iter().any(|checkpoint| checkpoint.id > id) {
                format!("checkpoint {id} of run {run} has been thinned out")
            } else {
                format!("run {run} has no checkpoint {id}")
            };
            bail!("{fate}; `warden checkpoint list {run}` shows those that it has");
        };
        let mut merged = Self::new(self.header.clone(), PathBuf::new());
        merged.root = self
            .root
            .as_ref()
            .map(|root| root.try_clone())
            .transpose()?;
        merged.span = Span::Since {
            time: all[at].time,
            contents: HashMap::new(),
        };
        let mut merger = Merger {
            merged,
            states: HashMap::new(),
        };
        if id == 0 {
            merger.add(self)?;
        } else {
            for checkpoint in &all[at..] {
                merger.add(&Self::read(folder_of(&self.folder, checkpoint.id))?)?;
            }
        }
        let mut merged = merger.merged;
        for path in merged.before.keys().filter(|path| !git::is_object(path)) {
            if let Some(left) = self.left.get(path) {
                merged.left.insert(path.clone(), left.clone());
            } else if !self.before.contains_key(path) {
                // The run made it, and has removed it.
                merged.left.insert(path.clone(), None);
            } else if self.doubts.get(path) == Some(&Doubt::Unwatched) {
                merged.doubts.insert(path.clone(), Doubt::Unwatched);
            }
        }
        Ok(merged)
    }
}
