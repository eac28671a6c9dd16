//! Merges the layers into one policy.

use crate::masking::UnmaskRule;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use toml::Spanned;
use warden_protocol::{Context, Decision, Layer, Source, Way};

use crate::case::{Caseless, fold};
use crate::content::ContentRule;
use crate::files::FileRules;
use crate::format::{Approver, Document, Error, Mode};
use crate::hosts::{HostPattern, HostRules};
use crate::lists::Reading;
use crate::origin::Origin;
use crate::policy::{DEFAULT_TIMEOUT, included};
use crate::resources::{self, Resources};
use crate::sockets::SocketRules;
use crate::{Facts, FileKind, Policy, UndoLimits, builtin, lock, paths};

/// How many of the folders that written restrictions name are tested for ignoring letter case.
const MAX_PROBES: usize = 64;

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
            unmasks: Vec::new(),
            pushes_run_branches: None,
            hosts: HostRules::default(),
            sockets: SocketRules::default(),
            allowlist: None,
            locked,
            lock: None,
            renewal_hosts: Vec::new(),
            trace: None,
            learning_ban: None,
            keeps_denials: false,
            timeout: DEFAULT_TIMEOUT,
            undo: UndoLimits::default(),
            resources: Resources::default(),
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
            policy.add_resources(source, document)?;
            let reading = Reading {
                source,
                origin,
                context: &policy.context,
                usual: policy.usual.as_ref(),
                facts,
            };
            policy.files.add(&document.files, &reading)?;
            let renews_at = document
                .harness
                .iter()
                .flat_map(|harness| &harness.get_ref().renews_at);
            let hosts: Vec<_> = renews_at
                .filter_map(|host| HostPattern::parse(host).ok())
                .collect();
            if policy.context.masks_files && source.trusted && !hosts.is_empty() {
                policy.renewal_hosts.extend(hosts);
                // In an isolated run the gate keeps the view's copy itself.
                if !policy.context.is_isolated {
                    policy
                        .files
                        .masked
                        .add(&document.files.sign_in, &reading, false)?;
                }
            }
            for rule in &document.content {
                policy
                    .contents
                    .push(ContentRule::new(rule, &reading, &mut policy.files.ask)?);
            }
            for rule in &document.unmask {
                let rule = UnmaskRule::new(rule, &reading)?;
                if source.trusted {
                    policy.unmasks.push(rule);
                }
            }
            policy.hosts.add(&document.network, &reading)?;
            policy.sockets.add(&document.network, &reading)?;
            crate::environment::validate(source, document)?;
            crate::containers::validate(source, document, &policy.context.home)?;
        }
        policy.files.drop_needless_masks(&policy.context);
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
        let with_approvers = || {
            document
                .command
                .iter()
                .filter(|rule| rule.get_ref().approvers.is_some())
        };
        if let Some(rule) = with_approvers().find(|rule| rule.get_ref().verdict != Decision::Ask) {
            return Err(Error::at(
                source,
                rule.span().start,
                "only a rule that asks can have approvers",
            ));
        }
        if let Some(list) = &document.journal.auditors
            && list
                .get_ref()
                .iter()
                .any(|auditor| matches!(auditor, Approver::Way(_)))
        {
            return Err(Error::at(
                source,
                list.span().start,
                "an auditor is written as group:NAME or user:NAME",
            ));
        }
        if origin.layer != Layer::System || source.zone.is_some() {
            if let Some(place) = with_approvers()
                .map(Spanned::span)
                .chain(document.journal.auditors.iter().map(Spanned::span))
                .next()
            {
                return Err(Error::at(
                    source,
                    place.start,
                    "only the system policy can give a rule approvers, or name auditors",
                ));
            }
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
        if let Some(setting) = &document.git.push_run_branches {
            if !setting.get_ref() {
                self.pushes_run_branches = None;
            } else if may_widen {
                self.pushes_run_branches = Some(origin.at(setting));
            }
        }
        if let Some(trace) = &document.process.trace {
            let before = self.trace.map_or(Decision::Ask, |(decision, _)| decision);
            if *trace.get_ref() >= before || (may_widen && before != Decision::Deny) {
                self.trace = Some((*trace.get_ref(), origin.at(trace)));
            }
        }
        Ok(())
    }

    fn add_resources(&mut self, source: &Source, document: &Document) -> Result<(), Error> {
        let is_system = source.layer == Layer::System;
        let mut is_locked = is_system && self.locked;
        if let Some(lock) = &document.resources.locked {
            if !is_system {
                return Err(Error::at(
                    source,
                    lock.span().start,
                    "only the system policy can lock ceilings",
                ));
            }
            is_locked |= lock.get_ref();
        }
        for (resource, written) in document.resources.entries() {
            let value = resources::parse(resource, &written.get_ref().to_string())
                .map_err(|cause| Error::at(source, written.span().start, cause))?;
            self.resources
                .add(resource, value, source.trusted, is_locked);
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

    /// Looks at the workspace, the home folder, and the places that a person's restrictions name.
    fn find_caseless_folders(&mut self, facts: &dyn Facts) {
        let restrictions = self.files.restrictions();
        let written = restrictions.into_iter().flat_map(|lists| lists.entries());
        let mut named = BTreeSet::new();
        for entry in written.filter(|entry| entry.origin.layer > Layer::Builtin) {
            if named.len() == MAX_PROBES {
                break;
            }
            let mut folders =
                paths::ancestors(&entry.pattern.base).take_while(|folder| *folder != b"/");
            named.extend(folders.find(|folder| facts.kind(folder) == Some(FileKind::Folder)));
        }
        named.extend(
            self.context
                .workspace
                .iter()
                .chain([&self.context.home])
                .map(|folder| folder.as_slice()),
        );
        let found: Vec<_> = named
            .into_iter()
            .filter(|folder| facts.ignores_case(folder))
            .map(fold)
            .collect();
        if found.is_empty() {
            return;
        }
        self.caseless = Caseless::new(found);
        let files = &mut self.files;
        for lists in [
            &mut files.deny,
            &mut files.ask,
            &mut files.masked,
            &mut files.secret,
            &mut files.keep,
        ] {
            lists.ignore_case_in(&self.caseless);
        }
    }
}
