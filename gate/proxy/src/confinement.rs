//! Leaves the proxy what it needs to pass bytes and to look names up, and nothing else.
//!
//! It reads what the run and the internet send, so a flaw in it must not give either of them the user's account.

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use warden_sys::filter::{self, Action, Rule, When};
use warden_sys::{creds, process};

/// The first Landlock ABI that can tell one Unix socket from another.
const ABI_WITH_UNIX_SOCKETS: u32 = 9;
/// The first that keeps signals and abstract sockets inside a domain.
const ABI_WITH_SCOPES: u32 = 6;

/// The C library loads its name services from these.
const LIBRARIES: &[&str] = &[
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/nix/store",
    "/gnu/store",
];
/// The settings of name look-up, and the folders into which `/etc/resolv.conf` usually leads.
const RESOLVER_SETTINGS: &[&str] = &[
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/run/connman",
    "/run/netconfig",
    "/run/NetworkManager",
    "/run/resolvconf",
    "/run/systemd/resolve",
];
/// The sockets of the services that the C library asks for names.
const RESOLVER_SOCKETS: &[&str] = &["/run/avahi-daemon", "/run/nscd", "/run/systemd/resolve"];

/// Calls that act only on the process itself, or on descriptors that it has.
const HARMLESS_CALLS: &[libc::c_long] = &[
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Threads, signals and time.
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_gettimeofday,
    libc::SYS_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    // What it may know of itself and the machine.
    libc::SYS_getegid,
    libc::SYS_geteuid,
    libc::SYS_getgid,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_getuid,
    libc::SYS_uname,
    // Descriptors.
    libc::SYS_close,
    libc::SYS_epoll_create1,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_eventfd2,
    libc::SYS_fstat,
    libc::SYS_lseek,
    libc::SYS_pipe2,
    libc::SYS_ppoll,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_splice,
    libc::SYS_write,
    libc::SYS_writev,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    // The C library looks at its settings to see whether they have changed.
    libc::SYS_newfstatat,
    libc::SYS_statx,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    // Sockets, as a client.
    libc::SYS_connect,
    libc::SYS_getpeername,
    libc::SYS_getsockname,
    libc::SYS_getsockopt,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_setsockopt,
    libc::SYS_shutdown,
];

/// Confines this process for good. The caller must have one thread.
pub fn confine(landlock: u32) -> Result<()> {
    creds::drop_privileges()?;
    restrict_files(landlock)?;
    filter::restrict(&system_calls(landlock))?;
    Ok(())
}

fn restrict_files(landlock: u32) -> Result<()> {
    let abi = ABI::from(landlock as i32);
    let read = BitFlags::from(AccessFs::ReadFile);
    let mut grants = vec![(LIBRARIES, read), (RESOLVER_SETTINGS, read)];
    // A rule follows a file's inode, so only one on the folder covers a file that is replaced. But root's own
    // secrets are in that folder.
    if !rustix::process::geteuid().is_root() {
        grants.push((&["/etc"], read));
    }
    if landlock >= ABI_WITH_UNIX_SOCKETS {
        grants.push((RESOLVER_SOCKETS, AccessFs::ResolveUnix.into()));
    }

    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if landlock >= ABI_WITH_SCOPES {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    for (paths, rights) in grants {
        for place in paths.iter().filter_map(|path| PathFd::new(path).ok()) {
            ruleset = ruleset.add_rule(PathBeneath::new(place, rights))?;
        }
    }
    let status = ruleset.restrict_self()?.ruleset;
    ensure!(
        status == RulesetStatus::FullyEnforced,
        "the kernel does not enforce Landlock ABI {landlock}"
    );
    Ok(())
}

/// Any call that is not listed fails.
fn system_calls(landlock: u32) -> Vec<Rule> {
    const SOCKET_TYPE_MASK: u32 = 0xf;
    let changing_flags = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
    let mut allowed = vec![
        (libc::SYS_openat, When::Masked(2, changing_flags as u32, 0)),
        (libc::SYS_clone, When::Has(0, libc::CLONE_THREAD as u32)),
        (libc::SYS_tgkill, When::Is(0, process::own_id() as u32)),
        (libc::SYS_prctl, When::Is(0, libc::PR_SET_NAME as u32)),
        (libc::SYS_ioctl, When::Is(1, libc::FIONBIO as u32)),
        (libc::SYS_ioctl, When::Is(1, libc::FIONREAD as u32)),
        (libc::SYS_socket, When::Is(0, libc::AF_INET as u32)),
        (libc::SYS_socket, When::Is(0, libc::AF_INET6 as u32)),
        // One of a pair of datagram sockets could send to any other socket.
        (
            libc::SYS_socketpair,
            When::Masked(1, SOCKET_TYPE_MASK, libc::SOCK_STREAM as u32),
        ),
    ];
    // Where Landlock cannot keep the proxy from the user's session bus, it gets no Unix socket. The C library then
    // asks the servers in `/etc/resolv.conf`.
    if landlock >= ABI_WITH_UNIX_SOCKETS {
        allowed.push((libc::SYS_socket, When::Is(0, libc::AF_UNIX as u32)));
    }
    // musl opens its settings with the older call, and binds the socket from which it asks for names.
    if cfg!(target_env = "musl") {
        #[cfg(target_arch = "x86_64")]
        allowed.push((libc::SYS_open, When::Masked(1, changing_flags as u32, 0)));
        allowed.push((libc::SYS_bind, When::Always));
    }
    // The other commands can signal a process or lock a file.
    for command in [
        libc::F_DUPFD_CLOEXEC,
        libc::F_GETFD,
        libc::F_SETFD,
        libc::F_GETFL,
        libc::F_SETFL,
        libc::F_SETPIPE_SZ,
    ] {
        allowed.push((libc::SYS_fcntl, When::Is(1, command as u32)));
    }
    allowed.extend(HARMLESS_CALLS.iter().map(|&call| (call, When::Always)));

    let mut rules: Vec<Rule> = allowed
        .into_iter()
        .map(|(call, when)| (call, when, Action::Allow))
        .collect();
    let unsupported = Action::Errno(libc::EAFNOSUPPORT);
    rules.push((libc::SYS_socket, When::Always, unsupported));
    rules
}
