//! Decides Unix sockets by who serves them and where they are.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use warden_policy::draft::Need;
use warden_sys::address::unix_name;
use warden_sys::diag::{self, Server};
use warden_sys::notify::Call;
use warden_sys::{process, procfs};

use crate::approvals::Approvals;
use crate::support::{errno, lock};

/// How many sockets are remembered as the run's own.
const MAX_KNOWN: usize = 4096;
/// How often the servers at one address are listed, while they keep changing.
const MAX_LOOKS: usize = 16;

/// An address that the gate has judged, in a form that the run can no longer change.
pub struct Destination {
    pub address: Vec<u8>,
    /// Whether the floor alone lets the run reach it.
    pub is_within_floor: bool,
    /// Keeps the socket file that `address` names through `/proc/self/fd`.
    _pinned: Option<OwnedFd>,
}

impl Destination {
    pub fn unjudged(address: Vec<u8>) -> Self {
        Self {
            address,
            is_within_floor: true,
            _pinned: None,
        }
    }
}

/// Opens `path` as the caller would find it, without reading it.
fn pin(call: &Call, path: &[u8]) -> io::Result<OwnedFd> {
    let open = |name: &str| procfs::open_link(call.tid, name);
    // The usual way around the length limit of an address. For us, `self` would be the gate.
    let through = path.strip_prefix(b"/proc/self/fd/").and_then(|rest| {
        let (number, rest) = rest.split_once_str("/").unwrap_or((rest, b""));
        Some((number.to_str().ok()?.parse().ok()?, rest))
    });
    let (start, rest, scope) = match through {
        Some((number, b"")) => return call.descriptor(number),
        Some((number, rest)) => (call.descriptor(number)?, rest, ResolveFlags::empty()),
        None if path.starts_with(b"/") => (open("root")?, path, ResolveFlags::IN_ROOT),
        None => (open("cwd")?, path, ResolveFlags::empty()),
    };
    call.confirm()?;
    Ok(rustix::fs::openat2(
        start,
        rest,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        scope | ResolveFlags::NO_MAGICLINKS,
    )?)
}

pub struct UnixSockets {
    approvals: &'static Approvals,
    /// The cookies of sockets known to be the run's own.
    own_sockets: Mutex<HashSet<u64>>,
}

impl UnixSockets {
    pub fn new(approvals: &'static Approvals) -> Self {
        Self {
            approvals,
            own_sockets: Mutex::default(),
        }
    }

    /// A socket is the run's own if one of its processes serves it. Its place says nothing: tmux and
    /// ssh-agent keep theirs in `/tmp`, where a run can even rename them.
    fn is_own(&self, server: &Server) -> bool {
        if lock(&self.own_sockets).contains(&server.cookie) {
            return true;
        }
        let is_own = procfs::descendants(self.approvals.run.keeper)
            .into_iter()
            .any(|pid| procfs::holds_socket(pid, server.inode));
        let mut known = lock(&self.own_sockets);
        if known.len() > MAX_KNOWN {
            known.clear();
        }
        if is_own {
            known.insert(server.cookie);
        }
        is_own
    }

    fn permits_socket(&self, call: &Call, path: &[u8], bound_as: Option<&[u8]>) -> io::Result<()> {
        let approvals = self.approvals;
        let verdict = approvals
            .rules
            .policy()
            .bound_socket(path, bound_as, approvals.view.facts());
        let permitted = verdict.is_allowed()
            || approvals.learns(&verdict, None, || Need::Socket(path.into()))
            || approvals.permits_call(call, procfs::status(call.tid)?.process, verdict);
        if permitted {
            Ok(())
        } else {
            Err(errno(libc::EACCES))
        }
    }

    /// The servers that `is_it` picks, unless they are the run's own. `check` fails if nothing is there to ask about.
    fn strangers(
        &self,
        is_it: impl Fn(&Server) -> bool,
        check: impl Fn(Option<&[Server]>) -> io::Result<()>,
    ) -> io::Result<Option<Vec<Server>>> {
        let look = || {
            let listed = diag::unix_servers().ok();
            let is_known = listed.is_some();
            let (ready, starting): (Vec<_>, Vec<_>) = listed
                .into_iter()
                .flatten()
                .filter(&is_it)
                .partition(|server| server.is_ready);
            if ready.is_empty() && !starting.is_empty() {
                return Err(errno(libc::ECONNREFUSED));
            }
            if !ready.is_empty() && ready.iter().all(|server| self.is_own(server)) {
                return Ok(None);
            }
            check(is_known.then_some(&ready))?;
            Ok(Some(ready))
        };
        // A server of the run that starts or stops during a look passes for a stranger, so two must agree.
        let mut seen = None;
        for _ in 0..MAX_LOOKS {
            let found = look()?;
            if found.is_none() || found == seen {
                return Ok(found);
            }
            seen = found;
        }
        Ok(seen)
    }

    /// Judges the address of a Unix socket.
    pub fn destination(&self, call: &Call, address: Vec<u8>) -> io::Result<Destination> {
        let Some(name) = unix_name(&address) else {
            return Ok(Destination::unjudged(address));
        };
        if let Some(label) = name.strip_prefix(b"\0") {
            let is_bound = |listed: Option<&[Server]>| match listed {
                Some([]) => Err(errno(libc::ECONNREFUSED)),
                _ => Ok(()),
            };
            let is_own = self
                .strangers(|server| server.name == name, is_bound)?
                .is_none();
            if !is_own {
                self.permits_socket(call, &[b"@", label].concat(), None)?;
            }
            return Ok(Destination {
                address,
                is_within_floor: is_own,
                _pinned: None,
            });
        }

        let pinned = match pin(call, name) {
            // A view has none of the machine's sockets. Each is a stranger's, and is judged as in any run.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && self.approvals.run.setup.isolated.is_some()
                    && name.starts_with(b"/") =>
            {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                let real = rustix::fs::openat2(
                    rustix::fs::CWD,
                    name,
                    flags,
                    Mode::empty(),
                    ResolveFlags::NO_MAGICLINKS,
                );
                let is_socket = |real: &OwnedFd| {
                    rustix::fs::fstat(real)
                        .is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_socket())
                };
                real.ok().filter(is_socket).ok_or(error)?
            }
            pinned => pinned?,
        };
        let file = rustix::fs::statx(
            &pinned,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::BASIC_STATS | StatxFlags::MNT_ID,
        )?;
        if FileType::from_raw_mode(file.stx_mode.into()) != FileType::Socket {
            return Err(errno(libc::ECONNREFUSED));
        }
        let through = format!("/proc/self/fd/{}", pinned.as_raw_fd());
        // On btrfs and overlayfs, `stat` and the socket table give different devices.
        let is_device = |device| {
            device == (file.stx_dev_major, file.stx_dev_minor)
                || Some(device) == procfs::mount_device(call.tid, file.stx_mnt_id)
        };
        let is_here = |server: &Server| {
            server
                .file
                .is_some_and(|(device, inode)| inode == file.stx_ino as u32 && is_device(device))
        };
        // A leftover file, or one that the user may not use, gets the kernel's answer and no card.
        // A datagram socket finds that out without the server noticing, even one in another network.
        let is_usable = |_: Option<&[Server]>| match UnixDatagram::unbound()?.connect(&through) {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ECONNREFUSED | libc::EACCES)
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        };
        let strangers = self.strangers(is_here, is_usable)?;
        if let Some(bound) = &strangers {
            let path = procfs::link(process::own_id(), &format!("fd/{}", pinned.as_raw_fd()))?;
            self.permits_socket(
                call,
                &path,
                bound
                    .first()
                    .and_then(|server| server.name.split_str("\0").next()),
            )?;
        }
        Ok(Destination {
            address: warden_sys::address::unix(through.as_bytes())?,
            is_within_floor: strangers.is_none(),
            _pinned: Some(pinned),
        })
    }
}
