//! Tells build folders from the owner's folders of the same names.
//!
//! A folder is judged before the run's first change in it, and stays so until it is gone. So it does not matter
//! whether the run adds a mark or removes one.

use std::collections::HashMap;

use bstr::{BStr, BString};
use warden_policy::build_folders::{
    BuildFolder, CACHE_TAG, CACHE_TAG_SIGNATURE, Marks, is_bytecode,
};
use warden_policy::paths;

use super::saving::{Saving, Unsaved};
use super::start::Start;
use super::tracked::Tracked;

#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Owner,
    /// A build tool, before the run.
    Tool,
    Run,
}

#[derive(Default)]
pub struct BuildFolders {
    makers: HashMap<BString, Maker>,
    tracked: Tracked,
}

fn had_marks(start: &Start<'_>, place: &[u8], marks: &Marks) -> bool {
    let tag = paths::attach(place, CACHE_TAG.as_bytes());
    let is_signed = || {
        start
            .content(&tag, CACHE_TAG_SIGNATURE.len() as u64)
            .is_some_and(|text| text == CACHE_TAG_SIGNATURE)
    };
    if start.surely_had(&tag) && is_signed() {
        return true;
    }
    match marks {
        Marks::AnyOf(ways) => ways
            .iter()
            .any(|way| start.surely_had(&paths::join(place, way.as_bytes()))),
        Marks::OnlyBytecode => start
            .names_now(place)
            .is_some_and(|names| names.iter().all(|name| is_bytecode(name))),
    }
}

/// Whether a folder that the run is about to make will be a build folder.
fn is_being_built(start: &Start<'_>, place: &[u8], kind: &BuildFolder) -> bool {
    match kind.marks {
        Marks::AnyOf(ways) if kind.has_common_name => ways
            .iter()
            .any(|way| start.exists_now(&paths::join(place, way.as_bytes()))),
        _ => true,
    }
}

impl BuildFolders {
    fn maker(&mut self, start: &Start<'_>, place: &[u8], kind: &BuildFolder) -> Maker {
        if let Some(maker) = self.makers.get(BStr::new(place)) {
            return *maker;
        }
        let exists = start.exists_now(place);
        let is_build = if exists {
            had_marks(start, place, &kind.marks)
        } else {
            is_being_built(start, place, kind)
        };
        let maker =
            if !is_build || start.has_recorded(place) || self.tracked.holds_files(start, place) {
                Maker::Owner
            } else if exists {
                Maker::Tool
            } else {
                Maker::Run
            };
        if exists {
            self.makers.insert(place.into(), maker);
        }
        maker
    }

    /// `is_folder` says what the path has, or is about to.
    pub fn judge<'p>(&mut self, start: &Start<'_>, path: &'p [u8], is_folder: bool) -> Saving<'p> {
        let is_folder = is_folder || self.makers.get(BStr::new(path)) == Some(&Maker::Run);
        let folders: Vec<&[u8]> = paths::ancestors(path)
            .skip(usize::from(!is_folder))
            .collect();
        let mut outermost = None;
        let mut current: Option<(&[u8], Maker)> = None;
        for folder in folders.into_iter().rev() {
            if current.is_none()
                && let Some(kind) = start.policy.build_folder(folder)
            {
                let maker = self.maker(start, folder, &kind);
                if maker != Maker::Owner {
                    current = Some((folder, maker));
                    outermost.get_or_insert(folder);
                }
            }
            // A checkout is no build's product: `pip install -e` leaves one in a venv, to be worked in.
            if matches!(current, Some((_, Maker::Tool)))
                && start.had(&paths::attach(folder, b".git"))
            {
                current = None;
            }
        }
        match current {
            Some((place, _))
                if warden_policy::git::folder_of(path, start.policy.context()).is_none() =>
            {
                Saving::No(Unsaved::Build(place))
            }
            _ => Saving::Yes { inside: outermost },
        }
    }

    /// The run is about to make a folder at `path`.
    pub fn note_making(&mut self, start: &Start<'_>, path: &[u8], saving: Saving<'_>) {
        let maker = match saving {
            Saving::No(Unsaved::Build(place)) if place == path => Maker::Run,
            Saving::Yes { .. }
                if start.policy.build_folder(path).is_some() && !start.exists_now(path) =>
            {
                Maker::Owner
            }
            _ => return,
        };
        self.makers.entry(path.into()).or_insert(maker);
    }

    /// A folder of the owner's is about to get this name.
    pub fn note_arrival(&mut self, start: &Start<'_>, path: &[u8]) {
        if start.policy.build_folder(path).is_some() {
            self.makers.insert(path.into(), Maker::Owner);
        }
    }

    pub fn forget_if_gone(&mut self, start: &Start<'_>, path: &[u8]) {
        if self.makers.contains_key(BStr::new(path)) && !start.exists_now(path) {
            self.makers.remove(BStr::new(path));
        }
    }
}
