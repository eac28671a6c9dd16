//! Files in `/proc`. The kernel decides what they show by who opened them, and Landlock does not hold the gate.
//! So the gate opens for a run only what the run could have opened itself.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use bstr::ByteSlice;
use rustix::fs::{FileType, MemfdFlags, OFlags};
use warden_host::Pinned;
use warden_policy::{Access, Subject, Verdict, paths};
use warden_protocol::mask::masked;
use warden_protocol::text;
use warden_sys::{Pid, creds, procfs};

use super::judge::FileJudge;
use crate::approvals::Approvals;
use crate::debuggers::reach::{self, Use};
use crate::files::calls::{FINDING, Open};
use crate::files::outcome::{Done, Halt, deny, fail};
use crate::files::place::{Place, has_rights};

/// What any process may open of any other. The rest, such as `environ` and `maps`, takes the right to trace it.
const PUBLIC_ENTRIES: &str = "attr autogroup cgroup children cmdline comm coredump_filter cpuset fd gid_map limits \
    loginuid mountinfo mounts net ns oom_adj oom_score oom_score_adj projid_map sched schedstat sessionid setgroups \
    stat statm status task timens_offsets uid_map wchan";
/// What a run may write of its own processes. None has an effect on any other.
const SETTINGS: [&str; 6] = [
    "clear_refs",
    "comm",
    "coredump_filter",
    "oom_adj",
    "oom_score_adj",
    "timerslack_ns",
];

/// Whose file it is, as the caller sees it.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// It is about no process.
    System,
    Caller,
    /// Another process of the run.
    Run(Pid),
    /// A process outside the run, or one that is shielded from the caller.
    Outsider,
}

/// The process or thread that a path beneath `/proc` is about, and the first name beneath its folder.
fn split(way: &[u8]) -> Option<(Pid, &str)> {
    let steps: Vec<&str> = way
        .split_str("/")
        .map(|step| step.to_str().unwrap_or("?"))
        .collect();
    match steps.as_slice() {
        [_, "task", id, rest @ ..] | [id, rest @ ..] => {
            Some((id.parse().ok()?, rest.first().unwrap_or(&"")))
        }
        [] => None,
    }
}

fn reopen(file: &Pinned, flags: OFlags) -> std::io::Result<OwnedFd> {
    file.open(flags & !FINDING).map(OwnedFd::from)
}

/// Opens `/proc/PID/cmdline`, or a masked copy if that command was given a secret.
fn masked_command_line(file: &Pinned, flags: OFlags) -> std::io::Result<OwnedFd> {
    let bytes = std::fs::read(file.handle())?;
    let mut words: Vec<&[u8]> = bytes
        .trim_end_with(|end| end == '\0')
        .split_str("\0")
        .collect();
    // A program that has rewritten its title leaves one word.
    if let [title] = words[..] {
        words = title.split_str(" ").collect();
    }
    let line = text::whole_command_line(&words);
    let shown = masked(&line);
    if shown == line {
        return reopen(file, flags);
    }
    let mut copy = File::from(rustix::fs::memfd_create("cmdline", MemfdFlags::CLOEXEC)?);
    write!(copy, "{shown}\0")?;
    reopen(&Pinned::of(copy.into())?, flags)
}

fn owner(approvals: &Approvals, id: Pid, caller: Pid) -> Owner {
    let process = if id == caller {
        Ok(id)
    } else {
        procfs::status(id).map(|status| status.process)
    };
    match process {
        Ok(process) if process == caller => Owner::Caller,
        Ok(process)
            if approvals.run.contains(id) && !reach::is_shielded(approvals, process, caller) =>
        {
            Owner::Run(id)
        }
        _ => Owner::Outsider,
    }
}

fn is_traced_by(id: Pid, caller: Pid) -> bool {
    let tracer = procfs::status(id).and_then(|status| procfs::status(status.tracer));
    tracer.is_ok_and(|tracer| tracer.process == caller)
}

fn may_change(judge: &FileJudge<'_>, id: Pid, caller: Pid) -> Result<bool, Halt> {
    let Some(objection) = reach::objection(judge.approvals, caller, Some(id), Use::Change) else {
        return Ok(true);
    };
    judge.caller.need_to_wait()?;
    Ok(reach::is_overruled(
        judge.approvals,
        judge.caller.call,
        caller,
        objection,
    ))
}

pub fn open(judge: &FileJudge<'_>, place: &Place, open: &Open) -> Result<Done, Halt> {
    let file = place.file()?;
    let Some(way) = paths::relative(&place.path, b"/proc") else {
        return fail(libc::EACCES);
    };
    let caller = procfs::status(judge.caller.call.tid)?.process;
    let (owner, entry) = match split(way) {
        Some((id, entry)) => (owner(judge.approvals, id, caller), entry),
        None => (Owner::System, ""),
    };
    let is_allowed = match owner {
        Owner::Run(id) if entry == "mem" => {
            is_traced_by(id, caller) && (!open.writes() || may_change(judge, id, caller)?)
        }
        Owner::Caller if entry == "mem" => true,
        Owner::Caller | Owner::Run(_) if open.writes() => SETTINGS.contains(&entry),
        Owner::System | Owner::Outsider if open.writes() => false,
        Owner::Outsider => {
            entry.is_empty() || PUBLIC_ENTRIES.split_whitespace().any(|name| name == entry)
        }
        Owner::System | Owner::Caller | Owner::Run(_) => true,
    };
    if !is_allowed {
        return if open.writes() {
            refuse_writing(place)
        } else {
            fail(libc::EACCES)
        };
    }
    if open.reads() {
        judge.may_read(place)?;
    }
    judge.caller.call.confirm()?;
    if owner == Owner::Outsider && entry == "cmdline" {
        return Ok(Done::Opened(
            masked_command_line(file, open.flags)?,
            open.flags,
        ));
    }
    if owner != Owner::Caller {
        return Ok(Done::Opened(reopen(file, open.flags)?, open.flags));
    }
    // A process may look at itself even when it is undumpable.
    match creds::with_ptrace(|| reopen(file, open.flags)) {
        // Its `fd` folder is root's then. Whatever the path becomes, this opens no more than a folder.
        Err(_) if file.kind() == FileType::Directory && open.opens_only_folders() => {
            Ok(Done::Continue)
        }
        opened => Ok(Done::Opened(opened?, open.flags)),
    }
}

fn refuse_writing(place: &Place) -> Result<Done, Halt> {
    has_rights(place.file()?, rustix::fs::Access::WRITE_OK)?;
    let reason =
        "a run may set only the names, the memory and a few limits of its own processes in /proc";
    deny(
        &place.path,
        Verdict::fixed_denial(Subject::file(&place.path, Access::Write), reason),
    )
}
