//! Whether one process of the run may look into or change another. Landlock keeps it from any outside the run.

use bstr::BString;
use warden_policy::draft::Need;
use warden_policy::{Facts, Subject, Verdict, paths};
use warden_protocol::Kind;
use warden_sys::notify::Call;
use warden_sys::{Pid, procfs};

use crate::approvals::Approvals;

pub const UNCONFIRMED: &str =
    "the rules judge this program by its arguments, and a debugger could change those afterwards";
const HOLDS_YES: &str = "that process holds a yes of yours, which its debugger could use";
const UNKNOWN_TARGET: &str = "warden cannot tell which process that is";

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// Reading its memory.
    Read,
    /// Attaching to it, or taking one of its descriptors.
    Attach,
    /// Changing the memory or the registers of one that is attached.
    Change,
    /// Writing into one that need not be.
    Write,
}

/// Whether `target` is the harness or has a real secret, and `caller` is not one of its own.
pub fn is_shielded(approvals: &Approvals, target: Pid, caller: Pid) -> bool {
    let harness = approvals.harness;
    target != caller
        && ((harness.is_known() && harness.contains(target) && !harness.contains(caller))
            || approvals.confidants.keeps_from(target, caller))
}

/// Whether a process runs a program, or a script, that the rules judge by its arguments.
fn is_judged_by_arguments(approvals: &Approvals, pid: Pid) -> bool {
    let policy = approvals.rules.policy();
    let Ok(program) = procfs::link(pid, "exe") else {
        return false;
    };
    let image = format!("/proc/{pid}/exe");
    let original = if policy.may_be_runs_own(&program) {
        approvals
            .view
            .facts()
            .original_name(&*policy, image.as_bytes())
    } else {
        None
    };
    let script = procfs::strings(pid, "cmdline")
        .unwrap_or_default()
        .into_iter()
        .nth(1)
        .filter(|word| word.contains(&b'/'));
    let mut names = [
        Some(BString::from(program)),
        original,
        script.map(BString::from),
    ]
    .into_iter()
    .flatten();
    names.any(|name| policy.is_judged_by_arguments(paths::name(&name)))
}

/// The objection to this use of the thread `target` by the process `caller`. `None` for an id of another namespace.
pub fn objection(
    approvals: &Approvals,
    caller: Pid,
    target: Option<Pid>,
    using: Use,
) -> Option<Verdict> {
    let policy = approvals.rules.policy();
    let Some(target) = target else {
        return Some(policy.trace(Some(UNKNOWN_TARGET)))
            .filter(|verdict| using != Use::Read && !verdict.is_allowed());
    };
    // The kernel has the answer for one that is gone.
    let target = procfs::status(target).ok()?.process;
    if target == caller {
        return None;
    }
    if using != Use::Change && is_shielded(approvals, target, caller) {
        let subject = Subject::other(Kind::Trace, format!("looking into process {target}"));
        return Some(Verdict::fixed_denial(
            subject,
            "it is the agent itself, or it was given a real secret",
        ));
    }
    let run = approvals.run;
    let concern = match using {
        Use::Read => return None,
        Use::Change | Use::Write if is_judged_by_arguments(approvals, target) => Some(UNCONFIRMED),
        Use::Change => return None,
        _ => approvals
            .grants
            .lock()
            .has_more(&run.lineage_test(target), &run.lineage_test(caller))
            .then_some(HOLDS_YES),
    };
    Some(policy.trace(concern)).filter(|verdict| !verdict.is_allowed())
}

/// Whether the call of the process `caller` goes ahead after all. This may wait for the owner.
pub fn is_overruled(approvals: &Approvals, call: &Call, caller: Pid, objection: Verdict) -> bool {
    (!objection.rule.is_fixed() && approvals.learns(&objection, None, || Need::Trace))
        || approvals.permits_call(call, caller, objection)
}
