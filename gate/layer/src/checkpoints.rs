//! A layer's checkpoints. Each is a file that lists how the view differed from its start.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use jiff::Timestamp;
use warden_policy::Policy;
use warden_protocol::{Checkpoint, CheckpointCause, CheckpointId};
use warden_undo::{Bytes, least_missed, quota, start_checkpoint};

use crate::compare::Overlays;
use crate::layer::Layer;
use crate::node::{Content, Node, Snapshot};

const FOLDER: &str = "checkpoints";
/// The content of their files, by its digest.
const SHELF: &str = "contents";

/// What some paths have, be that nothing.
pub(crate) type Delta = Vec<(Bytes, Option<Node>)>;

pub(crate) fn add_delta(snapshot: &mut Snapshot, delta: Delta) {
    for (Bytes(path), node) in delta {
        match node {
            Some(node) => snapshot.insert(path, node),
            None => snapshot.remove(&path),
        };
    }
}

impl Layer {
    fn checkpoint_file(&self, id: CheckpointId) -> PathBuf {
        self.folder.join(format!("{FOLDER}/{id}.jsonl"))
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        let entries = fs::read_dir(self.folder.join(FOLDER))
            .into_iter()
            .flatten()
            .flatten();
        let read = |entry: fs::DirEntry| {
            let file = fs::File::open(entry.path()).ok()?;
            serde_json::Deserializer::from_reader(io::BufReader::new(file))
                .into_iter()
                .next()?
                .ok()
        };
        let mut all: Vec<Checkpoint> = entries.filter_map(read).collect();
        all.push(start_checkpoint(self.header.began));
        all.sort_by_key(|checkpoint| checkpoint.id);
        all
    }

    fn delta(&self, id: CheckpointId) -> io::Result<Delta> {
        let lines = fs::read(self.checkpoint_file(id))?;
        Ok(serde_json::from_slice(
            lines.lines().nth(1).unwrap_or_default(),
        )?)
    }

    pub(crate) fn at_checkpoint(&self, id: CheckpointId) -> Result<Snapshot> {
        let mut snapshot = Snapshot::clone(&*self.start()?);
        if id == 0 {
            return Ok(snapshot);
        }
        if !self.checkpoint_file(id).exists() {
            let run = self.name();
            bail!(
                "run {run} has no checkpoint {id}; `warden checkpoint list {run}` shows those that it has"
            );
        }
        add_delta(&mut snapshot, self.delta(id)?);
        Ok(snapshot)
    }

    /// Removes the contents that no checkpoint has, and gives what the others take.
    fn sweep(&self) -> io::Result<u64> {
        let mut used = HashSet::new();
        for checkpoint in self.checkpoints().iter().skip(1) {
            for (_, node) in self.delta(checkpoint.id)? {
                if let Some(Content::InLayer(path)) = node.and_then(|node| node.content) {
                    used.insert(self.folder.join(warden_host::as_path(&path[1..])));
                }
            }
        }
        for entry in fs::read_dir(self.folder.join(SHELF)).into_iter().flatten() {
            let file = entry?.path();
            if !used.contains(&file) {
                fs::remove_file(file)?;
            }
        }
        Ok(self.shelf_size())
    }

    fn shelf_size(&self) -> u64 {
        let entries = fs::read_dir(self.folder.join(SHELF))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .flat_map(|entry| entry.metadata())
            .map(|file| file.len())
            .sum()
    }

    /// Drops checkpoints of this cause, so that no kind pushes out another. `spared` stays.
    fn thin(&self, cause: CheckpointCause, spared: &[CheckpointId], limit: u64) -> io::Result<()> {
        let mut size = self.shelf_size();
        loop {
            let all = self.checkpoints();
            let mut alike: Vec<_> = all.iter().filter(|other| other.cause == cause).collect();
            let is_over = alike.len() > quota(cause) || size > limit;
            alike.retain(|other| !spared.contains(&other.id));
            match least_missed(&alike, Timestamp::now()).filter(|_| is_over) {
                Some(dropped) => fs::remove_file(self.checkpoint_file(dropped.id))?,
                None => return Ok(()),
            }
            size = self.sweep()?;
        }
    }

    /// The run must be paused. Taking it does not thin out the checkpoint `spared`.
    pub fn checkpoint(
        &self,
        policy: &Policy,
        cause: CheckpointCause,
        label: String,
        spared: CheckpointId,
    ) -> Result<Checkpoint> {
        let limit = policy.undo.size;
        let changes = self
            .compare_with(policy, &*self.start()?, &[], Overlays::Leave)?
            .changes;
        let size: u64 = changes
            .iter()
            .filter_map(|change| change.after.as_ref()?.size())
            .sum();
        ensure!(
            size <= limit,
            "the changed files take more than {limit} bytes ([undo] max_size)"
        );
        let mut delta = Delta::new();
        for change in changes {
            let kept = change
                .after
                .map(|node| self.keep(&node, SHELF))
                .transpose()?;
            delta.push((Bytes(change.path), kept));
        }
        let checkpoint = Checkpoint {
            id: self.checkpoints().last().map_or(0, |last| last.id) + 1,
            time: Timestamp::now(),
            label,
            cause,
        };
        let lines = [
            serde_json::to_vec(&checkpoint)?,
            serde_json::to_vec(&delta)?,
        ]
        .join(&b'\n');
        fs::create_dir_all(self.folder.join(FOLDER))?;
        let draft = self.folder.join("checkpoint.new");
        fs::write(&draft, lines)?;
        fs::rename(draft, self.checkpoint_file(checkpoint.id))?;
        self.thin(cause, &[checkpoint.id, spared], limit)?;
        Ok(checkpoint)
    }
}
