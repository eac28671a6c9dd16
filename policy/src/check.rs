//! Verdicts on what has yet to be done: for `warden check`, hooks and SDKs.

use warden_protocol::{Check, Checked, Decision, Grant, Kind, text};

use crate::command::Judge;
use crate::format::Text;
use crate::policy::Origin;
use crate::{Access, Facts, Policy, Verdict, glob, paths};

impl Policy {
    /// `is_in_run` says that whatever the tool starts on this machine is guarded anyway.
    fn tool(&self, name: &str, of_server: bool, is_in_run: bool) -> Verdict {
        let verdict = |decision, reason: &str| {
            Verdict::new(decision, Kind::Tool, format!("calling {}", text::visible(name)), reason)
        };
        let names =
            |pattern: &&Text| glob::matches_word(pattern.get_ref().trim().as_bytes(), name.as_bytes());
        let mut allowed = None;
        for (index, (source, document)) in self.sources.iter().enumerate() {
            let (origin, tools) = (
                Origin { source: index, offset: 0, layer: source.layer },
                document.iter().map(|document| &document.tools),
            );
            if let Some(rule) = tools.clone().flat_map(|tools| &tools.deny).find(names) {
                return self.ruled(verdict(Decision::Deny, "the policy denies this tool"), origin.at(rule));
            }
            let allows =
                tools.flat_map(|tools| &tools.allow).filter(|_| source.trusted && self.may_grant(origin));
            allowed = allows.filter(names).map(|rule| origin.at(rule)).last().or(allowed);
        }
        let grant = String::from_utf8(glob::escape(name.as_bytes())).ok().map(Grant::Tool);
        match allowed {
            Some(origin) => self.ruled(verdict(Decision::Allow, "the policy allows this tool"), origin),
            None if of_server && is_in_run => {
                verdict(Decision::Allow, "its server is guarded, or was allowed as a host")
            }
            None if of_server => self.unmatched(
                verdict(Decision::Ask, "its server is not guarded, and warden cannot tell what it does"),
                grant,
            ),
            None => {
                self.unmatched(verdict(Decision::Deny, "warden does not know what this tool does"), grant)
            }
        }
    }

    /// Each objection, or else the one verdict that allows it.
    pub fn verdicts(&self, check: &Check, facts: &dyn Facts) -> Vec<Verdict> {
        vec![match check {
            Check::Shell { text, folder } => return Judge::text(self, facts, text, folder),
            Check::File { path, write, folder } => {
                let access = if *write { Access::Write } else { Access::Read };
                self.path(&paths::attach(folder, path), access, facts)
            }
            Check::Network { url } => self.url(url, facts),
            Check::Tool { name, of_server } => self.tool(name, *of_server, facts.is_in_run()),
        }]
    }

    pub fn check(&self, check: &Check, facts: &dyn Facts) -> Checked {
        Verdict::sum(self.verdicts(check, facts)).into()
    }
}
