//! The lists of the `[files]` tables.

use warden_protocol::Layer;

use crate::format::{Error, Files};
use crate::lists::{Entry, Lists, Reading};
use crate::{Access, Facts, settings};

pub(crate) const RUNS_LATER: &str = "it can make code run later, outside the guard";

#[derive(Default)]
pub struct FileRules {
    pub read: Lists,
    pub write: Lists,
    pub scratch: Lists,
    pub settings: Lists,
    /// `settings` with those that are withheld. Their tools try to read them unasked.
    pub tried: Lists,
    pub ask: Lists,
    pub secret: Lists,
    pub keep: Lists,
    pub mute: Lists,
    pub unsaved: Lists,
    pub packages: Lists,
    pub deny: Lists,
    pub sign_in: Lists,
    pub autoload: Lists,
}

impl FileRules {
    pub fn add(&mut self, files: &Files, reading: &Reading<'_>) -> Result<(), Error> {
        self.read.add(&files.read, reading, true)?;
        self.write.add(&files.write, reading, true)?;
        self.scratch.add(&files.scratch, reading, true)?;
        self.settings.add(&files.settings, reading, true)?;
        self.sign_in.add(&files.sign_in, reading, true)?;
        self.autoload.add(&files.autoload, reading, false)?;
        self.ask.add(&files.ask, reading, false)?;
        self.secret.add(&files.secret, reading, false)?;
        self.keep.add(&files.keep, reading, false)?;
        self.mute.add(&files.mute, reading, false)?;
        self.unsaved.add(&files.unsaved, reading, true)?;
        self.packages.add(&files.packages, reading, false)?;
        self.deny.add(&files.deny, reading, false)
    }

    /// Drops from `settings` each file that holds a credential, or that could come to.
    pub fn withhold_credentials(&mut self, facts: &dyn Facts) {
        self.tried = self.settings.clone();
        let is_harmless = |content: Vec<u8>| !settings::holds_credential(&content);
        self.settings
            .retain(|entry| facts.read(&entry.pattern.base).is_some_and(is_harmless));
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
