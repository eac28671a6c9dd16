//! The `[[command]]`, `[[program]]` and `[[effect]]` tables of all layers, checked and indexed.

use std::sync::OnceLock;

use warden_protocol::{Decision, Layer};

use super::arguments::Syntaxes;
use super::pattern::{self, Index, Role};
use super::selector::Selector;
use crate::format::{Command, Document, Effect, Error, Program};
use crate::glob;
use crate::lists::Reading;
use crate::origin::Origin;
use crate::paths::PathPattern;
use crate::regex::Regex;

pub(super) struct Rule {
    pub written: Command,
    pub origin: Origin,
    pub folders: Vec<PathPattern>,
    pub regex: OnceLock<Option<Regex>>,
    pub text: OnceLock<Option<Regex>>,
}

#[derive(Default)]
pub struct CommandRules {
    pub(super) syntaxes: Syntaxes,
    pub(super) rules: Vec<Rule>,
    pub(super) index: Index,
    pub(super) effects: Vec<Effect>,
    pub(super) effect_index: Index,
    pub(super) error: Option<Error>,
}

/// Why this is shell text or another tool's rule, which no command would match.
fn foreign_form(written: &str) -> Option<&'static str> {
    // A quoted word is an argument, whatever it says.
    let bare = written.split(['\'', '"']).next().unwrap_or_default();
    let first = bare.split_whitespace().next()?;
    match () {
        _ if first.starts_with("Bash(") || first.ends_with(":*") => {
            Some("write a program and its arguments, as in `make **`")
        }
        _ if first.split_once('=').is_some_and(|(name, _)| {
            name.bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        }) =>
        {
            Some("a pattern begins with the program, and cannot name a variable")
        }
        _ if bare
            .split_whitespace()
            .any(|word| ["|", "||", "&&"].contains(&word)) =>
        {
            Some("a pattern is one command, and each of a pipe or a list is judged by itself")
        }
        _ => None,
    }
}

pub fn validate_patterns<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    for written in patterns {
        let valid = pattern::words(written)
            .and_then(|words| words.iter().try_for_each(|word| glob::validate(word)));
        let valid = foreign_form(written).map_or(valid, |cause| Err(cause.into()));
        valid.map_err(|cause| format!("in `{written}`: {cause}"))?;
    }
    Ok(())
}

fn validate_rule(rule: &Command) -> Result<(), String> {
    validate_patterns(
        rule.patterns
            .iter()
            .chain(&*rule.unless)
            .chain(&*rule.unless_parent),
    )?;
    for regex in rule.regex.iter().chain(&rule.text) {
        Regex::new(regex)
            .map_err(|error| format!("the regular expression `{regex}` is wrong: {error}"))?;
    }
    match rule.patterns.is_empty() && rule.regex.is_none() {
        true => Err("a [[command]] needs `match` or `regex`".into()),
        false => Ok(()),
    }
}

fn validate_effect(effect: &Effect) -> Result<(), String> {
    let Effect {
        reads,
        writes,
        deletes,
        walks,
        runs,
        becomes,
        shell,
        shell_file,
        code,
        code_file,
        fetches,
        downloads,
        dialect,
        sql,
        sql_file,
        sql_variable,
        database,
        ..
    } = effect;
    validate_patterns(effect.patterns.iter().chain(&*effect.unless))?;
    let about_sql = [sql, sql_file, sql_variable, database];
    if dialect.is_none() && about_sql.iter().any(|list| !list.is_empty()) {
        return Err("an [[effect]] with SQL needs a `dialect`".into());
    }
    let lists = [
        reads, writes, deletes, walks, runs, becomes, shell, shell_file, code, code_file, fetches,
        downloads, sql, sql_file, database,
    ];
    match lists
        .into_iter()
        .flat_map(|list| list.iter())
        .find(|selector| Selector::parse(selector).is_none())
    {
        Some(selector) => Err(format!(
            "`{selector}` is not a selector, such as \"1\", \"2..\", \"last\" or \"-o\""
        )),
        None => Ok(()),
    }
}

impl CommandRules {
    /// Rules that did not compile. They deny every command.
    pub fn broken(error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        document: &Document,
        reading: &Reading<'_>,
        may_allow: bool,
    ) -> Result<(), Error> {
        let Reading { source, origin, .. } = *reading;
        // The built-in files are checked by a test, not at every start.
        let checked = origin.layer > Layer::Builtin || cfg!(debug_assertions);
        for program in &document.program {
            let fail = |cause: String| Error::at(source, program.span().start, cause);
            if origin.layer > Layer::Builtin {
                self.validate_program(program.get_ref()).map_err(fail)?;
            }
            if source.trusted {
                self.syntaxes.add(program.get_ref());
            }
        }
        for effect in &document.effect {
            let fail = |cause: String| Error::at(source, effect.span().start, cause);
            if checked {
                validate_effect(effect.get_ref()).map_err(fail)?;
            }
            for written in effect.get_ref().patterns.iter().filter(|_| source.trusted) {
                self.effect_index
                    .add(self.effects.len(), Role::Restricts, written, &self.syntaxes)
                    .map_err(fail)?;
            }
            self.effects.push(effect.get_ref().clone());
        }
        for rule in &document.command {
            let (origin, written) = (origin.at(rule), rule.get_ref());
            let fail = |cause: String| Error::at(source, origin.offset, cause);
            if checked {
                validate_rule(written).map_err(fail)?;
            }
            let role = if written.verdict == Decision::Allow {
                Role::Permits
            } else {
                Role::Restricts
            };
            let mut folders = Vec::new();
            for folder in written.folders.iter() {
                folders.extend(reading.patterns(folder, origin.offset, role == Role::Permits)?);
            }
            let any = written.patterns.is_empty().then_some("**");
            for pattern in written
                .patterns
                .iter()
                .map(String::as_str)
                .chain(any)
                .filter(|_| may_allow || role == Role::Restricts)
            {
                let mut spellings = vec![pattern.to_owned()];
                if origin.layer > Layer::Builtin {
                    for context in reading.contexts(role == Role::Permits) {
                        spellings.extend(pattern::with_places(pattern, context));
                    }
                }
                spellings.dedup();
                for pattern in &spellings {
                    self.index
                        .add(self.rules.len(), role, pattern, &self.syntaxes)
                        .map_err(fail)?;
                }
            }
            self.rules.push(Rule {
                written: written.clone(),
                origin,
                folders,
                regex: OnceLock::new(),
                text: OnceLock::new(),
            });
        }
        Ok(())
    }

    /// Describing a program anew could make an earlier layer's rules miss it.
    fn validate_program(&self, program: &Program) -> Result<(), String> {
        let only_aliases = Program {
            name: program.name.clone(),
            aliases: program.aliases.clone(),
            ..Program::default()
        } == *program;
        let names = program
            .name
            .iter()
            .filter(|_| !only_aliases)
            .filter_map(|name| name.split(' ').next());
        for name in names.chain(program.aliases.iter().map(String::as_str)) {
            if glob::first_wildcard(name.as_bytes()).is_some() || self.knows(name.as_bytes()) {
                return Err(format!(
                    "`{name}` cannot be described here: it is a glob, or an earlier file has rules for it"
                ));
            }
        }
        Ok(())
    }

    /// Whether any rule or description names this program.
    pub fn knows(&self, name: &[u8]) -> bool {
        self.syntaxes.describes(name) || self.index.names(name) || self.effect_index.names(name)
    }
}
