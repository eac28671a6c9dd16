//! The state of the shell along one way through a script.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};

use super::limits::{UNKNOWN, size_of_words};
use crate::paths;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct World {
    pub folder: BString,
    pub(super) previous: BString,
    pub(super) stack: Vec<BString>,
    pub(super) variables: BTreeMap<String, Vec<BString>>,
    /// `$0`, `$1` and so on.
    pub(super) arguments: Vec<BString>,
}

impl World {
    pub fn new(folder: &[u8]) -> Self {
        Self {
            folder: folder.into(),
            previous: UNKNOWN.into(),
            ..Self::default()
        }
    }

    pub fn with_arguments(&self, arguments: &[BString]) -> Self {
        Self {
            arguments: arguments.to_vec(),
            ..self.clone()
        }
    }

    pub fn within(&self, folder: &[u8]) -> Self {
        Self {
            folder: paths::join(&self.folder, folder),
            previous: self.folder.clone(),
            ..self.clone()
        }
    }

    /// Carries out `NAME=value`. Returns false for any other word.
    pub fn assign(&mut self, word: &[u8]) -> bool {
        let Some((name, value)) = word.split_once_str("=") else {
            return false;
        };
        let appends = name.ends_with(b"+") || name.ends_with(b"]");
        let name = name
            .split(|byte| b"+[".contains(byte))
            .next()
            .unwrap_or_default();
        if !super::syntax::is_name(name) {
            return false;
        }
        let values = self
            .variables
            .entry(name.to_str_lossy().into_owned())
            .or_default();
        match (value.strip_prefix(b"\0A"), values.last_mut()) {
            (Some(items), _) if appends => values.extend(items.lines().map(BString::from)),
            (Some(items), _) => *values = items.lines().map(BString::from).collect(),
            (None, Some(last)) if appends => last.extend_from_slice(value),
            (None, _) => *values = vec![value.into()],
        }
        true
    }

    /// Whether the script has set a variable whose name starts so.
    pub fn sets_any(&self, prefix: &str) -> bool {
        self.variables.keys().any(|name| name.starts_with(prefix))
    }

    /// Unsets a variable, and gives the values that the script had set.
    pub fn take(&mut self, name: &str) -> Vec<BString> {
        self.variables.remove(name).unwrap_or_default()
    }

    /// About how many bytes a copy takes.
    pub fn size(&self) -> usize {
        let lists = self
            .variables
            .values()
            .chain([&self.arguments, &self.stack]);
        let names: usize = self.variables.keys().map(String::len).sum();
        names + size_of_words(lists.flatten().chain([&self.folder, &self.previous]))
    }
}
