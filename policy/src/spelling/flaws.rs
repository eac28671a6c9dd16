//! Restrictions that match nothing, and whose meaning cannot be told. Nothing runs under a policy that has one.

use warden_protocol::{Context, Decision};

use super::role_of;
use crate::command::Role;
use crate::format::{Document, Error, Text};
use crate::sockets::is_socket;
use crate::{Policy, glob, paths};

/// Why the `${NAME}` that a path begins with stands for no folder.
fn unusable_variable(path: &str, context: &Context) -> Option<String> {
    let (name, _) = path.trim_start().strip_prefix("${")?.split_once('}')?;
    if name.contains(":-") || ["WORKDIR", "HOME", "TMPDIR"].contains(&name) {
        return None;
    }
    let problem = match context.variables.get(name) {
        Some(value) if !paths::folders_in(value, context).is_empty() => return None,
        Some(value) if !value.is_empty() => "is not an absolute path",
        _ => "is not set",
    };
    Some(format!(
        "${{{name}}} {problem}, so `{path}` would match nothing; set it, give it a default as in ${{{name}:-~/folder}}, \
         or write ${{{name}:-}} if the rule may be left out"
    ))
}

/// The forms of a shell's globs that warden's lack.
fn foreign_glob(pattern: &str) -> Option<String> {
    let is_range = |after_brace: &str| {
        let ends = after_brace
            .split_once('}')
            .and_then(|(inside, _)| inside.split_once(".."));
        ends.is_some_and(|(from, to)| {
            [from, to]
                .iter()
                .all(|end| !end.is_empty() && end.chars().all(char::is_alphanumeric))
        })
    };
    let pattern_without_escapes = pattern.replace(r"\{", "").replace(r"\[", "");
    if pattern_without_escapes.contains("[[:") {
        Some(format!(
            "`{pattern}` has a named class, which matches nothing here; write a range such as [0-9]"
        ))
    } else if pattern_without_escapes.split('{').skip(1).any(is_range) {
        Some(format!(
            "`{pattern}` has a sequence, which matches nothing here; write {{1,2,3}} or [1-3]"
        ))
    } else {
        None
    }
}

fn in_path(path: &str, context: &Context) -> Option<String> {
    unusable_variable(path, context).or_else(|| foreign_glob(path))
}

fn in_name(name: &str) -> Option<String> {
    if let Err(cause) = glob::validate(name.trim().as_bytes()) {
        return Some(format!("`{name}` would match nothing: {cause}"));
    }
    foreign_glob(name)
}

fn in_host(host: &str) -> Option<String> {
    if host.contains(['@', '^', '$', '+']) {
        return Some(format!(
            "`{host}` would match no host; write a name, with `*` for any part of it"
        ));
    }
    // The brackets of an IPv6 address are no glob.
    in_name(&host.replace(['[', ']'], ""))
}

fn in_tool(tool: &str) -> Option<String> {
    if tool.contains('(') && !tool.contains('|') {
        return Some(format!(
            "`{tool}` would match no tool; name the tool alone, or write a [[command]] rule"
        ));
    }
    in_name(tool)
}

/// The first flaw among the entries that restrict, with its offset.
fn in_list(
    list: &[Text],
    role: Role,
    find: impl Fn(&Text, &str) -> Option<String>,
) -> Option<(usize, String)> {
    list.iter()
        .find_map(|entry| match role_of(entry.get_ref(), role) {
            (written, Role::Restricts) => Some((entry.span().start, find(entry, written)?)),
            (_, Role::Permits) => None,
        })
}

impl Document {
    fn flaw(&self, context: &Context) -> Option<(usize, String)> {
        let Self {
            files,
            network,
            tools,
            environment,
            ..
        } = self;
        let path = |_: &Text, written: &str| in_path(written, context);
        let place = |entry: &Text, written: &str| {
            if is_socket(&entry) {
                in_path(written, context)
            } else {
                in_host(written)
            }
        };
        let mut found = Vec::new();
        for list in [
            &files.deny,
            &files.ask,
            &files.masked,
            &files.secret,
            &files.keep,
        ] {
            found.extend(in_list(list, Role::Restricts, path));
        }
        for list in [
            &files.read,
            &files.write,
            &files.scratch,
            &files.settings,
            &files.unsaved,
            &network.sockets,
        ] {
            found.extend(in_list(list, Role::Permits, path));
        }
        found.extend(in_list(&network.deny, Role::Restricts, place));
        found.extend(in_list(&network.tcp, Role::Permits, place));
        found.extend(in_list(&tools.deny, Role::Restricts, |_, written| {
            in_tool(written)
        }));
        found.extend(in_list(
            &environment.withhold,
            Role::Restricts,
            |_, written| in_name(written),
        ));
        for rule in network
            .http
            .iter()
            .filter(|rule| !rule.get_ref().deny.is_empty())
        {
            found.extend(in_host(&rule.get_ref().host).map(|cause| (rule.span().start, cause)));
            found.extend(in_list(
                &rule.get_ref().deny,
                Role::Restricts,
                |_, written| foreign_glob(written),
            ));
        }
        for rule in self
            .command
            .iter()
            .filter(|rule| rule.get_ref().verdict != Decision::Allow)
        {
            let folders = rule
                .get_ref()
                .folders
                .iter()
                .filter_map(|folder| in_path(folder, context));
            let programs = rule
                .get_ref()
                .patterns
                .iter()
                .filter_map(|pattern| unusable_variable(pattern, context));
            found.extend(
                folders
                    .chain(programs)
                    .map(|cause| (rule.span().start, cause)),
            );
        }
        found.into_iter().min()
    }
}

impl Policy {
    /// Fails if a restriction that a person wrote would silently match nothing here. That depends on the caller's
    /// variables, so it is no part of compiling: the service, and whatever only shows a policy, go on.
    pub fn ensure_no_flaw(&self) -> Result<(), Error> {
        for (source, document) in &self.sources {
            if let Some((offset, cause)) = document
                .as_ref()
                .and_then(|document| document.flaw(&self.context))
            {
                return Err(Error::at(source, offset, cause));
            }
        }
        Ok(())
    }
}
