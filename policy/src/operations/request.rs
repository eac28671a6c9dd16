//! An operation on a file, who does it, and what is known of the file.

use bstr::BString;

use crate::{Access, Facts};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileOp {
    Read,
    /// Reading the names in a folder.
    List,
    /// Giving a name to anything but a folder or a symbolic link.
    Create,
    CreateLink,
    MakeFolder,
    Remove,
    /// The folder is empty by then.
    RemoveFolder,
    /// Changing the content of a file that stays where it is.
    Write,
    /// Changing its mode, owner, times or extended attributes.
    SetAttributes,
    /// Changing no more than whether its owner may run it.
    ToggleExecute,
}

impl FileOp {
    pub fn access(self) -> Access {
        match self {
            Self::Read | Self::List => Access::Read,
            _ => Access::Write,
        }
    }

    pub fn is_on_folder(self) -> bool {
        matches!(self, Self::List | Self::MakeFolder | Self::RemoveFolder)
    }
}

/// The process that does something. It is asked only when a rule needs to know.
pub trait Actor {
    /// The file that it runs.
    fn program(&self) -> Option<BString>;
    /// Its command line, from the program's name on.
    fn arguments(&self) -> Vec<BString>;
}

/// An actor of which no more than its program is known, if that.
pub struct Program(pub Option<BString>);

impl Actor for Program {
    fn program(&self) -> Option<BString> {
        self.0.clone()
    }

    fn arguments(&self) -> Vec<BString> {
        self.0.iter().cloned().collect()
    }
}

/// What is known of the very file that is operated on. Each default allows the least.
pub trait FileFacts {
    fn is_folder(&self) -> bool {
        false
    }

    fn content(&self) -> Option<Vec<u8>> {
        None
    }

    /// Where a symbolic link that is about to be made will lead.
    fn link_target(&self) -> Option<&[u8]> {
        None
    }

    /// Whether it is younger than the run.
    fn is_born_in_run(&self) -> bool {
        false
    }

    /// Whether the run was started with the program at `path`.
    fn is_launched(&self, _path: &[u8]) -> bool {
        false
    }

    /// Whether nothing had the name `path` until the run made it.
    fn was_made_by_run(&self, _path: &[u8]) -> bool {
        false
    }
}

/// A file that is known only by its path, as in a check.
pub struct Unopened<'a> {
    pub path: &'a [u8],
    pub facts: &'a dyn Facts,
}

impl FileFacts for Unopened<'_> {
    fn is_folder(&self) -> bool {
        self.facts.kind(self.path) == Some(crate::FileKind::Folder)
    }

    fn content(&self) -> Option<Vec<u8>> {
        self.facts.read(self.path)
    }
}

#[derive(Clone, Copy)]
pub struct FileRequest<'a> {
    pub op: FileOp,
    /// Absolute, with no link in it.
    pub path: &'a [u8],
    pub actor: &'a dyn Actor,
    pub file: &'a dyn FileFacts,
    pub facts: &'a dyn Facts,
}
