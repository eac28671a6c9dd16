//! What is known of the data that commands pass on.

use bstr::{BString, ByteSlice};

use super::limits::{DOWNLOADED, MAX_TEXT, UNKNOWN, size_of_words};

/// What flows through a pipe, a substitution or a file that the text itself writes.
#[derive(Clone, Debug, PartialEq)]
pub enum Stream {
    Text(BString),
    /// Names of files, each standing for all that it matches as a glob.
    Paths(Vec<BString>),
    /// What these files hold, one after the other. The text has not said what that is.
    Files(Vec<BString>),
    /// Fetched from elsewhere, or decoded, so that nobody has read it.
    Download,
    Unknown,
}

impl Default for Stream {
    fn default() -> Self {
        Self::Text(BString::default())
    }
}

impl Stream {
    pub fn append(&mut self, next: Self) {
        *self = match (std::mem::take(self), next) {
            (Self::Text(nothing), only) | (only, Self::Text(nothing)) if nothing.is_empty() => only,
            (Self::Download, _) | (_, Self::Download) => Self::Download,
            (Self::Text(mut first), Self::Text(second))
                if first.len() + second.len() <= MAX_TEXT =>
            {
                first.extend_from_slice(&second);
                Self::Text(first)
            }
            (Self::Paths(mut first), Self::Paths(mut second)) => {
                first.append(&mut second);
                Self::Paths(first)
            }
            (Self::Files(mut first), Self::Files(mut second)) => {
                first.append(&mut second);
                Self::Files(first)
            }
            _ => Self::Unknown,
        };
    }

    /// About how many bytes a copy takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Paths(paths) | Self::Files(paths) => size_of_words(paths),
            Self::Download | Self::Unknown => 0,
        }
    }

    /// The stream as the value of a command substitution.
    pub fn values(&self) -> Vec<BString> {
        match self {
            Self::Text(text) => vec![text.trim_end_with(|character| character == '\n').into()],
            Self::Paths(paths) => paths.clone(),
            Self::Download => vec![DOWNLOADED.into()],
            Self::Files(_) | Self::Unknown => vec![UNKNOWN.into()],
        }
    }

    pub fn lines(&self) -> Vec<BString> {
        self.values()
            .iter()
            .flat_map(|value| value.lines())
            .map(BString::from)
            .collect()
    }

    /// The stream as shell text, where anything is known of it.
    pub fn script(&self) -> Option<BString> {
        matches!(self, Self::Text(_) | Self::Download).then(|| bstr::join("", self.values()).into())
    }
}
