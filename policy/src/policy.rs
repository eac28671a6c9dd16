//! The layers of policy, compiled into one.

use std::time::Duration;

use toml::Spanned;
use warden_protocol::{Check, Checked, Context, Decision, Grant, Kind, Layer, Risk, Source};

use crate::builtin::Builtin;
use crate::command::{CommandRules, Judge};
use crate::files::FileRules;
use crate::format::{self, Document, Error, Mode};
use crate::lists::Reading;
use crate::network::NetworkRules;
use crate::{Access, Facts, Verdict, builtin};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
pub const DEFAULT_JOURNAL_SIZE: u64 = 256_000_000;

/// Where a rule is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub source: usize,
    pub offset: usize,
    pub layer: Layer,
}

impl Origin {
    pub fn at<T>(self, value: &Spanned<T>) -> Self {
        Self { offset: value.span().start, ..self }
    }
}

pub struct Policy {
    pub(crate) context: Context,
    pub(crate) sources: Vec<(Source, Document)>,
    pub(crate) files: FileRules,
    pub(crate) commands: CommandRules,
    pub(crate) network: NetworkRules,
    /// The rule that turns allowlist mode on. No later layer turns it off.
    pub(crate) allowlist: Option<Origin>,
    /// Whether the system layer has locked itself and the built-in one.
    pub(crate) locked: bool,
    trace: Option<(Decision, Origin)>,
    pub timeout: Duration,
}

impl Policy {
    /// Compiles the built-in fragments and then `sources`, which must be in the order of their layers.
    pub fn compile(sources: &[Source], context: Context, facts: &dyn Facts) -> Result<Self, Error> {
                Self::compile_on(Builtin::parse()?, sources, context, facts)
    }

    pub fn compile_on(builtin: Builtin, written: &[Source], context: Context, facts: &dyn Facts) -> Result<Self, Error> {
        let Builtin(mut sources) = builtin;
        for source in written {
            sources.push((source.clone(), Document::parse(source)?));
        }
let trusted = sources.iter().filter(|(source, _)| source.trusted);
        let included: Vec<String> = trusted
            .flat_map(|(_, document)| &document.include)
            .map(|name| builtin::source_name(name.get_ref()))
            .collect();
        for (source, document) in sources.iter_mut().filter(|(source, _)| source.layer == Layer::Builtin) {
            // What a fragment lets run matters only to an allowlist, and there it has to be asked for.
            let wanted = included.contains(&source.name);
            document.command.retain(|rule| wanted || rule.get_ref().verdict != Decision::Allow);
        }
        let mut policy = Self {
            context,
            sources: Vec::new(),
            files: FileRules::default(),
            commands: CommandRules::default(),
            network: NetworkRules::default(),
            allowlist: None,
            locked: false,
            trace: None,
            timeout: DEFAULT_TIMEOUT,
        };
        for (index, (source, document)) in sources.iter().enumerate() {
            let origin = Origin { source: index, offset: 0, layer: source.layer };
            policy.add_settings(source, document, origin)?;
            let reading = Reading { source, origin, context: &policy.context, facts };
            policy.files.add(&document.files, &reading)?;
            policy.commands.add(document, &reading)?;
            policy.network.add(&document.network, &reading)?;
        }
        policy.files.withhold_credentials(facts);
        policy.sources = sources;
        Ok(policy)
    }

    fn add_settings(&mut self, source: &Source, document: &Document, origin: Origin) -> Result<(), Error> {
        let locks = document.command.iter().filter(|rule| rule.get_ref().locked).map(Spanned::span);
        if let Some(lock) = document.locked.iter().map(Spanned::span).chain(locks).next()
            && origin.layer != Layer::System
        {
            return Err(Error::at(source, lock.start, "only the system policy can lock rules"));
        }
        let may_widen = source.trusted && !(self.locked && origin.layer > Layer::System);
        self.locked |= document.locked.as_ref().is_some_and(|locked| *locked.get_ref());
        if let Some(mode) = document.mode.as_ref().filter(|mode| *mode.get_ref() == Mode::Allowlist) {
            self.allowlist.get_or_insert(origin.at(mode));
        }
        if let Some(timeout) =
            document.approval.timeout.filter(|&timeout| may_widen || timeout < self.timeout)
        {
            self.timeout = timeout;
        }
        if let Some(trace) = &document.process.trace {
            let before = self.trace.map_or(Decision::Ask, |(decision, _)| decision);
            if *trace.get_ref() >= before || (may_widen && before != Decision::Deny) {
                self.trace = Some((*trace.get_ref(), origin.at(trace)));
            }
        }
        Ok(())
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn mode(&self) -> Mode {
        if self.allowlist.is_some() { Mode::Allowlist } else { Mode::Guard }
    }

    /// `file:line`.
    pub(crate) fn cite(&self, origin: Origin) -> String {
        let cite =
            |(source, _): &(Source, _)| format!("{}:{}", source.name, format::line_at(source, origin.offset));
        self.sources.get(origin.source).map(cite).unwrap_or_default()
    }

    pub(crate) fn ruled(&self, verdict: Verdict, origin: Origin) -> Verdict {
        Verdict { rule: self.cite(origin), layer: Some(origin.layer), ..verdict }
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
    pub(crate) fn unmatched(&self, verdict: Verdict, grant: Option<Grant>) -> Verdict {
        let verdict = Verdict { grant: grant.filter(|_| !self.locked), ..verdict };
        let Some(origin) = self.allowlist else { return verdict };
        let reason = "no rule allows it, and the policy is an allowlist".into();
        Verdict { decision: Decision::Deny, reason, rule: self.cite(origin), ..verdict }
    }

    /// Whether one process of the run may trace, or reach into, another.
    pub fn trace(&self) -> Verdict {
        let reason = "a traced program can be made to do anything, and its commands cannot be confirmed";
        let verdict =
            Verdict { risk: Risk::High, ..Verdict::new(Decision::Ask, Kind::Trace, "tracing", reason) };
        match self.trace {
            Some((decision, origin)) => {
                let grant =
                    (decision == Decision::Ask && self.user_may_allow(origin)).then_some(Grant::Trace);
                self.ruled(Verdict { decision, grant, ..verdict }, origin)
            }
            None => self.unmatched(verdict, Some(Grant::Trace)),
        }
    }

    /// The verdict on something that is not going to be done.
    pub fn check(&self, check: &Check, facts: &dyn Facts) -> Checked {
        match check {
            Check::Shell { text, folder } => Judge::text(self, facts, text, folder),
            Check::File { path, write, folder } => {
                let access = if *write { Access::Write } else { Access::Read };
                self.path(&crate::paths::attach(folder, path), access, facts)
            }
            Check::Network { url } => self.url(url, facts),
        }
        .into()
    }
}
