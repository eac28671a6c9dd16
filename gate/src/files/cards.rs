//! Turns an objection into a card, or into none: a search gets one card, and a secret that it comes upon gets none.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use bstr::BString;
use warden_policy::{Access, Facts, Target, Verdict, category, paths};
use warden_protocol::{Answer, Decision, Wider, text};
use warden_sys::Pid;
use warden_sys::procfs::{self, Stat};

use super::Job;
use super::passes::{Objection, Pass};
use crate::approval::Attempt;
use crate::interruptions::is_interrupted;
use crate::lock;

/// After this many cards with no longer pause between them, the next is for the folder that holds them all.
const STREAK: usize = 3;
const PAUSE: Duration = Duration::from_millis(1500);
/// How long after listing a folder a process that opens something in it counts as going through it.
const WALK: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 64;
/// How many different paths one run's journal is told were refused with no card.
const MAX_QUIET: usize = 1000;

#[derive(Default)]
pub struct Recent {
    /// The cards that have just been settled, each with its process and when.
    streak: Vec<(Objection, Pid, Instant)>,
    /// The folders that were listed and are not granted.
    listed: VecDeque<(Pid, BString, Instant)>,
    /// What has been refused as a whole, and when it was last tried. A search keeps its no until it ends.
    refused: VecDeque<(Pass, Option<Instant>)>,
    told: HashSet<BString>,
}

/// A process that goes through folders.
struct Search {
    process: Stat,
    /// What it was told to go through, if the path lies there.
    root: Option<BString>,
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.truncate(REMEMBERED);
    recent.push_front(item);
}

impl Job<'_> {
    pub(super) fn note_listing(&self, folder: &[u8]) {
        if self.gate.learner.is_none()
            && let Ok(status) = procfs::status(self.call.tid)
        {
            remember(
                &mut lock(&self.files.recent).listed,
                (status.process, folder.into(), Instant::now()),
            );
        }
    }

    /// The search that has come upon `path`: the caller, or a `find` or `xargs` just above it.
    fn search(&self, caller: &Stat, path: &[u8]) -> Option<Search> {
        let searches = |process: Stat| {
            let words: Vec<BString> = procfs::strings(process.pid, "cmdline")
                .ok()?
                .into_iter()
                .map(Into::into)
                .collect();
            let (name, words) = words.split_first()?;
            let places = self.policy.searched(
                paths::name(name),
                words,
                &procfs::link(process.pid, "cwd").ok()?,
            )?;
            let root = places
                .iter()
                .map(|place| self.gate.machine.resolve(place))
                .find(|place| paths::is_within(path, place));
            Some(Search { process, root })
        };
        let nearby = self.gate.lineage(caller.pid).take(3);
        nearby
            .filter_map(searches)
            .last()
            .filter(|search| search.root.as_ref().is_none_or(|root| root != path))
    }

    pub(super) fn is_searching(&self, path: &[u8]) -> bool {
        let caller = procfs::process_of(self.call.tid);
        caller.is_ok_and(|caller| self.search(&caller, path).is_some())
    }

    /// Whether one card may be for all of this folder.
    fn may_widen(&self, folder: &[u8]) -> bool {
        !self.policy.is_too_wide(folder, &self.gate.machine)
    }

    /// The folder to ask about in the place of one of its files, and the process whose question that is.
    fn whole(&self, caller: &Stat, objection: &Objection) -> Option<(BString, Stat)> {
        let (mut recent, above) = (
            lock(&self.files.recent),
            paths::ancestors(&objection.path).nth(1)?,
        );
        let is_walk = |(pid, folder, time): &(Pid, BString, Instant)| {
            *pid == caller.pid && folder == above && time.elapsed() < WALK
        };
        if objection.ground == category::UNGRANTED
            && objection.access == Access::Read
            && above != b"/"
            && recent.listed.iter().any(is_walk)
        {
            return Some((above.into(), caller.clone()));
        }
        if recent
            .streak
            .last()
            .is_some_and(|(.., time)| time.elapsed() > PAUSE)
        {
            recent.streak.clear();
        }
        let is_kin = |(earlier, pid, _): &&(Objection, Pid, Instant)| {
            let is_near =
                *pid == caller.pid || paths::ancestors(&earlier.path).nth(1) == Some(above);
            is_near
                && (earlier.access, &earlier.ground) == (objection.access, &objection.ground)
                && earlier.path != objection.path
        };
        let kin: Vec<_> = recent.streak.iter().filter(is_kin).collect();
        let common = paths::ancestors(above).find(|folder| {
            kin.iter()
                .all(|(earlier, ..)| paths::is_within(&earlier.path, folder))
        })?;
        let is_one_process =
            kin.iter().all(|(_, pid, _)| *pid == caller.pid) || caller.parent == self.gate.keeper;
        let asker = if is_one_process {
            caller.clone()
        } else {
            procfs::stat(caller.parent).ok()?
        };
        (kin.len() >= STREAK && objection.ground != category::SECRET && self.may_widen(common))
            .then(|| (common.into(), asker))
    }

    fn about_folder(&self, objection: &Objection, folder: &[u8]) -> Objection {
        let (verb, verdict) = (
            if objection.access == Access::Write {
                "changing"
            } else {
                "reading"
            },
            &objection.verdict,
        );
        let subject = format!("{verb} {} and all in it", text::visible(folder));
        let grant = match &verdict.grant {
            Some(_) if self.may_widen(folder) => self.policy.folder_grant(folder, objection.access),
            narrower => narrower.clone(),
        };
        let target = Target::Folder {
            path: folder.into(),
            access: objection.access,
        };
        Objection {
            path: folder.into(),
            is_tree: true,
            verdict: Verdict {
                subject,
                target,
                grant,
                ..verdict.clone()
            },
            ..objection.clone()
        }
    }

    /// The same objection for the folder around it, where a card offers that.
    fn widened(&self, objection: &Objection) -> Option<Objection> {
        let is_offered =
            [category::UNGRANTED, category::GUARDED].contains(&objection.verdict.category.as_str());
        let folder = paths::ancestors(&objection.path)
            .nth(1)
            .filter(|folder| is_offered && self.may_widen(folder))?;
        Some(self.about_folder(objection, folder))
    }

    /// Refuses with no card. Each path is told and journalled once.
    fn refuse_at_once(&self, caller: &Stat, objection: &Objection, preface: &str) {
        let (mut recent, verdict) = (lock(&self.files.recent), &objection.verdict);
        let key = format!(
            "{} {}",
            if verdict.muted { 0 } else { caller.pid },
            verdict.subject
        )
        .into();
        if recent.told.len() < MAX_QUIET && recent.told.insert(key) {
            drop(recent);
            self.gate.refuse(
                &Attempt::by(caller.pid, verdict.clone()),
                verdict,
                format!("{preface}{}", self.gate.remedy(verdict)),
                None,
            );
        }
    }

    fn was_refused(&self, objection: &Objection) -> bool {
        let mut recent = lock(&self.files.recent);
        recent
            .refused
            .retain(|(_, tried)| tried.is_none_or(|tried| tried.elapsed() < PAUSE));
        let found = recent
            .refused
            .iter_mut()
            .find(|(pass, _)| self.holds([pass].into_iter(), objection));
        found
            .map(|(_, tried)| tried.iter_mut().for_each(|tried| *tried = Instant::now()))
            .is_some()
    }

    /// Asks the owner where that is right. A refusal has been explained when this returns.
    pub(super) fn is_overruled(&self, objection: &Objection) -> io::Result<bool> {
        let (caller, verdict) = (procfs::process_of(self.call.tid)?, &objection.verdict);
        if verdict.decision == Decision::Deny || verdict.muted {
            self.refuse_at_once(&caller, objection, "");
            return Ok(false);
        }
        let words = || procfs::strings(caller.pid, "cmdline").unwrap_or_default();
        if verdict.category == category::SECRET && self.policy.is_autoload(&objection.path, words) {
            let quiet = Objection {
                verdict: Verdict {
                    muted: true,
                    ..verdict.clone()
                },
                ..objection.clone()
            };
            self.refuse_at_once(
                &caller,
                &quiet,
                "The harness loads it unasked, and manages without. ",
            );
            return Ok(false);
        }
        if self.was_refused(objection) {
            return Ok(false);
        }
        let search = self
            .search(&caller, &objection.path)
            .filter(|_| objection.access == Access::Read);
        if search.is_some() && verdict.category == category::SECRET {
            self.refuse_at_once(
                &caller,
                objection,
                "A search passes over secrets; a command that names the file asks the owner. ",
            );
            return Ok(false);
        }
        let of_search = search.and_then(|Search { process, root }| Some((root?, process)));
        let (is_search, is_one_file) = (
            of_search.is_some(),
            [category::UNSAVED, category::SETTING].contains(&verdict.category.as_str()),
        );
        let whole = of_search.or_else(|| self.whole(&caller, objection).filter(|_| !is_one_file));
        let (asked, asker) = match &whole {
            Some((folder, asker)) => (self.about_folder(objection, folder), asker),
            None if objection.is_tree && verdict.category == category::UNGRANTED => {
                (self.about_folder(objection, &objection.path), &caller)
            }
            None => (objection.clone(), &caller),
        };

        let (wider, holder) = (
            self.widened(&asked).filter(|_| whole.is_none()),
            Some((asker.pid, asker.started)),
        );
        let mut attempt = Attempt::by(asker.pid, asked.verdict.clone());
        attempt.exact.push(asked.ground.as_str().into());
        attempt.wider = wider.as_ref().map(|wider| Wider {
            folder: text::visible(&wider.path),
            always: self.policy.always(
                std::slice::from_ref(&wider.verdict),
                &self.gate.setup.user_policy,
                &self.gate.machine,
            ),
        });
        attempt.grants = Some(match (verdict.category.as_str(), asked.is_tree) {
            (category::UNSAVED, _) => {
                "each change that cannot be saved, by this program and what it starts".into()
            }
            (_, true) => format!(
                "all in {} that asks for this reason, to this program and what it starts",
                text::visible(&asked.path)
            ),
            (_, false) => "this file, to this program and what it starts".into(),
        });
        let answer = self
            .gate
            .decide(attempt, &|| {
                self.call.confirm().is_ok() && !is_interrupted(self.call.tid)
            })
            .ok();

        let mut recent = lock(&self.files.recent);
        recent
            .streak
            .retain(|(earlier, ..)| earlier.path != objection.path);
        let excess = recent.streak.len().saturating_sub(REMEMBERED);
        recent.streak.drain(..excess);
        recent
            .streak
            .push((objection.clone(), caller.pid, Instant::now()));
        let pass = match answer.map(Answer::without_rule) {
            Some(Answer::Once) => asked.pass(holder),
            // "This run" answers the same search again, and opens the home folder to no other program.
            Some(Answer::Run) if asked.is_tree && !self.may_widen(&asked.path) => {
                asked.pass(holder)
            }
            Some(Answer::Folder) => wider.unwrap_or(asked).pass(None),
            Some(_) => asked.pass(None),
            None if whole.is_some() || verdict.category == category::UNSAVED => {
                remember(
                    &mut recent.refused,
                    (asked.pass(holder), (!is_search).then(Instant::now)),
                );
                return Ok(false);
            }
            None => return Ok(false),
        };
        self.files.add_passes(self.gate, vec![pass]);
        Ok(true)
    }
}
