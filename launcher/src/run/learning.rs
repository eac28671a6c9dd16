//! How the launch of a run in learn mode differs.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use bstr::BString;
use warden_client::project::Project;
use warden_host::bytes_of;
use warden_host::layers::Layers;
use warden_policy::Policy;
use warden_protocol::{Layer, Learning, Source};

/// What the floor has to hold, so that a program can start wherever it lies. The gate cannot make up for that later.
pub fn floor(project: &Project, layers: &Layers, policy: &Policy) -> Result<BTreeSet<BString>> {
    let kept = layers
        .sources
        .iter()
        .filter(|source| source.layer == Layer::System && policy.keeps_denials);
    let everything = Source::new(Layer::System, "learn mode", "files.read = ['/**']");
    let sources: Vec<_> = kept.cloned().chain([everything]).collect();
    Ok(project
        .compile(&sources)?
        .brokered_floor(&project.facts)
        .read)
}

/// Takes the workspace's grants out of the gate's policy, so that each use of one is noted too.
pub fn prepare(
    project: &Project,
    layers: &mut Layers,
    policy: &mut Policy,
    lessons: &Path,
) -> Result<Learning> {
    let spliced = project.compile(&layers.with_trust(true))?.whole_hosts();
    layers.sources = layers.with_trust(false);
    *policy = project.compile(&layers.sources)?;
    Ok(Learning {
        lessons: bytes_of(lessons),
        spliced,
    })
}
