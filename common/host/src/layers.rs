//! Puts the layers of a policy together: the system's, the user's and the workspace's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};
use warden_policy::{CONTRACT, Facts};
use warden_protocol::{Context, Layer, Profile, Source, places, text};

use crate::sources::read_layer;
use crate::trust::WorkspacePolicy;
use crate::{Machine, as_path, bytes_of};

fn ensure_zone(chosen: &str, sources: &[Source]) -> Result<()> {
    let names: BTreeSet<_> = sources
        .iter()
        .filter_map(|source| source.zone.as_deref())
        .collect();
    ensure!(
        names.iter().any(|name| name.eq_ignore_ascii_case(chosen)),
        "there is no zone `{}`; {} beside the system's policy and yours define: {}",
        text::visible(chosen),
        places::ZONES,
        if names.is_empty() {
            "none".into()
        } else {
            text::visible(Vec::from_iter(names).join(", "))
        }
    );
    Ok(())
}

/// `policy.toml`, then the files of `policy.d` by name, then the zones.
pub fn system() -> Result<(Vec<Source>, Vec<PathBuf>)> {
    let folder = Path::new(places::SYSTEM_CONFIG);
    let mut files = match fs::read_dir(folder.join("policy.d")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .context("cannot read the system policy")?,
    };
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    });
    files.sort();
    files.insert(0, folder.join("policy.toml"));
    let mut layer = read_layer(Layer::System, &files)?;
    layer.add_zones(Layer::System, folder)?;
    Ok((layer.sources, layer.paths))
}

/// Every layer that people write.
pub struct Layers {
    /// In the order that [`warden_policy::Policy::compile`] takes.
    pub sources: Vec<Source>,
    pub workspace: Option<WorkspacePolicy>,
}

impl Layers {
    /// The sources as they would be with or without trust in the workspace's policy.
    pub fn with_trust(&self, trusted: bool) -> Vec<Source> {
        let mut sources = self.sources.clone();
        sources.retain(|source| source.layer < Layer::Workspace);
        if let Some(workspace) = &self.workspace {
            sources.extend(workspace.sources(trusted));
        }
        sources
    }
}

/// Reads the layers, and adds the user's files to those that a run cannot change.
/// `system` is the system layer if a service holds it.
pub fn load(
    system: Option<Vec<Source>>,
    user_policy: &Path,
    state: &Path,
    context: &mut Context,
) -> Result<Layers> {
    let mut sources = match system {
        Some(sources) => sources,
        None => self::system()?.0,
    };

    let mut user_files = vec![user_policy.to_owned()];
    if let Some(Profile::File(file) | Profile::Harness { file, .. }) = &context.profile {
        user_files.push(as_path(file).to_owned());
    }
    let mut user = read_layer(Layer::User, &user_files)?;
    if context.zone.is_some() {
        user.add_zones(Layer::User, as_path(&context.config))?;
    }
    sources.extend(crate::harness::source(context)?);
    sources.extend(user.sources);
    if let Some(terms) = &context.terms {
        sources.push(Source::new(Layer::User, CONTRACT, &terms.rules));
    }
    if let Some(zone) = &context.zone {
        ensure_zone(zone, &sources)?;
    }
    for path in &user.paths {
        let file = Machine::default().resolve(&bytes_of(path));
        if !context.frozen.contains(&file) {
            context.frozen.push(file);
        }
    }

    let mut workspace = None;
    if let Some(top) = &context.workspace {
        let policy = WorkspacePolicy::read(as_path(top), state)?;
        sources.extend(policy.in_force());
        workspace = Some(policy);
    }
    Ok(Layers { sources, workspace })
}
