//! Verdicts on what has yet to be done: for `warden check`, hooks and SDKs.

use warden_protocol::{Check, Checked};

use crate::command::Judge;
use crate::operations::Program;
use crate::{Access, Facts, Policy, Verdict, paths};

impl Policy {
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
            Check::Tool {
                name,
                of_server,
                remote_effect,
            } => self.tool(
                name,
                *of_server,
                remote_effect.as_deref(),
                facts.is_in_run(),
            ),
        }]
    }

    pub fn check(&self, check: &Check, facts: &dyn Facts) -> Checked {
        Verdict::sum(self.verdicts(check, facts)).into()
    }
}
