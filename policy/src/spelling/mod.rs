//! Patterns as people type them. `{a, b}`, a trailing space or two hosts in one string are valid globs that match
//! nothing, so each such entry gets its meant spelling added beside it. What is written keeps its meaning too.
//!
//! A restriction gets every plausible reading. A grant gets only those that cannot be another name.

mod flaws;
mod text;

use toml::Spanned;
use warden_protocol::{Context, Decision};

use self::text::{items, tidy_braces, visible, with_braces};
use crate::command::{self, Role};
use crate::format::{Command, Document, Text};
use crate::glob;
use crate::paths::PathPattern;
use crate::sockets::is_socket;

/// A list's entry without its `!`, and what a match of it leads to.
fn role_of(entry: &str, list: Role) -> (&str, Role) {
    match (entry.trim_start().strip_prefix('!'), list) {
        (None, _) => (entry, list),
        (Some(exception), Role::Restricts) => (exception, Role::Permits),
        (Some(exception), Role::Permits) => (exception, Role::Restricts),
    }
}

/// Adds what `meant` makes of each entry, at the same place in the file.
fn extend(list: &mut Vec<Text>, role: Role, meant: impl Fn(&Text, &str, Role) -> Vec<String>) {
    let mut added = Vec::new();
    for entry in list.iter() {
        let (written, own_role) = role_of(entry.get_ref(), role);
        let mark = if own_role == role { "" } else { "!" };
        for spelling in meant(entry, written, own_role)
            .into_iter()
            .filter(|spelling| spelling != written)
        {
            added.push(Spanned::new(entry.span(), format!("{mark}{spelling}")));
        }
    }
    list.extend(added);
}

/// Without blanks around its slashes, and without steps that lead nowhere.
fn tidy_steps(path: &str) -> String {
    let (root, rest) = path.split_once('/').unwrap_or((path, ""));
    let mut steps = vec![root.trim()];
    for step in rest.split('/').map(str::trim) {
        match step {
            "" | "." => {}
            ".." if steps.len() > 1 && steps.last() != Some(&"..") => _ = steps.pop(),
            _ => steps.push(step),
        }
    }
    steps.join("/")
}

fn paths(written: &str, role: Role, context: &Context) -> Vec<String> {
    let mut meant = match role {
        Role::Restricts => {
            let begins_path =
                |rest: &str| rest.starts_with(['/', '~', '$']) || rest.starts_with("**/");
            let tidied = tidy_braces(&with_braces(&visible(written)));
            let several = items(&tidied, |separator, rest| {
                begins_path(rest) && (separator.contains(',') || !rest.starts_with('/'))
            });
            several.into_iter().map(tidy_steps).collect()
        }
        // "Always" writes the exact name of a file, which may really end in a blank.
        Role::Permits => vec![tidy_braces(written)],
    };
    let unchanged = written.strip_suffix('/').unwrap_or(written);
    meant.retain(|path| path != unchanged && PathPattern::expand(path, context).is_ok());
    meant
}

/// For hosts, tools and variables.
fn names(written: &str, role: Role) -> Vec<String> {
    match role {
        Role::Restricts => {
            let tidied = tidy_braces(&with_braces(&visible(written)));
            items(&tidied, |_, _| true)
                .into_iter()
                .map(String::from)
                .collect()
        }
        Role::Permits => vec![tidy_braces(written.trim())],
    }
}

fn hosts(written: &str, role: Role) -> Vec<String> {
    let mut meant = names(written, role);
    meant.retain(|host| host != written.trim() && crate::hosts::HostPattern::parse(host).is_ok());
    meant
}

/// `$NAME`, `${NAME}` and `NAME=` all mean `NAME`.
fn variable(name: String) -> String {
    let braced = name
        .strip_prefix("${")
        .and_then(|inner| inner.strip_suffix('}'));
    let name = braced.unwrap_or(name.trim_start_matches('$'));
    name.split('=').next().unwrap_or(name).into()
}

/// A word of a command pattern, with the dashes that a word processor has changed and the places that a shell fills in.
fn command_word(word: &str, context: &Context) -> String {
    if let Some(option) = word.strip_prefix(['–', '—', '−']) {
        let option = option.trim_start_matches('-');
        return format!(
            "{}{option}",
            if option.chars().count() > 2 {
                "--"
            } else {
                "-"
            }
        );
    }
    let (first, rest) = word.split_at(word.find('/').unwrap_or(word.len()));
    let place = match first {
        "~" | "$WORKDIR" | "$TMPDIR" if !rest.is_empty() => None,
        "~" | "$HOME" | "${HOME}" => Some(&context.home),
        "$WORKDIR" | "${WORKDIR}" => context.workspace.as_ref(),
        "$TMPDIR" | "${TMPDIR}" => Some(&context.tmpdir),
        _ => None,
    };
    match place.and_then(|folder| command::quoted(folder)) {
        Some(folder) => folder + rest,
        None if word.contains('|') && !word.contains(['{', '(']) => {
            format!("{{{}}}", word.replace('|', ","))
        }
        None => with_braces(word),
    }
}

fn commands(written: &str, context: &Context) -> Vec<String> {
    // Quoted words are meant as they stand.
    if written.contains(['\'', '"', '\\']) {
        return Vec::new();
    }
    let plain = visible(written)
        .replace(['“', '”'], "\"")
        .replace(['‘', '’'], "'");
    let mut meant = Vec::new();
    for one in plain.split(", ") {
        let mut words: Vec<String> = one
            .split_whitespace()
            .map(|word| command_word(word, context))
            .collect();
        if let Some(program) = words.first_mut().filter(|program| !program.contains('/')) {
            *program = program.to_lowercase();
        }
        if !words.iter().eq(written.split_whitespace()) {
            meant.push(words.join(" "));
        }
    }
    meant.retain(|pattern| command::validate_patterns([pattern]).is_ok());
    meant
}

fn extend_rule(rule: &mut Command, context: &Context) {
    let role = if rule.verdict == Decision::Allow {
        Role::Permits
    } else {
        Role::Restricts
    };
    let folders: Vec<_> = rule
        .folders
        .iter()
        .flat_map(|folder| paths(folder, role, context))
        .collect();
    rule.folders.0.extend(folders);
    if role == Role::Restricts {
        let patterns: Vec<_> = rule
            .patterns
            .iter()
            .flat_map(|pattern| commands(pattern, context))
            .collect();
        rule.patterns.0.extend(patterns);
    }
}

impl Document {
    /// Each list of paths, with what a match in it leads to.
    fn path_lists(&mut self) -> [(&mut Vec<Text>, Role); 12] {
        let files = &mut self.files;
        [
            (&mut files.deny, Role::Restricts),
            (&mut files.ask, Role::Restricts),
            (&mut files.masked, Role::Restricts),
            (&mut files.secret, Role::Restricts),
            (&mut files.keep, Role::Restricts),
            (&mut files.mute, Role::Restricts),
            (&mut files.read, Role::Permits),
            (&mut files.write, Role::Permits),
            (&mut files.scratch, Role::Permits),
            (&mut files.settings, Role::Permits),
            (&mut files.unsaved, Role::Permits),
            (&mut self.network.sockets, Role::Permits),
        ]
    }

    pub(crate) fn add_meant_spellings(&mut self, context: &Context) {
        for (list, role) in self.path_lists() {
            extend(list, role, |_, written, role| paths(written, role, context));
        }
        let network = &mut self.network;
        for (list, role) in [
            (&mut network.deny, Role::Restricts),
            (&mut network.mute, Role::Restricts),
            (&mut network.tcp, Role::Permits),
        ] {
            extend(list, role, |entry, written, role| {
                if is_socket(&entry) {
                    paths(written, role, context)
                } else {
                    hosts(written, role)
                }
            });
        }
        for rule in &mut network.http {
            let rule = rule.get_mut();
            rule.host = tidy_braces(&visible(&rule.host));
            extend(
                &mut rule.deny,
                Role::Restricts,
                |_, written, role| match role {
                    Role::Restricts => vec![with_braces(&visible(written))],
                    Role::Permits => Vec::new(),
                },
            );
        }
        for rule in &mut self.credential {
            rule.get_mut().host = tidy_braces(&rule.get_ref().host);
        }
        for list in [&mut self.tools.ask, &mut self.tools.deny] {
            extend(list, Role::Restricts, |_, written, role| {
                names(written, role)
            });
        }
        extend(&mut self.tools.allow, Role::Permits, |_, written, role| {
            names(written, role)
        });
        let variables = |_: &Text, written: &str, role| {
            names(written, role).into_iter().map(variable).collect()
        };
        extend(&mut self.environment.withhold, Role::Restricts, variables);
        extend(&mut self.environment.pass, Role::Permits, variables);
        for rule in &mut self.command {
            extend_rule(rule.get_mut(), context);
        }
    }
}

/// Whether a pattern for a tool or a variable matches `name`. A restriction matches in any letter case.
pub(crate) fn fits_name(pattern: &str, name: &str, role: Role) -> bool {
    let fits = |pattern: &str, name: &str| glob::matches_word(pattern.as_bytes(), name.as_bytes());
    fits(pattern, name)
        || (role == Role::Restricts && fits(&pattern.to_lowercase(), &name.to_lowercase()))
}
