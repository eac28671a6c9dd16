//! What a verdict may need to know about the machine. This crate itself does no I/O.

use crate::git::intent::{Discarding, Stakes};
use bstr::BString;
use warden_protocol::Context;

const MAX_SMALL_FILE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Folder,
    Link,
    Other,
}

/// What a search of the machine needs to know of the policy.
pub trait PolicyView {
    fn context(&self) -> &Context;
    /// Whether a run can change this path.
    fn is_open_to_change(&self, path: &[u8]) -> bool;
    /// Whether rules go by this program's name.
    fn has_rules_for(&self, name: &[u8]) -> bool;
}

/// The defaults describe a machine with no files.
pub trait Facts {
    /// An absolute path with its links followed, as far as it exists.
    fn resolve(&self, path: &[u8]) -> BString {
        crate::paths::join(b"/", path)
    }

    /// What is at `path`, without following a link there.
    fn kind(&self, _path: &[u8]) -> Option<FileKind> {
        None
    }

    /// Whether the user, unguarded, could read `path`.
    fn is_readable(&self, _path: &[u8]) -> bool {
        false
    }

    /// Whether `path` is a regular file that the user may run.
    fn is_program(&self, _path: &[u8]) -> bool {
        false
    }

    /// What a git command would lose. Finding that out is slow.
    fn stakes(&self, _policy: &dyn PolicyView, _discarding: &Discarding) -> Stakes {
        Stakes::Other
    }

    /// The names in a folder.
    fn list(&self, _folder: &[u8]) -> Vec<(BString, FileKind)> {
        Vec::new()
    }

    /// Whether the names in a folder can be spelt in any letter case.
    fn ignores_case(&self, _folder: &[u8]) -> bool {
        false
    }

    /// The content of a regular file that is shorter than `limit` bytes.
    fn read_up_to(&self, _path: &[u8], _limit: u64) -> Option<Vec<u8>> {
        None
    }

    /// The content of a small regular file.
    fn read(&self, path: &[u8]) -> Option<Vec<u8>> {
        self.read_up_to(path, MAX_SMALL_FILE)
    }

    /// Bytes that change whenever what is at `path` does. For a folder, they say only that it is one.
    fn version(&self, _path: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// The length of what is at `path`, without following a link there.
    fn size(&self, _path: &[u8]) -> Option<u64> {
        None
    }

    /// Whether a program that warden starts would find the same at `path` as these facts do.
    fn shares(&self, _path: &[u8]) -> bool {
        false
    }

    /// Where these facts are of an isolated run's view: those of the real files, which the owner's own tools see.
    fn real(&self) -> Option<&dyn Facts> {
        None
    }

    /// In the same case: a process that is in that view.
    fn view_holder(&self) -> Option<i32> {
        None
    }

    /// Whether `path` came into being during the current run.
    fn is_new(&self, _path: &[u8]) -> bool {
        false
    }

    /// As `is_new`, but also true where a clock that was set back leaves it open.
    fn may_be_new(&self, path: &[u8]) -> bool {
        self.is_new(path)
    }

    /// Whether the file at `path` was created during the current run. One that was only changed or moved was not.
    fn is_born_in_run(&self, _path: &[u8]) -> bool {
        false
    }

    /// Whether a gate will read each database client's input, and see where it connects.
    fn watches_databases(&self) -> bool {
        false
    }

    /// Whether the run has started a database server, on data that it made.
    fn has_own_database(&self) -> bool {
        false
    }

    /// Without a parser, all SQL counts as unreadable.
    fn sql_reader(&self) -> Option<crate::sql::Reader> {
        None
    }

    /// The user's home folder in the user database, with its links followed.
    fn account_home(&self) -> Option<BString> {
        None
    }

    /// Whether the question comes from inside a run.
    fn is_in_run(&self) -> bool {
        false
    }

    /// The URLs that the user's toolchains download packages from. Finding them is slow.
    fn registries(&self, _policy: &dyn PolicyView) -> &[String] {
        &[]
    }

    /// The name of the installed program that the file at `path` is a copy of.
    fn original_name(&self, _policy: &dyn PolicyView, _path: &[u8]) -> Option<BString> {
        None
    }
}

/// A machine with no files.
pub struct NoFacts;

impl Facts for NoFacts {}
