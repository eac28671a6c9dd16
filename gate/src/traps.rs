//! The seccomp filter: which calls go to the gate, and which are refused outright.

use libc::*;
use warden_protocol::{Mode, Setup};
use warden_sys::filter::Action::{Allow, Errno, Notify};
use warden_sys::filter::Rule;
use warden_sys::filter::When::{Always, Has, Is, Null};

use crate::files::calls;
use crate::worktree::CHANGES;

/// From this Landlock ABI on, truncating a file is a change like any other.
pub const COVERS_TRUNCATE: u32 = 3;
/// From this one on, the kernel keeps signals and abstract sockets within the run.
pub const SCOPES_SIGNALS: u32 = 6;
/// From this one on, it does the same for sockets in the file system.
pub const SCOPES_SOCKETS: u32 = 9;

const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const F_SETOWN_EX: u32 = 15;
/// These change a file or folder through a descriptor that is only open for reading: its flags, generation, verity
/// and encryption; and btrfs's making and removing of subvolumes.
const ALTERING_REQUESTS: [u32; 11] = [
    0x4008_6602,
    0x401c_5820,
    0x4008_7602,
    0x4080_6685,
    0x800c_6613,
    0x5000_9401,
    0x5000_940e,
    0x5000_940f,
    0x5000_9417,
    0x5000_9418,
    0x5000_943f,
];

pub(crate) enum Trap {
    Exec,
    Root,
    Socket,
    Connect,
    Listen,
    Send,
    Signal,
    Trace,
}

const SIGNAL_CALLS: [c_long; 6] =
    [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_pidfd_send_signal];

/// Any other trapped call is about files.
pub(crate) fn classify(number: c_long) -> Option<Trap> {
    let is = |calls: &[c_long]| calls.contains(&number);
    Some(match () {
        _ if is(&[SYS_execve, SYS_execveat]) => Trap::Exec,
        _ if is(&[SYS_chroot]) => Trap::Root,
        _ if is(&[SYS_socket]) => Trap::Socket,
        _ if is(&[SYS_listen]) => Trap::Listen,
        _ if is(&[SYS_connect]) => Trap::Connect,
        _ if is(&[SYS_sendto, SYS_sendmsg, SYS_sendmmsg]) => Trap::Send,
        _ if is(&[SYS_ptrace, SYS_process_vm_writev, SYS_pidfd_getfd]) => Trap::Trace,
        _ if is(&SIGNAL_CALLS) || is(&[SYS_prlimit64, SYS_fcntl]) => Trap::Signal,
        _ => return None,
    })
}

pub fn rules(setup: &Setup, mode: Mode) -> Vec<Rule> {
    let landlock = setup.landlock;
    let always =
        |calls: &[c_long], action| calls.iter().map(|&call| (call, Always, action)).collect::<Vec<_>>();
    let mut rules = always(
        &[
            SYS_execve,
            SYS_execveat,
            SYS_chroot,
            SYS_connect,
            SYS_listen,
            SYS_process_vm_writev,
            SYS_pidfd_getfd,
        ],
        Notify,
    );
    rules.extend(
        [PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE].map(|request| (SYS_ptrace, Is(0, request), Notify)),
    );
    rules.extend([
        (SYS_prlimit64, Is(0, 0), Allow),
        (SYS_prlimit64, Null(2), Allow),
        (SYS_prlimit64, Always, Notify),
    ]);

    // Typing into a terminal, and a listener that would answer before ours.
    rules.extend([TIOCSTI, TIOCLINUX].map(|request| (SYS_ioctl, Is(1, request as u32), Errno(EPERM))));
    rules.push((SYS_seccomp, Has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32), Errno(EBUSY)));
    // io_uring makes calls that no filter sees. Programs fall back when it seems absent.
    rules.extend(always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], Errno(ENOSYS)));
    // The kernel's key ring holds the user's secrets; detached mounts would give files new paths.
    rules.extend(always(&[SYS_add_key, SYS_keyctl, SYS_request_key], Errno(ENOSYS)));
    rules.extend(always(
        &[SYS_open_tree, SYS_fsopen, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at, SYS_bpf],
        Errno(EPERM),
    ));

    rules.extend([AF_INET, AF_INET6].map(|family| (SYS_socket, Is(0, family as u32), Notify)));
    // This would connect with no `connect`.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        rules.push((call, Has(flags, MSG_FASTOPEN as u32), Errno(EOPNOTSUPP)));
    }
    for call in [SYS_socket, SYS_socketpair] {
        rules.extend(
            [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| (call, Is(0, family as u32), Allow)),
        );
        rules.push((call, Always, Errno(EAFNOSUPPORT)));
    }
    if setup.brokered.is_some() {
        for &(call, flags) in calls::OPENS {
            rules.extend([(call, Has(flags, O_PATH as u32), Allow), (call, Always, Notify)]);
        }
        // Its flags are in memory, so after "continue" they could become O_TRUNC.
        rules.push((SYS_openat2, Always, if landlock < COVERS_TRUNCATE { Errno(ENOSYS) } else { Notify }));
        rules.extend(calls::CHANGES.iter().flat_map(|calls| always(calls, Notify)));
        rules.extend(always(&calls::TOO_NEW, Errno(ENOSYS)));
        rules.push((SYS_ioctl, Is(1, TIOCGPTPEER as u32), Notify));
        rules.extend(ALTERING_REQUESTS.map(|request| (SYS_ioctl, Is(1, request), Errno(EOPNOTSUPP))));
    } else if setup.context.git_folders.as_ref().is_some_and(|(own, shared)| own != shared) {
        rules.push((SYS_openat, Has(2, (O_CREAT | O_EXCL) as u32), Notify));
        rules.extend(CHANGES.iter().map(|&(call, _)| (call, Always, Notify)));
    }
    // A user's gate cannot read a process that has made itself undumpable, so that request does nothing.
    if mode == Mode::User {
        rules.push((SYS_prctl, Is(0, PR_SET_DUMPABLE as u32), Errno(0)));
    }
    if landlock < SCOPES_SIGNALS {
        rules.extend(always(&SIGNAL_CALLS, Notify));
        // The owner of a descriptor gets its signals. Only F_SETOWN names the owner where it can be checked.
        rules.extend([
            (SYS_fcntl, Is(1, F_SETOWN as u32), Notify),
            (SYS_fcntl, Is(1, F_SETOWN_EX), Errno(EPERM)),
        ]);
        rules.extend([FIOSETOWN, SIOCSPGRP].map(|request| (SYS_ioctl, Is(1, request), Errno(EPERM))));
    }
    if landlock < SCOPES_SOCKETS {
        // A datagram can name a socket in each send.
        rules.push((SYS_sendto, Null(4), Allow));
        rules.extend(always(&[SYS_sendto, SYS_sendmsg, SYS_sendmmsg], Notify));
    }
    rules
}
