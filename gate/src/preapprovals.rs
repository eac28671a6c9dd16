//! The yeses that a hook, an SDK or a contract has got for what has yet to be done, so that doing it does not ask again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use warden_policy::{Access, Facts, FileKind, Target, Verdict, Word, paths};
use warden_protocol::{Decision, Layer};

use crate::lock;

/// The harness may have a prompt of its own to show first.
const LIFE: Duration = Duration::from_secs(600);
/// A tool opens one file several times to edit it. From the first time on, a yes lasts this long.
const EDITING: Duration = Duration::from_secs(5);
const CONTRACT_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_KEPT: usize = 1024;
/// The most temporary files and folders that one yes to a file covers.
const MAX_MADE: usize = 64;

struct PreApproval {
    verdict: Verdict,
    expires: Instant,
    /// What was made on the way to the approved file.
    made: Vec<BString>,
}

impl PreApproval {
    fn covers(&self, objection: &Verdict) -> bool {
        self.verdict.rule == objection.rule
            && self.verdict.category == objection.category
            && self.verdict.target.includes(&objection.target)
    }

    /// A shell lists a folder to find the files that a wildcard stands for.
    fn covers_listing(&self, objection: &Verdict, facts: &dyn Facts) -> bool {
        let Target::File { path, .. } = &self.verdict.target else {
            return false;
        };
        let Some(folder) = path.listed_folder() else {
            return false;
        };
        objection.target == Target::file(&folder, Access::Read)
            && objection.rule == self.verdict.rule
            && facts.kind(&folder) == Some(FileKind::Folder)
    }

    /// A tool writes a file through a temporary one beside it, and makes the folders above it. Whatever was
    /// there before is neither.
    fn covers_on_the_way(
        &mut self,
        objection: &Verdict,
        is_folder: bool,
        facts: &dyn Facts,
    ) -> bool {
        let Target::File {
            path: Word::Exact(approved),
            access: Access::Write,
        } = &self.verdict.target
        else {
            return false;
        };
        let Target::File {
            path: Word::Exact(path),
            ..
        } = &objection.target
        else {
            return false;
        };
        if self.verdict.category != objection.category {
            return false;
        }
        if self.made.contains(path) {
            return true;
        }
        let is_on_the_way = if is_folder {
            paths::is_beneath(approved, path)
        } else {
            let suffix = path.strip_prefix(approved.as_slice()).unwrap_or_default();
            suffix.contains_str("tmp") && !suffix.contains(&b'/')
        };
        if !is_on_the_way || facts.kind(path).is_some() || self.made.len() >= MAX_MADE {
            return false;
        }
        self.made.push(path.clone());
        true
    }
}

#[derive(Default)]
pub struct PreApprovals(Mutex<Vec<PreApproval>>);

impl PreApprovals {
    pub fn add(&self, objections: &[Verdict]) {
        self.keep(objections, LIFE);
    }

    /// The owner has seen what the built-in rules say of a contract. Rules that people wrote still ask.
    pub fn add_approved(&self, mut verdicts: Vec<Verdict>) {
        verdicts.retain(|verdict| {
            verdict.decision == Decision::Ask
                && verdict.layer.is_none_or(|layer| layer == Layer::Builtin)
        });
        self.keep(&verdicts, CONTRACT_LIFE);
    }

    fn keep(&self, objections: &[Verdict], life: Duration) {
        let now = Instant::now();
        let mut kept = lock(&self.0);
        kept.retain(|earlier| now < earlier.expires && !objections.contains(&earlier.verdict));
        for objection in objections.iter().take(MAX_KEPT.saturating_sub(kept.len())) {
            kept.push(PreApproval {
                verdict: objection.clone(),
                expires: now + life,
                made: Vec::new(),
            });
        }
    }

    /// Whether each has a yes that is still unused, as when a harness runs its hook twice.
    pub fn has(&self, objections: &[Verdict]) -> bool {
        let kept = lock(&self.0);
        objections.iter().all(|objection| {
            kept.iter().any(|earlier| {
                earlier.verdict == *objection && Instant::now() + EDITING < earlier.expires
            })
        })
    }

    /// Uses up the yeses to these objections, if each has one.
    pub fn spend(&self, objections: &[Verdict]) -> bool {
        let now = Instant::now();
        let mut kept = lock(&self.0);
        kept.retain(|earlier| now < earlier.expires);
        let places = objections
            .iter()
            .map(|objection| kept.iter().position(|earlier| earlier.covers(objection)));
        let Some(places) = places.collect::<Option<Vec<_>>>() else {
            return false;
        };
        for place in places {
            kept[place].expires = now;
        }
        true
    }

    /// Whether a yes covers this objection to a file. `is_folder` says that it is to making an empty folder.
    pub fn covers_file(&self, objection: &Verdict, is_folder: bool, facts: &dyn Facts) -> bool {
        let now = Instant::now();
        for earlier in lock(&self.0)
            .iter_mut()
            .filter(|earlier| now < earlier.expires)
        {
            if earlier.covers(objection)
                || earlier.covers_listing(objection, facts)
                || earlier.covers_on_the_way(objection, is_folder, facts)
            {
                earlier.expires = earlier.expires.min(now + EDITING);
                return true;
            }
        }
        false
    }
}
