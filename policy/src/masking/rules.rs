//! Which files are masked, and who gets their real values.

use std::collections::BTreeSet;

use bstr::BString;
use warden_protocol::{AllowRule, Decision, NamedKind, Risk, text};

use super::format::Format;
use super::secrets::{MAX_MASKED, holds_no_secret};
use super::unmask::{Recipient, UnmaskRule};
use super::vault::Slot;
use crate::hosts::Endpoint;
use crate::paths;
use crate::{Category, Facts, FileKind, Policy, Subject, Verdict};

impl Policy {
    pub fn mask_format(&self, path: &[u8]) -> Format {
        if self.hides_refresh_token(path) {
            return Format::SignIn;
        }
        let named = self.context.named.iter().find(|named| named.path == path);
        let is_settings = self.files.settings.matching(path).next().is_some()
            || self.context.git_includes.iter().any(|file| file == path);
        match (named.map(|named| named.kind), Format::by_name(path)) {
            (Some(NamedKind::ShellScript), _) => Format::Shell,
            (Some(NamedKind::GitSettings), _) => Format::Settings,
            (_, Some(format)) => format,
            _ if is_settings => Format::Settings,
            _ => Format::Dotenv,
        }
    }

    /// Whether a file that would be masked can do without, for those who cannot mask it.
    pub(crate) fn needs_no_mask(&self, path: &[u8], facts: &dyn Facts) -> bool {
        let format = self.mask_format(path);
        match facts.read_up_to(path, MAX_MASKED as u64) {
            // A key in the index is a test's. A `.env` may have got there by mistake.
            Some(content) => {
                holds_no_secret(format, &content)
                    || (format != Format::Dotenv && self.is_staged(path, &content, facts))
            }
            None => facts.kind(path).is_none() && format != Format::Dotenv,
        }
    }

    /// The files of settings that are closed to a run that cannot mask them.
    pub fn settings_with_secrets(&self, facts: &dyn Facts) -> BTreeSet<&BString> {
        let files = self
            .files
            .settings
            .entries()
            .map(|entry| &entry.pattern.base);
        files
            .filter(|file| {
                facts.kind(file) == Some(FileKind::Other)
                    && self.is_masked(file)
                    && !self.needs_no_mask(file, facts)
            })
            .collect()
    }

    fn unmask_rules(&self) -> impl Iterator<Item = &UnmaskRule> {
        self.unmasks
            .iter()
            .filter(|rule| self.may_grant(rule.origin))
    }

    /// A name alone counts only where no run can have given it.
    fn is_given_to(&self, rule: &UnmaskRule, program: &[u8], facts: &dyn Facts) -> bool {
        let Recipient::Program(named) = &rule.recipient else {
            return false;
        };
        if named.contains(&b'/') {
            return named == program;
        }
        let search_path = self
            .context
            .variables
            .get("PATH")
            .map(|path| paths::folders_in(path, &self.context));
        let leads_there =
            |folder: &BString| facts.resolve(&paths::attach(folder, named)) == program;
        !self.may_be_runs_own(program)
            && (named == paths::name(program) || search_path.iter().flatten().any(leads_there))
    }

    pub fn unmasks_for_programs(&self) -> bool {
        self.unmask_rules()
            .any(|rule| matches!(rule.recipient, Recipient::Program(_)))
    }

    /// Whether the program in this file gets any real file, or else the one at `path`.
    pub fn unmasks_for(&self, program: &[u8], path: Option<&[u8]>, facts: &dyn Facts) -> bool {
        self.unmask_rules().any(|rule| {
            path.is_none_or(|path| rule.is_for(path)) && self.is_given_to(rule, program, facts)
        })
    }

    /// The verdict on sending a secret to a host, in the place of its placeholder. `slots` are where it stands.
    pub fn sending(&self, slots: &[Slot], to: &Endpoint) -> Verdict {
        let Slot { file, key, .. } = slots
            .iter()
            .find(|slot| !slot.key.is_empty())
            .or(slots.first())
            .cloned()
            .unwrap_or_default();
        let subject = Subject::Secret {
            file: file.clone(),
            key: key.clone(),
            to: to.clone(),
        };
        let binds = |rule: &&UnmaskRule| match &rule.recipient {
            Recipient::Host { key, host } => {
                host.matches(to)
                    && slots
                        .iter()
                        .any(|slot| slot.key == *key && rule.is_for(&slot.file))
            }
            Recipient::Program(_) => false,
        };
        if let Some(rule) = self.unmask_rules().find(binds) {
            return self.ruled(
                Verdict::new(Decision::Allow, subject, "the policy binds it to this host"),
                rule.origin,
            );
        }
        let reason = format!(
            "the run has only a placeholder, and {} would get the real value",
            text::visible(&to.host)
        );
        let rule = paths::anchored(&file, &self.context).map(|file| AllowRule::Unmask {
            file,
            key,
            host: to.with_port(),
        });
        self.unmatched(
            Verdict {
                category: Category::Secret,
                risk: Risk::High,
                ..Verdict::new(Decision::Ask, subject, reason)
            },
            rule,
        )
    }
}
