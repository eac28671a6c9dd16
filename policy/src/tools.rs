//! Verdicts on a harness's tools by their names.

use warden_protocol::{AllowRule, Decision, text};

use crate::command::Role;
use crate::format::{Text, Tools};
use crate::lists::entry_for;
use crate::origin::Origin;
use crate::spelling::fits_name;
use crate::{Policy, Subject, Verdict, glob};

const UNKNOWN: &str = "warden does not know what this tool does";

fn about_tool(name: &str, decision: Decision, reason: &str) -> Verdict {
    Verdict::new(decision, Subject::Tool(name.into()), reason)
}

fn grant_of(name: &str) -> Option<AllowRule> {
    String::from_utf8(glob::escape(name.as_bytes()))
        .ok()
        .map(AllowRule::Tool)
}

impl Policy {
    fn tool_tables(&self) -> impl Iterator<Item = (Origin, &Tools)> {
        self.sources
            .iter()
            .enumerate()
            .filter_map(|(index, (source, document))| {
                let origin = Origin {
                    source: index,
                    offset: 0,
                    layer: source.layer,
                };
                Some((origin, &document.as_ref()?.tools))
            })
    }

    /// Where the `list` of each file's `[tools]` names this one, and how.
    fn tool_rules<'a>(
        &'a self,
        name: &'a str,
        role: Role,
        list: fn(&Tools) -> &[Text],
    ) -> impl Iterator<Item = (Origin, &'a str)> {
        // As in Claude Code's settings, a server's name stands for all of its tools.
        let server = name
            .match_indices("__")
            .nth(1)
            .filter(|_| name.starts_with("mcp__"))
            .map(|(at, _)| &name[..at]);
        let fits = move |pattern: &str| server == Some(pattern) || fits_name(pattern, name, role);
        self.tool_tables().filter_map(move |(origin, tools)| {
            let rule = entry_for(list(tools), fits)?;
            Some((origin.at(rule), rule.get_ref().as_str()))
        })
    }

    fn tool_grants<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (Origin, &'a str)> {
        self.tool_rules(name, Role::Permits, |tools| &tools.allow)
            .filter(|(origin, _)| self.sources[origin.source].0.trusted && self.may_grant(*origin))
    }

    /// What `deny` and `ask` say. They hold for the tools that warden knows too.
    pub(crate) fn tool_objection(&self, name: &str) -> Option<Verdict> {
        if let Some((origin, _)) = self
            .tool_rules(name, Role::Restricts, |tools| &tools.deny)
            .next()
        {
            return Some(self.ruled(
                about_tool(name, Decision::Deny, "the policy denies this tool"),
                origin,
            ));
        }
        let (ask, _) = self
            .tool_rules(name, Role::Restricts, |tools| &tools.ask)
            .last()?;
        let answers = |(grant, written): (Origin, &str)| {
            grant.layer > ask.layer || (grant.layer == ask.layer && written == name)
        };
        if self.tool_grants(name).any(answers) {
            return None;
        }
        let verdict = Verdict {
            allow_rule: grant_of(name),
            ..about_tool(name, Decision::Ask, "the policy asks about this tool")
        };
        Some(self.ruled(verdict, ask))
    }

    /// The strictest `unknown` of any file.
    fn rule_on_unknown_tools(&self) -> Option<(Decision, Origin)> {
        let rules = self.tool_tables().filter_map(|(origin, tools)| {
            let rule = tools.unknown.as_ref()?;
            Some((*rule.get_ref(), origin.at(rule)))
        });
        rules
            .max_by_key(|(decision, _)| *decision)
            .filter(|(decision, _)| *decision != Decision::Allow)
    }

    /// One whose effects warden cannot follow. `is_in_run` says that whatever it starts on this machine is guarded anyway.
    pub(crate) fn tool(
        &self,
        name: &str,
        of_server: bool,
        remote_effect: Option<&str>,
        is_in_run: bool,
    ) -> Verdict {
        let verdict = |decision, reason: &str| about_tool(name, decision, reason);
        let ask = |reason: &str| self.unmatched(verdict(Decision::Ask, reason), grant_of(name));
        if let Some(objection) = self.tool_objection(name) {
            return objection;
        }
        if let Some((origin, _)) = self.tool_grants(name).last() {
            return self.ruled(
                verdict(Decision::Allow, "the policy allows this tool"),
                origin,
            );
        }
        if let Some(effect) = remote_effect {
            return ask(&text::visible(effect));
        }
        match (of_server, is_in_run, self.rule_on_unknown_tools()) {
            (true, true, _) => verdict(
                Decision::Allow,
                "its server is guarded, or was allowed as a host",
            ),
            (true, false, _) => {
                ask("its server is not guarded, and warden cannot tell what it does")
            }
            (false, _, Some((decision, origin))) => self.ruled(
                Verdict {
                    allow_rule: grant_of(name),
                    ..verdict(decision, UNKNOWN)
                },
                origin,
            ),
            (false, true, None) if self.allowlist.is_none() => verdict(
                Decision::Allow,
                "the guard holds for what it does on this machine",
            ),
            (false, _, None) => ask(UNKNOWN),
        }
    }
}
