//! Holds a push to its permit, by what it really sends. Settings and hooks can make that differ from its command.

use warden_host::as_path;
use warden_host::git::Git;
use warden_host::marks::{Marks, Topic};
use warden_policy::git::push::{PushLimit, PushPermit, Update, Updates};
use warden_sys::Pid;

use crate::approvals::Approvals;
use crate::attempt::Attempt;

fn is_within_limit(
    approvals: &Approvals,
    permit: &PushPermit,
    url: &str,
    Update { old, new, name }: &Update,
) -> bool {
    let marks = Marks::new(as_path(&approvals.run.setup.state));
    let place = [url.as_bytes(), name];
    let Some(new) = new else { return false };
    if let PushLimit::RunBranches(branches) = &permit.limit
        && !(branches.contains(name) && (old.is_none() || marks.has(Topic::Pushed, &place)))
    {
        return false;
    }
    let Some(old) = old else {
        // Without the mark, the next push of this branch asks.
        let _ = marks.put(Topic::Pushed, &place, b"");
        return true;
    };
    let policy = approvals.rules.policy();
    let git = Git::at(&permit.folder, &*policy, approvals.view.facts());
    !name.starts_with(b"refs/tags/")
        && git
            .output("merge-base --is-ancestor", &[old.clone(), new.clone()])
            .is_some()
}

/// Asks the owner about what goes beyond the permit. A refusal has been explained, and is the line that says so.
pub fn check(
    approvals: &Approvals,
    pid: Pid,
    permit: &PushPermit,
    url: &str,
    sent: &Updates,
    is_waiting: &dyn Fn() -> bool,
) -> Result<(), String> {
    let policy = approvals.rules.policy();
    let objections: Vec<_> = match sent {
        _ if permit.limit == PushLimit::None => Vec::new(),
        Updates::Complete(updates) => {
            let beyond = updates
                .iter()
                .filter(|update| !is_within_limit(approvals, permit, url, update));
            beyond
                .map(|update| policy.object_to_update(url, Some(update)))
                .collect()
        }
        Updates::Partial | Updates::Malformed => vec![policy.object_to_update(url, None)],
    };
    for verdict in objections {
        let mut attempt = Attempt::by(pid, verdict);
        attempt.irreversible = Some("it changes the remote".into());
        approvals
            .decide(attempt, is_waiting)
            .map_err(|refused| refused.line)?;
    }
    Ok(())
}
