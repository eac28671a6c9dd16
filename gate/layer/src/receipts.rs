//! What each apply has taken from a layer. The next one merges against that, and not against the start.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_host::Machine;
use warden_undo::Bytes;

use crate::checkpoints::{Delta, add_delta};
use crate::compare::Change;
use crate::layer::{Layer, Mark};
use crate::node::{Content, MAX_PACKED, Node, Snapshot};

const FOLDER: &str = "applied";
const SHELF: &str = "applied-contents";

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// The apply's record in the undo store.
    pub id: String,
    time: Timestamp,
    /// The digest of what each merged file was to become. It is noted first, so that a killed apply merges nothing twice.
    pub merged: BTreeMap<Bytes, String>,
    /// Empty until the apply is complete.
    taken: Delta,
}

impl Receipt {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            time: Timestamp::now(),
            merged: BTreeMap::new(),
            taken: Delta::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        !self.taken.is_empty()
    }
}

impl Layer {
    fn receipt_file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{FOLDER}/{id}.json"))
    }

    /// Oldest first.
    pub fn receipts(&self) -> Vec<Receipt> {
        let entries = fs::read_dir(self.folder.join(FOLDER))
            .into_iter()
            .flatten()
            .flatten();
        let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
        let mut all: Vec<Receipt> = entries.filter_map(read).collect();
        all.sort_by_key(|receipt| receipt.time);
        all
    }

    pub fn save_receipt(&self, receipt: &Receipt) -> io::Result<()> {
        warden_host::files::save(
            &self.receipt_file(&receipt.id),
            &serde_json::to_vec(receipt)?,
        )
    }

    /// These changes are in the real files by now.
    pub fn complete_receipt(&self, mut receipt: Receipt, taken: &[Change]) -> io::Result<()> {
        // By the next step of the clock for files, which no file that has just been written has reached.
        let now = Machine::now();
        while Machine::now() == now {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        for Change {
            path,
            before,
            after,
            ..
        } in taken
        {
            let kept = match after {
                Some(node) if node.size() > Some(MAX_PACKED) => Some(Node {
                    content: Some(Content::Real {
                        path: Bytes(path.clone()),
                        since: Machine::now(),
                    }),
                    ..node.clone()
                }),
                Some(node) => Some(Node {
                    is_masked: before.as_ref().is_some_and(|old| old.is_masked),
                    ..self.keep(node, SHELF)?
                }),
                None => None,
            };
            receipt.taken.push((Bytes(path.clone()), kept));
        }
        self.save_receipt(&receipt)
    }

    /// An apply has been taken back, so its work counts as unapplied again.
    pub fn remove_receipt(&self, id: &str) -> io::Result<()> {
        self.unmark(Mark::Settled)?;
        match fs::remove_file(self.receipt_file(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// The start, with all that has been applied.
    pub fn applied(&self) -> io::Result<Snapshot> {
        let mut snapshot = Snapshot::clone(&*self.start()?);
        for receipt in self.receipts() {
            add_delta(&mut snapshot, receipt.taken);
        }
        Ok(snapshot)
    }
}
