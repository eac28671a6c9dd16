//! What `warden diff` and `warden undo` share: which run and paths are meant, and how they are shown.

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use jiff::Timestamp;
use warden_client::consult::ensure_outside_run;
use warden_client::project::Project;
use warden_host::{Machine, bytes_of};
use warden_policy::{Facts, paths};
use warden_protocol::{Client, Recall, text};
use warden_undo::{Header, Record, Store, Undoes};

use super::missing;
use super::runs::recorded_run;
use crate::cli::Scope;

const RUN_ID_LENGTH: usize = 8;
const MAX_UNSAVED: usize = 8;
const ELSEWHERE: &str =
    "a run is found only by its own account, and with the XDG_STATE_HOME that it had";

pub struct Chosen {
    pub store: Store,
    pub id: String,
    /// Absent if the run changed nothing that is still kept.
    pub record: Option<Record>,
    /// The paths to keep to, if any.
    pub only: Vec<BString>,
    /// The latest other run of this workspace that changed something.
    earlier: Option<String>,
}

/// The run that ended last here or, if that has been undone as a whole, its undo.
fn latest(
    workspace: Option<&BString>,
    store: &Store,
    last: Option<&(Timestamp, Header)>,
    has_paths: bool,
) -> Result<String> {
    // Undo must work even where the journal does not.
    let last_run =
        recorded_run(Recall::LatestStartIn(workspace.map(text::visible))).unwrap_or_default();
    let later_run = last_run.filter(|run| {
        last.is_none_or(|(ended, header)| *ended < run.started && header.id != run.id)
    });
    match (later_run, last.map(|(_, header)| header)) {
        (Some(run), _) => Ok(run.id),
        (None, None) => match missing::last_dropped(store, workspace) {
            Some(id) => Ok(id),
            None => bail!("there has been no run in this workspace; {ELSEWHERE}"),
        },
        (
            None,
            Some(Header {
                id,
                undoes: Some(Undoes { run, is_whole }),
                ..
            }),
        ) if has_paths || !is_whole || !store.is_sealed(id) => Ok(run.clone()),
        (None, Some(last)) => Ok(last.id.clone()),
    }
}

fn looks_like_id(word: &[u8]) -> bool {
    word.len() == RUN_ID_LENGTH && word.iter().all(u8::is_ascii_hexdigit)
}

impl Chosen {
    pub fn new(Scope { words }: &Scope) -> Result<Self> {
        ensure!(
            words.iter().all(|word| !word.is_empty()),
            "an empty argument names neither a run nor a path"
        );
        ensure_outside_run(Client::find().ok().flatten().as_ref())?;
        let project = Project::here()?;
        missing::ensure_own(&project.user.state)?;
        let store = Store::new(&project.user.state);
        let mut here = store.headers();
        let first = words
            .first()
            .and_then(|word| word.to_str())
            .map(|word| word.trim().to_lowercase());
        let is_run = |id: &String| {
            let is_journalled =
                || recorded_run(Recall::Start(id.clone())).is_ok_and(|run| run.is_some());
            here.iter().any(|(_, header)| header.id == *id)
                || (looks_like_id(id.as_bytes())
                    && (missing::dropped(&store, id).is_some() || is_journalled()))
        };
        let named = first.filter(is_run);
        // With no git, a folder inside a run's workspace is a workspace of its own.
        let holds_us = |top: &&BString| {
            paths::is_within(&bytes_of(&project.folder), top)
                && !project.folder.join(".git").exists()
        };
        let own = project.context.workspace.as_ref();
        let tops = || here.iter().filter_map(|(_, header)| header.workspace());
        let workspace = tops()
            .find(|top| Some(*top) == own)
            .or(tops().filter(holds_us).max())
            .or(own)
            .cloned();
        here.retain(|(_, header)| header.workspace() == workspace.as_ref());
        // A link is meant as itself, and a folder may have become one.
        let place = |word| paths::join(&bytes_of(&project.folder), &bytes_of(word));
        let only: Vec<_> = words
            .iter()
            .skip(usize::from(named.is_some()))
            .map(place)
            .collect();
        let id = match named {
            Some(id) => id,
            None => latest(workspace.as_ref(), &store, here.last(), !only.is_empty())?,
        };
        let record = store.record(&id)?;
        if record.is_none() {
            missing::ensure_unchanged(&store, &project.state_home(), &id)?;
        }
        let known = |path: BString| {
            let resolved = paths::attach(
                &Machine::default().resolve(&paths::join(&path, b"..")),
                paths::name(&path),
            );
            let found = [&path, &resolved]
                .into_iter()
                .find(|path| record.as_ref().is_some_and(|record| record.mentions(path)));
            found.cloned().with_context(|| {
                let problem = format!(
                    "run {id} did not change {}, and no run has that name",
                    text::visible(&path)
                );
                if looks_like_id(paths::name(&path)) {
                    format!("{problem}; {ELSEWHERE}")
                } else {
                    problem
                }
            })
        };
        let only = only.into_iter().map(known).collect::<Result<_>>()?;
        let earlier = here
            .into_iter()
            .map(|(_, header)| header.id)
            .rfind(|other| *other != id);
        Ok(Self {
            store,
            id,
            record,
            only,
            earlier,
        })
    }

    pub fn includes(&self, path: &[u8]) -> bool {
        self.only.is_empty() || self.only.iter().any(|place| paths::is_within(path, place))
    }

    /// From the workspace, if it lies there.
    pub fn shown(&self, path: &[u8]) -> String {
        let way = self
            .record
            .as_ref()
            .and_then(|record| paths::relative(path, record.header.workspace()?));
        text::visible(way.map_or(path, |way| if way.is_empty() { b"." } else { way }))
    }

    pub fn nothing(&self) -> String {
        let other = self
            .earlier
            .as_ref()
            .map(|id| format!("; to see the last run here that has one, use `warden diff {id}`"))
            .unwrap_or_default();
        format!("run {} has no saved change{other}", self.id)
    }

    pub fn unsaved(&self) -> Vec<String> {
        let places = self.record.iter().flat_map(|record| &record.unsaved);
        let is_meant = |place: &&BString| {
            self.includes(place) || self.only.iter().any(|path| paths::is_within(path, place))
        };
        places
            .filter(is_meant)
            .map(|place| self.shown(place))
            .collect()
    }

    pub fn unsaved_note(&self) -> Option<String> {
        let places = self.unsaved();
        let more = places
            .len()
            .checked_sub(MAX_UNSAVED + 1)
            .map(|more| format!(" and {} more", more + 1));
        let named = places[..places.len().min(MAX_UNSAVED)].join(", ");
        (!places.is_empty()).then(|| {
            format!(
                "Changed and not saved, so undo leaves them: {named}{}",
                more.unwrap_or_default()
            )
        })
    }
}
