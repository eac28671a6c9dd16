//! Tells by a name alone that a file in a granted folder is neither closed nor masked, so that a million can be passed quickly.

use bstr::{BString, ByteSlice};
use warden_protocol::Layer;

use crate::paths::{self, PathPattern};
use crate::sieve::Sieve;
use crate::{Access, Policy, glob};

/// The built-in masks leave these out.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

pub struct ClosedNames {
    patterns: Vec<PathPattern>,
    /// The last name of each pattern, in lower case.
    globs: Vec<BString>,
    sieve: Sieve,
    /// Whether a person's rule can match at any depth.
    has_written_wildcard: bool,
}

fn last_name(pattern: &PathPattern) -> BString {
    let steps = pattern.rest.iter().flat_map(|rest| rest.rsplit_str("/"));
    match steps.into_iter().find(|step| *step != b"**") {
        Some(step) => step.to_ascii_lowercase().into(),
        None => glob::escape(paths::name(&pattern.base))
            .to_ascii_lowercase()
            .into(),
    }
}

impl ClosedNames {
    /// Whether a file of this name, or one in a folder of this name, needs the policy's ruling.
    pub fn may_close(&self, name: &[u8]) -> bool {
        // Which other letters are the same is for the file system to say.
        if !name.is_ascii() {
            return true;
        }
        let name = &name.to_ascii_lowercase();
        let candidates = self.sieve.candidates(name);
        candidates
            .into_iter()
            .any(|number| glob::matches_path(&self.globs[number], name))
    }

    /// Whether a rule names this very folder on the way to something closed.
    pub fn is_on_the_way(&self, folder: &[u8]) -> bool {
        let mut patterns = self.patterns.iter();
        patterns.any(|pattern| pattern.passes_through(folder))
    }

    /// Whether nothing in this folder of the workspace can be closed, whatever its name.
    pub fn is_exempt(&self, folder: &[u8]) -> bool {
        let name = paths::name(folder);
        PACKAGE_FOLDERS.iter().any(|known| known.as_bytes() == name)
            && !self.has_written_wildcard
            && !self.is_on_the_way(folder)
    }
}

impl Policy {
    pub fn closed_names(&self) -> ClosedNames {
        let files = &self.files;
        let closing = [&files.deny, &files.secret, &files.masked, &files.settings];
        let entries = || closing.into_iter().flat_map(|lists| lists.entries());
        let exceptions = files
            .granting(Access::Read)
            .flat_map(|lists| lists.exceptions());
        let sealed = self.context.sealed.iter().map(|place| PathPattern {
            base: place.clone(),
            rest: None,
            literal: true,
        });
        let patterns: Vec<PathPattern> = entries()
            .map(|entry| &entry.pattern)
            .chain(exceptions)
            .cloned()
            .chain(sealed)
            .collect();
        let mut globs: Vec<BString> = patterns.iter().map(last_name).collect();
        globs.sort();
        globs.dedup();
        let mut sieve = Sieve::default();
        for (number, glob) in globs.iter().enumerate() {
            sieve.add(number, &Vec::from_iter(glob::literals(glob)));
        }
        ClosedNames {
            has_written_wildcard: entries()
                .any(|entry| entry.origin.layer > Layer::Builtin && entry.pattern.rest.is_some()),
            patterns,
            globs,
            sieve,
        }
    }
}
