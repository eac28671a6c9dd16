//! The files that a command names: whether it may touch them, and what deleting them means.

use bstr::{BString, ByteSlice};
use warden_protocol::{Decision, Layer};

use super::circumstances::Scope;
use super::judge::{Discard, Judge, MAX_PATH};
use crate::format::Condition;
use crate::lists::Entry;
use crate::shell::Stream;
use crate::{Access, FileKind, glob, paths};

fn has_wildcard(path: &[u8]) -> bool {
    path.find_byteset(b"*?[").is_some()
}

/// The path that the shell glob `pattern` gives if it matches along `place`.
fn along(pattern: &[u8], place: &[u8]) -> Option<BString> {
    let mut known = place.split_str("/");
    let step = |part| match known.next() {
        Some(name) if name.starts_with(b".") && !<[u8]>::starts_with(part, b".") => None,
        Some(name) => glob::matches_path(part, name).then_some(name),
        None => Some(part),
    };
    Some(
        pattern
            .split_str("/")
            .map(step)
            .collect::<Option<Vec<_>>>()?
            .join(&b'/')
            .into(),
    )
}

impl Judge<'_> {
    /// Accounts for a path in shell text. A rule may be tried on each folder on the way to it.
    pub(super) fn spend_on_path(&mut self, path: &[u8], folder: &[u8]) -> bool {
        let length = path.len() + folder.len();
        let steps = || {
            path.iter()
                .chain(folder)
                .filter(|byte| **byte == b'/')
                .count()
        };
        self.scope != Scope::Text
            || (self.spend(256 + length) && self.spend(length.min(MAX_PATH) * steps() / 4))
    }

    /// `path` itself and, if it is a glob in shell text, each place with a rule that it could match.
    fn candidates(&mut self, path: BString) -> Vec<BString> {
        let is_glob = self.scope == Scope::Text && has_wildcard(&path) && path.len() <= MAX_PATH;
        if !is_glob || !self.spend(glob::choices(&path).saturating_mul(4096)) {
            return vec![path];
        }
        let (files, context, pattern) = (
            &self.policy.files,
            &self.policy.context,
            paths::join(b"/", &path),
        );
        let folder = paths::ancestors(&pattern).nth(1).unwrap_or(b"/");
        let reached = |place: BString| {
            Some(place)
                .filter(|place| place != "/")
                .and_then(|place| along(&pattern, &place))
        };
        let of_entry = |entry: &Entry| {
            reached(
                match entry
                    .pattern
                    .rest
                    .as_ref()
                    .and_then(|rest| rest.strip_prefix(b"**/"))
                {
                    Some(name) if !has_wildcard(name) => paths::attach(folder, name),
                    _ => entry.pattern.base.clone(),
                },
            )
        };
        // A wildcard makes no file, so one that is protected only against being made is out of its reach.
        let of_existing = |entry: &Entry| {
            of_entry(entry).filter(|_| self.facts.kind(&entry.pattern.base).is_some())
        };
        let entries = [&files.deny, &files.masked, &files.secret, &files.keep]
            .into_iter()
            .flat_map(|lists| lists.entries());
        let mut found: Vec<BString> = entries.filter_map(of_entry).collect();
        found.extend(files.ask.entries().filter_map(of_existing));
        found.extend(
            context
                .workspace
                .iter()
                .chain(&context.sealed)
                .cloned()
                .filter_map(reached),
        );
        found.push(path);
        found.sort();
        found.dedup();
        found
    }

    /// Judges a read or a change of `path`.
    pub fn touch(&mut self, path: &[u8], access: Access, folder: &[u8]) {
        if self.scope == Scope::Span || path.is_empty() || !self.spend_on_path(path, folder) {
            return;
        }
        self.has_changed_files |= access == Access::Write && !path.starts_with(b"/dev/");
        let whole = paths::attach(folder, path);
        if !whole.starts_with(b"/") {
            return;
        }
        if access == Access::Write && self.scope == Scope::Text {
            *self.changes.entry(paths::join(b"/", &whole)).or_default() += 1;
        }
        for (index, path) in self.candidates(whole).into_iter().enumerate() {
            if index > 0 && !self.spend_on_path(&path, b"") {
                return;
            }
            let verdict = self.policy.path(&path, access, self.facts);
            if verdict.is_allowed() {
                continue;
            }
            if self.scope == Scope::Text {
                self.object(verdict);
                continue;
            }
            // With `--files kernel` files raise no card. Outside the floor the kernel refuses, and
            // all that is left to do is explain; inside it, a deny can at least stop this command.
            let (path, policy) = (self.facts.resolve(&path), self.policy);
            let mut grants = policy
                .files
                .granting(access)
                .flat_map(|lists| lists.matching(&path));
            let would_fail = match self.facts.kind(&path) {
                Some(kind) => access == Access::Read || kind != FileKind::Folder,
                None => access == Access::Write,
            };
            match grants.any(|grant| policy.reaches(grant, &path)) {
                true if verdict.decision == Decision::Deny
                    && verdict.rule != crate::Rule::Contract =>
                {
                    self.object(verdict)
                }
                false if would_fail && self.judgement.outside_floor.len() < 3 => {
                    self.judgement.outside_floor.push(verdict)
                }
                _ => {}
            }
        }
    }

    /// What is special about deleting `path`, if anything.
    pub(super) fn delete(
        &mut self,
        path: &[u8],
        recursive: bool,
        folder: &[u8],
    ) -> Option<Condition> {
        if self.scope == Scope::Span || path.is_empty() || !self.spend_on_path(path, folder) {
            return None;
        }
        let whole = paths::attach(folder, path);
        if whole.len() > 2 * MAX_PATH {
            return Some(Condition::DeletesUnknown);
        }
        if !whole.starts_with(b"/") {
            return recursive.then_some(Condition::DeletesUnknown);
        }
        let conditions: Vec<_> = self
            .candidates(whole)
            .iter()
            .filter_map(|path| self.delete_one(path, recursive))
            .collect();
        conditions.first().copied()
    }

    fn delete_one(&mut self, spelt: &[u8], recursive: bool) -> Option<Condition> {
        // Deleting a link leaves its target alone, unless a slash or a dot follows its name.
        let path = match spelt.rsplit_once_str("/") {
            Some((folder, name)) if !matches!(name, b"" | b"." | b"..") => {
                paths::attach(&self.facts.resolve(&[folder, b"/"].concat()), name)
            }
            _ => self.facts.resolve(spelt),
        };
        let (policy, context) = (self.policy, &self.policy.context);
        let is_all = |top: &BString| {
            path == *top
                || (recursive && self.scope == Scope::Text && path == paths::attach(top, b"*"))
        };
        if context.workspace.iter().any(is_all)
            || policy.files.keep.covering(&path).next().is_some()
        {
            self.judgement.deletes.push(path);
            return Some(Condition::DeletesWorkspace);
        }
        let in_workspace = policy.is_in_workspace(&path);
        let verdict = policy.file(&path, Access::Write);
        let is_free = verdict.is_allowed() && {
            let is_tree = recursive
                && self
                    .facts
                    .kind(&path)
                    .is_none_or(|kind| kind == FileKind::Folder);
            let holds = |place: &BString| paths::is_within(place, &path);
            let is_whole = |folder: &[u8]| path == folder || path == paths::attach(folder, b"*");
            let mut grants = policy
                .files
                .write
                .matching(&path)
                .filter(|grant| policy.reaches(grant, &path));
            !context.workspace.iter().chain([&context.home]).any(holds)
                && (policy
                    .files
                    .scratch
                    .matching(&path)
                    .any(|scratch| !is_whole(&scratch.pattern.base))
                    || grants.any(|grant| !is_tree || grant.origin.layer == Layer::Builtin))
        };
        let is_refused = verdict.decision == Decision::Deny && verdict.layer().is_some();
        if is_refused || (in_workspace && self.scope == Scope::Text) {
            self.object(verdict);
        }
        if in_workspace
            && recursive
            && self.scope == Scope::Exec
            && self.facts.kind(&path) == Some(FileKind::Folder)
            && paths::ancestors(&path).all(|folder| policy.build_folder(folder).is_none())
        {
            self.judgement.discards.get_or_insert(Discard::Folder);
        }
        let does_nothing =
            self.scope == Scope::Exec && !recursive && self.facts.kind(&path).is_none();
        if in_workspace || is_free || does_nothing {
            return None;
        }
        self.judgement.deletes.push(path);
        Some(Condition::DeletesOutside)
    }

    /// Notes what the text itself puts in a file, in case it runs that file later.
    pub fn store(&mut self, path: &[u8], folder: &[u8], content: &Stream) {
        if self.spend(path.len() + folder.len() + content.size()) {
            self.written
                .insert(paths::join(folder, path), content.clone());
        }
    }

    pub fn content(&mut self, path: &[u8], folder: &[u8]) -> Stream {
        let key = self
            .spend(path.len() + folder.len())
            .then(|| paths::join(folder, path));
        let Some(key) = key else {
            return Stream::Unknown;
        };
        let is_paid = self.spend(self.written.get(&key).map_or(0, Stream::size));
        if !is_paid {
            return Stream::Unknown;
        }
        match self.written.get(&key) {
            Some(stream) => stream.clone(),
            None => Stream::Files(vec![key]),
        }
    }

    /// The name of a pipe that delivers `content`, as a process substitution gives.
    pub fn pipe_with(&mut self, content: &Stream) -> BString {
        let name = BString::from(format!("/dev/fd/{}", 63 + self.written.len()));
        self.store(&name, b"/", content);
        name
    }
}
