//! The git remotes that runs have added. A run may fetch unasked only from those that the owner added.
//!
//! Each is an empty file, `remotes/FOLDER/URL` in warden's state. Both names are digests, since a URL may hold a
//! password. The file is made before git's settings change, so no crash leaves a run's remote looking like the owner's.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use warden_policy::git::remotes::{self, Rewrite};

use bstr::BString;
use sha2::{Digest, Sha256};
use warden_policy::{git, paths};
use warden_protocol::Context;

use crate::{as_path, read_regular};

const MAX_SETTINGS: u64 = 4 << 20;

pub struct AddedRemotes {
    folder: PathBuf,
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The repository's own git folder, and the one that its worktrees share.
fn git_folders(context: &Context, workspace: &[u8]) -> [BString; 2] {
    let plain = paths::attach(workspace, b".git");
    context
        .git_folders
        .clone()
        .unwrap_or((plain.clone(), plain))
        .into()
}

/// The URLs in one section of git's settings and, with the remotes, the rules that rewrite those. A path is none.
fn urls(content: &[u8], section: &str) -> Vec<String> {
    let settings = git::parse(content).unwrap_or_default();
    let rules = Rewrite::all(&settings)
        .filter(|_| section == "remote.")
        .map(|rule| rule.to_string());
    remotes::written(&settings, section).chain(rules).collect()
}

fn changed(path: &Path) -> io::Result<(i64, i64)> {
    path.metadata()
        .map(|file| (file.ctime(), file.ctime_nsec()))
}

impl AddedRemotes {
    pub fn new(state: &Path) -> Self {
        Self {
            folder: state.join("remotes"),
        }
    }

    fn mark(&self, scope: &[u8], url: &str) -> PathBuf {
        self.folder.join(digest(scope)).join(digest(url.as_bytes()))
    }

    fn add(&self, scope: &[u8], url: &str) -> io::Result<()> {
        let folder = self.folder.join(digest(scope));
        fs::create_dir_all(&folder)?;
        File::create(self.mark(scope, url))?;
        File::open(folder)?.sync_all()
    }

    /// Notes the remotes that a run adds by replacing `old` with `new` in the git settings at `file`.
    pub fn note_change(
        &self,
        context: &Context,
        file: &[u8],
        old: &[u8],
        new: &[u8],
    ) -> io::Result<()> {
        let added = |section| {
            let known = urls(old, section);
            let is_new =
                move |url: &String| !known.contains(url) && !context.git_remotes.contains(url);
            urls(new, section).into_iter().filter(is_new)
        };
        let git_folder = paths::join(file, b"..");
        for url in added("remote.") {
            self.add(&git_folder, &url)?;
        }
        let Some(workspace) = &context.workspace else {
            return Ok(());
        };
        // A repository beneath the workspace can be moved about in it, and be the workspace of a later run.
        let mut nested: Vec<_> = added("submodule.").collect();
        if !git_folders(context, workspace).contains(&git_folder) {
            nested.extend(added("remote."));
        }
        nested.iter().try_for_each(|url| self.add(workspace, url))
    }

    /// Whether a run has added this remote, or this rule for URLs, to the repository.
    pub(crate) fn has(&self, context: &Context, url: &str) -> bool {
        let Some(workspace) = &context.workspace else {
            return false;
        };
        let git_folders = git_folders(context, workspace);
        let mut scopes = git_folders
            .iter()
            .map(|folder| folder.as_slice())
            .chain(paths::ancestors(workspace).skip(1));
        scopes.any(|scope| self.mark(scope, url).exists())
    }

    /// Forgets the remotes that have been removed, as by an undo. They are the owner's if the owner adds them again.
    pub fn forget_removed(&self, context: &Context) -> io::Result<()> {
        let Some(workspace) = &context.workspace else {
            return Ok(());
        };
        let [_, git_folder] = git_folders(context, workspace);
        let marks = fs::read_dir(self.folder.join(digest(&git_folder)))?;
        let settings = as_path(&git_folder).join("config");
        let settings_changed = changed(&settings)?;
        let remotes = urls(&read_regular(&settings, MAX_SETTINGS)?, "remote.");
        let present: Vec<_> = remotes
            .iter()
            .map(|url| self.mark(&git_folder, url))
            .collect();
        // The same folder holds the marks for a worktree's own settings.
        if as_path(&git_folder).join("config.worktree").exists() {
            return Ok(());
        }
        for mark in marks {
            let mark = mark?.path();
            // A newer mark is for a change that another run is about to make.
            if !present.contains(&mark) && changed(&mark)? < settings_changed {
                fs::remove_file(mark)?;
            }
        }
        Ok(())
    }
}
