//! What file rules mean beyond one file: for the folders on the way to it, and for undo.

use warden_protocol::{AllowRule, Decision, Layer};

use crate::files::RUNS_LATER;
use crate::lists::{Entry, Lists, is_open_to_runs};
use crate::operations::Actor;
use crate::{Access, Category, Policy, Rule, Subject, Verdict, paths};

impl Policy {
    fn grants(&self, access: Access) -> impl Iterator<Item = &Entry> {
        self.files
            .granting(access)
            .flat_map(|lists| lists.entries())
            .filter(|grant| self.may_grant(grant.origin))
    }

    /// Whether something is granted beneath this folder, which is then of no use without it.
    pub fn leads_to_grant(&self, folder: &[u8], access: Access) -> bool {
        self.grants(access).any(|Entry { pattern, .. }| {
            paths::is_beneath(&pattern.base, folder)
                || (pattern.base == folder && pattern.rest.is_some())
        })
    }

    /// Why a folder may not be listed. Names are private only in the home folder, and where a rule denies them.
    pub fn listing_objection(&self, folder: &[u8]) -> Option<Verdict> {
        if self.is_granted(folder, Access::Read) {
            return None;
        }
        let verdict = self.file(folder, Access::Read);
        let is_private = paths::is_within(folder, &self.context.home)
            && !self.leads_to_grant(folder, Access::Read);
        let stands = match verdict.layer() {
            Some(_) => verdict.decision == Decision::Deny,
            None => is_private && !verdict.is_allowed(),
        };
        stands.then_some(verdict)
    }

    /// Why `path` may not be made to lead elsewhere, by a link or a rename: rules name places beneath it.
    pub fn protected_parent(&self, path: &[u8]) -> Option<Verdict> {
        self.parent_of_ruled(path, &self.files.restrictions())
    }

    /// Whether a rule closes or guards a place beneath this folder. Masking holds in whatever folder is made there.
    pub(crate) fn leads_to_closed_place(&self, path: &[u8]) -> bool {
        let closing = [&self.files.deny, &self.files.ask, &self.files.secret];
        self.parent_of_ruled(path, &closing).is_some()
    }

    fn parent_of_ruled(&self, path: &[u8], restrictions: &[&Lists]) -> Option<Verdict> {
        let verdict = |decision, reason: &str| {
            Verdict::new(decision, Subject::file(path, Access::Write), reason)
        };
        let mut own = self.context.sealed.iter().chain(&self.context.frozen);
        if own.any(|place| place != path && self.caseless.is_within(place, path)) {
            let verdict = verdict(Decision::Deny, "it holds warden's own files");
            return Some(verdict.by(Rule::OwnFiles));
        }
        // The next run would follow a link here, and grant wherever it leads.
        let steered = |grant: &&Entry| {
            paths::is_within(&grant.pattern.base, path)
                && !is_open_to_runs(&grant.pattern.base, &self.context)
        };
        let rule = restrictions
            .iter()
            .find_map(|lists| lists.passing_through(path));
        let (entry, reason) = match rule {
            Some(rule) if rule.origin.layer == Layer::Builtin && self.is_in_project(path) => {
                (rule, RUNS_LATER)
            }
            _ => (
                rule.or_else(|| self.grants(Access::Read).find(steered))?,
                "it changes where a rule of the policy leads",
            ),
        };
        Some(self.ruled(
            Verdict {
                category: Category::Protected,
                ..verdict(Decision::Ask, reason)
            },
            entry.origin,
        ))
    }

    /// Whether a rule makes an exception of one of these folders, or of something in one, and not of both alike.
    pub fn differ_in_exceptions(&self, one: &[u8], other: &[u8]) -> bool {
        let mut exceptions = self
            .files
            .restrictions()
            .into_iter()
            .flat_map(|lists| lists.exceptions());
        exceptions.any(
            |exception| match (exception.covers(one), exception.covers(other)) {
                (true, true) => false,
                (false, false) => exception.passes_through(one) || exception.passes_through(other),
                _ => true,
            },
        )
    }

    /// Whether this is the run's harness, by its first words, and `path` a secret that it loads unasked.
    pub fn is_autoload(&self, path: &[u8], actor: &dyn Actor) -> bool {
        let Some(harness) = crate::builtin::harness_of(&self.context) else {
            return false;
        };
        self.files.autoload.matching(path).next().is_some()
            && actor
                .arguments()
                .iter()
                .filter(|word| !word.starts_with(b"-"))
                .take(2)
                .any(|word| paths::name(word).starts_with(harness.as_bytes()))
    }

    /// Whether the harness takes its keys from masked files, and so may send its own API a placeholder.
    pub fn autoloads(&self) -> bool {
        self.files.autoload.entries().next().is_some()
    }

    /// The rule that would grant a whole folder.
    pub fn folder_grant(&self, folder: &[u8], access: Access) -> Option<AllowRule> {
        let pattern = format!(
            "{}/**",
            paths::anchored(folder, &self.context)?.trim_end_matches('/')
        );
        Some(if access == Access::Write {
            AllowRule::Write(pattern)
        } else {
            AllowRule::Read(pattern)
        })
    }

    /// Whether a built-in fragment lets `path` be changed, as it does a toolchain's cache or a harness's state.
    pub fn is_cache(&self, path: &[u8]) -> bool {
        self.files
            .write
            .matching(path)
            .any(|grant| grant.origin.layer == Layer::Builtin && self.reaches(grant, path))
    }

    /// Whether `path` is the owner's work, and not in a scratch folder or a toolchain's cache.
    pub fn is_work(&self, path: &[u8]) -> bool {
        let is_passing = || {
            self.is_cache(path)
                || self
                    .files
                    .scratch
                    .matching(path)
                    .any(|grant| self.reaches(grant, path))
        };
        let is_named = || {
            self.files.write.matching(path).any(|grant| {
                grant.origin.layer > Layer::Builtin
                    && is_open_to_runs(&grant.pattern.base, &self.context)
            })
        };
        self.is_in_project(path) || !is_passing() || is_named()
    }

    /// Whether `path` is in a folder for temporary files, and is none of the owner's work.
    pub fn is_scratch(&self, path: &[u8]) -> bool {
        !self.is_work(path) && !self.is_cache(path)
    }

    /// The workspace, or the repository of a linked worktree.
    pub fn is_in_project(&self, path: &[u8]) -> bool {
        let mut folders = self
            .context
            .git_folders
            .iter()
            .flat_map(|(own, shared)| [own, shared]);
        self.is_in_workspace(path) || folders.any(|folder| paths::is_within(path, folder))
    }
}
