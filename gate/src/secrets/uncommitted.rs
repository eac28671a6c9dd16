//! The secrets that git has in its index or in a stash, and that the owner has not committed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use warden_host::marks::{Marks, Topic};
use warden_host::secrets::{marked_blobs, uncommitted_blobs};
use warden_host::{Inode, Pinned, as_path};
use warden_policy::{Policy, paths};

use crate::files::view::View;
use crate::notes::{Note, Notes};
use crate::run::Run;

/// Each such blob with its file's path, as the run's first gate found them.
#[derive(Serialize, Deserialize)]
struct Found(Vec<(BString, BString)>);

impl Note for Found {
    const TOPIC: &str = "uncommitted";
}

struct Survey {
    paths: BTreeMap<BString, BString>,
    /// The same, by the file in which git keeps the blob. That holds under any name.
    by_file: HashMap<Inode, BString>,
}

pub struct Uncommitted {
    view: &'static View,
    notes: &'static Notes,
    marks: Marks,
    earlier: Option<Found>,
    survey: OnceLock<Survey>,
}

impl Uncommitted {
    pub fn new(run: &Run, view: &'static View, notes: &'static Notes) -> io::Result<Self> {
        let marks = Marks::new(as_path(&run.setup.state));
        Ok(Self {
            view,
            notes,
            marks,
            earlier: notes.read()?.pop(),
            survey: OnceLock::new(),
        })
    }

    fn make_survey(&self, policy: &Policy) -> Survey {
        let mut paths: BTreeMap<BString, BString> = match &self.earlier {
            Some(Found(earlier)) => earlier.iter().cloned().collect(),
            None => uncommitted_blobs(policy, self.view.facts()).unwrap_or_default(),
        };
        // The notes are in memory, so this fails only when the machine has none left.
        let _ = self.notes.add(&Found(paths.clone().into_iter().collect()));
        paths.extend(marked_blobs(policy, &self.marks));
        let folder = policy.shared_git_folder().unwrap_or_default();
        let file_of = |blob: &BString| {
            let (start, rest) = blob.split_at_checked(2)?;
            self.view
                .pin(&[&folder[..], b"/objects/", start, b"/", rest].concat())
                .ok()?
        };
        let by_file = paths
            .iter()
            .filter_map(|(blob, path)| Some((file_of(blob)?.inode(), path.clone())))
            .collect();
        Survey { paths, by_file }
    }

    /// Whether `survey` must come before a run gets at this path.
    pub fn is_due_for(&self, policy: &Policy, path: &[u8]) -> bool {
        self.survey.get().is_none()
            && policy
                .shared_git_folder()
                .is_some_and(|folder| paths::is_within(path, &folder))
    }

    /// It may wait for git.
    pub fn survey(&self, policy: &Policy) {
        self.survey.get_or_init(|| self.make_survey(policy));
    }

    pub fn has(&self, policy: &Policy, blob: &[u8]) -> bool {
        self.survey
            .get_or_init(|| self.make_survey(policy))
            .paths
            .contains_key(blob.as_bstr())
    }

    /// The path of the secret that this file of git's holds, if it is one.
    pub fn path_in(&self, file: &Pinned) -> Option<&BString> {
        let by_file = &self.survey.get()?.by_file;
        if by_file.is_empty() {
            None
        } else {
            by_file.get(&file.inode())
        }
    }

    /// What the run has committed or dropped stays a secret for later runs, which could not tell.
    pub fn hand_on(&self, policy: &Policy) {
        let Some(survey) = self
            .survey
            .get()
            .filter(|survey| !survey.by_file.is_empty())
        else {
            return;
        };
        let still = uncommitted_blobs(policy, self.view.facts()).unwrap_or_default();
        for (blob, path) in survey
            .paths
            .iter()
            .filter(|(blob, _)| !still.contains_key(*blob))
        {
            if let Err(error) = self.marks.put(
                Topic::Uncommitted,
                &[blob],
                &[&blob[..], b" ", path].concat(),
            ) {
                tracing::warn!(%error, "a later run may take a secret for committed");
            }
        }
    }
}
