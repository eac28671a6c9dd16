//! What a database client's SQL has been found to do, and how a verdict says that.

use std::cmp::Reverse;
use std::fmt;

use bstr::BString;
use warden_protocol::text;

use crate::format::Condition;
use crate::paths;
use crate::sql::{Harm, MAX_SQL};

/// How many statements a verdict quotes.
const MAX_QUOTED: usize = 3;

/// A line of a script. Only one in a file is worth naming.
pub(super) struct Place {
    file: Option<String>,
    line: usize,
}

impl Place {
    pub fn new(file: Option<&[u8]>, line: usize) -> Self {
        Self {
            file: file.map(|path| text::visible(paths::name(path))),
            line,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(out, " ({file}, line {})", self.line),
            None => Ok(()),
        }
    }
}

/// Why some of the SQL was not judged.
pub(super) enum Unseen {
    Input,
    File(BString),
    Statement(Place),
    TooMuch,
}

impl fmt::Display for Unseen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => write!(out, "its input cannot be read ahead"),
            Self::File(path) => write!(out, "{} cannot be read ahead", text::visible(path)),
            Self::Statement(place) => {
                write!(out, "warden cannot tell what a statement does{place}")
            }
            Self::TooMuch => write!(
                out,
                "its SQL is over {} MiB, or in too many files, and is not read",
                MAX_SQL >> 20
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// The worst few, worst first.
    quoted: Vec<(Harm, String, Place)>,
    harms: usize,
    unseen: Option<Unseen>,
    /// Whether the command names a database file, and that is the run's own.
    pub is_own_file: bool,
    pub opens_another: bool,
    /// Each script that was read.
    pub scripts: Vec<BString>,
    /// How much has been read.
    pub bytes: usize,
    /// How many files and inputs were looked for.
    pub sources: usize,
}

impl Findings {
    pub fn add(&mut self, harm: Harm, what: String, place: Place) {
        self.harms += 1;
        self.quoted.push((harm, what, place));
        self.quoted.sort_by_key(|(harm, ..)| Reverse(*harm));
        self.quoted.truncate(MAX_QUOTED);
    }

    pub fn miss(&mut self, unseen: Unseen) {
        self.unseen.get_or_insert(unseen);
    }

    /// For shell text in a run: the gate will read what the text alone does not show.
    pub fn leave_unseen_to_gate(&mut self) {
        self.unseen = None;
    }

    /// What cannot be read counts as the worst.
    pub fn conditions(&self) -> &'static [Condition] {
        if self.is_own_file && !self.opens_another {
            return &[];
        }
        let worst = match self.unseen {
            Some(_) => Some(Harm::Drops),
            None => self.quoted.first().map(|(harm, ..)| *harm),
        };
        match worst {
            Some(Harm::Drops) => &[Condition::ChangesData, Condition::DropsData],
            Some(Harm::Changes) => &[Condition::ChangesData],
            None => &[],
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (_, what, place) in &self.quoted {
            parts.push(format!("{what}{place}"));
        }
        if self.harms > self.quoted.len() {
            parts.push(format!("{} more", self.harms - self.quoted.len()));
        }
        parts.extend(self.unseen.as_ref().map(Unseen::to_string));
        out.write_str(&parts.join(", "))
    }
}
