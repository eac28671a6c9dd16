//! Reads the files of each policy layer, and rewrites one.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use warden_policy::format::{self, Document, Error, Zones};
use warden_policy::{CONTRACT, Facts, builtin};
use warden_protocol::{Context, Layer, Profile, Source, places, text};

use crate::machine::read_regular;
use crate::trust::WorkspacePolicy;
use crate::{Machine, as_path, bytes_of};

/// The most files in one layer, fragments included.
const MAX_FILES: usize = 256;
const MAX_REWRITES: usize = 5;

/// The text of a file of settings, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    let bytes = match read_regular(path, format::MAX_SIZE as u64 + 1) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) && !path.is_symlink() =>
        {
            return Ok(None);
        }
        bytes => bytes.with_context(|| format!("cannot read {}", text::path(path)))?,
    };
    String::from_utf8(bytes).map(Some).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        anyhow!(
            "{}:{line}: this is not UTF-8 text; save the file as UTF-8",
            text::path(path)
        )
    })
}

/// Reads one layer's files with the fragments that they include, each file once.
struct Reader {
    layer: Layer,
    zone: Option<String>,
    seen: Vec<PathBuf>,
    /// The paths by which those were reached, which may lead through links.
    named: Vec<PathBuf>,
    sources: Vec<Source>,
}

impl Reader {
    /// Returns whether the file exists.
    fn add(&mut self, path: &Path) -> Result<bool> {
        let Some(content) = read(path)? else {
            return Ok(false);
        };
        let identity = fs::canonicalize(path)?;
        self.named.push(path.into());
        if self.seen.contains(&identity) {
            return Ok(true);
        }
        self.seen.push(identity);
        if self.seen.len() > MAX_FILES {
            bail!(
                "{}: a layer may have at most {MAX_FILES} files",
                text::path(path)
            );
        }
        let source = Source {
            zone: self.zone.clone(),
            ..Source::new(self.layer, text::path(path), content)
        };
        for include in Document::parse(&source)?.include {
            let name = include.get_ref();
            if builtin::names().any(|builtin| builtin.eq_ignore_ascii_case(name)) {
                continue;
            }
            let file = if name.contains('/') || name.ends_with(".toml") {
                name.clone()
            } else {
                format!("fragments/{name}.toml")
            };
            let file = path.parent().unwrap_or(path).join(file);
            if !self.add(&file)? {
                let hint = format::nearest(name, builtin::names())
                    .map(|near| format!("; did you mean `{near}`?"));
                let cause = format!(
                    "`{name}` is no built-in fragment, and {} does not exist{}",
                    text::path(&file),
                    hint.unwrap_or_default()
                );
                return Err(Error::at(&source, include.span().start, cause).into());
            }
        }
        self.sources.push(source);
        Ok(true)
    }
}

fn read_files(
    layer: Layer,
    zone: Option<String>,
    files: &[PathBuf],
) -> Result<(Vec<Source>, Vec<PathBuf>)> {
    let mut reader = Reader {
        layer,
        zone,
        seen: Vec::new(),
        named: Vec::new(),
        sources: Vec::new(),
    };
    for file in files {
        reader.add(file)?;
    }
    Ok((reader.sources, reader.named))
}

/// The sources of a layer made of `files`, and the files that they were read from. A missing file adds nothing.
pub fn read_layer(layer: Layer, files: &[PathBuf]) -> Result<(Vec<Source>, Vec<PathBuf>)> {
    read_files(layer, None, files)
}

/// Adds every zone that is defined in `folder` to a layer.
fn add_zones(
    layer: Layer,
    folder: &Path,
    (sources, files): &mut (Vec<Source>, Vec<PathBuf>),
) -> Result<()> {
    let file = folder.join(places::ZONES);
    let zones = Zones::parse(&Source::new(
        layer,
        text::path(&file),
        read(&file)?.unwrap_or_default(),
    ))?
    .zone;
    ensure!(
        zones.len() <= MAX_FILES,
        "{}: there may be at most {MAX_FILES} zones",
        text::path(&file)
    );
    for name in zones.into_keys() {
        let zone = read_files(layer, Some(name), std::slice::from_ref(&file))?;
        sources.extend(zone.0);
        files.extend(zone.1);
    }
    Ok(())
}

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
    add_zones(Layer::System, folder, &mut layer).map(|()| layer)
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
        let earlier = self
            .sources
            .iter()
            .filter(|source| source.layer < Layer::Workspace)
            .cloned();
        earlier
            .chain(
                self.workspace
                    .iter()
                    .flat_map(|workspace| workspace.sources(trusted)),
            )
            .collect()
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
    let mut sources = system.map_or_else(|| self::system().map(|(sources, _)| sources), Ok)?;
    let profile = match &context.profile {
        Some(Profile::File(file)) => Some(as_path(file).to_owned()),
        _ => None,
    };
    let mut user = read_layer(
        Layer::User,
        &[user_policy.into()]
            .into_iter()
            .chain(profile)
            .collect::<Vec<_>>(),
    )?;
    if context.zone.is_some() {
        add_zones(Layer::User, as_path(&context.config), &mut user)?;
    }
    let (user, files) = user;
    sources.extend(crate::harness::source(context).into_iter().chain(user));
    sources.extend(
        context
            .terms
            .iter()
            .map(|terms| Source::new(Layer::User, CONTRACT, &terms.rules)),
    );
    context
        .zone
        .iter()
        .try_for_each(|zone| ensure_zone(zone, &sources))?;
    for file in files
        .iter()
        .map(|file| Machine::default().resolve(&bytes_of(file)))
    {
        if !context.frozen.contains(&file) {
            context.frozen.push(file);
        }
    }
    let workspace = context
        .workspace
        .as_ref()
        .map(|top| WorkspacePolicy::read(as_path(top), state))
        .transpose()?;
    sources.extend(workspace.iter().flat_map(WorkspacePolicy::in_force));
    Ok(Layers { sources, workspace })
}

/// Replaces a file in one step, keeping its mode. A new file is for its owner alone.
pub fn save(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(existing) = fs::metadata(path) {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}

/// Makes the folder if need be, and keeps others who call this waiting until the result is dropped.
pub fn lock_folder(folder: &Path) -> io::Result<fs::File> {
    fs::create_dir_all(folder)?;
    let lock = fs::File::open(folder)?;
    lock.lock().map(|()| lock)
}

/// Replaces the text of a file with what `edit` makes of it, if that differs. Two edits at once both arrive.
pub fn rewrite<T>(path: &Path, mut edit: impl FnMut(&str) -> Result<(String, T)>) -> Result<T> {
    let _lock = lock_folder(path.parent().unwrap_or(path))?;
    for _ in 0..MAX_REWRITES {
        let before = read(path)?;
        let (after, outcome) = edit(before.as_deref().unwrap_or_default())?;
        // An editor takes no lock.
        if read(path)? == before {
            return Ok(if before.as_ref() == Some(&after) {
                outcome
            } else {
                save(path, after.as_bytes()).map(|()| outcome)?
            });
        }
    }
    bail!("something else keeps changing it")
}
