//! What the commands about a run's files share: which run and paths are meant.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use jiff::Timestamp;
use warden_client::consult::ensure_outside_run;
use warden_client::gate::{Gate, active_runs};
use warden_client::project::Project;
use warden_host::{Machine, bytes_of};
use warden_layer::{Layer, Layers};
use warden_policy::{Facts, paths};
use warden_protocol::{Changes, CheckpointId, Client, Recall, Run, text};
use warden_undo::{Header, Record, Store, Undoes};

use super::missing;
use super::recorded::recorded_run;

const RUN_ID_LENGTH: usize = 8;
const MAX_UNSAVED: usize = 8;
const ELSEWHERE: &str =
    "a run is found only by its own account, and with the XDG_STATE_HOME that it had";

/// What a command is about, which decides the run that it takes when none is named.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// The last run's changes as a whole, or the last undo's.
    LastChanges,
    /// The live run, or else the last.
    Run,
}

pub struct Chosen {
    pub store: Store,
    pub id: String,
    /// Absent if the run changed nothing that is still kept.
    pub record: Option<Record>,
    /// Of an isolated run, in the place of a record.
    pub layer: Option<Layer>,
    /// The paths to keep to, if any.
    pub only: Vec<BString>,
    /// Why it has no record, unless that is because it changed nothing.
    pub loss: Option<String>,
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

pub fn looks_like_id(word: &[u8]) -> bool {
    word.len() == RUN_ID_LENGTH && word.iter().all(u8::is_ascii_hexdigit)
}

/// The caller's run whose command is at work in this workspace.
fn live_run_in(workspace: Option<&BString>) -> Result<Option<String>> {
    let workspace = workspace.map(text::visible);
    let uid = rustix::process::geteuid().as_raw();
    let is_here = |run: &Run| {
        run.uid == uid && run.exit_status.is_none() && run.launch.workspace == workspace
    };
    let runs = active_runs()
        .unwrap_or_default()
        .into_iter()
        .filter(is_here);
    let mut ids: Vec<_> = runs.map(|run| run.id).collect();
    ensure!(
        ids.len() < 2,
        "several runs are live in this workspace, so name one: {}",
        ids.join(", ")
    );
    Ok(ids.pop())
}

/// The run that this is or, if it is an undo or an apply, that it goes back to.
fn run_behind(mut id: String, headers: &[(Timestamp, Header)]) -> String {
    for (_, header) in headers.iter().rev() {
        let undone = header.undoes.as_ref().map(|Undoes { run, .. }| run);
        if let Some(run) = undone
            .or(header.applies.as_ref())
            .filter(|_| header.id == id)
        {
            id = run.clone();
        }
    }
    id
}

/// The gate of the run that the caller is in, or names, or has live in this workspace.
pub fn live_gate(named: Option<String>) -> Result<Gate> {
    let named = named.map(|id| id.trim().to_lowercase());
    if let Some(gate) = Gate::of_this_run()? {
        ensure!(
            named.is_none_or(|id| id == gate.run),
            "a run cannot reach another run"
        );
        return Ok(gate);
    }
    if let Some(id) = named {
        return Gate::of(&id);
    }
    let last = Chosen::new(&[], Subject::Run).context("no live run was found")?;
    last.gate()?.with_context(|| {
        format!(
            "no run is live in this workspace; run {} has ended",
            last.id
        )
    })
}

/// A path with the links resolved that lead to it. A link that it ends in is meant as itself.
pub fn resolved(path: &[u8]) -> BString {
    paths::attach(
        &Machine::default().resolve(&paths::join(path, b"..")),
        paths::name(path),
    )
}

pub fn unsaved_note(places: &[String]) -> Option<String> {
    let named = text::some_of(places, MAX_UNSAVED);
    (!places.is_empty()).then(|| format!("Changed and not saved, so undo leaves them: {named}"))
}

pub fn left_note(places: &[String]) -> Option<String> {
    let named = text::some_of(places, MAX_UNSAVED);
    (!places.is_empty()).then(|| format!("Build output, caches and temporary files, which stay in the layer unless you name them: {named}"))
}

/// What a list of changes says at its end.
pub fn closing_note(changes: &Changes) -> Option<String> {
    unsaved_note(&changes.unsaved).or(left_note(&changes.left))
}

impl Chosen {
    /// The run with this name, or else this workspace's live one or its last.
    pub fn run(named: Option<&str>) -> Result<Self> {
        let chosen = Self::new(&Vec::from_iter(named.map(OsString::from)), Subject::Run)?;
        ensure!(
            chosen.only.is_empty(),
            "there is no run {}; `warden runs --all` lists them",
            text::visible(named.unwrap_or_default())
        );
        Ok(chosen)
    }

    /// `words` are a run, if the first names one, and paths.
    pub fn new(words: &[OsString], subject: Subject) -> Result<Self> {
        ensure!(
            words.iter().all(|word| !word.is_empty()),
            "an empty argument names neither a run nor a path"
        );
        ensure_outside_run(Client::find().ok().flatten().as_ref())?;
        let project = Project::here()?;
        missing::ensure_own(&project.user.state)?;
        let store = Store::new(&project.user.state);
        let layers = Layers::new(&project.user.state);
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
                    && (missing::dropped(&store, id).is_some()
                        || layers.folder_of(id).is_some()
                        || is_journalled()))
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
        let live = match subject {
            Subject::Run if named.is_none() => live_run_in(workspace.as_ref())?,
            _ => None,
        };
        let mut id = match named.or(live) {
            Some(id) => id,
            None => latest(workspace.as_ref(), &store, here.last(), !only.is_empty())?,
        };
        if subject == Subject::Run {
            id = run_behind(id, &here);
        }
        let record = store.record(&id)?;
        let layer = layers.find(&id)?;
        let loss = match record {
            _ if layer.is_some() => None,
            Some(_) => None,
            None => missing::ensure_unchanged(&store, &project.state_home(), &id).err(),
        };
        if subject == Subject::LastChanges
            && let Some(loss) = loss
        {
            return Err(loss);
        }
        let known = |path: BString| {
            let resolved = resolved(&path);
            let found = [&path, &resolved]
                .into_iter()
                .find(|path| record.as_ref().is_some_and(|record| record.mentions(path)));
            // What a run has made and removed again is in the records of its checkpoints alone.
            let may_be_gone =
                (subject == Subject::Run || layer.is_some()) && !looks_like_id(paths::name(&path));
            let found = found.or(may_be_gone.then_some(&resolved));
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
            layer,
            only,
            loss: loss.map(|error| format!("{error:#}")),
            earlier,
        })
    }

    /// The run itself, or a later one that has gone on in its layer.
    fn latest_run(&self) -> String {
        self.layer.as_ref().map_or(self.id.clone(), Layer::name)
    }

    pub fn is_live(&self) -> bool {
        active_runs().is_ok_and(|runs| runs.iter().any(|run| run.id == self.latest_run()))
    }

    /// Absent if the run has ended.
    pub fn gate(&self) -> Result<Option<Gate>> {
        self.is_live()
            .then(|| Gate::of(&self.latest_run()))
            .transpose()
    }

    /// The record of a run that has ended, with all that it left.
    pub fn concluded(&self) -> Result<Option<Record>> {
        if let Some(loss) = &self.loss {
            bail!(loss.clone());
        }
        self.store.conclude(&self.id)?;
        self.store.record(&self.id)
    }

    /// Fails unless `id` is the one checkpoint of a run that has no record.
    pub fn ensure_start(&self, id: CheckpointId) -> Result<()> {
        let run = &self.id;
        ensure!(
            id == 0,
            "run {run} has no checkpoint {id}; `warden checkpoint list {run}` shows those that it has"
        );
        Ok(())
    }

    pub fn nothing(&self) -> String {
        if self.layer.is_some() {
            return format!("run {} has no change to apply", self.id);
        }
        let other = self
            .earlier
            .as_ref()
            .map(|id| format!("; to see the last run here that has one, use `warden diff {id}`"))
            .unwrap_or_default();
        format!("run {} has no saved change{other}", self.id)
    }
}
