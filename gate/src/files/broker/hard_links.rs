//! A secret stays one under every name that it has in the workspace.
//!
//! A run cannot link a secret to a plain name unasked, so the names that matter were there before it.

use std::collections::HashMap;
use std::sync::OnceLock;

use bstr::BString;
use rustix::fs::{FileType, Mode, ResolveFlags};
use warden_host::{Inode, Pinned, list};
use warden_policy::{Access, Policy, paths};

use super::judge::FileJudge;
use crate::files::outcome::Halt;
use crate::files::view::HANDLE;

/// Package managers, compilers and git fill these with hard links of their own.
const TOOLS_FOLDERS: [&[u8]; 5] = [b".git", b"node_modules", b"target", b".venv", b"venv"];

/// The workspace's secrets that have several names. They are looked for when such a file is first read.
#[derive(Default)]
pub struct LinkedSecrets(OnceLock<HashMap<Inode, BString>>);

fn search(root: &Pinned, workspace: &BString, policy: &Policy) -> HashMap<Inode, BString> {
    let mut found = HashMap::new();
    let mut pending = vec![workspace.clone()];
    while let Some(path) = pending.pop() {
        let scope = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let Ok(folder) = rustix::fs::openat2(root, path.as_slice(), HANDLE, Mode::empty(), scope)
        else {
            continue;
        };
        for (name, _, kind) in list(&folder).unwrap_or_default() {
            let path = paths::attach(&path, &name);
            if kind != FileType::Directory
                && !policy.is_granted(&path, Access::Read)
                && let Ok(Some(file)) = Pinned::at(&folder, &name)
                && has_several_names(&file)
            {
                found.insert(file.inode(), path.clone());
            }
            let may_be_folder = matches!(kind, FileType::Directory | FileType::Unknown);
            if may_be_folder && !TOOLS_FOLDERS.contains(&name.as_slice()) {
                pending.push(path);
            }
        }
    }
    found
}

fn has_several_names(file: &Pinned) -> bool {
    file.kind() == FileType::RegularFile && file.stat.stx_nlink > 1
}

impl LinkedSecrets {
    /// A name of this file that the run may not read, other than `path`.
    pub fn other_name(
        &self,
        judge: &FileJudge<'_>,
        path: &[u8],
        file: &Pinned,
    ) -> Result<Option<BString>, Halt> {
        let Some(workspace) = &judge.policy.context().workspace else {
            return Ok(None);
        };
        if !has_several_names(file) {
            return Ok(None);
        }
        let Self(secrets) = self;
        if secrets.get().is_none() {
            let Some(way) = paths::relative(path, workspace) else {
                return Ok(None);
            };
            if way
                .split(|byte| *byte == b'/')
                .any(|name| TOOLS_FOLDERS.contains(&name))
            {
                return Ok(None);
            }
            judge.caller.need_to_wait()?;
        }
        let secrets =
            secrets.get_or_init(|| search(&judge.approvals.view.root, workspace, judge.policy));
        Ok(secrets
            .get(&file.inode())
            .filter(|name| *name != path)
            .cloned())
    }
}
