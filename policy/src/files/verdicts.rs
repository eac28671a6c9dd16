//! Which files may be read and changed.

use crate::masking::Format;
use warden_protocol::{AllowRule, Context, Decision, Layer};

use super::rules::{RUNS_LATER, standing};
use crate::lists::Entry;
use crate::{Access, Category, Policy, PolicyView, Rule, Subject, Verdict, paths};

/// What decides a path, before it is put into words.
enum Ground<'a> {
    Own,
    Denied(&'a Entry),
    Asks(&'a Entry),
    /// Reading is granted, for a copy with placeholders.
    Masked(&'a Entry),
    Granted(&'a Entry),
    AboveWorkspace,
    Nothing,
}

impl Policy {
    fn is_own(&self, path: &[u8], access: Access) -> bool {
        let within = |places: &[bstr::BString]| {
            places
                .iter()
                .any(|place| self.caseless.is_within(path, place))
        };
        within(&self.context.sealed) || (access == Access::Write && within(&self.context.frozen))
    }

    /// A built-in grant on a folder around the home folder, such as `/tmp`, stops at the home folder.
    pub(crate) fn reaches(&self, grant: &Entry, path: &[u8]) -> bool {
        let home = &self.context.home;
        let is_inside = paths::is_beneath(&grant.pattern.base, home)
            || (grant.pattern.base == *home && grant.pattern.rest.is_some());
        let from_outside = grant.origin.layer == Layer::Builtin && !is_inside;
        self.may_grant(grant.origin) && !(from_outside && paths::is_within(path, home))
    }

    pub(crate) fn sign_in<'a>(&'a self, path: &'a [u8]) -> Option<&'a Entry> {
        self.files
            .sign_in
            .matching(path)
            .find(|entry| self.may_grant(entry.origin))
    }

    /// Whether a grant is about what `ask` names, and is not just for a tree that happens to hold it.
    fn is_aimed_at(&self, grant: &Entry, ask: &Entry) -> bool {
        let base = &grant.pattern.base;
        let is_inside = self
            .context
            .workspace
            .as_ref()
            .is_some_and(|top| paths::is_beneath(base, top));
        grant.pattern.rest.as_ref().is_some_and(|rest| {
            !paths::name(rest).iter().all(|byte| *byte == b'*')
                || ask.pattern.rest.as_ref() == Some(rest)
        }) || ask.pattern.covers(base)
            || (is_inside && ask.pattern.passes_through(base))
    }

    fn ground<'a>(&'a self, path: &'a [u8], access: Access) -> Ground<'a> {
        if self.is_own(path, access) {
            return Ground::Own;
        }
        let grants = self
            .files
            .granting(access)
            .flat_map(|lists| lists.matching(path));
        let grants: Vec<&Entry> = grants
            .filter(|grant| self.reaches(grant, path) && self.terms_keep(grant, path, access))
            .collect();
        if let Some(deny) = standing(self.files.deny.covering(path), &grants)
            && !(deny.origin.layer == Layer::Builtin
                && (self.sign_in(path).is_some()
                    || (access == Access::Read
                        && self.context.masks_files
                        && self.is_forge_login(path))))
        {
            return Ground::Denied(deny);
        }
        let is_for_masked_copy = |grant: &Entry| {
            self.files
                .settings
                .matching(path)
                .any(|entry| std::ptr::eq(entry, grant))
        };
        let answered = |ask: &Entry| {
            grants
                .iter()
                .filter(|grant| !is_for_masked_copy(grant))
                .any(|grant| {
                    let narrower = grant.origin.layer > Layer::Builtin
                        && grant.pattern.is_narrower_than(&ask.pattern);
                    let is_meant =
                        ask.origin.layer > Layer::Builtin || self.is_aimed_at(grant, ask);
                    (grant.origin.layer > ask.origin.layer && is_meant)
                        || (grant.origin.layer == ask.origin.layer && narrower)
                })
        };
        let ask = match access {
            Access::Write => self
                .files
                .ask
                .covering(path)
                .filter(|ask| !answered(ask))
                .last(),
            Access::Read => self
                .files
                .secret
                .naming(path)
                .filter(|ask| !answered(ask))
                .last(),
        };
        let mask = match access {
            Access::Read if ask.is_none() => {
                self.files.masks(path).filter(|mask| !answered(mask)).last()
            }
            _ => None,
        };
        if let Some(mask) = mask
            && !grants.is_empty()
        {
            return Ground::Masked(mask);
        }
        let ask = ask.or(mask);
        let above = self
            .context
            .workspace
            .as_ref()
            .is_some_and(|workspace| paths::is_within(workspace, path));
        match (ask, grants.iter().max_by_key(|grant| grant.origin.layer)) {
            (Some(ask), Some(_)) => Ground::Asks(ask),
            (Some(_), None) if !self.is_within_terms(path, access) => Ground::Nothing,
            (Some(ask), None) if ask.origin.layer > Layer::Builtin || self.allowlist.is_none() => {
                Ground::Asks(ask)
            }
            (_, Some(grant)) => Ground::Granted(grant),
            _ if above && access == Access::Read => Ground::AboveWorkspace,
            _ => Ground::Nothing,
        }
    }

    /// Whether a rule grants this path and everything that is no exception beneath it.
    pub fn is_granted(&self, path: &[u8], access: Access) -> bool {
        matches!(self.ground(path, access), Ground::Granted(_))
    }

    /// Whether a run reads this file with placeholders for its secrets.
    pub fn is_masked(&self, path: &[u8]) -> bool {
        self.files.masks(path).next().is_some()
            && matches!(self.ground(path, Access::Read), Ground::Masked(_))
    }

    /// Whether it would be, if a card granted its folder.
    pub fn is_masked_if_granted(&self, path: &[u8]) -> bool {
        self.files.masks(path).next().is_some() && self.files.secret.naming(path).next().is_none()
    }

    /// Whether a run can change this path with `--files kernel`.
    pub fn is_open_to_change(&self, path: &[u8]) -> bool {
        self.is_in_workspace(path) || self.is_granted(path, Access::Write)
    }

    pub fn is_in_workspace(&self, path: &[u8]) -> bool {
        let mut tops = self.context.workspace.iter().chain(&self.context.worktrees);
        tops.any(|top| paths::is_within(path, top))
    }

    /// What the rules for paths say of an absolute one that has no links in it.
    pub fn file(&self, path: &[u8], access: Access) -> Verdict {
        let verdict =
            |decision, reason: &str| Verdict::new(decision, Subject::file(path, access), reason);
        match self.ground(path, access) {
            Ground::Own => {
                verdict(Decision::Deny, "it is one of warden's own files").by(Rule::OwnFiles)
            }
            Ground::Denied(deny) if deny.origin.layer == Layer::Builtin => {
                let reason = if path.starts_with(b"/dev/") {
                    "it is a raw device"
                } else {
                    "it holds keys or credentials"
                };
                let mut verdict = verdict(Decision::Deny, reason);
                verdict.muted = self.files.mute.covering(path).next().is_some();
                let is_file = deny.pattern.literal || path != deny.pattern.base;
                if !self.locked && is_file && !self.may_be_private_key(path) {
                    verdict.allow_rule = self.file_rule(path, access);
                }
                self.ruled(verdict, deny.origin)
            }
            Ground::Denied(deny) => self.ruled(
                verdict(Decision::Deny, "the policy denies this path"),
                deny.origin,
            ),
            Ground::Asks(ask) | Ground::Masked(ask) => {
                let (category, reason) = match (ask.origin.layer, access) {
                    (Layer::Builtin, Access::Write) => (Category::Protected, RUNS_LATER),
                    (_, Access::Write) => (
                        Category::Guarded,
                        "the policy asks before this path is changed",
                    ),
                    (_, Access::Read) => (Category::Secret, "it may hold secrets"),
                };
                let mut verdict = Verdict {
                    muted: category == Category::Protected
                        && self
                            .files
                            .mute
                            .covering(path)
                            .any(|mute| mute.origin.layer == Layer::Builtin),
                    category,
                    ..verdict(Decision::Ask, reason)
                };
                if self.user_may_allow(ask.origin)
                    && !(access == Access::Read && self.may_be_private_key(path))
                {
                    verdict.allow_rule = self.file_rule(path, access);
                }
                self.ruled(verdict, ask.origin)
            }
            Ground::Granted(grant) => self.ruled(
                verdict(Decision::Allow, "the policy grants this path"),
                grant.origin,
            ),
            Ground::AboveWorkspace => verdict(
                Decision::Allow,
                "the folders above the workspace may be listed",
            ),
            Ground::Nothing => {
                let mut verdict = if self.is_within_terms(path, access) {
                    let ask = verdict(Decision::Ask, "it is outside the workspace and every grant");
                    let is_key = access == Access::Read && self.may_be_private_key(path);
                    self.unmatched(ask, self.file_rule(path, access).filter(|_| !is_key))
                } else {
                    Verdict::breach(
                        Subject::file(path, access),
                        "it is outside the contract's paths",
                    )
                };
                verdict.muted = self.files.mute.covering(path).next().is_some();
                verdict
            }
        }
    }

    /// No advice ever names one of these.
    pub(crate) fn may_be_private_key(&self, path: &[u8]) -> bool {
        let is_in = |folder: &str| {
            paths::is_within(path, &paths::attach(&self.context.home, folder.as_bytes()))
        };
        (is_in(".ssh") && !self.is_ssh_setting(path))
            || is_in(".gnupg")
            || path.starts_with(b"/etc/ssh/")
            || Format::by_name(path) == Some(Format::Pem)
    }

    /// The rule that would grant this path alone.
    fn file_rule(&self, path: &[u8], access: Access) -> Option<AllowRule> {
        let pattern = paths::anchored(path, &self.context)?;
        Some(match access {
            Access::Read => AllowRule::Read(pattern),
            Access::Write => AllowRule::Write(pattern),
        })
    }
}

impl PolicyView for Policy {
    fn context(&self) -> &Context {
        &self.context
    }

    fn is_open_to_change(&self, path: &[u8]) -> bool {
        Policy::is_open_to_change(self, path)
    }

    fn has_rules_for(&self, name: &[u8]) -> bool {
        Policy::has_rules_for(self, name)
    }
}
