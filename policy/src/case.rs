//! Folders on file systems that ignore letter case, where `.ENV` opens `.env`. A restriction holds there in any case.

use std::collections::BTreeSet;

use bstr::BString;
use warden_protocol::Layer;

use crate::{Facts, FileKind, Policy, paths};

/// How many of the folders that written restrictions name are looked at.
const MAX_PROBES: usize = 64;

/// The one spelling of all that such a file system may take for the same name. By way of capitals, `ſ` becomes `s`.
pub fn fold(path: &[u8]) -> BString {
    String::from_utf8_lossy(path)
        .to_uppercase()
        .to_lowercase()
        .into()
}

/// The folders in which case is ignored, folded.
#[derive(Clone, Debug, Default)]
pub struct Caseless(Vec<BString>);

impl Caseless {
    /// `path` folded, if it lies in one of them.
    pub fn folded(&self, path: &[u8]) -> Option<BString> {
        if self.0.is_empty() {
            return None;
        }
        let folded = fold(path);
        self.0
            .iter()
            .any(|folder| paths::is_within(&folded, folder))
            .then_some(folded)
    }

    /// As [`paths::is_within`], in any case where that is ignored.
    pub fn is_within(&self, path: &[u8], folder: &[u8]) -> bool {
        paths::is_within(path, folder)
            || self
                .folded(path)
                .is_some_and(|path| paths::is_within(&path, &fold(folder)))
    }
}

impl Policy {
    /// Looks at the workspace, the home folder, and the places that a person's restrictions name.
    pub(crate) fn find_caseless_folders(&mut self, facts: &dyn Facts) {
        let restrictions = [&self.files.deny, &self.files.ask, &self.files.secret];
        let written = restrictions.into_iter().flat_map(|lists| lists.entries());
        let mut named = BTreeSet::new();
        for entry in written.filter(|entry| entry.origin.layer > Layer::Builtin) {
            if named.len() == MAX_PROBES {
                break;
            }
            let mut folders =
                paths::ancestors(&entry.pattern.base).take_while(|folder| *folder != b"/");
            named.extend(folders.find(|folder| facts.kind(folder) == Some(FileKind::Folder)));
        }
        named.extend(
            self.context
                .workspace
                .iter()
                .chain([&self.context.home])
                .map(|folder| folder.as_slice()),
        );
        let found: Vec<_> = named
            .into_iter()
            .filter(|folder| facts.ignores_case(folder))
            .map(fold)
            .collect();
        if found.is_empty() {
            return;
        }
        self.caseless = Caseless(found);
        let files = &mut self.files;
        for lists in [
            &mut files.deny,
            &mut files.ask,
            &mut files.secret,
            &mut files.keep,
        ] {
            lists.ignore_case_in(&self.caseless);
        }
    }

    /// Whether git would take `path` for a `.git`.
    pub fn is_dot_git(&self, path: &[u8]) -> bool {
        path.ends_with(b"/.git")
            || self
                .caseless
                .folded(path)
                .is_some_and(|path| path.ends_with(b"/.git"))
    }
}
