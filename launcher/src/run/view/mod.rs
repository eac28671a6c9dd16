//! Builds the private view of an isolated run, in a new layer or in an earlier one.
//!
//! The layer's `view` folder becomes the run's root. Sources are copied into it, what is large is overlaid, and the
//! system's own folders are mounted read-only.

mod fill;
mod frame;
mod mounts;
mod objects;
mod shield;
mod survey;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::{Header, Layer, Layers};
use warden_policy::isolation::{Owner, ViewSources};
use warden_policy::{Facts, FileKind, Policy, paths};
use warden_protocol::{Isolated, text};
use warden_undo::Bytes;

use self::frame::Frame;
pub use self::mounts::Mounts;
use self::survey::Survey;
use crate::masks::Masks;

/// ssh refuses included settings unless they are root's or the user's, and in the view root's files are nobody's.
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";
const SSH_CRYPTO_POLICY: &str = "/etc/crypto-policies/back-ends/openssh.config";
const MAX_NAMED: usize = 5;

pub struct Request<'a> {
    pub policy: &'a Policy,
    pub state: &'a Path,
    pub user_policy: &'a Path,
    /// The run whose layer is to be used again.
    pub resume: Option<&'a str>,
    /// Where the command starts.
    pub folder: &'a Path,
    /// Files that the run may start wherever they lie, as they are spelt.
    pub programs: Vec<BString>,
    /// What the launcher has made for this run. The view gets a copy.
    pub own_folder: &'a Path,
}

pub struct View {
    pub layer: Layer,
    pub mounts: Mounts,
    pub setup: Isolated,
    pub notices: Vec<String>,
}

fn earlier_layer(layers: &Layers, run: &str, policy: &Policy) -> Result<Layer> {
    let run = run.trim().to_lowercase();
    let Some(layer) = layers.find(&run)? else {
        bail!(
            "run {} has no layer to go on with; `warden status` lists those that hold work",
            text::visible(run)
        );
    };
    let workspace = layer.header.workspace();
    ensure!(
        workspace
            == policy
                .context()
                .workspace
                .as_ref()
                .map(|top| top.as_slice()),
        "run {run} worked in {}, so go there first",
        workspace.map_or("no workspace".into(), text::visible)
    );
    if let Some(damage) = layer.damage() {
        bail!("{damage}. `warden diff {run}` shows what it has");
    }
    Ok(layer)
}

fn add_ssh_includes(sources: &mut ViewSources, facts: &dyn Facts) {
    let entries = facts.list(SSH_INCLUDES.as_bytes());
    let files = entries
        .iter()
        .map(|(name, _)| paths::attach(SSH_INCLUDES.as_bytes(), name));
    for file in files
        .chain([SSH_CRYPTO_POLICY.into()])
        .map(|file| facts.resolve(&file))
    {
        let is_shown = sources
            .system
            .iter()
            .any(|place| paths::is_within(&file, place));
        if is_shown && facts.kind(&file) == Some(FileKind::Other) {
            sources.private.insert(file, Owner::Tool);
        }
    }
}

/// Brings into the layer whatever it does not have yet.
fn furnish(
    layer: &mut Layer,
    request: &Request<'_>,
    is_new: bool,
) -> Result<(Mounts, Isolated, Vec<String>)> {
    let Request { policy, .. } = *request;
    let facts = &Machine::default();
    let lock = layer.lock()?;
    let since = Machine::now();
    let mut sources = policy.view_sources(facts);
    add_ssh_includes(&mut sources, facts);
    sources.ways.extend(request.programs.iter().cloned());

    let mut survey = Survey::new(policy, &sources, &layer.header)?;
    let mut frame = Frame::new(layer, since)?;
    survey.take_in(&mut |root| frame.lacks(root), is_new)?;
    let Survey { found, real, .. } = survey;
    frame.copier.real = real;

    let header = &mut layer.header;
    header.roots.extend(found.roots.iter().cloned().map(Bytes));
    let known: BTreeSet<BString> = header.writable.iter().map(|top| top.0.clone()).collect();
    header
        .writable
        .extend(sources.writable.difference(&known).cloned().map(Bytes));
    header
        .repositories
        .extend(found.repositories.iter().cloned());
    header
        .tracked_builds
        .extend(found.tracked_builds.iter().cloned().map(Bytes));
    let (first_overlay, first_objects) = (header.overlays.len(), header.objects.len());
    header.overlays.extend(
        found
            .overlays
            .iter()
            .map(|(origin, owner)| shield::new_overlay(origin, *owner, since)),
    );
    header
        .objects
        .extend(found.objects.iter().cloned().map(Bytes));

    let layer = &*layer;
    let mut masks = Masks::new(policy, request.state);
    let closed = std::thread::scope(|scope| {
        let search = scope.spawn(|| shield::search_all(layer, policy));
        let filled = fill::copy_all(layer, &mut frame, &found, since);
        filled.and(
            search
                .join()
                .map_err(|_| anyhow::anyhow!("the search for secrets has failed"))?,
        )
    })?;
    let earlier = layer.start().unwrap_or_default();
    let earlier = earlier
        .iter()
        .filter(|(_, node)| node.is_masked)
        .map(|(path, _)| path);
    masks.learn(
        found
            .masked
            .iter()
            .chain(earlier)
            .chain(closed.iter().flat_map(|closed| &closed.masked)),
    );
    let mut hidden = found.hidden.clone();
    hidden.extend(fill::put_masked(&mut frame, &found, &mut masks)?);
    for (number, closed) in closed.iter().enumerate() {
        shield::prepare(layer, number, closed, &mut masks)?;
    }
    objects::freeze(layer, first_objects, &mut frame, &mut masks)?;
    fill::adapt_git(&mut frame, &found)?;
    frame.add_mount_points(&layer.header.overlays[first_overlay..])?;

    let folder = bytes_of(request.folder);
    let mounts = Mounts::plan(layer, &mut frame, &sources, &request.programs, folder, lock)?;
    let nodes = frame.finish(&found.folders)?;
    layer.add_to_start(&nodes)?;
    fill::copy_own_folder(layer, request.own_folder)?;
    layer.save_header()?;
    layer.begin_session()?;

    let mut notices = Vec::new();
    hidden
        .retain(|path| policy.is_in_workspace(path) && !paths::name(path).contains_str(".warden"));
    if !hidden.is_empty() {
        let names: Vec<String> = hidden.iter().map(|path| layer.header.shown(path)).collect();
        notices.push(format!(
            "its view lacks what it may not read: {}.",
            text::some_of(&names, MAX_NAMED)
        ));
    }
    if policy.unmasks_for_programs() {
        notices.push(
            "in an isolated run no program gets real secrets, whatever [[unmask]] says.".into(),
        );
    }
    let setup = Isolated {
        layer: bytes_of(&layer.folder),
        secrets: masks.slots(),
        sign_ins: sources.sign_ins.into_iter().collect(),
    };
    Ok((mounts, setup, notices))
}

pub fn build(request: &Request<'_>) -> Result<View> {
    let context = request.policy.context();
    mounts::probe()?;
    let layers = Layers::new(request.state);
    let mut layer = match request.resume {
        Some(run) => earlier_layer(&layers, run, request.policy)?,
        None => {
            let workspace = context.workspace.as_ref().map(|top| top.as_slice());
            let header = Header::new(
                workspace,
                context.profile.clone(),
                &bytes_of(request.user_policy),
            );
            layers.create(header).context("cannot make a layer")?
        }
    };
    let is_new = request.resume.is_none();
    match furnish(&mut layer, request, is_new) {
        Ok((mounts, setup, notices)) => Ok(View {
            layer,
            mounts,
            setup,
            notices,
        }),
        Err(error) if is_new => {
            // What stays is removed at the end of a later run.
            let _ = Layer::remove(&layer.folder);
            let place = layer.folder.parent().unwrap_or(as_path(b"/"));
            Err(error.context(format!(
                "cannot make the run's view in {}",
                text::path(place)
            )))
        }
        Err(error) => Err(error),
    }
}
