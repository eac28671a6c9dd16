//! Says why a crash leaves no core file. The kernel writes one with the rights of the process, and the brokered floor
//! lets a process make no file. Core dumps that the system pipes to a program, such as `systemd-coredump`, work.

use warden_sys::notify::Call;
use warden_sys::{Pid, process, procfs};

/// The signals whose default action is to dump core.
const DUMPING: [i32; 10] = [
    libc::SIGQUIT,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGXCPU,
    libc::SIGXFSZ,
    libc::SIGSYS,
];

pub const REASON: &str =
    "the kernel would write it by itself, and in this run only warden can make files";
pub const REMEDY: &str = "Run the program in a debugger, or with `warden run --files kernel`.";

fn go_to_files() -> bool {
    let pattern = std::fs::read("/proc/sys/kernel/core_pattern");
    pattern.is_ok_and(|pattern| !pattern.starts_with(b"|") && !pattern.starts_with(b"@"))
}

/// Whether the kernel would write a file for this process.
pub fn is_expected(pid: Pid) -> bool {
    process::core_limit(pid).is_ok_and(|limit| limit > 0) && go_to_files()
}

/// Whether this `setrlimit` or `prlimit` of the limit on core files asks for one.
pub fn is_requested(call: &Call) -> bool {
    let limit = call.args[if call.number == libc::SYS_prlimit64 {
        2
    } else {
        1
    }];
    call.read(limit, 8).is_ok_and(|size| size != [0; 8]) && go_to_files()
}

/// The process that is about to die of this signal with no core file, where it would have left one.
pub fn is_lost(tid: Pid, signal: i32) -> Option<Pid> {
    if !DUMPING.contains(&signal) || !is_expected(tid) {
        return None;
    }
    let status = procfs::status(tid).ok()?;
    (!status.catches(signal) && !status.ignores(signal)).then_some(status.process)
}
