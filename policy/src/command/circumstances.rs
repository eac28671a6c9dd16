//! What a rule may ask about a command besides its words.

use bstr::{BString, ByteSlice};

use super::arguments::Flag;
use super::findings::Findings;
use super::view::View;
use crate::format::Condition;
use crate::shell::Stream;
use crate::{Access, Facts, Policy, paths};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// Shell text: everything that it would start and touch.
    Text,
    /// One program at its start. What it starts in turn will be judged then.
    Exec,
    /// The `-c` text of such a program: only whether a download gets run, which no one program shows.
    Span,
}

/// Which of the variables that point a command at something are asked about.
#[derive(Clone, Copy)]
pub enum Targets {
    Any,
    ContainerEngine,
}

pub(super) struct Circumstances<'a> {
    pub policy: &'a Policy,
    pub facts: &'a dyn Facts,
    pub scope: Scope,
    pub parent: &'a dyn Fn() -> Option<Vec<BString>>,
    pub is_redirected: &'a dyn Fn(Targets) -> bool,
    pub view: &'a View<'a>,
    pub conditions: &'a [Condition],
    pub input: &'a Stream,
    pub sql: &'a Findings,
    /// Whether an earlier command of the same text may have started a server.
    pub may_have_started_server: bool,
}

impl Circumstances<'_> {
    fn names_file(&self, operand: &[u8]) -> bool {
        let (facts, context) = (self.facts, &self.policy.context);
        let extension = paths::name(operand)
            .rsplit_once_str(".")
            .map(|(_, extension)| extension);
        let has_extension =
            extension.is_some_and(|end| end.len() > 1 && end.iter().all(u8::is_ascii_alphabetic));
        // No branch can be called so.
        if matches!(operand.first(), Some(b'.' | b'/' | b':'))
            || operand.ends_with(b"/")
            || operand.contains(&b'*')
        {
            return true;
        }
        let shared = context
            .git_folders
            .as_ref()
            .map(|(_, shared)| shared.clone());
        let git = shared.unwrap_or_else(|| {
            paths::attach(
                context.workspace.as_ref().unwrap_or(&self.view.folder),
                b".git",
            )
        });
        let is_branch = || {
            let packed = facts
                .read(&paths::attach(&git, b"packed-refs"))
                .unwrap_or_default();
            facts
                .kind(&[&git, &b"/refs/heads/"[..], operand].concat())
                .is_some()
                || packed.lines().any(|line| {
                    line.strip_suffix(operand).is_some_and(|rest| {
                        rest.ends_with(b"/heads/") || rest.ends_with(b"/origin/")
                    })
                })
        };
        (has_extension
            || facts
                .kind(&paths::join(&self.view.folder, operand))
                .is_some())
            && !is_branch()
    }

    fn is_in_lasting_folder(&self) -> bool {
        let (policy, facts) = (self.policy, self.facts);
        let folder = facts.resolve(&self.view.folder);
        let is_cache = policy
            .files
            .write
            .matching(&folder)
            .any(|grant| grant.origin.layer == warden_protocol::Layer::Builtin);
        let is_new_scratch = policy.files.scratch.matching(&folder).next().is_some()
            && facts.is_new(&paths::attach(&folder, b".git"));
        let points_elsewhere = self
            .view
            .arguments
            .flags
            .iter()
            .any(|flag| flag.name == "--work-tree" || flag.name == "--git-dir");
        policy.is_in_workspace(&folder)
            || points_elsewhere
            || !policy.is_granted(&folder, Access::Write)
            || !(is_cache || is_new_scratch)
    }

    /// Podman's and nerdctl's own commands use no socket.
    fn is_filtered(&self) -> bool {
        let names_engine = |flag: &Flag| {
            flag.described
                && ["-H", "-c", "--context"]
                    .iter()
                    .any(|name| flag.name == *name)
        };
        self.facts.is_in_run()
            && matches!(self.view.name, b"docker" | b"docker-compose")
            && self.policy.filtered_engine().is_some()
            && !self.view.arguments.flags.iter().any(names_engine)
            && !(self.is_redirected)(Targets::ContainerEngine)
    }

    pub fn holds(&self, condition: Condition) -> bool {
        match condition {
            Condition::SameTarget => !(self.is_redirected)(Targets::Any),
            Condition::Unfiltered => !self.is_filtered(),
            Condition::Unguarded => !self.facts.is_in_run(),
            Condition::NamesFile => self
                .view
                .arguments
                .operands
                .iter()
                .skip(1)
                .take(64)
                .any(|operand| self.names_file(&operand.text)),
            // In a run, the gate sees where it connects.
            Condition::ForeignServer => {
                self.scope == Scope::Exec
                    || !self.facts.watches_databases()
                    || !(self.may_have_started_server || self.facts.has_own_database())
            }
            Condition::InLastingFolder => self.is_in_lasting_folder(),
            Condition::Uninspected => {
                let is_inspected =
                    |url: &[u8]| url.to_str().is_ok_and(|url| self.policy.inspects(url));
                let urls = &self.view.arguments.operands;
                self.scope != Scope::Exec
                    || urls.is_empty()
                    || !urls.iter().all(|url| is_inspected(&url.text))
            }
            _ => self.conditions.contains(&condition),
        }
    }

    /// The standard input, where it is known.
    pub fn input(&self) -> &[u8] {
        if let Stream::Text(text) = self.input {
            text
        } else {
            b""
        }
    }

    pub fn parent(&self) -> Option<Vec<BString>> {
        (self.parent)()
    }
}
