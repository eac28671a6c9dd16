//! The seccomp filter: which calls go ahead, which go to the gate, and which are refused outright.

mod cases;
mod class;
pub(crate) mod ioctls;
mod landlock;
mod table;

use crate::files::backend::{COPY_COUNT, FIRST_COPY};
use libc::*;
use rustix::process::Resource;
use warden_protocol::{Mode, Setup};
use warden_sys::filter::Action::{Allow, Errno, Notify};
use warden_sys::filter::Rule;
use warden_sys::filter::When::Masked;
use warden_sys::filter::When::{Always, Has, Is, Null};

use self::cases::{Cases, always, trap_only, trap_unless};
pub(crate) use self::class::Class;
pub use self::landlock::{COVERS_TRUNCATE, SCOPES_SIGNALS, SCOPES_SOCKETS};
use self::table::SYSCALLS;
use crate::files::backend::FileTraps;
use crate::files::{isolated, kernel};

const F_SETOWN_EX: u32 = 15;
/// The signals with which one program ends another.
pub(crate) const ENDING_SIGNALS: [c_int; 5] = [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM];

/// More than the highest number in the table.
const NUMBERS: usize = 512;

static CLASSES: [Class; NUMBERS] = {
    let mut classes = [Class::Absent; NUMBERS];
    let mut row = 0;
    while row < SYSCALLS.len() {
        if let Some(number) = SYSCALLS[row].number() {
            classes[number as usize] = SYSCALLS[row].class;
        }
        row += 1;
    }
    classes
};

pub(crate) fn classify(number: c_long) -> Class {
    CLASSES
        .get(number as usize)
        .copied()
        .unwrap_or(Class::Absent)
}

/// What the filter of one run depends on.
struct Filter {
    mode: Mode,
    landlock: u32,
    files: FileTraps,
    shares_network: bool,
}

impl Filter {
    fn cases(&self, number: c_long, class: Class) -> Cases {
        match class {
            Class::Own | Class::Looks | Class::Checked => always(Allow),
            Class::Absent => always(Errno(ENOSYS)),
            Class::Refused => always(Errno(EPERM)),
            Class::Exec | Class::Root | Class::Connect | Class::Listen => always(Notify),
            Class::SystemV | Class::Queue | Class::Allocate => always(Notify),
            Class::Open => self.open(number),
            Class::Status if self.files == FileTraps::All => {
                trap_only(Masked(0, !(COPY_COUNT - 1), FIRST_COPY))
            }
            Class::Status => always(Allow),
            Class::Change if self.files == FileTraps::All => always(Notify),
            Class::Change if self.files == FileTraps::LockFiles && kernel::is_change(number) => {
                always(Notify)
            }
            Class::Change if self.files == FileTraps::Isolated => isolated_change(number),
            Class::UnservedChange if self.files == FileTraps::All => always(Errno(ENOSYS)),
            Class::Change | Class::UnservedChange => always(Allow),
            Class::Socket => socket(number),
            Class::Send => self.send(number),
            Class::SocketOption if self.shares_network => trap_unless(Is(1, IPPROTO_TCP as u32)),
            Class::SocketOption => always(Allow),
            Class::Signal if self.landlock < SCOPES_SIGNALS => always(Notify),
            // The owner of a descriptor gets its signals. Only F_SETOWN names the owner where it can be checked.
            Class::Fcntl if self.landlock < SCOPES_SIGNALS => {
                vec![
                    (Is(1, F_SETOWN as u32), Notify),
                    (Is(1, F_SETOWN_EX), Errno(EPERM)),
                    (Always, Allow),
                ]
            }
            // Landlock keeps signals within the run, and the gate keeps these from its harness.
            Class::Signal if [SYS_kill, SYS_pidfd_send_signal].contains(&number) => {
                let endings = ENDING_SIGNALS
                    .into_iter()
                    .map(|signal| (Is(1, signal as u32), Notify));
                endings.chain(always(Allow)).collect()
            }
            Class::Signal | Class::Fcntl => always(Allow),
            Class::Handler => trap_unless(Null(1)),
            // The gate explains a missing core file, so it must know who asks for one.
            Class::Limit if number == SYS_prlimit64 => {
                vec![
                    (Null(2), Allow),
                    (Is(1, Resource::Core as u32), Notify),
                    (Is(0, 0), Allow),
                    (Always, Notify),
                ]
            }
            Class::Limit => trap_only(Is(0, Resource::Core as u32)),
            Class::Schedule if [SYS_setpriority, SYS_ioprio_set].contains(&number) => {
                always(Notify)
            }
            Class::Schedule => trap_unless(Is(0, 0)),
            Class::Trace if number == SYS_ptrace => {
                let attaches = [PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE];
                let changes = [
                    PTRACE_POKETEXT,
                    PTRACE_POKEDATA,
                    PTRACE_POKEUSER,
                    PTRACE_SETREGS,
                    PTRACE_SETREGSET,
                ];
                [&attaches[..], &changes]
                    .concat()
                    .into_iter()
                    .map(|request| (Is(0, request as _), Notify))
                    .chain(always(Allow))
                    .collect()
            }
            Class::Trace => always(Notify),
            Class::Ioctl => ioctls::cases(self.files == FileTraps::All, self.landlock),
            // A user's gate cannot read a process that has made itself undumpable, so that request does nothing.
            Class::Prctl if self.mode == Mode::User => {
                vec![(Is(0, PR_SET_DUMPABLE as u32), Errno(0)), (Always, Allow)]
            }
            Class::Prctl => always(Allow),
            // A second listener would answer before ours.
            Class::Seccomp => {
                vec![
                    (
                        Has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32),
                        Errno(EBUSY),
                    ),
                    (Always, Allow),
                ]
            }
        }
    }

    #[allow(non_upper_case_globals, reason = "the libc crate's names for calls")]
    fn open(&self, number: c_long) -> Cases {
        match number {
            SYS_openat2 if self.files == FileTraps::All => always(Notify),
            SYS_openat if self.files == FileTraps::All => trap_unless(Has(2, O_PATH as u32)),
            _ if self.files == FileTraps::All => trap_unless(Has(1, O_PATH as u32)),
            SYS_openat if self.files == FileTraps::LockFiles => {
                trap_only(Has(2, (O_CREAT | O_EXCL) as u32))
            }
            _ => always(Allow),
        }
    }

    fn send(&self, number: c_long) -> Cases {
        let flags = if number == SYS_sendmsg { 2 } else { 3 };
        // This would connect with no `connect`.
        let mut cases = vec![(Has(flags, MSG_FASTOPEN as u32), Errno(EOPNOTSUPP))];
        // A datagram can name a socket in each send.
        if self.landlock >= SCOPES_SOCKETS && !self.shares_network {
            cases.extend(always(Allow));
        } else if number == SYS_sendto {
            cases.extend(trap_unless(Null(4)));
        } else {
            cases.extend(always(Notify));
        }
        cases
    }
}

fn isolated_change(number: c_long) -> Cases {
    if number == SYS_unlinkat {
        trap_only(Has(2, AT_REMOVEDIR as u32))
    } else if isolated::CALLS.contains(&number) {
        always(Notify)
    } else {
        always(Allow)
    }
}

fn socket(number: c_long) -> Cases {
    let internet = if number == SYS_socket { Notify } else { Allow };
    vec![
        (Is(0, AF_INET as u32), internet),
        (Is(0, AF_INET6 as u32), internet),
        (Is(0, AF_UNIX as u32), Allow),
        (Is(0, AF_NETLINK as u32), Allow),
        (Always, Errno(EAFNOSUPPORT)),
    ]
}

/// A filter that shows only whether the kernel takes one.
pub fn allow_all() -> Vec<Rule> {
    (0..NUMBERS as c_long)
        .map(|number| (number, Always, Allow))
        .collect()
}

pub fn rules(setup: &Setup, mode: Mode) -> Vec<Rule> {
    let filter = Filter {
        mode,
        landlock: setup.landlock,
        files: FileTraps::of(setup),
        shares_network: setup.shares_network,
    };
    let mut rules = Vec::new();
    for (number, class) in (0..).zip(CLASSES) {
        rules.extend(
            filter
                .cases(number, class)
                .into_iter()
                .map(|(when, action)| (number, when, action)),
        );
    }
    rules
}
