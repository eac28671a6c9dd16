//! The lists of the `[files]` tables.

use warden_protocol::{Context, Layer};

use crate::format::{Error, Files};
use crate::lists::{Entry, Lists, Reading};
use crate::{Access, paths};

pub(crate) const RUNS_LATER: &str = "it can make code run later, outside the guard";

#[derive(Default)]
pub struct FileRules {
    pub read: Lists,
    pub write: Lists,
    pub scratch: Lists,
    pub settings: Lists,
    pub masked: Lists,
    pub ask: Lists,
    pub secret: Lists,
    pub keep: Lists,
    pub mute: Lists,
    pub unsaved: Lists,
    pub packages: Lists,
    pub deny: Lists,
    pub sign_in: Lists,
    pub autoload: Lists,
    pub shared: Lists,
}

impl FileRules {
    pub fn add(&mut self, files: &Files, reading: &Reading<'_>) -> Result<(), Error> {
        self.read.add(&files.read, reading, true)?;
        self.write.add(&files.write, reading, true)?;
        self.scratch.add(&files.scratch, reading, true)?;
        self.settings.add(&files.settings, reading, true)?;
        self.sign_in.add(&files.sign_in, reading, true)?;
        self.autoload.add(&files.autoload, reading, false)?;
        self.shared.add(&files.shared, reading, true)?;
        self.ask.add(&files.ask, reading, false)?;
        self.masked.add(&files.masked, reading, false)?;
        self.secret.add(&files.secret, reading, false)?;
        self.keep.add(&files.keep, reading, false)?;
        self.mute.add(&files.mute, reading, false)?;
        self.unsaved.add(&files.unsaved, reading, true)?;
        self.packages.add(&files.packages, reading, false)?;
        self.deny.add(&files.deny, reading, false)
    }

    /// A link must not get a library or a device masked, and a toolchain's own script needs no mask.
    pub fn drop_needless_masks(&mut self, context: &Context) {
        let is_built_in = |entry: &Entry| entry.origin.layer == Layer::Builtin;
        let is_owners = |path: &[u8]| {
            let mut places = context
                .workspace
                .iter()
                .chain([&context.home])
                .chain(&context.git_includes);
            places.any(|place| paths::is_within(path, place))
                || context
                    .git_folders
                    .iter()
                    .any(|(_, shared)| paths::is_within(path, shared))
        };
        self.masked.retain(|entry| {
            !is_built_in(entry) || entry.pattern.rest.is_some() || is_owners(&entry.pattern.base)
        });
        self.settings.retain(|entry| {
            let file = &entry.pattern.base;
            let is_toolchains = self
                .read
                .matching(file)
                .any(|grant| is_built_in(grant) && !grant.pattern.base.ends_with(b"/bin"));
            !(file.starts_with(b"/dev/") || (is_built_in(entry) && is_toolchains))
        });
    }

    /// The lists that close or guard a path, whatever is granted around it.
    pub fn restrictions(&self) -> [&Lists; 4] {
        [&self.deny, &self.ask, &self.masked, &self.secret]
    }

    /// The entries by which `path` is masked. They are for files, so a virtual environment named `.env` is none.
    pub fn masks<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        let is_for_file = move |entry: &&Entry| {
            entry.pattern.rest.is_some()
                || !entry.pattern.literal
                || entry.pattern.base.len() == path.len()
        };
        self.masked
            .naming(path)
            .filter(is_for_file)
            .chain(self.settings.matching(path))
    }

    /// The lists that grant `access`. Changing includes reading.
    pub fn granting(&self, access: Access) -> impl Iterator<Item = &Lists> {
        let count = if access == Access::Write { 2 } else { 4 };
        [&self.write, &self.scratch, &self.read, &self.settings]
            .into_iter()
            .take(count)
    }
}

/// The deny that stands against `grants`: any that a person wrote, or a built-in one that none is beneath.
pub(crate) fn standing<'a>(
    denies: impl Iterator<Item = &'a Entry>,
    grants: &[&Entry],
) -> Option<&'a Entry> {
    let stands = |deny: &&Entry| {
        let lifts = |grant: &&Entry| {
            grant.origin.layer > Layer::Builtin && grant.pattern.is_narrower_than(&deny.pattern)
        };
        deny.origin.layer > Layer::Builtin || !grants.iter().any(lifts)
    };
    denies.filter(stands).min_by_key(|deny| deny.origin.rank())
}
