//! Lists of path patterns, each with the exceptions that it makes for itself.

use bstr::BString;
use warden_protocol::{Context, Layer, Source};

use crate::format::{Error, Text};
use crate::paths::{self, PathPattern};
use crate::sieve::Sieve;
use crate::{Facts, policy::Origin};

#[derive(Clone, Debug)]
pub struct Entry {
    pub pattern: PathPattern,
    pub origin: Origin,
}

/// One key of one file.
#[derive(Clone, Debug, Default)]
struct List {
    entries: Vec<Entry>,
    /// One for each entry, kept apart so that a pass over them touches little memory.
    sieves: Vec<Sieve>,
    exceptions: Vec<PathPattern>,
}

/// A path that is being looked up.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    path: &'a [u8],
    sieve: Sieve,
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Sought<'a> {
    fn from(path: &'a T) -> Self {
        Self { path: path.as_ref(), sieve: Sieve::of(path.as_ref()) }
    }
}

/// The same key across all files.
#[derive(Clone, Debug, Default)]
pub struct Lists(Vec<List>);

/// What adding a list needs to know.
pub struct Reading<'a> {
    pub source: &'a Source,
    pub origin: Origin,
    pub context: &'a Context,
    pub facts: &'a dyn Facts,
}

/// Whether a run could have put a link at `path`, to steer a later run's grant elsewhere.
pub(crate) fn is_open_to_runs(path: &[u8], context: &Context) -> bool {
    let Context { home, workspace, tmpdir, .. } = context;
    let scratch = [tmpdir.as_slice(), b"/tmp", b"/var/tmp", b"/dev/shm"];
    workspace.as_ref().is_some_and(|workspace| paths::is_beneath(path, workspace))
        || (!paths::is_within(path, home) && scratch.iter().any(|folder| paths::is_beneath(path, folder)))
}

impl Reading<'_> {
    /// `written` as patterns, both as spelt and where its links lead.
    pub fn patterns(&self, written: &str, offset: usize, grants: bool) -> Result<Vec<PathPattern>, Error> {
        let expanded = PathPattern::expand(written, self.context);
        let mut patterns = expanded.map_err(|cause| Error::at(self.source, offset, cause))?;
        let follows =
            |base: &BString| base.starts_with(b"/") && !(grants && is_open_to_runs(base, self.context));
        let moved = |pattern: &PathPattern| {
            let base = self.facts.resolve(&pattern.base);
            (base != pattern.base).then(|| PathPattern { base, ..pattern.clone() })
        };
        let resolved: Vec<_> =
            patterns.iter().filter(|pattern| follows(&pattern.base)).filter_map(moved).collect();
        patterns.extend(resolved);
        Ok(patterns)
    }
}

impl List {
    fn sift(&mut self) {
        self.sieves = self.entries.iter().map(|entry| entry.pattern.sieve()).collect();
    }
}

impl Lists {
    pub fn add<'a>(
        &mut self,
        written: impl IntoIterator<Item = &'a Text>,
        reading: &Reading<'_>,
        grants: bool,
    ) -> Result<(), Error> {
        let mut list = List::default();
        for text in written {
            let origin = reading.origin.at(text);
            match text.get_ref().strip_prefix('!') {
                Some(exception) => {
                    list.exceptions.extend(reading.patterns(exception, origin.offset, !grants)?)
                }
                None => {
                    let mut patterns = reading.patterns(text.get_ref(), origin.offset, grants)?;
                    // A variable such as GOROOT=/ must not open the whole machine.
                    patterns
                        .retain(|pattern| !(grants && origin.layer == Layer::Builtin && pattern.base == "/"));
                    list.entries.extend(patterns.into_iter().map(|pattern| Entry { pattern, origin }));
                }
            }
        }
        if !list.entries.is_empty() && (reading.source.trusted || !grants) {
            list.sift();
            self.0.push(list);
        }
        Ok(())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) {
        for list in &mut self.0 {
            list.entries.retain(&mut keep);
            list.sift();
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|list| &list.entries)
    }

    /// The paths that lists except from their own entries.
    pub fn exceptions(&self) -> impl Iterator<Item = &PathPattern> {
        self.0.iter().flat_map(|list| &list.exceptions)
    }

    fn select<'a>(
        &'a self,
        Sought { path, sieve }: Sought<'a>,
        test: fn(&PathPattern, &[u8]) -> bool,
        excepts: fn(&PathPattern, &[u8]) -> bool,
    ) -> impl Iterator<Item = &'a Entry> {
        self.0.iter().flat_map(move |list| {
            let likely = list.sieves.iter().zip(&list.entries).filter(move |(own, _)| own.may_be_in(&sieve));
            let mut found =
                likely.map(|(_, entry)| entry).filter(move |entry| test(&entry.pattern, path)).peekable();
            let stands =
                found.peek().is_some() && !list.exceptions.iter().any(|exception| excepts(exception, path));
            found.take(if stands { usize::MAX } else { 0 })
        })
    }

    pub fn matching<'a>(&'a self, path: impl Into<Sought<'a>>) -> impl Iterator<Item = &'a Entry> {
        self.select(path.into(), PathPattern::matches, PathPattern::covers)
    }

    /// As `matching`, where an exception too is only for what it names, and not for all in a folder of that name.
    pub fn naming<'a>(&'a self, path: impl Into<Sought<'a>>) -> impl Iterator<Item = &'a Entry> {
        self.select(path.into(), PathPattern::matches, PathPattern::matches)
    }

    /// The entries that match the path or a folder above it.
    pub fn covering<'a>(&'a self, path: impl Into<Sought<'a>>) -> impl Iterator<Item = &'a Entry> {
        self.select(path.into(), PathPattern::covers, PathPattern::covers)
    }
}
