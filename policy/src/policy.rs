//! The layers of policy, compiled into one.

use crate::masking::UnmaskRule;
use std::sync::OnceLock;
use std::time::Duration;

use toml::Spanned;
use warden_protocol::{AllowRule, Context, Decision, Layer, Profile, Risk, Source, Way};

use crate::case::Caseless;
use crate::command::CommandRules;
use crate::content::ContentRule;
use crate::files::FileRules;
use crate::format::{self, Document, Error, Mode};
use crate::hosts::HostRules;
use crate::lists::Reading;
use crate::origin::Origin;
use crate::resources::Resources;
use crate::sockets::SocketRules;
use crate::{CONTRACT, Citation, Facts, Rule, Subject, Verdict, builtin};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
pub const DEFAULT_JOURNAL_SIZE: u64 = 256_000_000;

/// How much undo data is kept, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct UndoLimits {
    pub size: u64,
    pub age: Duration,
}

impl Default for UndoLimits {
    fn default() -> Self {
        Self {
            size: 4_000_000_000,
            age: Duration::from_secs(14 * 24 * 3600),
        }
    }
}

pub struct Policy {
    pub(crate) context: Context,
    /// Each with its document, except the built-in ones: see [`Self::document`].
    pub(crate) sources: Vec<(Source, Option<Document>)>,
    pub(crate) files: FileRules,
    pub(crate) caseless: Caseless,
    /// Compiled on first use, so that a launcher need not wait for what only its gate needs.
    pub(crate) commands: OnceLock<CommandRules>,
    pub(crate) contents: Vec<ContentRule>,
    pub(crate) unmasks: Vec<UnmaskRule>,
    /// The setting that lets runs push the branches that they have made.
    pub(crate) pushes_run_branches: Option<Origin>,
    pub(crate) hosts: HostRules,
    pub(crate) sockets: SocketRules,
    /// The rule that turns allowlist mode on. No later layer turns it off.
    pub(crate) allowlist: Option<Origin>,
    /// Whether the system layer has locked itself and the built-in one.
    pub(crate) locked: bool,
    /// Where it says so.
    pub(crate) lock: Option<Origin>,
    /// Where the harness renews its sign-in. It is empty where nothing can be masked.
    pub(crate) renewal_hosts: Vec<crate::hosts::HostPattern>,
    /// Under a lock: the places of a launch that sets no variable.
    pub(crate) usual: Option<Context>,
    pub(crate) trace: Option<(Decision, Origin)>,
    /// The rule that forbids learn mode.
    pub(crate) learning_ban: Option<Origin>,
    /// Whether the system layer's denials hold in learn mode.
    pub keeps_denials: bool,
    pub timeout: Duration,
    pub undo: UndoLimits,
    pub resources: Resources,
    /// The ways to say yes that the user's and the workspace's layers leave. The daemon applies the system's.
    pub approvers: Option<Vec<Way>>,
}

/// The built-in fragments that the profile and the trusted files ask for, by the names of their sources.
pub(crate) fn included(
    sources: &[(Source, Option<Document>)],
    profile: Option<&Profile>,
) -> Vec<String> {
    let trusted = sources
        .iter()
        .filter(|(source, _)| source.trusted)
        .flat_map(|(_, document)| document);
    let profile = match profile {
        Some(Profile::Builtin(name)) => Some(name),
        _ => None,
    };
    trusted
        .flat_map(|document| &document.include)
        .map(Spanned::get_ref)
        .chain(profile)
        .map(|name| builtin::source_name(name))
        .collect()
}

impl Policy {
    pub(crate) fn document(&self, index: usize) -> Result<&Document, Error> {
        let (source, document) = &self.sources[index];
        document
            .as_ref()
            .map_or_else(|| builtin::document(source), Ok)
    }

    pub(crate) fn compile_commands(&self, facts: &dyn Facts) -> Result<CommandRules, Error> {
        // No profile lets a program into a locked allowlist.
        let profile = if self.locked {
            None
        } else {
            self.context.profile.as_ref()
        };
        let included = included(&self.sources, profile);
        let mut commands = CommandRules::default();
        for (index, (source, _)) in self.sources.iter().enumerate() {
            // What a fragment lets run matters only to an allowlist, and there it has to be asked for.
            let may_allow = source.trusted
                && (source.layer > Layer::Builtin || included.contains(&source.name));
            let origin = Origin {
                source: index,
                offset: 0,
                layer: source.layer,
            };
            commands.add(
                self.document(index)?,
                &Reading {
                    source,
                    origin,
                    context: &self.context,
                    usual: self.usual.as_ref(),
                    facts,
                },
                may_allow,
            )?;
        }
        Ok(commands)
    }

    pub(crate) fn commands(&self) -> &CommandRules {
        self.commands.get_or_init(|| {
            self.compile_commands(&crate::NoFacts)
                .unwrap_or_else(CommandRules::broken)
        })
    }

    /// Does now what the first command would otherwise wait for.
    pub fn prepare(&self) {
        self.commands();
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn mode(&self) -> Mode {
        if self.allowlist.is_some() {
            Mode::Allowlist
        } else {
            Mode::Guard
        }
    }

    pub(crate) fn cite(&self, origin: Origin) -> Citation {
        let (source, _) = &self.sources[origin.source];
        Citation {
            file: source.name.clone(),
            line: format::line_at(source, origin.offset),
            layer: origin.layer,
            is_in_contract: source.name == CONTRACT,
            is_of_harness: self
                .document(origin.source)
                .is_ok_and(|document| document.harness.is_some()),
        }
    }

    pub(crate) fn ruled(&self, verdict: Verdict, origin: Origin) -> Verdict {
        verdict.by(Rule::Written(self.cite(origin)))
    }

    /// Whether a grant written at `origin` counts, given the system layer's lock.
    pub(crate) fn may_grant(&self, origin: Origin) -> bool {
        !self.locked || origin.layer <= Layer::System
    }

    /// Whether a grant in the user's policy could answer the ask written at `origin`.
    pub(crate) fn user_may_allow(&self, origin: Origin) -> bool {
        !self.locked && origin.layer <= Layer::User
    }

    /// The verdict where no rule matches: `decision`, unless this is an allowlist.
    pub(crate) fn unmatched(&self, mut verdict: Verdict, allow_rule: Option<AllowRule>) -> Verdict {
        if !self.locked {
            verdict.allow_rule = allow_rule;
        }
        if let Some(origin) = self.allowlist {
            verdict.decision = Decision::Deny;
            verdict.reason = "no rule allows it, and the policy is an allowlist".into();
            verdict.rule = Rule::Allowlist(self.cite(origin));
        }
        verdict
    }

    /// Whether one process of the run may trace, or reach into, another. With a `concern`, that asks by default.
    pub fn trace(&self, concern: Option<&str>) -> Verdict {
        let reason = concern.unwrap_or("a traced program can be made to do anything");
        let usual = if concern.is_some() {
            Decision::Ask
        } else {
            Decision::Allow
        };
        let mut verdict = Verdict::new(usual, Subject::Tracing, reason);
        verdict.risk = Risk::High;
        let Some((decision, origin)) = self.trace else {
            return self.unmatched(verdict, Some(AllowRule::Trace));
        };
        verdict.decision = decision;
        if decision == Decision::Ask && self.user_may_allow(origin) {
            verdict.allow_rule = Some(AllowRule::Trace);
        }
        self.ruled(verdict, origin)
    }
}
