//! The places that an isolated run's view is made from.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use warden_protocol::Layer;

use crate::lists::Entry;
use crate::operations::{FileFacts, FileOp, FileRequest, FileRuling, Program};
use crate::{Access, Facts, FileKind, Policy, paths};

/// Whose files a granted place holds, which decides how closely it is searched for secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// A toolchain or a harness, by a built-in grant.
    Tool,
    /// The workspace, or a place that a person has granted.
    Person,
}

/// How a view shows a file that lies in a granted place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Showing {
    AsItIs,
    Masked,
    Hidden,
}

/// All of these paths are absolute, and all but `ways` have no link in them.
#[derive(Debug, Default)]
pub struct ViewSources {
    /// The system's files and devices, which are shown read-only and as they are.
    pub system: BTreeSet<BString>,
    /// The system's folders that hold something closed, and so are shown entry by entry.
    pub split: BTreeSet<BString>,
    /// The places whose files are copied, or overlaid where there are many.
    pub private: BTreeMap<BString, Owner>,
    pub scratch: BTreeSet<BString>,
    /// Where the run may change things. Each is made if it is missing.
    pub writable: BTreeSet<BString>,
    /// The grants as they are spelt. The view needs the links on their way.
    pub ways: BTreeSet<BString>,
    /// What writes through to the real files. Some may not exist yet.
    pub shared: BTreeSet<BString>,
    /// The protected places inside those, which do not.
    pub unshared: BTreeSet<BString>,
    pub sign_ins: BTreeSet<BString>,
}

/// The view has its own of these.
const MADE_ANEW: [&str; 7] = [
    "/dev/pts",
    "/dev/ptmx",
    "/dev/shm",
    "/dev/fd",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
];
const KERNELS: [&str; 3] = ["/dev", "/proc", "/sys"];

struct Unknown;

impl FileFacts for Unknown {}

fn is_within_any(path: &[u8], places: &[&str]) -> bool {
    places
        .iter()
        .any(|place| paths::is_within(path, place.as_bytes()))
}

impl Policy {
    pub fn showing(&self, path: &[u8], is_folder: bool, facts: &dyn Facts) -> Showing {
        // No view can show a file to one program alone, and ssh shows its settings to whoever asks it.
        if !is_folder && self.is_open_to_ssh(path) {
            return Showing::AsItIs;
        }
        let request = FileRequest {
            op: if is_folder {
                FileOp::List
            } else {
                FileOp::Read
            },
            path,
            actor: &Program(None),
            file: &Unknown,
            facts,
        };
        match self.rule_on_file(request) {
            FileRuling::Granted | FileRuling::Excepted(_) => Showing::AsItIs,
            FileRuling::Masked(_) => Showing::Masked,
            FileRuling::Objection(_) => Showing::Hidden,
        }
    }

    /// Whether the run may have put this file there: in a place that it can change, or in its private view.
    pub fn may_be_runs_own(&self, path: &[u8]) -> bool {
        self.is_open_to_change(path) || self.is_private(path)
    }

    /// The folder in which a worktree beside the workspace would lie.
    fn beside_workspace(&self) -> Option<&[u8]> {
        let top = self.context.workspace.as_ref()?;
        paths::ancestors(top).nth(1).filter(|above| *above != b"/")
    }

    fn is_private(&self, path: &[u8]) -> bool {
        let mut places = self.beside_workspace().into_iter();
        self.context.is_isolated
            && (paths::is_within(path, &self.context.home)
                || self.is_in_project(path)
                || places.any(|folder| paths::is_within(path, folder)))
    }

    /// Whether an isolated run needs no yes for this: it only changes its layer, or reads what its view has.
    pub(crate) fn is_left_to_view(&self, path: &[u8], access: Access, facts: &dyn Facts) -> bool {
        match access {
            Access::Write => self.is_private(path),
            Access::Read => self.is_private(path) && facts.kind(path).is_some(),
        }
    }

    /// The places that a grant names, without those that are only links to them.
    fn granted_by(&self, grant: &Entry, facts: &dyn Facts) -> Vec<BString> {
        // `~/notes/*` names the files there, and not what its folders hold.
        let is_shallow = grant
            .pattern
            .rest
            .as_ref()
            .is_some_and(|rest| !rest.ends_with(b"**"));
        let mut places = self.existing_matches(&grant.pattern, facts);
        places.retain(|place| {
            let is_folder = facts.kind(place) == Some(FileKind::Folder);
            let is_only_listed = is_folder && is_shallow;
            !is_only_listed
                && !is_within_any(place, &MADE_ANEW)
                && facts.resolve(place) == *place
                && self.showing(place, is_folder, facts) != Showing::Hidden
        });
        places
    }

    fn add_grants(&self, sources: &mut ViewSources, facts: &dyn Facts) {
        let floor = self.brokered_floor(facts);
        let files = &self.files;
        let lists = [
            (&files.write, Access::Write),
            (&files.read, Access::Read),
            (&files.settings, Access::Read),
        ];
        for (grant, access) in lists
            .into_iter()
            .flat_map(|(lists, access)| lists.entries().map(move |grant| (grant, access)))
        {
            let is_built_in = grant.origin.layer == Layer::Builtin;
            let base = &grant.pattern.base;
            if facts.kind(base).is_some() && !is_within_any(base, &MADE_ANEW) {
                sources.ways.insert(base.clone());
            }
            for place in self.granted_by(grant, facts) {
                let is_systems = is_built_in
                    && access == Access::Read
                    && !self.may_be_runs_own(&place)
                    && !self.is_masked(&place);
                let is_whole =
                    || paths::ancestors(&place).any(|above| floor.read.contains(above.as_bstr()));
                if !is_systems && !is_within_any(&place, &KERNELS) {
                    let owner = if is_built_in {
                        Owner::Tool
                    } else {
                        Owner::Person
                    };
                    let known = sources.private.entry(place.clone()).or_insert(owner);
                    *known = owner.max(*known);
                    if access == Access::Write {
                        sources.writable.insert(place);
                    }
                } else if is_whole() {
                    sources.system.insert(place);
                } else {
                    let parts = floor.read.iter().filter(|part| {
                        paths::is_beneath(part, &place) && !self.is_open_to_change(part)
                    });
                    for part in parts.filter(|part| !paths::is_within(part, &self.context.home)) {
                        let above = paths::ancestors(part).skip(1);
                        let above = above.take_while(|above| paths::is_within(above, &place));
                        sources.split.extend(above.map(BString::from));
                        sources.system.insert(part.clone());
                    }
                }
            }
        }
    }

    fn add_shared(&self, sources: &mut ViewSources, facts: &dyn Facts) {
        let places = |entry: &Entry| match entry.pattern.rest {
            Some(_) => self.existing_matches(&entry.pattern, facts),
            None => vec![entry.pattern.base.clone()],
        };
        let is_open = |place: &BString| {
            self.is_granted(place, Access::Write)
                && !self.is_in_project(place)
                && facts.resolve(place) == *place
        };
        let files = &self.files;
        let shared = files.shared.entries();
        let shared = shared.filter(|entry| self.may_grant(entry.origin));
        sources.shared = shared.flat_map(places).filter(is_open).collect();
        let is_unshared = |place: &BString| !sources.shared.contains(place);
        let sign_ins = files.sign_in.entries().flat_map(places);
        sources.sign_ins = sign_ins.filter(is_open).filter(is_unshared).collect();
        let closed = files.ask.entries().chain(files.deny.entries());
        let is_inside = |place: &&BString| {
            let mut shared = sources.shared.iter();
            shared.any(|shared| paths::is_beneath(place, shared))
        };
        let bases = closed.map(|entry| &entry.pattern.base);
        sources.unshared = bases.filter(is_inside).cloned().collect();
    }

    pub fn view_sources(&self, facts: &dyn Facts) -> ViewSources {
        let context = &self.context;
        let mut sources = ViewSources::default();
        self.add_grants(&mut sources, facts);
        self.add_shared(&mut sources, facts);
        let git_folders = context.git_folders.iter().map(|(_, shared)| shared);
        for place in context.workspace.iter().chain(git_folders) {
            sources.private.insert(place.clone(), Owner::Person);
            sources.writable.insert(place.clone());
        }
        let ssh_folder = paths::attach(&context.home, b".ssh");
        for (name, _) in facts.list(&ssh_folder) {
            let path = paths::attach(&ssh_folder, &name);
            if self.showing(&path, false, facts) == Showing::AsItIs {
                sources.private.entry(path).or_insert(Owner::Tool);
            }
        }
        for grant in self.files.scratch.entries() {
            sources.scratch.extend(self.granted_by(grant, facts));
        }
        let beside = self.beside_workspace().filter(|folder| {
            let mut system = sources.system.iter();
            !system.any(|place| paths::is_within(folder, place) || paths::is_within(place, folder))
        });
        sources.writable.extend(beside.map(BString::from));
        sources.writable.extend(sources.scratch.iter().cloned());
        sources.writable.extend(self.missing_folders(facts));
        sources.writable.insert(context.home.clone());
        sources
    }
}
