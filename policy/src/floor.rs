//! Turns the file rules into the floor: the trees that the kernel opens to a run.
//!
//! Landlock can only grant, and a grant on a folder holds for all beneath it. So a folder with a
//! closed place inside is granted entry by entry, and nothing new can be made directly in it.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use warden_protocol::Layer;

use crate::lists::Entry;
use crate::paths::{self, PathPattern};
use crate::{Access, Facts, FileKind, Policy, glob};

/// How many names are looked at to find what wildcards match.
const MAX_SEARCH: usize = 50_000;

#[derive(Debug, Default)]
pub struct Floor {
    pub read: BTreeSet<BString>,
    pub write: BTreeSet<BString>,
    /// Folders that are granted only entry by entry, each with the reason: a closed place inside.
    pub split: Vec<(BString, BString)>,
    /// Rules that a person wrote and that the floor cannot hold everywhere, as `file:line`.
    pub unenforced: BTreeSet<String>,
}

struct Builder<'a> {
    policy: &'a Policy,
    facts: &'a dyn Facts,
    budget: usize,
    /// The most that this floor gives of a folder.
    widest: Access,
    floor: Floor,
}

impl Builder<'_> {
    /// What exists from `folder` down and matches. `None` if there is too much to look at.
    fn search(&mut self, pattern: &PathPattern, folder: &[u8]) -> Option<Vec<BString>> {
        let Some(rest) = &pattern.rest else {
            return Some(vec![pattern.base.clone()]);
        };
        let steps: Vec<&[u8]> = rest
            .split_str("/")
            .take_while(|step| *step != b"**")
            .collect();
        let unbounded = rest.contains_str("**");
        let (mut found, mut pending) = (Vec::new(), vec![BString::from(folder)]);
        while let Some(folder) = pending.pop() {
            let way = paths::relative(&folder, &pattern.base).unwrap_or_default();
            let step = steps.get(way.split_str("/").filter(|part| !part.is_empty()).count());
            let names = match step {
                Some(name) if glob::first_wildcard(name).is_none() => {
                    let kind = self.facts.kind(&paths::attach(&folder, name));
                    kind.map(|kind| (BString::from(*name), kind))
                        .into_iter()
                        .collect()
                }
                None if !unbounded => Vec::new(),
                _ => self.facts.list(&folder),
            };
            self.budget = self.budget.checked_sub(names.len())?;
            for (name, kind) in names
                .iter()
                .filter(|(name, _)| step.is_none_or(|step| glob::matches_path(step, name)))
            {
                let path = paths::attach(&folder, name);
                let whole = *kind != FileKind::Folder || rest.ends_with(b"**") || !unbounded;
                match pattern.matches(&path) {
                    true if whole || !self.policy.is_granted(&path, Access::Read) => {
                        found.push(path)
                    }
                    _ if *kind == FileKind::Folder => pending.push(path),
                    _ => {}
                }
            }
        }
        Some(found)
    }

    /// The places strictly beneath `root` that must stay closed to `access`.
    fn holes(&mut self, root: &[u8], grant: &Entry, access: Access) -> Vec<BString> {
        let (files, context) = (&self.policy.files, &self.policy.context);
        let mut holes: Vec<BString> = context
            .frozen
            .iter()
            .chain([&context.home])
            .cloned()
            .collect();
        let asks = match access {
            Access::Write => vec![&files.ask],
            Access::Read => vec![&files.secret, &files.masked, &files.settings],
        };
        let rules = files
            .deny
            .entries()
            .chain(asks.into_iter().flat_map(|lists| lists.entries()))
            .map(|entry| (&entry.pattern, entry.origin));
        let exceptions = files.granting(access).flat_map(|lists| lists.exceptions());
        for (pattern, origin) in rules.chain(exceptions.map(|exception| (exception, grant.origin)))
        {
            let start = match () {
                _ if paths::is_within(&pattern.base, root) && pattern.base != "/" => {
                    pattern.base.as_slice()
                }
                _ if paths::is_within(root, &pattern.base)
                    && grant.origin.layer > Layer::Builtin =>
                {
                    root
                }
                _ => continue,
            };
            let anywhere = origin.layer == Layer::Builtin && pattern.base == "/";
            if !anywhere && !self.policy.is_in_workspace(start) {
                match self.search(pattern, start) {
                    Some(mut found) => holes.append(&mut found),
                    None => {
                        _ = self
                            .floor
                            .unenforced
                            .insert(self.policy.cite(origin).to_string())
                    }
                }
            }
        }
        // The workspace is open as a whole, unless it holds credentials or warden's own folders.
        let own_git_folder = |hole: &[u8]| {
            context
                .git_folders
                .as_ref()
                .is_some_and(|(own, _)| paths::is_within(hole, own))
        };
        holes.retain(|hole| !self.policy.is_in_workspace(hole) && !own_git_folder(hole));
        let credentials = files
            .deny
            .entries()
            .filter(|deny| deny.origin.layer == Layer::Builtin && deny.pattern.rest.is_none());
        let credentials = credentials
            .map(|deny| &deny.pattern.base)
            .filter(|path| paths::is_beneath(path, root));
        holes.extend(
            credentials
                .filter(|path| self.policy.is_in_workspace(path) && self.facts.kind(path).is_some())
                .cloned(),
        );
        holes.extend(context.sealed.iter().chain([&context.config]).cloned());
        holes.retain(|hole| {
            paths::is_beneath(hole, root)
                && (access == Access::Write || self.facts.is_readable(hole))
                && !self.may_open(hole, access)
        });
        holes
    }

    /// Landlock alone can mask nothing, so there a file that would be masked is open if it holds no secret.
    fn may_open(&self, path: &[u8], access: Access) -> bool {
        let is_landlock_alone = self.widest == Access::Write;
        self.policy.is_granted(path, access)
            || (is_landlock_alone
                && access == Access::Read
                && self.policy.is_masked(path)
                && self.policy.needs_no_mask(path, self.facts))
    }

    fn open(&mut self, path: BString, access: Access, holes: &[BString]) {
        if !self.may_open(&path, access) {
            return;
        }
        let Some(hole) = holes.iter().find(|hole| paths::is_beneath(hole, &path)) else {
            let granted = if access == Access::Write {
                &mut self.floor.write
            } else {
                &mut self.floor.read
            };
            granted.insert(path);
            return;
        };
        for (name, _) in self
            .facts
            .list(&path)
            .into_iter()
            .filter(|(_, kind)| *kind != FileKind::Link)
        {
            self.open(paths::attach(&path, &name), access, holes);
        }
        if access == self.widest
            && !self
                .floor
                .split
                .iter()
                .any(|(folder, _)| paths::is_within(&path, folder))
        {
            self.floor
                .split
                .retain(|(folder, _)| !paths::is_within(folder, &path));
            self.floor.split.push((path, hole.clone()));
        }
    }

    fn grant(&mut self, grant: &Entry, access: Access) {
        let Some(roots) = self.search(&grant.pattern, &grant.pattern.base) else {
            self.floor
                .unenforced
                .insert(self.policy.cite(grant.origin).to_string());
            return;
        };
        for root in roots {
            let kind = self.facts.kind(&root);
            // `~/notes/*` names the files there, and not what its folders hold.
            let shallow = grant
                .pattern
                .rest
                .as_ref()
                .is_some_and(|rest| !rest.ends_with(b"**"));
            let held = paths::ancestors(&root).any(|folder| {
                self.floor.write.contains(folder.as_bstr())
                    || (access == Access::Read && self.floor.read.contains(folder.as_bstr()))
            });
            match kind {
                Some(FileKind::Folder) if !held && !shallow => {
                    let holes = self.holes(&root, grant, access);
                    self.open(root, access, &holes);
                }
                Some(FileKind::Other) if !held => self.open(root, access, &[]),
                _ => {}
            }
        }
    }
}

impl Policy {
    /// What exists and matches, as far as one search can find.
    pub(crate) fn existing_matches(
        &self,
        pattern: &PathPattern,
        facts: &dyn Facts,
    ) -> Vec<BString> {
        let mut builder = Builder {
            policy: self,
            facts,
            budget: MAX_SEARCH,
            widest: Access::Read,
            floor: Floor::default(),
        };
        let mut found = builder.search(pattern, &pattern.base).unwrap_or_default();
        found.retain(|path| facts.kind(path).is_some());
        found
    }

    /// The floor for `--files brokered`. It lets a run change nothing but devices, and holds no pty.
    pub fn brokered_floor(&self, facts: &dyn Facts) -> Floor {
        let mut builder = Builder {
            policy: self,
            facts,
            budget: MAX_SEARCH,
            widest: Access::Read,
            floor: Floor::default(),
        };
        for grant in self
            .files
            .granting(Access::Read)
            .flat_map(|lists| lists.entries())
        {
            builder.grant(grant, Access::Read);
        }
        let Floor {
            mut read, split, ..
        } = builder.floor;
        read.retain(|path| {
            !paths::is_within(b"/dev/pts", path) && !paths::is_within(path, b"/dev/pts")
        });
        let is_device = |path: &&BString| {
            paths::is_beneath(path, b"/dev") && facts.kind(path) == Some(FileKind::Other)
        };
        let write = read
            .iter()
            .filter(is_device)
            .filter(|path| self.is_granted(path, Access::Write))
            .cloned()
            .collect();
        Floor {
            read,
            write,
            split,
            unenforced: BTreeSet::new(),
        }
    }

    /// The floor for `--files kernel`, in which the workspace is open whatever rules apply inside it.
    pub fn floor(&self, facts: &dyn Facts) -> Floor {
        let mut builder = Builder {
            policy: self,
            facts,
            budget: MAX_SEARCH,
            widest: Access::Write,
            floor: Floor::default(),
        };
        for access in [Access::Write, Access::Read] {
            for grant in self
                .files
                .granting(access)
                .flat_map(|lists| lists.entries())
            {
                builder.grant(grant, access);
            }
        }
        let restrictions = self.files.restrictions();
        let written = restrictions.into_iter().flat_map(|lists| lists.entries());
        for entry in written.filter(|entry| entry.origin.layer > Layer::Builtin) {
            let around = self
                .context
                .workspace
                .as_ref()
                .is_some_and(|top| paths::is_within(top, &entry.pattern.base));
            let reaches_in = around
                && entry
                    .pattern
                    .rest
                    .as_ref()
                    .is_some_and(|rest| rest.contains_str("**"));
            if reaches_in || self.is_in_workspace(&entry.pattern.base) {
                builder
                    .floor
                    .unenforced
                    .insert(self.cite(entry.origin).to_string());
            }
        }
        builder.floor
    }

    /// Whether the floor may come to hold all of a new folder: nothing that must stay closed can lie in it.
    pub fn may_floor_hold(&self, folder: &[u8]) -> bool {
        let files = &self.files;
        let rules = [&files.deny, &files.secret, &files.settings]
            .into_iter()
            .flat_map(|lists| lists.entries());
        let mut closed = rules
            .map(|entry| &entry.pattern.base)
            .chain(&self.context.sealed);
        files.deny.covering(folder).next().is_none()
            && !closed.any(|place| paths::is_within(place, folder))
    }

    /// The folders that are granted for changes and do not exist. A run could not make them itself.
    pub fn missing_folders(&self, facts: &dyn Facts) -> Vec<BString> {
        let search_path = self
            .context
            .variables
            .get("PATH")
            .cloned()
            .unwrap_or_default();
        let installed = |program: &String| {
            search_path.split_str(":").any(|folder| {
                facts
                    .kind(&paths::join(folder, program.as_bytes()))
                    .is_some()
            })
        };
        let wanted = |grant: &Entry| match self.document(grant.origin.source) {
            Ok(document) if !document.detect.is_empty() => document.detect.iter().any(installed),
            _ => grant.origin.layer > Layer::Builtin,
        };
        let grants = self
            .files
            .granting(Access::Write)
            .flat_map(|lists| lists.entries());
        grants
            .filter(|grant| grant.pattern.rest.is_none() && !grant.pattern.literal)
            .filter(|grant| facts.kind(&grant.pattern.base).is_none() && wanted(grant))
            .map(|grant| grant.pattern.base.clone())
            .filter(|folder| {
                !self.is_in_workspace(folder) && self.is_granted(folder, Access::Write)
            })
            .collect()
    }
}
