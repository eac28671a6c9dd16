//! What the commands about isolated runs share, and `warden discard`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use warden_client::args::Choice;
use warden_client::consult::ensure_outside_run;
use warden_client::gate::active_runs;
use warden_client::journal;
use warden_client::output::{print_json, say};
use warden_client::project::Project;
use warden_client::terminal::confirm;
use warden_host::as_path;
use warden_layer::{Layer, Layers, Mark};
use warden_policy::Policy;
use warden_protocol::places::UserFolders;
use warden_protocol::{Client, Details, EventName, Mode, Recall, daemon, exit, text};

use super::missing;
use super::recorded::recorded_run;
use super::volumes::Kept;
use crate::cli::Discard;

/// The caller's own.
pub fn open_layers() -> Result<(Layers, PathBuf)> {
    ensure_outside_run(Client::find().ok().flatten().as_ref())?;
    let state = UserFolders::find()?.state;
    missing::ensure_own(&state)?;
    Ok((Layers::new(&state), state))
}

/// The policy that holds in a layer's workspace now, with the profile that its run had.
pub fn policy_of(layer: &Layer) -> Result<Policy> {
    let header = &layer.header;
    let user_policy = as_path(&header.user_policy);
    let choice = Choice {
        policy: user_policy.exists().then(|| user_policy.into()),
        ..Choice::default()
    };
    let folder = match header.workspace() {
        Some(top) => as_path(top).into(),
        None => UserFolders::find()?.home,
    };
    let mut project = Project::at(folder, &choice)?;
    project.context.workspace = header.workspace().map(Into::into);
    project.context.profile = header.profile.clone();
    project.context.masks_files = true;
    let system = match Client::find()? {
        Some(mut client) if client.welcome.mode == Mode::System => {
            daemon::system_policy(&mut client)?
        }
        _ => None,
    };
    let layers = project.layers(system)?;
    project.compile(&layers.sources)
}

/// A layer whose run has ended, and whose work is still to be applied or discarded.
#[derive(Serialize)]
pub struct Unapplied {
    pub run: String,
    /// Of its first run, unless the journal has dropped that.
    pub command: Option<String>,
    pub workspace: Option<String>,
    pub began: jiff::Timestamp,
    pub damaged: bool,
}

pub fn unapplied() -> Result<Vec<Unapplied>> {
    let Ok((layers, _)) = open_layers() else {
        return Ok(Vec::new());
    };
    let active = active_runs()?;
    let waits = |layer: &Layer| {
        layer.marked(Mark::Settled).is_none() && active.iter().all(|run| run.id != layer.name())
    };
    let listed = |layer: Layer| Unapplied {
        run: layer.name(),
        command: layer
            .runs()
            .first()
            .and_then(|run| recorded_run(Recall::Start(run.clone())).ok()?)
            .map(|run| run.launch.command),
        workspace: layer.header.workspace().map(text::visible),
        began: layer.header.began,
        damaged: layer.damage().is_some(),
    };
    Ok(layers.all().into_iter().filter(waits).map(listed).collect())
}

pub fn discard(Discard { run, yes, output }: Discard) -> Result<u8> {
    let run = run.trim().to_lowercase();
    let (layers, state) = open_layers()?;
    let folder = layers.folder_of(&run);
    // One that cannot be read can still be discarded.
    let layer = folder.as_ref().and_then(|folder| Layer::open(folder).ok());
    let _lock = layer.as_ref().map(Layer::lock).transpose()?;
    let volumes = Kept::of(
        &state,
        &layer.as_ref().map_or(vec![run.clone()], Layer::runs),
    )?;
    let mut parts = Vec::from_iter(folder.as_ref().map(|_| "the layer".to_owned()));
    let mut losses = Vec::new();
    if folder.is_some() && layer.is_none_or(|layer| layer.marked(Mark::Settled).is_none()) {
        losses.push(format!(
            "work that is not applied, and no undo brings it back; `warden diff {run}` shows it"
        ));
    }
    if volumes.count() > 0 {
        ensure!(
            active_runs()?.iter().all(|active| active.id != run),
            "run {run} is still going; `warden stop {run}` ends it"
        );
        parts.push(text::counted(volumes.count(), "volume"));
        losses.push(format!(
            "volumes, and no undo brings them back; `warden review {run}` lists them"
        ));
    }
    ensure!(
        !parts.is_empty(),
        "run {} has no layer and no volume; `warden status` lists the layers that hold work",
        text::visible(&run)
    );
    if !losses.is_empty() && !yes && std::io::stdin().is_terminal() {
        for loss in losses {
            say(format_args!("run {run} has {loss}"));
        }
        if confirm("Discard it?")? == Some(false) {
            say("nothing was discarded");
            return Ok(exit::DECLINED);
        }
    }
    volumes.discard()?;
    if let Some(folder) = folder {
        Layer::remove(&folder).with_context(|| format!("cannot remove {}", text::path(&folder)))?;
    }
    let details = Details {
        what: Some(format!("run {run}")),
        concerns: Some(run.clone()),
        ..Details::default()
    };
    journal::note(EventName::Discard, details, &[]);
    if output.json {
        print_json(&json!({ "run": run, "discarded": true }))?;
    } else {
        say(format_args!(
            "discarded {} of run {run}",
            parts.join(" and ")
        ));
    }
    Ok(0)
}
