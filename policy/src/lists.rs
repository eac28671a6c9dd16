//! Lists of path patterns, each with the exceptions that it makes for itself.

use std::borrow::Cow;

use bstr::BString;
use warden_protocol::{Context, Layer, Source};

use crate::case::{Caseless, fold};
use crate::format::{Error, Text};
use crate::paths::{self, PathPattern};
use crate::sieve::Sieve;
use crate::{Facts, origin::Origin};

#[derive(Clone, Debug)]
pub struct Entry {
    pub pattern: PathPattern,
    pub origin: Origin,
}

/// The same key across all files.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    /// Each with the number of its list.
    entries: Vec<(Entry, usize)>,
    /// For each list.
    exceptions: Vec<Vec<PathPattern>>,
    sieve: Sieve,
    /// Where letter case is ignored, and the same lists with their patterns folded.
    caseless: Option<(Caseless, Box<Lists>)>,
}

/// What adding a list needs to know.
pub struct Reading<'a> {
    pub source: &'a Source,
    pub origin: Origin,
    pub context: &'a Context,
    /// Under a locked system policy: the places of a launch that sets no variable.
    pub usual: Option<&'a Context>,
    pub facts: &'a dyn Facts,
}

/// Whether a run could have put a link at `path`, to steer a later run's grant elsewhere.
pub(crate) fn is_open_to_runs(path: &[u8], context: &Context) -> bool {
    let Context {
        home,
        workspace,
        tmpdir,
        ..
    } = context;
    let scratch = [tmpdir.as_slice(), b"/tmp", b"/var/tmp", b"/dev/shm"];
    workspace
        .as_ref()
        .is_some_and(|workspace| paths::is_beneath(path, workspace))
        || context
            .worktrees
            .iter()
            .chain(&context.caches)
            .any(|top| paths::is_beneath(path, top))
        || (!paths::is_within(path, home)
            && scratch.iter().any(|folder| paths::is_beneath(path, folder)))
}

/// A list's exceptions, and its other entries.
pub(crate) fn split<'a>(
    list: impl IntoIterator<Item = &'a Text>,
) -> (Vec<&'a Text>, Vec<&'a Text>) {
    list.into_iter()
        .partition(|text| text.get_ref().starts_with('!'))
}

/// The entry of a list of names that `fits`, unless one of the list's exceptions does too.
pub(crate) fn entry_for(list: &[Text], fits: impl Fn(&str) -> bool) -> Option<&Text> {
    let is_excepted = list
        .iter()
        .filter_map(|text| text.get_ref().trim().strip_prefix('!'))
        .any(&fits);
    list.iter()
        .find(|text| !is_excepted && fits(text.get_ref().trim()))
}

impl Reading<'_> {
    /// The contexts in which a rule's places are looked up.
    pub fn contexts(&self, grants: bool) -> impl Iterator<Item = &Context> {
        let usual = if grants { None } else { self.usual };
        [self.context].into_iter().chain(usual)
    }

    /// `written` as patterns, both as spelt and where its links lead.
    pub fn patterns(
        &self,
        written: &str,
        offset: usize,
        grants: bool,
    ) -> Result<Vec<PathPattern>, Error> {
        let mut patterns = Vec::new();
        for context in self.contexts(grants) {
            let expanded = PathPattern::expand(written, context);
            let expanded = expanded.map_err(|cause| Error::at(self.source, offset, cause))?;
            if !patterns.ends_with(&expanded) {
                patterns.extend(expanded);
            }
        }
        let follows = |base: &BString| {
            base.starts_with(b"/") && !(grants && is_open_to_runs(base, self.context))
        };
        let moved = |pattern: &PathPattern| {
            let base = self.facts.resolve(&pattern.base);
            (base != pattern.base).then(|| PathPattern {
                base,
                ..pattern.clone()
            })
        };
        let resolved: Vec<_> = patterns
            .iter()
            .filter(|pattern| follows(&pattern.base))
            .filter_map(moved)
            .collect();
        patterns.extend(resolved);
        Ok(patterns)
    }
}

impl Lists {
    pub fn add<'a>(
        &mut self,
        written: impl IntoIterator<Item = &'a Text>,
        reading: &Reading<'_>,
        grants: bool,
    ) -> Result<(), Error> {
        let (mut entries, mut exceptions) = (Vec::new(), Vec::new());
        for text in written {
            let origin = reading.origin.at(text);
            match text.get_ref().strip_prefix('!') {
                Some(exception) => {
                    exceptions.extend(reading.patterns(exception, origin.offset, !grants)?)
                }
                None => {
                    let mut patterns = reading.patterns(text.get_ref(), origin.offset, grants)?;
                    // A variable such as GOROOT=/ must not open the whole machine.
                    patterns.retain(|pattern| {
                        !(grants && origin.layer == Layer::Builtin && pattern.base == "/")
                    });
                    entries.extend(
                        patterns
                            .into_iter()
                            .map(|pattern| Entry { pattern, origin }),
                    );
                }
            }
        }
        if !entries.is_empty() && (reading.source.trusted || !grants) {
            let list = self.exceptions.len();
            entries.into_iter().for_each(|entry| self.push(entry, list));
            self.exceptions.push(exceptions);
        }
        Ok(())
    }

    fn push(&mut self, entry: Entry, list: usize) {
        self.sieve
            .add(self.entries.len(), &entry.pattern.plain_texts());
        self.entries.push((entry, list));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) {
        self.sieve = Sieve::default();
        for (entry, list) in std::mem::take(&mut self.entries)
            .into_iter()
            .filter(|(entry, _)| keep(entry))
        {
            self.push(entry, list);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    /// The paths that lists except from their own entries.
    pub fn exceptions(&self) -> impl Iterator<Item = &PathPattern> {
        self.exceptions.iter().flatten()
    }

    /// To be called once all entries are in.
    pub fn ignore_case_in(&mut self, folders: &Caseless) {
        let folded = |pattern: &PathPattern| PathPattern {
            base: fold(&pattern.base),
            rest: pattern.rest.as_ref().map(|rest| fold(rest)),
            literal: pattern.literal,
        };
        let exceptions = self
            .exceptions
            .iter()
            .map(|list| list.iter().map(folded).collect())
            .collect();
        let mut lists = Self {
            exceptions,
            ..Self::default()
        };
        for (entry, list) in &self.entries {
            lists.push(
                Entry {
                    pattern: folded(&entry.pattern),
                    origin: entry.origin,
                },
                *list,
            );
        }
        self.caseless = Some((folders.clone(), lists.into()));
    }

    /// The lists to try on `path`, whose entries are numbered as these are, and the spelling to try them on.
    fn for_path<'a>(&'a self, path: &'a [u8]) -> (&'a Self, Cow<'a, [u8]>) {
        if let Some((folders, lists)) = &self.caseless
            && let Some(folded) = folders.folded(path)
        {
            return (lists, Cow::Owned(folded.into()));
        }
        (self, Cow::Borrowed(path))
    }

    /// The first entry that names `folder` on the way to something beneath it.
    pub fn passing_through(&self, folder: &[u8]) -> Option<&Entry> {
        let (lists, folder) = self.for_path(folder);
        let number = lists
            .entries()
            .position(|entry| entry.pattern.passes_through(&folder))?;
        Some(&self.entries[number].0)
    }

    fn select<'a>(
        &'a self,
        path: &'a [u8],
        test: fn(&PathPattern, &[u8]) -> bool,
        excepts: fn(&PathPattern, &[u8]) -> bool,
    ) -> impl Iterator<Item = &'a Entry> {
        let (lists, path) = self.for_path(path);
        lists
            .sieve
            .candidates(&path)
            .into_iter()
            .filter_map(move |number| {
                let (entry, list) = &lists.entries[number];
                let is_excepted = || {
                    lists.exceptions[*list]
                        .iter()
                        .any(|exception| excepts(exception, &path))
                };
                (test(&entry.pattern, &path) && !is_excepted()).then(|| &self.entries[number].0)
            })
    }

    pub fn matching<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        self.select(path, PathPattern::matches, PathPattern::covers)
    }

    /// As `matching`, where an exception too is only for what it names, and not for all in a folder of that name.
    pub fn naming<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        self.select(path, PathPattern::matches, PathPattern::matches)
    }

    /// The entries that match the path or a folder above it.
    pub fn covering<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        self.select(path, PathPattern::covers, PathPattern::covers)
    }
}
