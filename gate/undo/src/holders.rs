//! Finds the programs that have a file open for writing. What they write after an undo would be lost, or would undo it.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use bstr::{BString, ByteSlice};
use warden_sys::{Pid, procfs};

use crate::tree::Tree;
use crate::writers::has_writer;

pub struct Held {
    pub path: BString,
    /// Each by its id and name. Another account's programs cannot be seen.
    pub programs: Vec<(Pid, BString)>,
    /// Whether the undo would replace or remove the file.
    pub is_in_the_way: bool,
}

struct Suspect {
    held: Held,
    /// False where no lease was to be had, so that only `/proc` can tell.
    is_certain: bool,
}

/// By its device and its inode's number.
type FileId = (u64, u64);

fn open_for_writing(process: &Path) -> Vec<FileId> {
    let mut found = Vec::new();
    for entry in fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten()
    {
        // The mode of such a link says how its file was opened.
        let is_writable = entry
            .metadata()
            .is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
        if is_writable && let Ok(file) = fs::metadata(entry.path()) {
            found.push((file.dev(), file.ino()));
        }
    }
    found
}

fn mapped_for_writing(process: &Path) -> Vec<FileId> {
    let parse = |line: &[u8]| {
        let fields: Vec<&str> = line
            .fields_with(char::is_whitespace)
            .take(5)
            .map(|field| field.to_str().ok())
            .collect::<Option<_>>()?;
        let [_, "rw-s" | "rwxs", _, device, number] = fields[..] else {
            return None;
        };
        let (major, minor) = device.split_once(':')?;
        let device = rustix::fs::makedev(
            u32::from_str_radix(major, 16).ok()?,
            u32::from_str_radix(minor, 16).ok()?,
        );
        Some((device, number.parse().ok()?))
    };
    fs::read(process.join("maps"))
        .unwrap_or_default()
        .lines()
        .filter_map(parse)
        .collect()
}

fn name_programs(suspects: &mut HashMap<FileId, Suspect>) {
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<Pid>().ok())
        else {
            continue;
        };
        for file in [
            open_for_writing(&entry.path()),
            mapped_for_writing(&entry.path()),
        ]
        .concat()
        {
            if let Some(Suspect { held, .. }) = suspects.get_mut(&file)
                && held.programs.last().is_none_or(|(last, _)| *last != pid)
                && let Ok(process) = procfs::stat(pid)
            {
                held.programs.push((pid, process.name.into()));
            }
        }
    }
}

/// Those of `paths` that are held. Each comes with whether it is in the way.
pub(crate) fn find<'p>(
    paths: impl Iterator<Item = (&'p BString, bool)>,
    tree: &mut Tree,
) -> io::Result<Vec<Held>> {
    let mut suspects = HashMap::new();
    for (path, is_in_the_way) in paths {
        let Some(file) = tree.pin(path)?.filter(|file| file.kind().is_file()) else {
            continue;
        };
        let is_certain = match has_writer(&file) {
            Ok(false) => continue,
            Ok(true) => true,
            Err(_) => false,
        };
        let device = rustix::fs::makedev(file.stat.stx_dev_major, file.stat.stx_dev_minor);
        let held = Held {
            path: path.clone(),
            programs: Vec::new(),
            is_in_the_way,
        };
        suspects
            .entry((device, file.stat.stx_ino))
            .or_insert(Suspect { held, is_certain });
    }
    if !suspects.is_empty() {
        name_programs(&mut suspects);
    }
    let confirmed = suspects
        .into_values()
        .filter(|suspect| suspect.is_certain || !suspect.held.programs.is_empty());
    let mut held: Vec<_> = confirmed.map(|suspect| suspect.held).collect();
    held.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(held)
}
