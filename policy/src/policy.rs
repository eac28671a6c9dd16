//! The layers of policy, compiled into one.

use std::sync::OnceLock;
use std::time::Duration;

use toml::Spanned;
use warden_protocol::{AllowRule, Context, Decision, Layer, Profile, Risk, Source, Way};

use crate::case::Caseless;
use crate::command::CommandRules;
use crate::content::ContentRule;
use crate::files::FileRules;
use crate::format::{self, Approver, Document, Error, Mode};
use crate::hosts::HostRules;
use crate::lists::Reading;
use crate::sockets::SocketRules;
use crate::{CONTRACT, Citation, Facts, Rule, Subject, Verdict, builtin, lock};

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

/// Where a rule is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub source: usize,
    pub offset: usize,
    pub layer: Layer,
}

impl Origin {
    /// Of several denies, the one that is hardest to lift is cited: the system's first, and a built-in one last.
    pub fn rank(self) -> (bool, Layer) {
        (self.layer == Layer::Builtin, self.layer)
    }

    pub fn at<T>(self, value: &Spanned<T>) -> Self {
        Self {
            offset: value.span().start,
            ..self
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
    commands: OnceLock<CommandRules>,
    pub(crate) contents: Vec<ContentRule>,
    pub(crate) hosts: HostRules,
    pub(crate) sockets: SocketRules,
    /// The rule that turns allowlist mode on. No later layer turns it off.
    pub(crate) allowlist: Option<Origin>,
    /// Whether the system layer has locked itself and the built-in one.
    pub(crate) locked: bool,
    /// Where it says so.
    pub(crate) lock: Option<Origin>,
    /// Under a lock: the places of a launch that sets no variable.
    usual: Option<Context>,
    pub(crate) trace: Option<(Decision, Origin)>,
    /// The rule that forbids learn mode.
    pub(crate) learning_ban: Option<Origin>,
    /// Whether the system layer's denials hold in learn mode.
    pub keeps_denials: bool,
    pub timeout: Duration,
    pub undo: UndoLimits,
    /// The ways to say yes that the user's and the workspace's layers leave. The daemon applies the system's.
    pub approvers: Option<Vec<Way>>,
}

/// The built-in fragments that the profile and the trusted files ask for, by the names of their sources.
fn included(sources: &[(Source, Option<Document>)], profile: Option<&Profile>) -> Vec<String> {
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
    /// Compiles the built-in fragments and then `sources`, which must be in the order of their layers.
    pub fn compile(sources: &[Source], context: Context, facts: &dyn Facts) -> Result<Self, Error> {
        let applies = |source: &&Source| {
            source.zone.as_ref().is_none_or(|zone| {
                context
                    .zone
                    .as_ref()
                    .is_some_and(|chosen| chosen.eq_ignore_ascii_case(zone))
            })
        };
        let mut written = Vec::new();
        for source in sources.iter().filter(applies) {
            let document = Document::parse(source)?;
            let of_project = document.for_project(context.project(), &context.home, facts);
            for mut part in [document].into_iter().chain(of_project) {
                part.add_meant_spellings(&context);
                written.push((source.clone(), Some(part)));
            }
        }
        let locked = lock::is_set(&written);
        for (source, _) in &mut written {
            source.trusted &= !locked || source.layer <= Layer::System;
        }
        let profile = if !locked || lock::admits_profile(&context) {
            context.profile.as_ref()
        } else {
            None
        };
        let sources: Vec<_> = builtin::sources(&included(&written, profile))
            .map(|source| (source, None))
            .chain(written)
            .collect();
        let mut policy = Self {
            usual: locked.then(|| lock::usual_places(&context, facts)),
            context,
            sources: Vec::new(),
            files: FileRules::default(),
            caseless: Caseless::default(),
            commands: OnceLock::new(),
            contents: Vec::new(),
            hosts: HostRules::default(),
            sockets: SocketRules::default(),
            allowlist: None,
            locked,
            lock: None,
            trace: None,
            learning_ban: None,
            keeps_denials: false,
            timeout: DEFAULT_TIMEOUT,
            undo: UndoLimits::default(),
            approvers: None,
        };
        for (index, (source, document)) in sources.iter().enumerate() {
            let document = match document {
                Some(document) => document,
                None if builtin::has_places(source) => builtin::document(source)?,
                None => continue,
            };
            let origin = Origin {
                source: index,
                offset: 0,
                layer: source.layer,
            };
            policy.add_settings(source, document, origin)?;
            let reading = Reading {
                source,
                origin,
                context: &policy.context,
                usual: policy.usual.as_ref(),
                facts,
            };
            policy.files.add(&document.files, &reading)?;
            for rule in &document.content {
                policy
                    .contents
                    .push(ContentRule::new(rule, &reading, &mut policy.files.ask)?);
            }
            policy.hosts.add(&document.network, &reading)?;
            policy.sockets.add(&document.network, &reading)?;
            crate::environment::validate(source, document)?;
        }
        policy.files.withhold_credentials(facts);
        policy.find_caseless_folders(facts);
        policy.sources = sources;
        let mut written = policy
            .sources
            .iter()
            .filter_map(|(_, document)| document.as_ref());
        if written.any(|document| {
            !(document.command.is_empty()
                && document.program.is_empty()
                && document.effect.is_empty())
        }) {
            policy.commands = policy.compile_commands(facts)?.into();
        }
        Ok(policy)
    }

    pub(crate) fn document(&self, index: usize) -> Result<&Document, Error> {
        let (source, document) = &self.sources[index];
        document
            .as_ref()
            .map_or_else(|| builtin::document(source), Ok)
    }

    fn compile_commands(&self, facts: &dyn Facts) -> Result<CommandRules, Error> {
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

    fn add_settings(
        &mut self,
        source: &Source,
        document: &Document,
        origin: Origin,
    ) -> Result<(), Error> {
        let locks = document
            .command
            .iter()
            .filter(|rule| rule.get_ref().locked)
            .map(Spanned::span);
        if let Some(lock) = document
            .locked
            .iter()
            .map(Spanned::span)
            .chain(locks)
            .next()
            && origin.layer != Layer::System
        {
            return Err(Error::at(
                source,
                lock.start,
                "only the system policy can lock rules",
            ));
        }
        if origin.layer != Layer::System || source.zone.is_some() {
            if let Some(limits) = &document.limits {
                return Err(Error::at(
                    source,
                    limits.span().start,
                    "only the system policy can set limits for each user",
                ));
            }
            if let Some(learn) = &document.learn {
                return Err(Error::at(
                    source,
                    learn.span().start,
                    "only the system policy can restrict learn mode",
                ));
            }
            document
                .approval
                .approvers
                .iter()
                .try_for_each(|list| self.narrow_approvers(source, list))?;
        }
        if let Some(learn) = &document.learn {
            self.learning_ban = self
                .learning_ban
                .or((learn.get_ref().allowed == Some(false)).then(|| origin.at(learn)));
            self.keeps_denials |= learn.get_ref().keep_denials;
        }
        let may_widen = source.trusted;
        if let Some(locked) = document.locked.as_ref().filter(|locked| *locked.get_ref()) {
            self.lock.get_or_insert(origin.at(locked));
        }
        if let Some(mode) = document
            .mode
            .as_ref()
            .filter(|mode| *mode.get_ref() == Mode::Allowlist)
        {
            self.allowlist.get_or_insert(origin.at(mode));
        }
        if let Some(timeout) = document
            .approval
            .timeout
            .filter(|&timeout| may_widen || timeout < self.timeout)
        {
            self.timeout = timeout;
        }
        if let Some(undo) = document
            .undo
            .as_ref()
            .filter(|_| may_widen)
            .map(Spanned::get_ref)
        {
            let UndoLimits { size, age } = self.undo;
            self.undo = UndoLimits {
                size: undo.max_size.unwrap_or(size),
                age: undo.max_age.unwrap_or(age),
            };
        }
        if let Some(trace) = &document.process.trace {
            let before = self.trace.map_or(Decision::Ask, |(decision, _)| decision);
            if *trace.get_ref() >= before || (may_widen && before != Decision::Deny) {
                self.trace = Some((*trace.get_ref(), origin.at(trace)));
            }
        }
        Ok(())
    }

    fn narrow_approvers(
        &mut self,
        source: &Source,
        list: &Spanned<Vec<Approver>>,
    ) -> Result<(), Error> {
        let mut ways = Vec::new();
        for approver in list.get_ref() {
            let Approver::Way(way) = approver else {
                return Err(Error::at(
                    source,
                    list.span().start,
                    "only the system policy can name users and groups as approvers",
                ));
            };
            ways.push(*way);
        }
        self.approvers
            .get_or_insert_with(|| vec![Way::Terminal, Way::Owner, Way::Device])
            .retain(|way| ways.contains(way));
        Ok(())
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

    /// Whether one process of the run may trace, or reach into, another.
    pub fn trace(&self) -> Verdict {
        let reason =
            "a traced program can be made to do anything, and its commands cannot be confirmed";
        let mut verdict = Verdict::new(Decision::Ask, Subject::Tracing, reason);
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
