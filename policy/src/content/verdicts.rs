//! Which files are judged by content, and what is wrong with a new one.

use bstr::ByteSlice;

use super::role::Role;
use super::rules::ContentRule;
use crate::files::RUNS_LATER;
use crate::{Facts, Policy, git};

impl Policy {
    fn content_rule(&self, path: &[u8]) -> Option<&ContentRule> {
        self.contents.iter().find(|rule| {
            rule.files
                .matching(path)
                .any(|entry| entry.pattern.base == path)
        })
    }

    pub fn role(&self, path: &[u8]) -> Option<Role> {
        let is_husky_hook = || {
            path.rsplit_once_str("/")
                .is_some_and(|(folder, _)| folder.ends_with(b"/.husky/_"))
        };
        git::role(path, &self.context)
            .or_else(|| self.content_rule(path).map(|_| Role::Harness))
            .or_else(|| is_husky_hook().then_some(Role::HuskyHook))
    }

    /// Why `new` may not replace `old` in a file that has this role.
    pub fn content_objection(
        &self,
        path: &[u8],
        role: Role,
        old: &[u8],
        new: &[u8],
        facts: &dyn Facts,
    ) -> Option<String> {
        match self.content_rule(path) {
            Some(rule) => rule.objection(path, old, new),
            None if role == Role::HuskyHook => (old != new).then(|| RUNS_LATER.into()),
            None => self.git_objection(path, role, old, new, facts),
        }
    }
}
