//! Freezes git's objects for a view, so that no `git gc` of the owner's takes one from under the run.
//!
//! The layer has a hard link to each real object. The run reads those as an alternate store that is mounted read-only,
//! and writes its own into an empty one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::Layer;
use warden_policy::masking::MAX_MASKED;
use warden_policy::{Facts, paths};
use warden_protocol::text;

use super::frame::Frame;
use crate::masks::Masks;

/// Where the view has the frozen store of this number.
pub fn mount_point(number: usize) -> BString {
    format!("/run/git-objects/{number}").into()
}

pub fn frozen_folder(layer: &Layer, number: usize) -> PathBuf {
    layer.folder.join(format!("objects/{number}"))
}

/// The loose object in `file`, with placeholders for the secrets that it has as `path`.
fn masked_object(file: &Path, path: &BString, masks: &mut Masks<'_>) -> Option<Vec<u8>> {
    let object = decompress_to_vec_zlib_with_limit(&fs::read(file).ok()?, 2 * MAX_MASKED).ok()?;
    let (header, real) = object.split_at(object.find_byte(0)? + 1);
    Some(compress_to_vec_zlib(
        &[header, &masks.mask(path, real)?].concat(),
        1,
    ))
}

fn link_or_copy(file: &Path, frozen: &Path) -> io::Result<()> {
    match fs::hard_link(file, frozen) {
        // Git has packed it meanwhile, and the packs come later.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
            ) =>
        {
            Ok(())
        }
        // It is on another file system, or is another user's.
        Err(_) => fs::copy(file, frozen).map(drop),
        linked => linked,
    }
}

fn freeze_folder(
    real: &Path,
    frozen: &Path,
    name: &BString,
    masks: &mut Masks<'_>,
) -> io::Result<()> {
    let (real, frozen) = (real.join(as_path(name)), frozen.join(as_path(name)));
    fs::create_dir_all(&frozen)?;
    for entry in fs::read_dir(real).into_iter().flatten().flatten() {
        if !entry.file_type()?.is_file() {
            continue;
        }
        let target = frozen.join(entry.file_name());
        let object = BString::from([name.as_slice(), &bytes_of(entry.file_name())].concat());
        match masks.uncommitted.get(&object).cloned() {
            None => link_or_copy(&entry.path(), &target)?,
            Some(path) => {
                if let Some(masked) = masked_object(&entry.path(), &path, masks) {
                    fs::write(target, masked)?;
                }
            }
        }
    }
    Ok(())
}

/// Freezes the layer's stores from the number `first` on.
pub fn freeze(layer: &Layer, first: usize, frame: &mut Frame, masks: &mut Masks<'_>) -> Result<()> {
    let facts = Machine::default();
    for (number, real) in layer.header.objects.iter().enumerate().skip(first) {
        let frozen = frozen_folder(layer, number);
        let loose = facts
            .list(real)
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| name.len() == 2);
        // A repack writes its new pack before it removes the old ones, so a second look finds what the first has missed.
        for name in loose.chain(["pack".into(), "pack".into()]) {
            freeze_folder(as_path(real), &frozen, &name, masks)
                .with_context(|| format!("cannot freeze {}", text::visible(&**real)))?;
        }
        let file = paths::attach(real, b"info/alternates");
        let others = facts.read(&file).unwrap_or_default();
        frame.add_file(
            &file,
            &[mount_point(number).as_slice(), b"\n", &others].concat(),
        )?;
        frame.add_folder(&paths::attach(real, b"pack"))?;
    }
    Ok(())
}
