//! The short cut for most of all calls: reading a granted file that has no link on its way.
//!
//! The gate opens the file and hands the descriptor over. It cannot answer "continue", because the kernel would
//! read the path again, and by then another thread could have made it name a secret that the floor holds.

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_policy::{Access, paths};

use super::hard_links::LinkedSecrets;
use super::judge::FileJudge;
use crate::files::calls::Open;
use crate::files::outcome::{Done, Halt};
use crate::files::place::is_proc;
use crate::files::resolve::Resolver;
use crate::files::view::View;

/// To open what lies here can have an effect, or give the gate what it would not give the caller.
const SPECIAL_FOLDERS: [&[u8]; 2] = [b"/dev", b"/proc"];

pub struct DirectReads {
    /// Whether `/lib`, where each program finds its libraries, leads to `/usr/lib`.
    has_merged_lib: bool,
}

impl DirectReads {
    pub fn new(view: &View) -> Self {
        let target = rustix::fs::readlinkat(&view.root, "lib", Vec::new());
        Self {
            has_merged_lib: target.is_ok_and(|target| target.as_bytes() == b"usr/lib"),
        }
    }

    /// Gives `None` where the read needs a closer look.
    pub fn open(
        &self,
        judge: &FileJudge<'_>,
        resolver: &Resolver<'_>,
        secrets: &LinkedSecrets,
        open: &Open,
    ) -> Result<Option<Done>, Halt> {
        if !open.resolve.is_empty() || !resolver.view.has_one_root() {
            return Ok(None);
        }
        let Some(mut spelt) = resolver.spelt(&open.name) else {
            return Ok(None);
        };
        if self.has_merged_lib && spelt.starts_with(b"/lib/") {
            spelt = [b"/usr", spelt.as_slice()].concat().into();
        }
        // With no link on the way, this is the file's real path.
        let path = paths::join(b"/", &spelt);
        let is_special = SPECIAL_FOLDERS
            .iter()
            .any(|folder| paths::is_within(&path, folder));
        if is_special || !judge.policy.is_granted(&path, Access::Read) {
            return Ok(None);
        }

        judge.survey_repository(&path)?;
        // Neither a FIFO nor a lease may hold up the gate.
        let flags = open.flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let scope = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let file = match rustix::fs::openat2(
            &resolver.view.root,
            spelt.as_slice(),
            flags,
            Mode::empty(),
            scope,
        ) {
            Ok(file) => Pinned::of(file)?,
            Err(Errno::NOENT) => return Err(Errno::NOENT.into()),
            Err(_) => return Ok(None),
        };
        match file.kind() {
            FileType::Fifo => Ok(Some(Done::AwaitsWriter(file.into(), open.flags))),
            FileType::RegularFile | FileType::Directory => {
                let is_uncommitted = judge.approvals.secrets.uncommitted.path_in(&file).is_some();
                if is_proc(&file)
                    || is_uncommitted
                    || secrets.other_name(judge, &path, &file)?.is_some()
                {
                    return Ok(None);
                }
                rustix::fs::fcntl_setfl(&file, open.flags)?;
                Ok(Some(Done::Opened(file.into(), open.flags)))
            }
            _ => Ok(None),
        }
    }
}
