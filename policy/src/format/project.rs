//! The `[project."FOLDER"]` tables of a user's policy: rules that hold in one project only.

use warden_protocol::{Layer, Source};

use super::{Document, Error};
use crate::{Facts, paths};

impl Document {
    pub(super) fn check_projects(&self, source: &Source) -> Result<(), Error> {
        for (folder, rules) in &self.project {
            let fail = |cause: &str| Err(Error::at(source, folder.span().start, cause));
            if source.layer != Layer::User {
                return fail("only your own policy can have [project] tables");
            }
            if !folder.get_ref().starts_with('/')
                && paths::relative(folder.get_ref().as_bytes(), b"~").is_none()
            {
                return fail("a project is named by its folder, which must start with / or ~");
            }
            Self::from(rules.clone()).check_braces(source)?;
        }
        Ok(())
    }

    /// The rules that this file has for the project in `folder`, each table as a document of its own.
    pub(crate) fn for_project(&self, folder: &[u8], home: &[u8], facts: &dyn Facts) -> Vec<Self> {
        let mut documents = Vec::new();
        for (written, rules) in &self.project {
            let named = paths::join(
                b"/",
                &paths::expand_home(home, written.get_ref().as_bytes()),
            );
            if named == folder || facts.resolve(&named) == folder {
                documents.push(rules.clone().into());
            }
        }
        documents
    }
}
