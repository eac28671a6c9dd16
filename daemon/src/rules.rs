//! The policy files that the daemon itself reads. It checks and keeps them; gates apply them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use warden_host::layers;
use warden_policy::format::Document;
use warden_policy::{DEFAULT_JOURNAL_SIZE, NoFacts, Policy};
use warden_protocol::places::UserFolders;
use warden_protocol::{Context, Layer, Mode, Source, text};

#[derive(Clone)]
pub struct Rules {
    /// The system layer, which only the system daemon holds for its clients.
    pub system: Option<Vec<Source>>,
    pub journal_size: u64,
}

impl Default for Rules {
    fn default() -> Self {
        Self { system: None, journal_size: DEFAULT_JOURNAL_SIZE }
    }
}

/// Fails if anyone but root could change the file at `path`, or put another in its place.
pub fn ensure_root_only(path: &Path) -> Result<()> {
    for place in path.ancestors() {
        let found = std::fs::metadata(place)?;
        let advice = format!("run `chown root: {0} && chmod go-w {0}`", text::path(place));
        ensure!(
            found.uid() == 0 && found.mode() & 0o022 == 0,
            "{} can be changed by others than root; {advice}",
            text::path(path)
        );
    }
    Ok(())
}

pub fn read(mode: Mode) -> Result<Rules> {
    let (mut sources, files) = layers::system()?;
    let system = (mode == Mode::System).then(|| sources.clone());
    match mode {
        Mode::System => files.iter().try_for_each(|file| ensure_root_only(file))?,
        Mode::User => sources
            .extend(layers::read_layer(Layer::User, &[UserFolders::find()?.config.join("policy.toml")])?.0),
    }
    Policy::compile(
        &sources,
        Context { home: "/home/user".into(), tmpdir: "/tmp".into(), ..Context::default() },
        &NoFacts,
    )?;
    let mut sizes = sources.iter().filter_map(|source| Document::parse(source).ok()?.journal.max_size);
    Ok(Rules { system, journal_size: sizes.next_back().unwrap_or(DEFAULT_JOURNAL_SIZE) })
}
