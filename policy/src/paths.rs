//! Paths as bytes, and the patterns that rules name them with.

use bstr::{BString, ByteSlice};
use warden_protocol::Context;
use warden_protocol::NamedKind;

use crate::glob;

/// `path` as seen from `folder`, with `.` and `..` removed by their spelling alone.
pub fn join(folder: &[u8], path: &[u8]) -> BString {
    let whole = attach(folder, path);
    let is_tidy = !whole.ends_with(b"/")
        && !whole.ends_with(b".")
        && !whole.windows(2).any(|pair| pair == b"//" || pair == b"./");
    if is_tidy || !whole.starts_with(b"/") {
        return whole;
    }
    let mut parts: Vec<&[u8]> = Vec::new();
    for part in whole.split(|byte| *byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    [b"/", &parts.join(&b'/')[..]].concat().into()
}

/// `path` as seen from `folder`, unsimplified. A path that begins with unknown text stays as it is.
pub fn attach(folder: &[u8], path: &[u8]) -> BString {
    match path.first() {
        Some(b'/' | 0) => path.into(),
        _ => [folder.strip_suffix(b"/").unwrap_or(folder), b"/", path]
            .concat()
            .into(),
    }
}

/// `path` with a leading `~` read as `home`.
pub fn expand_home(home: &[u8], path: &[u8]) -> BString {
    relative(path, b"~").map_or_else(|| path.into(), |rest| attach(home, rest))
}

/// The last component.
pub fn name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/')
        .find(|part| !part.is_empty())
        .unwrap_or_default()
}

/// The path, its folder, that folder's folder, and so on up to `/`.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| {
        path.rfind_byte(b'/')
            .filter(|_| path.len() > 1)
            .map(|at| &path[..at.max(1)])
    })
}

/// Whether any step of the path begins with two dots.
pub fn may_climb(path: &[u8]) -> bool {
    path.windows(3).any(|bytes| bytes == b"/..")
}

/// The way from `folder` down to `path`: empty if they are the same, `None` if it is elsewhere.
pub fn relative<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    // Most rules are about other places, and this one byte shows it.
    if folder.len() > 1 && path.get(folder.len()).is_some_and(|byte| *byte != b'/') {
        return None;
    }
    match path.strip_prefix(folder)? {
        rest if rest.is_empty() || folder == b"/" => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    relative(path, folder).is_some()
}

pub fn is_beneath(path: &[u8], folder: &[u8]) -> bool {
    path != folder && is_within(path, folder)
}

/// The words that a policy has for places, each with its folder. One that may lie in another comes before it.
pub(crate) fn places(context: &Context) -> impl Iterator<Item = (&'static str, &BString)> {
    let workspace = context.workspace.iter().map(|top| ("$WORKDIR/", top));
    workspace.chain([("~/", &context.home), ("$TMPDIR/", &context.tmpdir)])
}

/// The word for the place that `path` lies in, if any, and the way from there.
pub(crate) fn by_place<'a>(path: &'a [u8], context: &Context) -> (&'static str, &'a [u8]) {
    places(context)
        .find_map(|(token, place)| Some((token, relative(path, place)?)))
        .unwrap_or(("", path))
}

/// A pattern that matches `path` alone.
pub(crate) fn escape(path: &[u8]) -> Vec<u8> {
    glob::escape(path).replace("$", "\\$")
}

/// The same, if a policy file can hold it.
pub fn exact(path: &[u8]) -> Option<String> {
    String::from_utf8(escape(path)).ok()
}

/// A pattern that matches `path` alone and works in another checkout, if a policy file can hold it.
pub fn portable(path: &[u8], context: &Context) -> Option<String> {
    let (token, rest) = by_place(path, context);
    Some(format!("{token}{}", exact(rest)?))
}

/// As [`portable`], for a rule in the user's policy, where `$WORKDIR` would stand for every project.
pub(crate) fn anchored(path: &[u8], context: &Context) -> Option<String> {
    match (by_place(path, context), relative(path, &context.home)) {
        (("$WORKDIR/", _), Some(rest)) => Some(format!("~/{}", exact(rest)?)),
        (("$WORKDIR/", _), None) => exact(path),
        _ => portable(path, context),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern {
    /// The folders before the first wildcard.
    pub base: BString,
    /// What must match from there. Without it, the base and all beneath it match.
    pub rest: Option<BString>,
    /// Whether it was written with no wildcard at all.
    pub literal: bool,
}

/// The folders that a variable lists. A `~` stays in its value where no shell has set it, as in a unit file.
pub(crate) fn folders_in(value: &[u8], context: &Context) -> Vec<BString> {
    let paths = value
        .split_str(":")
        .map(|path| expand_home(&context.home, path));
    paths.filter(|path| path.starts_with(b"/")).collect()
}

/// The folders that a pattern's first word stands for, and the rest of the pattern.
fn roots<'a>(written: &'a [u8], context: &Context) -> Result<(Vec<BString>, &'a [u8]), String> {
    if let Some((name, rest)) = written
        .strip_prefix(b"${")
        .and_then(|inner| inner.split_once_str("}"))
    {
        if [&b"WORKDIR"[..], b"HOME", b"TMPDIR"].contains(&name) {
            return Ok((roots(&[b"$", name].concat(), context)?.0, rest));
        }
        let (name, default) = name.split_once_str(":-").unwrap_or((name, b""));
        let value = context.variables.get(&*name.to_str_lossy());
        let mut found = value
            .map(|value| folders_in(value, context))
            .unwrap_or_default();
        if found.is_empty() && !default.is_empty() {
            let (folders, tail) = roots(default, context)?;
            found = folders
                .iter()
                .map(|folder| [folder, tail].concat().into())
                .collect();
        }
        return Ok((found, rest));
    }
    let (first, rest) = written.split_at(written.find_byte(b'/').unwrap_or(written.len()));
    let named = |is_plain: bool| {
        let wanted = context
            .named
            .iter()
            .filter(|named| (named.kind == NamedKind::Plain) == is_plain);
        wanted.map(|named| named.path.clone()).collect()
    };
    let folders = match first {
        b"" if !rest.is_empty() => vec![BString::default()],
        b"**" => return Ok((vec!["/".into()], written)),
        b"~" | b"$HOME" => vec![context.home.clone()],
        b"$WORKDIR" => context
            .workspace
            .iter()
            .chain(&context.worktrees)
            .cloned()
            .collect(),
        b"$STARTDIRS" => context
            .workspace
            .iter()
            .chain(&context.start_folders)
            .chain(&context.worktrees)
            .cloned()
            .collect(),
        b"$GITDIR" => context
            .git_folders
            .iter()
            .map(|(own, _)| own.clone())
            .collect(),
        b"$GITCOMMON" => context
            .git_folders
            .iter()
            .map(|(_, shared)| shared.clone())
            .collect(),
        b"$GITHOOKS" => context.git_hooks.clone(),
        b"$GITINCLUDES" => context.git_includes.clone(),
        b"$NAMEDFILES" => named(true),
        b"$NAMEDSETTINGS" => named(false),
        b"$RUNCACHES" => context.caches.clone(),
        b"$TMPDIR" => vec![context.tmpdir.clone()],
        [b'$', name @ ..] => {
            let name = name.as_bstr();
            return Err(format!(
                "${name} is unknown; use ~, $WORKDIR, $TMPDIR, or ${{{name}}} for a variable"
            ));
        }
        _ => {
            let path = written.strip_prefix(b"./").unwrap_or(written).as_bstr();
            return Err(format!(
                "a path must be absolute; write \"$WORKDIR/{path}\", or \"**/{path}\" for anywhere"
            ));
        }
    };
    Ok((folders, rest))
}

/// Refuses a glob without braces that would not match what its author meant.
fn validate_steps(glob: &[u8]) -> Result<(), String> {
    for step in glob
        .split_str("/")
        .filter(|step| step.find_byteset(b"$*").is_some())
        .map(ByteSlice::as_bstr)
    {
        let is_name = |name: &[u8]| {
            name.iter()
                .all(|byte| byte.is_ascii_uppercase() || *byte == b'_')
        };
        let is_variable = step
            .strip_prefix(b"$")
            .is_some_and(|name| !name.is_empty() && is_name(name));
        if is_variable || step.replace(r"\$", "").contains_str("${") {
            return Err(format!(
                r"a variable can only begin a path; if `{step}` is a name, put a \ before the $"
            ));
        }
        if step != "**" && step.replace(r"\*", "").contains_str("**") {
            return Err(format!(
                "`{step}` stays in one folder; `**` crosses folders only between slashes, as in `**/*.rs`"
            ));
        }
    }
    Ok(())
}

impl PathPattern {
    /// The patterns that `written` stands for here. There are none where its place does not exist.
    pub fn expand(written: &str, context: &Context) -> Result<Vec<Self>, String> {
        if written.starts_with('@') {
            return Ok(vec![Self {
                base: "@".into(),
                rest: Some(written.into()),
                literal: !written.contains('*'),
            }]);
        }
        let (folders, rest) = roots(written.as_bytes(), context)?;
        let mut patterns = Vec::new();
        for rest in glob::alternatives(rest) {
            glob::validate(&rest).and_then(|()| validate_steps(&rest))?;
            let literal = glob::first_wildcard(&rest).is_none();
            let rest = rest
                .strip_suffix(b"/**")
                .filter(|above| glob::first_wildcard(above).is_none())
                .unwrap_or(&rest);
            let cut = glob::first_wildcard(rest)
                .map(|at| rest[..at].rfind_byte(b'/').map_or(0, |slash| slash + 1));
            let (fixed, wild) = rest.split_at(cut.unwrap_or(rest.len()));
            let wild = wild.strip_suffix(b"/").unwrap_or(wild);
            patterns.extend(folders.iter().map(|folder| Self {
                base: join(b"/", &[folder, &glob::unescape(fixed)[..]].concat()),
                rest: cut.map(|_| wild.into()),
                literal,
            }));
        }
        Ok(patterns)
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        match (&self.rest, relative(path, &self.base)) {
            (Some(name), _) if self.base == "@" => glob::matches_word(name, path),
            (_, None) => false,
            (None, Some(_)) => true,

            (Some(rest), Some(way)) => {
                let folder = rest.strip_suffix(b"/**");
                (!way.is_empty() && glob::matches_path(rest, way))
                    || folder.is_some_and(|glob| glob::matches_path(glob, way))
            }
        }
    }

    /// Whether it matches the path or a folder above it.
    pub fn covers(&self, path: &[u8]) -> bool {
        match self.rest.is_some() && self.base != "@" {
            true => ancestors(path)
                .take_while(|folder| is_within(folder, &self.base))
                .any(|folder| self.matches(folder)),
            false => self.matches(path),
        }
    }

    /// The text that every path holds which it matches or covers.
    pub(crate) fn plain_texts(&self) -> Vec<&[u8]> {
        let wild = self
            .rest
            .iter()
            .filter(|_| self.base != "@")
            .flat_map(|rest| glob::literals(rest));
        [self.base.as_slice()].into_iter().chain(wild).collect()
    }

    /// Whether it names `folder` on the way to something beneath it. A leading `**` names nothing.
    pub fn passes_through(&self, folder: &[u8]) -> bool {
        let on_the_way = |(rest, way): (&BString, &[u8])| {
            let heads = rest.find_iter("/").map(|slash| &rest[..slash]);
            way.is_empty()
                || heads
                    .filter(|head| *head != b"**")
                    .any(|head| glob::matches_path(head, way))
        };
        is_beneath(&self.base, folder)
            || self
                .rest
                .as_ref()
                .zip(relative(folder, &self.base))
                .is_some_and(on_the_way)
    }

    /// Whether this names a part of what `wider` does: something strictly beneath it, or the very file.
    pub fn is_narrower_than(&self, wider: &Self) -> bool {
        let same_file = self.literal && wider.literal && self.base == wider.base;
        let beneath = wider.covers(&self.base) && self.base != wider.base;
        same_file || beneath || (self.base == "@" && self.literal)
    }
}
