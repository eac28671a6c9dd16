//! Makes changes one at a time, so that no name means something else between judging and acting.
//!
//! Each change that is made is reported here, and goes on to the change log, the run's history and the floor.

use bstr::ByteSlice;
use std::sync::{Mutex, MutexGuard};
use warden_host::marks::Topic;
use warden_policy::git::MAX_INDEX;
use warden_policy::{Facts, paths};

use warden_host::Pinned;

use super::judge::FileJudge;
use super::log::{ChangeLog, OpenLog, Recorder};
use crate::files::outcome::Halt;
use crate::files::place::Place;
use crate::support::lock;

pub struct Changes {
    turn: Mutex<()>,
    log: ChangeLog,
}

/// The turn to change files, for work of the gate's own.
pub struct Turn<'a> {
    pub log: OpenLog<'a>,
    _turn: MutexGuard<'a, ()>,
}

/// One call's turn to change files.
pub struct Change<'a> {
    pub log: Recorder<'a>,
    judge: &'a FileJudge<'a>,
    _turn: MutexGuard<'a, ()>,
}

impl Changes {
    pub fn new(log: ChangeLog) -> Self {
        Self {
            turn: Mutex::default(),
            log,
        }
    }

    pub fn log(&self) -> &ChangeLog {
        &self.log
    }

    pub fn take_turn(&self) -> Turn<'_> {
        let turn = lock(&self.turn);
        Turn {
            log: self.log.open(),
            _turn: turn,
        }
    }

    /// Gives `None` while another change is under way.
    pub fn try_turn(&self) -> Option<Turn<'_>> {
        let turn = self.turn.try_lock().ok()?;
        Some(Turn {
            log: self.log.open(),
            _turn: turn,
        })
    }

    pub fn begin<'a>(&'a self, judge: &'a FileJudge<'a>) -> Result<Change<'a>, Halt> {
        let turn = if judge.caller.may_wait {
            self.take_turn()
        } else {
            self.try_turn().ok_or(Halt::Slow)?
        };
        judge.caller.call.confirm()?;
        Ok(Change {
            log: Recorder::new(turn.log, judge),
            judge,
            _turn: turn._turn,
        })
    }
}

impl Change<'_> {
    /// Something has got the name of `place`.
    pub fn named(&self, place: &Place) {
        if place.found.is_none() && self.judge.policy.minds_maker_of(&place.path) {
            self.judge.history.note_made(&place.path);
        }
        if place.found.is_none()
            && place.path.contains_str("/refs/heads/")
            && !place.path.ends_with(b".lock")
        {
            self.note_branch(&place.path);
        }
    }

    /// Marks a branch as a run's, unless it was there before among the packed ones.
    fn note_branch(&self, path: &[u8]) {
        let repository = self.judge.policy.shared_git_folder().unwrap_or_default();
        let Some(name) = paths::relative(path, &repository) else {
            return;
        };
        let packed = self
            .judge
            .approvals
            .view
            .facts()
            .read_up_to(&paths::attach(&repository, b"packed-refs"), MAX_INDEX);
        if !packed
            .unwrap_or_default()
            .contains_str([b" ", name, b"\n"].concat())
        {
            // Without the mark, a push of it asks.
            let _ = self
                .judge
                .marks
                .put(Topic::Branch, &[&repository, name], b"");
        }
    }

    fn vacated(&self, place: &Place, moved_to: Option<&[u8]>) {
        self.judge.history.note_gone(&place.path, moved_to);
        if place.is_folder() {
            self.judge.floor.leave(&place.path);
        }
    }

    /// The gate has made something in `folder`, under the name of `place`.
    pub fn made(&mut self, place: &Place, folder: &Pinned) {
        self.log.undo().made(&place.path, folder, place.name());
        self.named(place);
    }

    pub fn removed(&mut self, place: &Place, file: &Pinned) {
        self.log.undo().removed(&place.path, file);
        self.vacated(place, None);
    }

    pub fn renamed(&mut self, from: &Place, to: &Place, file: &Pinned) {
        self.log
            .undo()
            .renamed(&from.path, &to.path, file, to.found.as_ref());
        self.log.forget_if_gone(&from.path);
        if to.found.is_some() {
            self.vacated(to, None);
        }
        self.vacated(from, Some(&to.path));
        self.named(to);
    }

    pub fn exchanged(&mut self, places: [&Place; 2], files: [&Pinned; 2]) {
        self.log
            .undo()
            .exchanged(places.map(|place| place.path.as_slice()), files);
        for place in places {
            self.vacated(place, None);
        }
    }

    pub fn linked(&mut self, to: &Place, file: &Pinned) {
        self.log.undo().linked(&to.path, file);
        self.named(to);
    }
}
