//! Knows git's rereading of a file that its index already holds.

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use warden_host::Pinned;
use warden_policy::paths;
use warden_sys::procfs;
use warden_undo::Index;

use super::Job;
use super::content::content;
use super::selection::{MAX_INDEX, git_folder_of, read};

impl Job<'_> {
    fn regular_file(&self, path: &[u8]) -> Option<Pinned> {
        Pinned::at(&self.files.root, &[b".", path].concat())
            .ok()?
            .filter(|file| file.kind().is_file())
    }

    /// The innermost work tree around `path` within the workspace, and its index.
    fn work_tree<'p>(&self, path: &'p [u8]) -> Option<(&'p [u8], Pinned)> {
        let mut folders = paths::ancestors(path)
            .skip(1)
            .take_while(|folder| self.policy.is_in_workspace(folder));
        folders.find_map(|top| {
            let pointer = self
                .regular_file(&paths::attach(top, b".git"))
                .and_then(|file| content(&file).ok());
            let folder = git_folder_of(top, pointer.as_deref());
            Some((top, self.regular_file(&paths::attach(&folder, b"index"))?))
        })
    }

    /// Whether git is reading a file that its index holds as it is, which gives nothing away.
    pub(super) fn is_git_rereading(&self, path: &[u8], file: &Pinned) -> bool {
        let is_git =
            procfs::link(self.call.tid, "exe").is_ok_and(|program| paths::name(&program) == b"git");
        if !is_git || !file.kind().is_file() {
            return false;
        }
        let Some((top, index)) = self.work_tree(path) else {
            return false;
        };
        let (Ok(content), Ok(index)) = (content(file), read(&index, MAX_INDEX)) else {
            return false;
        };
        let Some(index) = Index::parse(&index) else {
            return false;
        };

        let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
        let objects =
            [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256].map(|algorithm| digest::digest(algorithm, &blob));
        let way = paths::relative(path, top);
        let mut is_staged = false;
        index.for_each(|entry| {
            is_staged |= Some(entry.path) == way
                && objects.iter().any(|object| entry.object == object.as_ref());
        });
        is_staged
    }
}
