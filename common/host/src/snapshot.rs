//! The machine at one moment. Compiling a policy and its floor asks about hundreds of paths, most
//! of them in the same few folders or in none that exists; here each is looked at once.

use std::cell::RefCell;
use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use warden_policy::{Facts, FileKind, PolicyView, paths};

use crate::Machine;

/// A longer path is not cached, since a look-up recurses once for each of its components.
const MAX_CACHED_PATH: usize = 1024;

#[derive(Default)]
pub struct Snapshot {
    machine: Machine,
    /// For each path: what is there, and whether it or a folder above it is a link.
    seen: RefCell<HashMap<BString, (Option<FileKind>, bool)>>,
}

impl Snapshot {
    fn look(&self, path: &[u8]) -> (Option<FileKind>, bool) {
        if let Some(known) = self.seen.borrow().get(path.as_bstr()) {
            return *known;
        }
        let (above, is_linked) = paths::ancestors(path)
            .nth(1)
            .map_or((Some(FileKind::Folder), false), |folder| self.look(folder));
        let kind = above.and_then(|_| self.machine.kind(path));
        let found = (kind, is_linked || kind == Some(FileKind::Link));
        self.seen.borrow_mut().insert(path.into(), found);
        found
    }
}

impl Facts for Snapshot {
    fn resolve(&self, path: &[u8]) -> BString {
        let is_plain = path.len() < MAX_CACHED_PATH
            && !path
                .split_str("/")
                .any(|part| part == b"." || part == b"..");
        if is_plain && !self.look(path).1 {
            paths::join(b"/", path)
        } else {
            self.machine.resolve(path)
        }
    }

    fn kind(&self, path: &[u8]) -> Option<FileKind> {
        if path.len() < MAX_CACHED_PATH {
            self.look(path).0
        } else {
            self.machine.kind(path)
        }
    }

    fn is_readable(&self, path: &[u8]) -> bool {
        self.kind(path).is_some() && self.machine.is_readable(path)
    }

    fn list(&self, folder: &[u8]) -> Vec<(BString, FileKind)> {
        self.machine.list(folder)
    }

    fn ignores_case(&self, folder: &[u8]) -> bool {
        self.machine.ignores_case(folder)
    }

    fn account_home(&self) -> Option<BString> {
        self.machine.account_home()
    }

    fn registries(&self, policy: &dyn PolicyView) -> &[String] {
        self.machine.registries(policy)
    }

    fn read_up_to(&self, path: &[u8], limit: u64) -> Option<Vec<u8>> {
        self.kind(path)
            .and_then(|_| self.machine.read_up_to(path, limit))
    }
}
