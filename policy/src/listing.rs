//! A policy as a flat list of rules: for showing, for linting, and for comparing two versions of a file.

use crate::format::Unmask;
use serde::Serialize;
use toml::Spanned;
use warden_protocol::{ApproverList, Decision, Layer, Resource, Source, text};

use crate::format::{Command, Credential, Document, Learn, Limits, Mode, Text, line_at};
use crate::lists::split;
use crate::{Exception, Facts, Policy, paths};

/// One rule of one file.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub layer: Layer,
    pub file: String,
    pub line: usize,
    /// Such as `files.read` or `command.ask`.
    pub key: String,
    pub value: String,
    /// Whether it can allow something that would otherwise ask or be denied.
    pub widens: bool,
    /// False while it waits for trust.
    pub active: bool,
}

impl Listed {
    /// Whether both say the same, wherever they are written.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.key == other.key && self.value == other.value
    }
}

pub(crate) fn describe(rule: &Command) -> String {
    let conditions: Vec<_> = rule
        .when
        .iter()
        .filter_map(|when| toml::Value::try_from(when).ok())
        .collect();
    let conditions: Vec<String> = conditions
        .iter()
        .filter_map(|when| when.as_str().map(Into::into))
        .collect();
    let clauses = [
        ("", rule.patterns.join(" | ")),
        ("regex ", rule.regex.clone().unwrap_or_default()),
        ("with text ", rule.text.clone().unwrap_or_default()),
        ("when ", conditions.join(", ")),
        ("in ", rule.folders.join(" | ")),
        ("unless ", rule.unless.join(" | ")),
        ("unless started by ", rule.unless_parent.join(" | ")),
        (
            "",
            if let ApproverList::OfRule(names) = rule.approver_list() {
                format!("locked, approved by {names}")
            } else if rule.locked {
                "locked".into()
            } else {
                String::new()
            },
        ),
    ];
    let present = clauses.into_iter().filter(|(_, value)| !value.is_empty());
    present
        .map(|(label, value)| format!("{label}{value}"))
        .collect::<Vec<_>>()
        .join("; ")
}

/// Each entry of a list that restricts, with the exceptions after it. They are part of it, so a new one changes the rule.
fn restrictions(list: &[Text]) -> Vec<(&Text, String)> {
    let (exceptions, entries) = split(list);
    let but: String = exceptions.iter().map(|text| format!(" {text}")).collect();
    entries
        .into_iter()
        .map(|text| (text, format!("{text}{but}")))
        .collect()
}

fn as_written(text: &Text) -> (&Text, String) {
    (text, text.to_string())
}

/// The rules of one file, in the order written.
pub fn list(source: &Source, document: &Document) -> Vec<Listed> {
    let mut rules: Vec<(usize, String, String, bool)> = Vec::new();
    let mut add = |offset: usize, key: &str, value: String, widens: bool| {
        rules.push((offset, key.into(), value, widens))
    };
    let Document { files, network, .. } = document;
    let lists: [(&str, &Vec<Text>, bool); 26] = [
        ("include", &document.include, true),
        ("files.read", &files.read, true),
        ("files.write", &files.write, true),
        ("files.scratch", &files.scratch, true),
        ("files.settings", &files.settings, true),
        ("files.ask", &files.ask, false),
        ("files.masked", &files.masked, false),
        ("files.secret", &files.secret, false),
        ("files.keep", &files.keep, false),
        ("files.mute", &files.mute, false),
        ("files.unsaved", &files.unsaved, true),
        ("files.packages", &files.packages, false),
        ("files.deny", &files.deny, false),
        ("files.sign_in", &files.sign_in, true),
        ("files.autoload", &files.autoload, false),
        ("files.shared", &files.shared, true),
        ("tools.allow", &document.tools.allow, true),
        ("tools.ask", &document.tools.ask, false),
        ("tools.deny", &document.tools.deny, false),
        ("environment.pass", &document.environment.pass, true),
        (
            "environment.withhold",
            &document.environment.withhold,
            false,
        ),
        ("containers.allow", &document.containers.allow, true),
        ("network.deny", &network.deny, false),
        ("network.mute", &network.mute, false),
        ("network.tcp", &network.tcp, true),
        ("network.sockets", &network.sockets, true),
    ];
    for (key, list, widens) in lists {
        let entries = if widens {
            list.iter().map(as_written).collect()
        } else {
            restrictions(list)
        };
        entries
            .into_iter()
            .for_each(|(text, value)| add(text.span().start, key, value, widens));
    }
    if let Some(mode) = document
        .mode
        .as_ref()
        .filter(|mode| *mode.get_ref() == Mode::Allowlist)
    {
        add(mode.span().start, "mode", "allowlist".into(), false);
    }
    if let Some(locked) = &document.locked {
        add(
            locked.span().start,
            "locked",
            locked.get_ref().to_string(),
            false,
        );
    }
    for rule in &document.command {
        let verdict = rule.get_ref().verdict;
        add(
            rule.span().start,
            &format!("command.{}", verdict.name()),
            describe(rule.get_ref()),
            verdict == Decision::Allow,
        );
    }
    for file in document
        .content
        .iter()
        .flat_map(|rule| &rule.get_ref().files)
    {
        add(file.span().start, "content", file.to_string(), false);
    }
    for program in &document.program {
        add(
            program.span().start,
            "program",
            program.get_ref().name.join(" | "),
            true,
        );
    }
    for effect in &document.effect {
        add(
            effect.span().start,
            "effect",
            effect.get_ref().patterns.join(" | "),
            true,
        );
    }
    for http in &network.http {
        let requests = http
            .get_ref()
            .requests
            .as_ref()
            .map(|list| list.iter().map(Spanned::to_string).collect::<Vec<_>>());
        let requests = requests.map_or("* /**".into(), |requests| requests.join(", "));
        add(
            http.span().start,
            "network.http",
            format!("{}: {requests}", http.get_ref().host),
            true,
        );
        let (excepted, _) = split(http.get_ref().requests.iter().flatten());
        for (text, value) in restrictions(&http.get_ref().deny)
            .into_iter()
            .chain(excepted.into_iter().map(as_written))
        {
            add(
                text.span().start,
                "network.http.deny",
                format!("{}: {value}", http.get_ref().host),
                false,
            );
        }
    }
    for credential in &document.credential {
        let Credential {
            host,
            header,
            env,
            file,
            systemd,
            ..
        } = credential.get_ref();
        let source = file
            .iter()
            .chain(systemd)
            .chain(env)
            .next()
            .map_or("", String::as_str);
        add(
            credential.span().start,
            "credential",
            format!("{source} goes to {host} as {header}"),
            true,
        );
    }
    for rule in &document.unmask {
        let Unmask {
            file,
            program,
            key,
            host,
        } = rule.get_ref();
        let part = key
            .as_ref()
            .map(|key| format!("{key} in "))
            .unwrap_or_default();
        let recipient = program.iter().chain(host).next().map_or("", String::as_str);
        add(
            rule.span().start,
            "unmask",
            format!("{part}{file} goes to {recipient}"),
            true,
        );
    }
    if let Some(setting) = &document.git.push_run_branches {
        add(
            setting.span().start,
            "git.push_run_branches",
            setting.get_ref().to_string(),
            *setting.get_ref(),
        );
    }
    if let Some(trace) = &document.process.trace {
        add(
            trace.span().start,
            "process.trace",
            trace.get_ref().name().into(),
            *trace.get_ref() == Decision::Allow,
        );
    }
    if let Some(timeout) = document.approval.timeout {
        let (offset, value) = (
            source.text.rfind("timeout").unwrap_or(0),
            humantime::format_duration(timeout).to_string(),
        );
        add(
            offset,
            "approval.timeout",
            value,
            timeout > crate::policy::DEFAULT_TIMEOUT,
        );
    }
    for (resource, amount) in document.resources.entries() {
        let key = match resource {
            Resource::Time => "resources.time",
            Resource::Memory => "resources.memory",
            Resource::Processes => "resources.processes",
            Resource::Disk => "resources.disk",
            Resource::Requests => "resources.requests",
        };
        add(amount.span().start, key, amount.get_ref().to_string(), true);
    }
    if let Some(size) = document.journal.max_size {
        add(
            source.text.rfind("max_size").unwrap_or(0),
            "journal.max_size",
            format!("{size} bytes"),
            false,
        );
    }
    if let Some(undo) = &document.undo {
        let size = undo
            .get_ref()
            .max_size
            .map(|size| ("undo.max_size", format!("{size} bytes")));
        let age = undo
            .get_ref()
            .max_age
            .map(|age| ("undo.max_age", humantime::format_duration(age).to_string()));
        size.into_iter()
            .chain(age)
            .for_each(|(key, value)| add(undo.span().start, key, value, true));
    }
    if let Some(approvers) = &document.approval.approvers {
        let names: Vec<_> = approvers
            .get_ref()
            .iter()
            .map(ToString::to_string)
            .collect();
        add(
            approvers.span().start,
            "approval.approvers",
            names.join(", "),
            false,
        );
    }
    if let Some(learn) = &document.learn {
        let Learn {
            allowed,
            keep_denials,
        } = *learn.get_ref();
        add(
            learn.span().start,
            "learn",
            format!(
                "allowed {}, keep_denials {keep_denials}",
                allowed != Some(false)
            ),
            false,
        );
    }
    if let Some(limits) = &document.limits {
        let Limits {
            runs,
            connections,
            cards,
            journal,
        } = limits.get_ref();
        let counts = [
            ("runs", runs),
            ("connections", connections),
            ("cards", cards),
        ];
        let counts = counts
            .into_iter()
            .filter_map(|(name, count)| Some((name, (*count)?.to_string())));
        for (name, value) in
            counts.chain(journal.map(|size| ("journal", format!("{size} bytes a day"))))
        {
            add(limits.span().start, &format!("limits.{name}"), value, false);
        }
    }
    rules.sort();
    let (mut line, mut counted) = (1, 0);
    let listed = |(offset, key, value, widens): (usize, String, String, bool)| {
        line += source.text.as_bytes()[counted..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        counted = offset;
        let (file, value, active) = (
            source.name.clone(),
            text::visible(value),
            source.trusted || !widens,
        );
        Listed {
            layer: source.layer,
            file,
            line,
            key,
            value,
            widens,
            active,
        }
    };
    rules.into_iter().map(listed).collect()
}

/// These are code, so their place in the list stands in for a line.
fn listed_exception(exception: Exception) -> Listed {
    Listed {
        layer: Layer::Builtin,
        file: "builtin/exceptions".into(),
        line: exception as usize + 1,
        key: "files.exception".into(),
        value: format!("{}: {}", exception.name(), exception.description()),
        widens: true,
        active: true,
    }
}

impl Policy {
    /// Every rule of every layer.
    pub fn listing(&self) -> Vec<Listed> {
        let documents = self
            .sources
            .iter()
            .enumerate()
            .filter_map(|(index, (source, _))| Some((source, self.document(index).ok()?)));
        let rules = documents.flat_map(|(source, document)| list(source, document));
        // A fragment's commands count only in an allowlist that includes it.
        let rules = rules.filter(|rule| {
            rule.layer > Layer::Builtin || rule.key != "command.allow" || self.allowlist.is_some()
        });
        Exception::ALL
            .into_iter()
            .map(listed_exception)
            .chain(rules)
            .collect()
    }

    /// Rules that are valid and unlikely to do what their author meant, each as `file:line: problem`.
    pub fn warnings(&self, facts: &dyn Facts) -> Vec<String> {
        let mut warnings = Vec::new();
        for (source, document) in self
            .sources
            .iter()
            .filter_map(|(source, document)| Some((source, document.as_ref()?)))
        {
            for rule in &document.command {
                // Claude Code's form. After `npm run` and its like, it is more likely a script's name.
                let starts = rule
                    .get_ref()
                    .patterns
                    .iter()
                    .filter_map(|pattern| pattern.strip_suffix(":*"));
                for start in starts.filter(|start| start.split_whitespace().count() == 2) {
                    let line = line_at(source, rule.span().start);
                    warnings.push(format!(
                        "{}:{line}: this matches only a last word with a colon; for any further arguments, write `{start} **`",
                        source.name
                    ));
                }
            }
            for rule in document
                .command
                .iter()
                .filter(|rule| rule.get_ref().verdict == Decision::Allow)
            {
                if rule
                    .get_ref()
                    .regex
                    .as_ref()
                    .is_some_and(|regex| !regex.starts_with('^'))
                {
                    let line = line_at(source, rule.span().start);
                    warnings.push(format!(
                        "{}:{line}: with no ^, this regex allows any command that mentions it",
                        source.name
                    ));
                }
            }
        }
        for (lists, access) in [
            (&self.files.read, crate::Access::Read),
            (&self.files.write, crate::Access::Write),
        ] {
            for grant in lists
                .entries()
                .filter(|grant| grant.origin.layer > Layer::Builtin)
            {
                let (base, place) = (&grant.pattern.base, self.cite(grant.origin));
                let verdict = self.path(base, access, facts);
                if verdict.decision == Decision::Deny && verdict.layer().is_some() {
                    warnings.push(format!(
                        "{place}: this grant has no effect: {} ({})",
                        verdict.reason, verdict.rule
                    ));
                } else if grant.pattern.rest.is_none() && paths::is_within(&self.context.home, base)
                {
                    warnings.push(format!("{place}: this grants the whole home folder"));
                }
            }
        }
        warnings.dedup();
        warnings
    }
}

impl Policy {
    /// Where the system policy is locked, as `file:line`.
    pub fn lock(&self) -> Option<String> {
        self.lock.map(|origin| self.cite(origin).to_string())
    }

    /// A warning for each rule that the lock leaves without effect.
    pub fn ignored_grants(&self) -> Vec<String> {
        if !self.locked {
            return Vec::new();
        }
        let ignored = self
            .listing()
            .into_iter()
            .filter(|rule| rule.widens && rule.layer > Layer::System);
        let mut warnings: Vec<_> = ignored
            .map(|rule| {
                format!(
                    "{}:{}: this grant has no effect, since the system policy is locked",
                    rule.file, rule.line
                )
            })
            .collect();
        warnings.dedup();
        warnings
    }
}
