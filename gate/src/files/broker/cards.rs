//! Turns an objection into a card, or into none: a search gets one card, and a secret that it comes upon gets none.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bstr::BString;
use warden_policy::grants::{FileScope, Grant, Holder, ProcessId, Reason, Scope};
use warden_policy::operations::{Basis, Extent, FileObjection};
use warden_policy::{Access, Category, Subject, Verdict, paths};
use warden_protocol::{Answer, Decision, Wider, text};
use warden_sys::Pid;
use warden_sys::procfs::{self, Stat};

use super::installs;
use super::judge::FileJudge;
use super::search::Search;
use crate::attempt::Attempt;
use crate::interruptions::is_waiting;
use crate::run::identity;
use crate::support::lock;

/// After this many cards with no longer pause between them, the next is for the folder that holds them all.
const STREAK: usize = 3;
const PAUSE: Duration = Duration::from_millis(1500);
/// How long after listing a folder a process that opens something in it counts as going through it.
const WALK: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 64;
/// How many different paths one run's journal is told were refused with no card.
const MAX_QUIET: usize = 1000;

/// A card that has just been settled.
struct Settled {
    objection: FileObjection,
    pid: Pid,
    time: Instant,
}

/// A folder that was listed and is not granted.
struct Listing {
    pid: Pid,
    folder: BString,
    time: Instant,
}

/// Something that has been refused as a whole.
struct Refusal {
    files: FileScope,
    asker: ProcessId,
    /// It is forgotten after a pause. A search has none: it keeps its no until it ends.
    last_tried: Option<Instant>,
}

/// What one card asks, and for whom.
struct Inquiry {
    objection: FileObjection,
    asker: Stat,
    reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// What the call named.
    Named,
    /// The folder that a search goes through.
    Search,
    /// The folder around several files that were asked for in a row.
    Series,
}

#[derive(Default)]
struct Recent {
    streak: Vec<Settled>,
    listings: VecDeque<Listing>,
    refusals: VecDeque<Refusal>,
    /// Whom each path was explained to, and for what. A muted one is journalled once for all.
    explained: HashSet<(Option<Pid>, BString, Access)>,
}

#[derive(Default)]
pub struct Cards(Mutex<Recent>);

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.truncate(REMEMBERED);
    recent.push_front(item);
}

fn parent(path: &[u8]) -> Option<&[u8]> {
    paths::ancestors(path).nth(1)
}

/// Whether one card may be for all of this folder.
fn may_widen(judge: &FileJudge<'_>, folder: &[u8]) -> bool {
    !judge
        .policy
        .is_too_wide(folder, judge.approvals.view.facts())
}

fn about_folder(judge: &FileJudge<'_>, objection: &FileObjection, folder: &[u8]) -> FileObjection {
    let access = objection.access();
    let mut wider = objection.clone().for_tree(folder);
    wider.verdict.subject = Subject::Folder {
        path: folder.into(),
        access,
    };
    if wider.verdict.allow_rule.is_some() && may_widen(judge, folder) {
        wider.verdict.allow_rule = judge.policy.folder_grant(folder, access);
    }
    wider
}

/// The same objection for the folder around it, where a card offers that.
fn widened(judge: &FileJudge<'_>, objection: &FileObjection) -> Option<FileObjection> {
    let folder = parent(&objection.path)?;
    if !matches!(
        objection.verdict.category,
        Category::Ungranted | Category::Guarded
    ) || !may_widen(judge, folder)
    {
        return None;
    }
    Some(about_folder(judge, objection, folder))
}

/// Neither a rule nor a late yes is of any use for a random name, so the question is about its folder.
pub fn about_temporary_file(judge: &FileJudge<'_>, mut objection: FileObjection) -> FileObjection {
    widened(judge, &objection).unwrap_or_else(|| {
        objection.verdict.allow_rule = None;
        objection
    })
}

fn attempt(judge: &FileJudge<'_>, inquiry: &Inquiry, wider: Option<&FileObjection>) -> Attempt {
    let asked = &inquiry.objection;
    let mut attempt = Attempt::by(inquiry.asker.pid, asked.verdict.clone());
    attempt
        .exact
        .push(serde_json::to_vec(&asked.basis).unwrap_or_default().into());
    attempt.proposal = asked.proposal.clone();
    attempt.wider = wider.map(|wider| Wider {
        folder: text::visible(&wider.path),
        always: judge.policy.always(
            std::slice::from_ref(&wider.verdict),
            &judge.approvals.run.setup.user_policy,
            judge.approvals.view.facts(),
        ),
    });
    attempt.grants = Some(match (&asked.verdict.category, asked.extent) {
        (Category::Unsaved, _) => {
            "each change that cannot be saved, by this program and what it starts".into()
        }
        (_, Extent::Tree) => format!(
            "all in {} that asks for this reason, to this program and what it starts",
            text::visible(&asked.path)
        ),
        (_, Extent::File) => "this file, to this program and what it starts".into(),
    });
    attempt
}

impl Cards {
    pub fn note_listing(&self, judge: &FileJudge<'_>, folder: &[u8]) {
        if judge.approvals.learner.is_none()
            && let Ok(status) = procfs::status(judge.caller.call.tid)
        {
            let listing = Listing {
                pid: status.process,
                folder: folder.into(),
                time: Instant::now(),
            };
            remember(&mut lock(&self.0).listings, listing);
        }
    }

    /// The folder to ask about in the place of one of its files, and the process whose question that is.
    fn series(
        &self,
        judge: &FileJudge<'_>,
        caller: &Stat,
        objection: &FileObjection,
    ) -> Option<(BString, Stat)> {
        let above = parent(&objection.path)?;
        let mut recent = lock(&self.0);
        let is_walk = |listing: &Listing| {
            listing.pid == caller.pid && listing.folder == above && listing.time.elapsed() < WALK
        };
        if objection.basis == Basis::Category(Category::Ungranted)
            && objection.access() == Access::Read
            && above != b"/"
            && recent.listings.iter().any(is_walk)
        {
            return Some((above.into(), caller.clone()));
        }

        if recent
            .streak
            .last()
            .is_some_and(|last| last.time.elapsed() > PAUSE)
        {
            recent.streak.clear();
        }
        let is_alike = |earlier: &&Settled| {
            (earlier.pid == caller.pid || parent(&earlier.objection.path) == Some(above))
                && earlier.objection.access() == objection.access()
                && earlier.objection.basis == objection.basis
                && earlier.objection.path != objection.path
        };
        let alike: Vec<_> = recent.streak.iter().filter(is_alike).collect();
        let common = paths::ancestors(above).find(|folder| {
            alike
                .iter()
                .all(|earlier| paths::is_within(&earlier.objection.path, folder))
        })?;
        if alike.len() < STREAK
            || objection.verdict.category == Category::Secret
            || !may_widen(judge, common)
        {
            return None;
        }
        let is_one_process = alike.iter().all(|earlier| earlier.pid == caller.pid)
            || caller.parent == judge.approvals.run.keeper;
        let asker = if is_one_process {
            caller.clone()
        } else {
            procfs::stat(caller.parent).ok()?
        };
        Some((common.into(), asker))
    }

    fn inquiry(
        &self,
        judge: &FileJudge<'_>,
        caller: &Stat,
        objection: &FileObjection,
        search: Option<Search>,
    ) -> Inquiry {
        if let Some(Search {
            process,
            root: Some(root),
        }) = search
        {
            return Inquiry {
                objection: about_folder(judge, objection, &root),
                asker: process,
                reach: Reach::Search,
            };
        }
        let is_for_one_file = matches!(
            objection.verdict.category,
            Category::Unsaved | Category::Setting
        );
        if !is_for_one_file && let Some((folder, asker)) = self.series(judge, caller, objection) {
            return Inquiry {
                objection: about_folder(judge, objection, &folder),
                asker,
                reach: Reach::Series,
            };
        }
        let objection = if objection.extent == Extent::Tree
            && objection.verdict.category == Category::Ungranted
        {
            about_folder(judge, objection, &objection.path)
        } else {
            objection.clone()
        };
        Inquiry {
            objection,
            asker: caller.clone(),
            reach: Reach::Named,
        }
    }

    /// Refuses with no card. Each path is told and journalled once.
    fn refuse_at_once(
        &self,
        judge: &FileJudge<'_>,
        caller: Pid,
        objection: &FileObjection,
        preface: &str,
    ) {
        let verdict = &objection.verdict;
        let told = if verdict.muted { None } else { Some(caller) };
        let mut recent = lock(&self.0);
        if recent.explained.len() < MAX_QUIET
            && recent
                .explained
                .insert((told, objection.path.clone(), objection.access()))
        {
            drop(recent);
            let reporter = judge.approvals.reporter;
            reporter.explain_with(
                caller,
                verdict,
                format!("{preface}{}", reporter.remedy(verdict)),
            );
        }
    }

    fn was_refused(&self, judge: &FileJudge<'_>, objection: &FileObjection) -> bool {
        let lineage = judge.approvals.run.lineage_test(judge.caller.call.tid);
        let mut recent = lock(&self.0);
        recent.refusals.retain(|refusal| {
            refusal
                .last_tried
                .is_none_or(|tried| tried.elapsed() < PAUSE)
        });
        let found = recent
            .refusals
            .iter_mut()
            .find(|refusal| refusal.files.covers(objection) && lineage(refusal.asker));
        let Some(refusal) = found else { return false };
        if refusal.last_tried.is_some() {
            refusal.last_tried = Some(Instant::now());
        }
        true
    }

    fn note_settled(&self, caller: Pid, objection: &FileObjection) {
        let streak = &mut lock(&self.0).streak;
        streak.retain(|earlier| earlier.objection.path != objection.path);
        streak.drain(..streak.len().saturating_sub(REMEMBERED));
        streak.push(Settled {
            objection: objection.clone(),
            pid: caller,
            time: Instant::now(),
        });
    }

    /// Raises the card, and turns a yes into a grant.
    fn ask(&self, judge: &FileJudge<'_>, inquiry: Inquiry) -> bool {
        let Inquiry {
            objection: asked,
            reach,
            ..
        } = &inquiry;
        let wider = if *reach == Reach::Named {
            widened(judge, asked)
        } else {
            None
        };
        let asker = identity(&inquiry.asker);
        let attempt = attempt(judge, &inquiry, wider.as_ref());
        let Ok(answer) = judge
            .approvals
            .decide(attempt, &|| is_waiting(judge.caller.call))
        else {
            if *reach != Reach::Named || asked.verdict.category == Category::Unsaved {
                let last_tried = (*reach != Reach::Search).then(Instant::now);
                remember(
                    &mut lock(&self.0).refusals,
                    Refusal {
                        files: FileScope::of(asked),
                        asker,
                        last_tried,
                    },
                );
            }
            return false;
        };
        let (granted, holder) = match answer.without_rule() {
            Answer::Once => (asked, Holder::Tree(asker)),
            // "This run" answers the same search again, and opens the home folder to no other program.
            Answer::Run if asked.extent == Extent::Tree && !may_widen(judge, &asked.path) => {
                (asked, Holder::Tree(asker))
            }
            Answer::Folder => (wider.as_ref().unwrap_or(asked), Holder::Run),
            _ => (asked, Holder::Run),
        };
        judge.approvals.grants.add(Grant::new(
            Scope::Files(FileScope::of(granted)),
            holder,
            Reason::Card,
        ));
        true
    }

    /// Asks the owner where that is right. A refusal has been explained when this returns.
    pub fn is_overruled(
        &self,
        judge: &FileJudge<'_>,
        objection: &FileObjection,
    ) -> io::Result<bool> {
        let caller = procfs::process_of(judge.caller.call.tid)?;
        let verdict = &objection.verdict;
        let is_secret = verdict.category == Category::Secret;
        if verdict.decision == Decision::Deny || verdict.muted {
            self.refuse_at_once(judge, caller.pid, objection, "");
            return Ok(false);
        }
        if is_secret && judge.policy.is_autoload(&objection.path, &judge.caller) {
            let muted = FileObjection {
                verdict: Verdict {
                    muted: true,
                    ..verdict.clone()
                },
                ..objection.clone()
            };
            self.refuse_at_once(
                judge,
                caller.pid,
                &muted,
                "The harness loads it unasked, and manages without. ",
            );
            return Ok(false);
        }
        if self.was_refused(judge, objection) {
            return Ok(false);
        }
        if let Some(is_approved) = installs::ask(judge, &caller, objection) {
            return Ok(is_approved);
        }
        let search = match objection.access() {
            Access::Read => Search::around(
                judge.approvals.run,
                caller.pid,
                &objection.path,
                judge.policy,
                judge.approvals.view.facts(),
            ),
            Access::Write => None,
        };
        if is_secret && search.is_some() {
            let preface =
                "A search passes over secrets; a command that names the file asks the owner. ";
            self.refuse_at_once(judge, caller.pid, objection, preface);
            return Ok(false);
        }
        let hooks = installs::hook_setter(judge, &caller, objection);
        let mut inquiry = self.inquiry(judge, &caller, objection, search);
        if let Some((process, folder)) = &hooks
            && verdict.category == Category::Protected
            && paths::is_beneath(&objection.path, folder)
        {
            inquiry = Inquiry {
                objection: about_folder(judge, objection, folder),
                asker: process.clone(),
                reach: Reach::Series,
            };
        }
        let is_approved = self.ask(judge, inquiry);
        if is_approved && let Some(hooks) = hooks {
            installs::allow_hooks(judge, hooks);
        }
        self.note_settled(caller.pid, objection);
        Ok(is_approved)
    }
}
