//! Reads the files of one policy layer, with the fragments that they include.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use warden_policy::builtin;
use warden_policy::format::{self, Document, Error, Zones};
use warden_protocol::{Layer, Source, places, text};

use crate::files::read;

/// The most files in one layer, fragments included.
const MAX_FILES: usize = 256;

#[derive(Default)]
pub struct LayerFiles {
    pub sources: Vec<Source>,
    /// The paths by which the sources were reached, which may lead through links.
    pub paths: Vec<PathBuf>,
}

/// Reads each file once.
struct Reader {
    layer: Layer,
    zone: Option<String>,
    seen: Vec<PathBuf>,
    found: LayerFiles,
}

impl Reader {
    /// Returns whether the file exists.
    fn add(&mut self, path: &Path) -> Result<bool> {
        let Some(content) = read(path)? else {
            return Ok(false);
        };
        let identity = fs::canonicalize(path)?;
        self.found.paths.push(path.into());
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
        self.found.sources.push(source);
        Ok(true)
    }
}

fn read_files(layer: Layer, zone: Option<String>, files: &[PathBuf]) -> Result<LayerFiles> {
    let mut reader = Reader {
        layer,
        zone,
        seen: Vec::new(),
        found: LayerFiles::default(),
    };
    for file in files {
        reader.add(file)?;
    }
    Ok(reader.found)
}

/// The layer that is made of `files`. A missing file adds nothing.
pub fn read_layer(layer: Layer, files: &[PathBuf]) -> Result<LayerFiles> {
    read_files(layer, None, files)
}

impl LayerFiles {
    /// Adds every zone that is defined in `folder`.
    pub fn add_zones(&mut self, layer: Layer, folder: &Path) -> Result<()> {
        let file = folder.join(places::ZONES);
        let source = Source::new(layer, text::path(&file), read(&file)?.unwrap_or_default());
        let zones = Zones::parse(&source)?.zone;
        ensure!(
            zones.len() <= MAX_FILES,
            "{}: there may be at most {MAX_FILES} zones",
            text::path(&file)
        );
        for name in zones.into_keys() {
            let zone = read_files(layer, Some(name), std::slice::from_ref(&file))?;
            self.sources.extend(zone.sources);
            self.paths.extend(zone.paths);
        }
        Ok(())
    }
}
