//! Something that a process wants, and that the policy objects to.

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_policy::{Category, Verdict};
use warden_protocol::mask::masked;
use warden_protocol::{Details, Kind, Proposal, Wider, text};
use warden_sys::{Pid, procfs};

/// What a card names as the program, where that is in a container.
pub const A_CONTAINER: &str = "one of the run's containers";

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub kind: Kind,
    /// The process whose tree a yes covers.
    pub pid: Pid,
    pub what: String,
    /// All that was judged, unshortened.
    pub exact: Vec<BString>,
    pub program: String,
    pub folder: String,
    pub objections: Vec<Verdict>,
    /// What a yes covers, where that is not the usual.
    pub grants: Option<String>,
    pub wider: Option<Wider>,
    /// See [`warden_protocol::Question::follows`].
    pub follows: Option<String>,
    /// Why undo could not take it back.
    pub irreversible: Option<String>,
    /// What the file would hold, where that is known.
    pub proposal: Option<Proposal>,
}

impl Attempt {
    /// An attempt by a running process, other than starting a program.
    pub fn by(pid: Pid, verdict: Verdict) -> Self {
        let link = |name| text::visible(procfs::link(pid, name).unwrap_or_default());
        Self {
            kind: verdict.kind(),
            pid,
            what: verdict.subject.to_string(),
            exact: vec![
                serde_json::to_vec(&verdict.subject)
                    .unwrap_or_default()
                    .into(),
            ],
            program: link("exe"),
            folder: link("cwd"),
            irreversible: matches!(verdict.category, Category::Socket | Category::Unsaved)
                .then(|| verdict.reason.clone()),
            objections: vec![verdict],
            grants: None,
            wider: None,
            follows: None,
            proposal: None,
        }
    }

    /// What the journal says of it.
    pub fn details(&self, verdict: &Verdict) -> Details {
        // A command can be refused over a file that it names.
        let about = if verdict.kind() == self.kind {
            String::new()
        } else {
            format!("{}: ", verdict.subject)
        };
        Details {
            what: Some(self.what.clone()),
            program: Some(self.program.clone()),
            folder: Some(self.folder.clone()),
            pid: Some(self.pid),
            rule: Some(verdict.rule.to_string()),
            reason: Some(masked(&format!("{about}{}", verdict.reason))),
            ..Details::default()
        }
    }
}
