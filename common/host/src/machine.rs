//! The facts of this machine.

use crate::stakes::{self, RunRecord};
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;
use warden_policy::git::intent::{Discarding, Stakes};

use bstr::{BString, ByteSlice};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use warden_policy::{Facts, FileKind, PolicyView, paths, sql};
use warden_sys::Pid;

use crate::files::read_regular;
use crate::{as_path, bytes_of};

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;
/// The ELF header of a 64-bit program, which changes when the program is stripped.
const ELF_HEADER_SIZE: usize = 64;
/// So much of a program holds its program headers and its build id.
const FINGERPRINT_END: u64 = 1536;
/// What these lead to depends on who asks.
const OWN_DESCRIPTORS: [&str; 4] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd"];

/// An ELF file's program headers and build id, which stripping it or appending to it leave alone.
fn fingerprint(path: &Path) -> Option<Vec<u8>> {
    let head = read_regular(path, FINGERPRINT_END)
        .ok()
        .filter(|head| head.starts_with(b"\x7fELF"))?;
    head.get(ELF_HEADER_SIZE..).map(<[u8]>::to_vec)
}

fn kind_of(kind: fs::FileType) -> FileKind {
    match kind {
        _ if kind.is_dir() => FileKind::Folder,
        _ if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Other,
    }
}

/// A folder's change time moves with its entries. A file that was rewritten or renamed is as good as new.
fn made(path: &Path) -> Option<(i64, u32)> {
    let wanted = StatxFlags::TYPE | StatxFlags::BTIME | StatxFlags::CTIME;
    let file = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
    let is_folder = rustix::fs::FileType::from_raw_mode(file.stx_mode.into()).is_dir();
    let time = if is_folder {
        file.stx_btime
    } else {
        file.stx_ctime
    };
    Some((time.tv_sec, time.tv_nsec))
}

#[derive(Default)]
pub struct Machine {
    /// The folder that paths start from, if it is not this process's own root.
    root: Option<OwnedFd>,
    /// When the run began, by the clock that stamps files; and when that was learnt, by one that is never set.
    began: Option<((i64, u32), Instant)>,
    /// The installed programs that have rules, by fingerprint.
    installed: OnceLock<HashMap<Vec<u8>, BTreeSet<BString>>>,
    registries: OnceLock<Vec<String>>,
    record: OnceLock<&'static dyn RunRecord>,
    sql_reader: Option<sql::Reader>,
    has_own_database: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    /// Of an isolated run's view: a process that is in it, and the real machine.
    isolation: Option<(Pid, Box<Machine>)>,
}

impl Machine {
    /// The present, by the clock that stamps files.
    pub fn now() -> (i64, u32) {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        (now.tv_sec, now.tv_nsec as u32)
    }

    /// The machine as seen by a run that began at that time.
    pub fn since(began: (i64, u32)) -> Self {
        Self {
            began: Some((began, Instant::now())),
            ..Self::default()
        }
    }

    /// The same, for a run that may have other mounts than this process.
    pub fn under(self, root: OwnedFd) -> Self {
        Self {
            root: Some(root),
            ..self
        }
    }

    /// The same, where that root is the private view in which process `holder` is.
    pub fn isolated_with(self, holder: Pid) -> Self {
        Self {
            isolation: Some((holder, Box::default())),
            ..self
        }
    }

    /// The same, for a program that judges commands and so links the SQL parser.
    pub fn reading_sql(self, reader: sql::Reader) -> Self {
        Self {
            sql_reader: Some(reader),
            ..self
        }
    }

    /// From here on it can tell whether the run has a database server of its own.
    pub fn consult_on_databases(&self, has_own: impl Fn() -> bool + Send + Sync + 'static) {
        let _ = self.has_own_database.set(Box::new(has_own));
    }

    /// The machine that the owner sees. It is another only for an isolated run.
    pub fn owners(&self) -> &Self {
        self.isolation.as_ref().map_or(self, |(_, real)| real)
    }

    /// From here on it can tell the run's own work from the owner's.
    pub fn consult(&self, record: &'static dyn RunRecord) {
        let _ = self.record.set(record);
    }

    /// The path by which this process reaches the run's file at `path`.
    pub fn locate(&self, path: &[u8]) -> PathBuf {
        match &self.root {
            Some(root) => as_path(
                &[
                    format!("/proc/self/fd/{}/.", root.as_raw_fd()).as_bytes(),
                    path,
                ]
                .concat(),
            )
            .into(),
            None => as_path(path).into(),
        }
    }

    fn open_without_links(&self, path: &[u8]) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let scope = ResolveFlags::NO_SYMLINKS;
        match &self.root {
            Some(root) => rustix::fs::openat2(
                root,
                path,
                flags,
                Mode::empty(),
                scope | ResolveFlags::IN_ROOT,
            ),
            None => rustix::fs::openat2(CWD, path, flags, Mode::empty(), scope),
        }
    }

    fn index(&self, policy: &dyn PolicyView) -> HashMap<Vec<u8>, BTreeSet<BString>> {
        let search_path = policy
            .context()
            .variables
            .get("PATH")
            .cloned()
            .unwrap_or_default();
        let folders = search_path
            .split_str(":")
            .chain(["/usr/local/bin", "/usr/bin", "/usr/sbin"].map(str::as_bytes));
        let folders: BTreeSet<BString> = folders
            .filter(|folder| folder.starts_with(b"/"))
            .map(|folder| self.resolve(folder))
            .collect();
        let mut index: HashMap<_, BTreeSet<_>> = HashMap::new();
        for folder in folders
            .iter()
            .filter(|folder| !policy.is_open_to_change(folder))
        {
            for (name, _) in self
                .list(folder)
                .iter()
                .filter(|(name, _)| policy.has_rules_for(name))
            {
                let file = self.resolve(&paths::attach(folder, name));
                if let Some(fingerprint) = fingerprint(&self.locate(&file)) {
                    index
                        .entry(fingerprint)
                        .or_default()
                        .insert(paths::name(&file).into());
                }
            }
        }
        index
    }
}

impl Facts for Machine {
    fn account_home(&self) -> Option<BString> {
        // Some accounts that have no home are given `/`.
        let home = warden_protocol::places::account_home()
            .filter(|home| home.is_absolute() && home != "/")?;
        Some(self.resolve(&bytes_of(home)))
    }

    fn resolve(&self, path: &[u8]) -> BString {
        let opened = self.open_without_links(path);
        if opened.is_ok() || (opened.err() == Some(Errno::NOENT) && !path.contains_str("..")) {
            return paths::join(b"/", path);
        }
        let components = |path: &[u8]| path.rsplit_str("/").map(BString::from).collect::<Vec<_>>();
        let mut resolved = BString::from("/");
        let mut pending = components(path);
        let mut links = 0;
        while let Some(name) = pending.pop() {
            let next = paths::join(b"/", &[&resolved, &b"/"[..], &name].concat());
            let is_own_descriptor = OWN_DESCRIPTORS
                .iter()
                .any(|own| paths::is_within(&next, own.as_bytes()));
            if links < MAX_LINKS
                && !is_own_descriptor
                && let Ok(target) = fs::read_link(self.locate(&next))
            {
                links += 1;
                if target.is_absolute() {
                    resolved = "/".into();
                }
                pending.extend(components(&bytes_of(target)));
            } else {
                resolved = next;
            }
        }
        resolved
    }

    fn kind(&self, path: &[u8]) -> Option<FileKind> {
        fs::symlink_metadata(self.locate(path))
            .ok()
            .map(|file| kind_of(file.file_type()))
    }

    fn is_readable(&self, path: &[u8]) -> bool {
        use rustix::fs::Access;
        // A folder that cannot be listed may still let its files be opened.
        [Access::READ_OK, Access::EXEC_OK]
            .into_iter()
            .any(|access| rustix::fs::access(self.locate(path), access).is_ok())
    }

    fn is_program(&self, path: &[u8]) -> bool {
        let file = self.locate(path);
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    }

    fn stakes(&self, policy: &dyn PolicyView, discarding: &Discarding) -> Stakes {
        if !self.shares(&discarding.folder) {
            return Stakes::Other;
        }
        stakes::assess(discarding, policy, self, self.record.get().copied())
    }

    fn list(&self, folder: &[u8]) -> Vec<(BString, FileKind)> {
        let entries = fs::read_dir(self.locate(folder))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| {
                Some((
                    bytes_of(entry.file_name()),
                    kind_of(entry.file_type().ok()?),
                ))
            })
            .collect()
    }

    /// No flag tells this of every file system, so a name is looked up in the other case.
    fn ignores_case(&self, folder: &[u8]) -> bool {
        let entries = fs::read_dir(self.locate(folder))
            .into_iter()
            .flatten()
            .flatten();
        // An empty folder is taken to be like the one that it lies in.
        let mut known = entries
            .map(|entry| entry.path())
            .chain([self.locate(folder)]);
        let has_letter = |path: &PathBuf| {
            paths::name(&bytes_of(path))
                .iter()
                .any(u8::is_ascii_alphabetic)
        };
        let Some(path) = known.find(has_letter) else {
            return false;
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return false;
        };
        let lower = name.to_ascii_lowercase();
        let other = if lower == name {
            name.to_ascii_uppercase()
        } else {
            lower
        };
        let is_listed = || {
            fs::read_dir(parent)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.file_name() == other)
        };
        fs::symlink_metadata(parent.join(&other)).is_ok() && !is_listed()
    }

    fn read_up_to(&self, path: &[u8], limit: u64) -> Option<Vec<u8>> {
        let bytes = read_regular(&self.locate(path), limit).ok()?;
        ((bytes.len() as u64) < limit).then_some(bytes)
    }

    fn is_new(&self, path: &[u8]) -> bool {
        self.began
            .is_some_and(|(began, _)| made(&self.locate(path)) >= Some(began))
    }

    fn may_be_new(&self, path: &[u8]) -> bool {
        self.began.is_some_and(|(began, since)| {
            // Where the start falls on the clock as it is set now, give or take a second of rounding.
            let recounted = Self::now().0 - since.elapsed().as_secs() as i64;
            made(&self.locate(path))
                >= Some(if recounted + 1 < began.0 {
                    (recounted - 1, 0)
                } else {
                    began
                })
        })
    }

    fn is_born_in_run(&self, path: &[u8]) -> bool {
        let Some((began, _)) = self.began else {
            return false;
        };
        // A file system that keeps no time of birth gives zero.
        let file = self.locate(path);
        rustix::fs::statx(CWD, file, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME)
            .is_ok_and(|file| (file.stx_btime.tv_sec, file.stx_btime.tv_nsec) >= began)
    }

    fn watches_databases(&self) -> bool {
        self.has_own_database.get().is_some()
    }

    fn has_own_database(&self) -> bool {
        self.has_own_database.get().is_some_and(|has_own| has_own())
    }

    fn sql_reader(&self) -> Option<sql::Reader> {
        self.sql_reader
    }

    fn is_in_run(&self) -> bool {
        self.began.is_some()
    }

    fn version(&self, path: &[u8]) -> Option<Vec<u8>> {
        let file = fs::symlink_metadata(self.locate(path)).ok()?;
        if file.is_dir() {
            return Some(Vec::new());
        }
        let numbers = [
            file.ino() as i64,
            file.size() as i64,
            file.ctime(),
            file.ctime_nsec(),
        ];
        Some(numbers.map(i64::to_le_bytes).concat())
    }

    fn size(&self, path: &[u8]) -> Option<u64> {
        Some(fs::symlink_metadata(self.locate(path)).ok()?.len())
    }

    fn shares(&self, path: &[u8]) -> bool {
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        self.isolation.is_some() || identity(&self.locate(path)) == identity(as_path(path))
    }

    fn real(&self) -> Option<&dyn Facts> {
        Some(&*self.isolation.as_ref()?.1)
    }

    fn view_holder(&self) -> Option<Pid> {
        Some(self.isolation.as_ref()?.0)
    }

    fn registries(&self, policy: &dyn PolicyView) -> &[String] {
        self.registries
            .get_or_init(|| crate::registries::find(policy, self.owners()))
    }

    fn original_name(&self, policy: &dyn PolicyView, path: &[u8]) -> Option<BString> {
        // A running program is named by its link in this process's own `/proc`.
        let file = if path.starts_with(b"/proc/") {
            as_path(path).into()
        } else {
            self.locate(path)
        };
        let fingerprint = fingerprint(&file)?;
        let names = self
            .installed
            .get_or_init(|| self.owners().index(policy))
            .get(&fingerprint)?;
        // One file under many names goes by the name it is called with.
        if names.len() > 1 {
            return None;
        }
        names.first().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_written_after_the_clock_was_set_back_may_be_new() {
        let (folder, (now, _)) = (tempfile::tempdir().unwrap(), Machine::now());
        let path = bytes_of(folder.path());
        let set_back = Machine::since((now + 3600, 0));
        assert!(!set_back.is_new(&path) && set_back.may_be_new(&path));
        assert!(!set_back.may_be_new(b"/usr/bin/env"));
    }
}
