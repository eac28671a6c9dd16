//! The table of mounts.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::Machine;

/// Local ones, since asking a dead server's would hang.
const FILE_SYSTEMS: [&str; 11] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "vfat", "tmpfs", "overlay",
];

pub struct Mount {
    pub device: String,
    pub point: PathBuf,
    is_local_and_writable: bool,
}

pub struct Mounts(Vec<Mount>);

/// The kernel writes a space, a tab, a line break or a backslash as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'));
                field = rest;
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                field = rest;
            }
            [] => return OsString::from_vec(bytes).into(),
        }
    }
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields = Vec::from_iter(line.split(|byte| *byte == b' '));
    let [_, _, device, _, point, options, rest @ ..] = &fields[..] else {
        return None;
    };
    let kind = rest.iter().skip_while(|field| **field != b"-").nth(1)?;
    Some(Mount {
        device: String::from_utf8_lossy(device).into(),
        point: unescape(point),
        is_local_and_writable: options.starts_with(b"rw")
            && FILE_SYSTEMS.iter().any(|local| local.as_bytes() == *kind),
    })
}

impl Mounts {
    pub fn read(machine: &Machine) -> Self {
        let table = std::fs::read(machine.path("/proc/self/mountinfo")).unwrap_or_default();
        let mut mounts = Vec::from_iter(table.split(|byte| *byte == b'\n').filter_map(parse));
        // Of the mounts at one point, only the last can be reached.
        let mut points = HashSet::new();
        mounts.reverse();
        mounts.retain(|mount| points.insert(mount.point.clone()));
        mounts.reverse();
        Self(mounts)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.iter()
    }

    /// One mount of each writable local file system.
    pub fn local_disks(&self) -> impl Iterator<Item = &Mount> {
        let mut devices = HashSet::new();
        self.iter()
            .filter(move |mount| mount.is_local_and_writable && devices.insert(&mount.device))
    }

    /// `path` must have no link in it.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        self.iter()
            .filter(|mount| path.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.as_os_str().len())
    }
}
