//! What git tracks, by the index of the repository that a path lies in.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use bstr::{BStr, BString};
use rustix::fs::OFlags;
use warden_host::Pinned;
use warden_policy::{Facts, paths};
use warden_sys::procfs;
use warden_undo::{Index, Saver};

use super::Job;
use super::content::content;
use crate::lock;

const MAX_INDEX: u64 = u32::MAX as u64;

/// The build folders that hold tracked files, and so are saved after all.
#[derive(Default)]
pub struct Tracked {
    by_work_tree: HashMap<BString, HashSet<BString>>,
    answers: HashMap<BString, bool>,
}

fn read_index(file: &Pinned, mut visit: impl FnMut(&[u8], &[u8])) {
    let mut index = Vec::new();
    let opened = file.open(OFlags::RDONLY | OFlags::NONBLOCK);
    if opened.and_then(|file| file.take(MAX_INDEX).read_to_end(&mut index)).is_ok() {
        Index::parse(&index)
            .into_iter()
            .for_each(|index| index.for_each(|entry| visit(entry.object, entry.path)));
    }
}

impl Job<'_> {
    fn regular_file(&self, path: &[u8]) -> Option<Pinned> {
        Pinned::at(&self.files.root, &[b".", path].concat()).ok()?.filter(|file| file.kind().is_file())
    }

    /// The innermost work tree around `path` within the workspace, and its index.
    fn work_tree<'p>(
        &self,
        path: &'p [u8],
        pin: impl Fn(&[u8]) -> Option<Pinned>,
    ) -> Option<(&'p [u8], Pinned)> {
        let mut folders =
            paths::ancestors(path).skip(1).take_while(|folder| self.policy.is_in_workspace(folder));
        folders.find_map(|top| {
            let pointer = pin(&paths::attach(top, b".git")).and_then(|file| content(&file).ok());
            let named = pointer.as_ref().and_then(|text| text.strip_prefix(b"gitdir:"));
            let folder =
                self.gate.machine.resolve(&paths::attach(top, named.map_or(b".git", <[u8]>::trim_ascii)));
            Some((top, pin(&paths::attach(&folder, b"index"))?))
        })
    }

    /// Whether git tracked a file in this build folder when the run began.
    pub(super) fn holds_tracked_files(&self, saver: &Saver, place: &[u8]) -> bool {
        let Tracked { by_work_tree, answers } = &mut *lock(&self.files.tracked);
        if let Some(answer) = answers.get(BStr::new(place)) {
            return *answer;
        }
        let first = |path: &[u8]| saver.first_content(path).or_else(|| self.regular_file(path));
        let answer = self.work_tree(place, first).is_some_and(|(top, index)| {
            let places = by_work_tree.entry(top.into()).or_insert_with(|| {
                let mut found = HashSet::new();
                read_index(&index, |_, path| {
                    let path = paths::attach(top, path);
                    let places =
                        paths::ancestors(&path).filter(|place| self.policy.build_folder(place).is_some());
                    found.extend(places.map(BString::from));
                });
                found
            });
            places.contains(BStr::new(place))
        });
        answers.insert(place.into(), answer);
        answer
    }

    /// Whether git is reading a file that its index holds as it is, which gives nothing away.
    pub(super) fn is_git_rereading(&self, path: &[u8], file: &Pinned) -> bool {
        let is_git = procfs::link(self.call.tid, "exe").is_ok_and(|program| paths::name(&program) == b"git");
        let tree =
            (is_git && file.kind().is_file()).then(|| self.work_tree(path, |path| self.regular_file(path)));
        let Some(((top, index), Ok(content))) = tree.flatten().map(|tree| (tree, content(file))) else {
            return false;
        };
        let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
        let object = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &blob);
        let (way, mut is_staged) = (paths::relative(path, top), false);
        read_index(&index, |staged, name| is_staged |= Some(name) == way && staged == object.as_ref());
        is_staged
    }
}
