//! The yeses that a hook, an SDK or a contract has got for what has yet to be done, so that doing it does not ask again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use warden_policy::Verdict;
use warden_protocol::{Decision, Kind, Layer};

use crate::lock;

/// The harness may have a prompt of its own to show first.
const LIFE: Duration = Duration::from_secs(600);
/// A tool opens one file several times to edit it. From the first time on, a yes lasts this long.
const EDITING: Duration = Duration::from_secs(5);
const CONTRACT_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub struct Advances(Mutex<Vec<(Verdict, Instant)>>);

/// Whether `later` is what `written` comes to, once the shell has filled in what could not be known from the text.
fn comes_to(written: &str, later: &str) -> bool {
    let (written, later) = (written.replace('\'', ""), later.replace('\'', ""));
    let mut pieces = written.split(['…', '*', '?']);
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
    let rest = later
        .strip_prefix(first)
        .and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)));
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

fn foresees(earlier: &Verdict, later: &Verdict) -> bool {
    // A command's grant has its words and its folder, where the text made all of those known.
    let is_same = match (&earlier.grant, earlier.subject.contains(['…', '*', '?'])) {
        (Some(grant), false) if earlier.kind == Kind::Command => later.grant.as_ref() == Some(grant),
        _ => comes_to(&earlier.subject, &later.subject),
    };
    (earlier.kind, &earlier.rule, &earlier.category) == (later.kind, &later.rule, &later.category) && is_same
}

/// A tool writes a file through a temporary one beside it, and makes the folders on the way.
fn is_on_the_way(earlier: &Verdict, later: &Verdict, is_folder: bool) -> bool {
    let changed = |verdict: &Verdict| verdict.subject.strip_prefix("changing ").map(String::from);
    let Some(meant) = changed(earlier).filter(|_| earlier.category == later.category) else { return false };
    let path =
        changed(later).or(later.subject.strip_prefix("reading ").map(String::from)).unwrap_or_default();
    let is_beside = path
        .strip_prefix(&meant)
        .is_some_and(|rest| rest.is_empty() || (rest.contains("tmp") && !rest.contains('/')));
    is_beside || (is_folder && meant.starts_with(&format!("{path}/")))
}

impl Advances {
    pub fn add(&self, objections: &[Verdict]) {
        self.keep(objections, LIFE);
    }

    /// The owner has seen what the built-in rules say of a contract. Rules that people wrote still ask.
    pub fn add_approved(&self, mut verdicts: Vec<Verdict>) {
        verdicts.retain(|verdict| {
            verdict.decision == Decision::Ask && verdict.layer.is_none_or(|layer| layer == Layer::Builtin)
        });
        self.keep(&verdicts, CONTRACT_LIFE);
    }

    fn keep(&self, objections: &[Verdict], life: Duration) {
        let mut kept = lock(&self.0);
        kept.retain(|(earlier, end)| Instant::now() < *end && !objections.contains(earlier));
        let room = MAX_KEPT.saturating_sub(kept.len());
        kept.extend(objections.iter().take(room).map(|objection| (objection.clone(), Instant::now() + life)));
    }

    /// Whether each has a yes that is still unused, as when a harness runs its hook twice.
    pub fn has(&self, objections: &[Verdict]) -> bool {
        let kept = lock(&self.0);
        objections.iter().all(|objection| {
            kept.iter().any(|(earlier, end)| earlier == objection && Instant::now() + EDITING < *end)
        })
    }

    /// Uses up the yeses to these objections, if each has one.
    pub fn spend(&self, objections: &[Verdict]) -> bool {
        let mut kept = lock(&self.0);
        kept.retain(|(_, end)| Instant::now() < *end);
        let places =
            objections.iter().map(|later| kept.iter().position(|(earlier, _)| foresees(earlier, later)));
        let Some(places) = places.collect::<Option<Vec<_>>>() else { return false };
        places.into_iter().for_each(|place| kept[place].1 = Instant::now());
        true
    }

    /// Whether a yes covers this objection to a file. `is_folder` says that it is to making an empty folder.
    pub fn covers_file(&self, later: &Verdict, is_folder: bool) -> bool {
        let (mut kept, now) = (lock(&self.0), Instant::now());
        let fits = |(earlier, end): &&mut (Verdict, Instant)| {
            now < *end && (foresees(earlier, later) || is_on_the_way(earlier, later, is_folder))
        };
        kept.iter_mut().find(fits).map(|(_, end)| *end = (now + EDITING).min(*end)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::comes_to;

    #[test]
    fn only_what_the_text_left_open_may_differ() {
        assert!(comes_to("git push origin '…'", "git push origin main"));
        assert!(comes_to("rm -r '../a/*.o' x", "rm -r ../a/1.o ../a/2.o x"));
        assert!(!comes_to("git push origin '…'", "git push other main"));
        assert!(!comes_to("git push origin", "git push origin main"));
    }
}
