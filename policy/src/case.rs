//! Folders on file systems that ignore letter case, where `.ENV` opens `.env`. A restriction holds there in any case.

use bstr::BString;

use crate::paths;

/// The one spelling of all that such a file system may take for the same name. By way of capitals, `ſ` becomes `s`.
pub fn fold(path: &[u8]) -> BString {
    String::from_utf8_lossy(path)
        .to_uppercase()
        .to_lowercase()
        .into()
}

/// The folders in which case is ignored, folded.
#[derive(Clone, Debug, Default)]
pub struct Caseless(Vec<BString>);

impl Caseless {
    pub fn new(folded: Vec<BString>) -> Self {
        Self(folded)
    }

    /// `path` folded, if it lies in one of them.
    pub fn folded(&self, path: &[u8]) -> Option<BString> {
        if self.0.is_empty() {
            return None;
        }
        let folded = fold(path);
        self.0
            .iter()
            .any(|folder| paths::is_within(&folded, folder))
            .then_some(folded)
    }

    /// As [`paths::is_within`], in any case where that is ignored.
    pub fn is_within(&self, path: &[u8], folder: &[u8]) -> bool {
        paths::is_within(path, folder)
            || self
                .folded(path)
                .is_some_and(|path| paths::is_within(&path, &fold(folder)))
    }
}
