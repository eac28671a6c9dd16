//! What a run left at a path.

use std::io;

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_host::Pinned;
use warden_policy::git;
use warden_protocol::Effect;

use crate::content;
use crate::doubt::Doubt;
use crate::stamp::{self, Time};
use crate::state::{self, Bytes, Kind, State};

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub(crate) path: Bytes,
    pub effect: Effect,
    pub after: Option<State>,
    pub(crate) digest: Option<String>,
    /// When its inode last changed, which no program can set.
    pub(crate) changed: Time,
    pub(crate) is_in_doubt: bool,
    /// Why, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) doubt: Option<Doubt>,
    /// Of an undo that gave a file a new time: the one that it had before the undone run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_time: Option<Time>,
    /// What the undos of later runs left here when they put this back.
    #[serde(skip)]
    pub(crate) restorations: Vec<Outcome>,
}

/// Git's own files count as one change, and folders only where they are empty or have a new mode.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub created: usize,
    pub modified: usize,
    pub deleted: usize,
    pub has_git: bool,
    pub has_unsaved: bool,
    pub(crate) bytes: u64,
}

impl Outcome {
    pub(crate) fn unseen(path: &BString, effect: Effect) -> Self {
        Self {
            path: Bytes(path.clone()),
            effect,
            after: None,
            digest: None,
            changed: (0, 0),
            is_in_doubt: true,
            doubt: None,
            first_time: None,
            restorations: Vec::new(),
        }
    }

    pub fn path(&self) -> &BString {
        &self.path.0
    }

    /// Why the path does not stand, if it does not.
    pub(crate) fn doubt(&self) -> Doubt {
        self.doubt.unwrap_or(Doubt::Edited)
    }

    /// Whether it is no reason to keep a record.
    pub(crate) fn is_passing(&self) -> bool {
        self.effect == Effect::Touched
            && (self.after.as_ref().is_some_and(State::is_folder) || git::is_index(self.path()))
    }

    /// Whether the path is still as the run left it.
    pub fn stands(&self, found: Option<&Pinned>) -> io::Result<bool> {
        if self.is_in_doubt {
            return Ok(false);
        }
        let (Some(after), Some(file)) = (&self.after, found) else {
            return Ok(self.after.is_none() && found.is_none());
        };
        let now = State::of(file)?;
        // Those of a new file are not recorded.
        let has_same_attributes =
            self.effect == Effect::Created || now.attributes == after.attributes;
        if now.mode != after.mode || !has_same_attributes {
            return Ok(false);
        }
        let (Kind::File(size), Kind::File(new_size)) = (&after.kind, &now.kind) else {
            return Ok(after.kind == now.kind);
        };
        let is_same_file = after.inode.is_like(now.inode);
        let changed = stamp::time(file.stat.stx_ctime);
        // A power cut has taken what the run wrote.
        if is_same_file && *new_size == 0 && changed <= self.changed {
            return Ok(true);
        }
        if let Some(left) = &self.digest {
            let could_match = size == new_size || git::is_index(self.path());
            return Ok(could_match && *left == content::digest(self.path(), state::read(file)?)?);
        }
        let was_rewritten = is_same_file && after.links == now.links && self.changed != changed;
        if size == new_size && after.modified == now.modified && !was_rewritten {
            return Ok(true);
        }
        for restoration in &self.restorations {
            if restoration.stands(found)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether this, the outcome of an undo, put back the file that `earlier` had left.
    pub(crate) fn restores(&self, earlier: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.after, &earlier.after) else {
            return false;
        };
        (&ours.kind, self.first_time.unwrap_or(ours.modified)) == (&theirs.kind, theirs.modified)
    }
}
