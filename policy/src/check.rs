//! Verdicts on what has yet to be done: for `warden check`, hooks and SDKs.

use warden_protocol::{AllowRule, Check, Checked, Decision};

use crate::command::{Judge, Role};
use crate::format::{Text, Tools};
use crate::lists::entry_for;
use crate::operations::Program;
use crate::origin::Origin;
use crate::spelling::fits_name;
use crate::{Access, Facts, Policy, Subject, Verdict, glob, paths};

fn about_tool(name: &str, decision: Decision, reason: &str) -> Verdict {
    Verdict::new(decision, Subject::Tool(name.into()), reason)
}

impl Policy {
    /// Where the `list` of each file's `[tools]` names this one.
    fn tool_rules<'a>(
        &'a self,
        name: &'a str,
        role: Role,
        list: fn(&Tools) -> &[Text],
    ) -> impl Iterator<Item = Origin> {
        // As in Claude Code's settings, a server's name stands for all of its tools.
        let server = name
            .match_indices("__")
            .nth(1)
            .filter(|_| name.starts_with("mcp__"))
            .map(|(at, _)| &name[..at]);
        let fits = move |pattern: &str| server == Some(pattern) || fits_name(pattern, name, role);
        self.sources
            .iter()
            .enumerate()
            .filter_map(move |(index, (source, document))| {
                let rule = entry_for(list(&document.as_ref()?.tools), fits)?;
                Some(
                    Origin {
                        source: index,
                        offset: 0,
                        layer: source.layer,
                    }
                    .at(rule),
                )
            })
    }

    pub(crate) fn tool_denial(&self, name: &str) -> Option<Verdict> {
        let origin = self
            .tool_rules(name, Role::Restricts, |tools| &tools.deny)
            .next()?;
        Some(self.ruled(
            about_tool(name, Decision::Deny, "the policy denies this tool"),
            origin,
        ))
    }

    /// One that warden does not know. `is_in_run` says that whatever it starts on this machine is guarded anyway.
    fn tool(&self, name: &str, of_server: bool, is_in_run: bool) -> Verdict {
        if let Some(denial) = self.tool_denial(name) {
            return denial;
        }
        let verdict = |decision, reason: &str| about_tool(name, decision, reason);
        let counts =
            |origin: &Origin| self.sources[origin.source].0.trusted && self.may_grant(*origin);
        let allowed = self
            .tool_rules(name, Role::Permits, |tools| &tools.allow)
            .filter(counts)
            .last();
        let grant = String::from_utf8(glob::escape(name.as_bytes()))
            .ok()
            .map(AllowRule::Tool);
        match allowed {
            Some(origin) => self.ruled(
                verdict(Decision::Allow, "the policy allows this tool"),
                origin,
            ),
            None if of_server && is_in_run => verdict(
                Decision::Allow,
                "its server is guarded, or was allowed as a host",
            ),
            None if of_server => self.unmatched(
                verdict(
                    Decision::Ask,
                    "its server is not guarded, and warden cannot tell what it does",
                ),
                grant,
            ),
            None => self.unmatched(
                verdict(Decision::Deny, "warden does not know what this tool does"),
                grant,
            ),
        }
    }

    /// Each objection, or else the one verdict that allows it.
    pub fn verdicts(&self, check: &Check, facts: &dyn Facts) -> Vec<Verdict> {
        vec![match check {
            Check::Shell { text, folder } => return Judge::text(self, facts, text, folder),
            Check::File {
                path,
                write,
                folder,
                program,
            } => {
                let access = if *write { Access::Write } else { Access::Read };
                self.path_for(
                    &Program(program.clone()),
                    &paths::attach(folder, path),
                    access,
                    facts,
                )
            }
            Check::Network { url } => self.url(url, facts),
            Check::Tool { name, of_server } => self.tool(name, *of_server, facts.is_in_run()),
        }]
    }

    pub fn check(&self, check: &Check, facts: &dyn Facts) -> Checked {
        Verdict::sum(self.verdicts(check, facts)).into()
    }
}
