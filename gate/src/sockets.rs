//! Decides Unix sockets by where they are, and connects to them for the run.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::PollFlags;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::net::{AddressFamily, sockopt};
use warden_policy::draft::Need;
use warden_policy::paths;
use warden_protocol::{Decision, places};
use warden_sys::address::unix_name;
use warden_sys::diag::{self, Server};
use warden_sys::notify::Call;
use warden_sys::{poll, process, procfs, socket};

use crate::interruptions::keep_waiting;
use crate::traps::SCOPES_SOCKETS;
use crate::{Gate, errno, lock};

/// How often the servers at one address are listed, while they keep changing.
const MAX_LOOKS: usize = 16;

/// An address that the gate has judged, in a form that the run can no longer change.
pub struct Destination {
    pub address: Vec<u8>,
    /// Whether the floor alone lets the run reach it.
    is_within_floor: bool,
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

pub fn read_address(call: &Call, address: u64, length: u64) -> io::Result<Vec<u8>> {
    match length as u32 as usize {
        length if length > warden_sys::address::MAX_LENGTH => Err(errno(libc::EINVAL)),
        length => call.read(address, length),
    }
}

pub fn is_unix(socket: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(sockopt::socket_domain(socket)? == AddressFamily::UNIX)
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

/// Repeats `attempt`, which must not block, for as long as the caller's own call would have waited.
pub fn patiently<T>(
    call: &Call,
    socket: BorrowedFd<'_>,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = sockopt::socket_timeout(socket, sockopt::Timeout::Send)?
        .map(|timeout| Instant::now() + timeout);
    let mut was_ready = false;
    loop {
        let error = match attempt() {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAGAIN | libc::EINPROGRESS | libc::EALREADY)
                ) =>
            {
                error
            }
            result => return result,
        };
        // A full listener or receiver does not show in `poll`.
        if was_ready {
            std::thread::sleep(Duration::from_millis(1));
        }
        was_ready = !poll(
            [Some((socket, PollFlags::OUT))],
            Some(Duration::from_millis(50)),
        )?[0]
            .is_empty();
        keep_waiting(call, deadline.is_some())?;
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(error);
        }
    }
}

/// With `may_wait`, it waits if the caller's own call would have.
pub fn connect_copy(
    call: &Call,
    socket: BorrowedFd<'_>,
    address: &[u8],
    may_wait: bool,
) -> io::Result<i64> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    let attempt = || {
        rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
        let result = socket::connect_raw(socket, address);
        rustix::fs::fcntl_setfl(socket, flags)?;
        result
    };
    if flags.contains(OFlags::NONBLOCK) {
        socket::connect_raw(socket, address)
    } else if may_wait {
        patiently(call, socket, attempt)
    } else {
        attempt()
    }
}

impl Gate {
    /// A socket is the run's own if one of its processes serves it. Its place says nothing: tmux and
    /// ssh-agent keep theirs in `/tmp`, where a run can even rename them.
    fn is_own(&self, server: &Server) -> bool {
        if lock(&self.own_sockets).contains(&server.cookie) {
            return true;
        }
        let is_own = procfs::descendants(self.keeper)
            .into_iter()
            .any(|pid| procfs::holds_socket(pid, server.inode));
        let mut known = lock(&self.own_sockets);
        if known.len() > 4096 {
            known.clear();
        }
        known.extend(is_own.then_some(server.cookie));
        is_own
    }

    fn permits_socket(&self, call: &Call, path: &[u8], bound_as: Option<&[u8]>) -> io::Result<()> {
        let policy = self.policy();
        let verdict = policy.socket(path);
        // A denied socket that was renamed still knows the name it was bound to.
        let original = bound_as
            .filter(|name| name.starts_with(b"/") && *name != path && !verdict.muted)
            .map(|name| policy.socket(name));
        let is_moved = |name: &[u8]| warden_policy::Facts::resolve(&self.machine, name) != path;
        let original = original.filter(|original| {
            original.decision == Decision::Deny
                && original.layer.is_some()
                && bound_as.is_some_and(is_moved)
        });
        let verdict = original.unwrap_or(verdict);
        let permitted = verdict.is_allowed()
            || self.learns(&verdict, None, || Need::Socket(path.into()))
            || self.permits_call(call, procfs::status(call.tid)?.process, verdict);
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
            match ready.is_empty() {
                true if !starting.is_empty() => Err(errno(libc::ECONNREFUSED)),
                false if ready.iter().all(|server| self.is_own(server)) => Ok(None),
                _ => check(is_known.then_some(&ready)).map(|()| Some(ready)),
            }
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
    pub(crate) fn destination(&self, call: &Call, address: Vec<u8>) -> io::Result<Destination> {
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

        let pinned = pin(call, name)?;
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

    /// Gives `None` where the kernel may make the call itself.
    fn try_connect(self: &Arc<Self>, call: &Call, address: Vec<u8>) -> io::Result<Option<i64>> {
        // Where the floor covers all sockets, a swapped address or descriptor gains nothing.
        let floor_holds = self.setup.landlock >= SCOPES_SOCKETS && self.net.is_apart();
        let socket = File::from(call.descriptor(call.args[0] as i32)?);
        if !is_unix(socket.as_fd())? {
            return self.connect_outward(call, socket.as_fd(), &address, floor_holds);
        }
        let destination = self.destination(call, address)?;
        if floor_holds && destination.is_within_floor {
            return Ok(None);
        }
        connect_copy(call, socket.as_fd(), &destination.address, true).map(Some)
    }

    pub(crate) fn connect(self: &Arc<Self>, call: Call) {
        let result = match read_address(&call, call.args[1], call.args[2]) {
            Ok(address)
                if unix_name(&address).map(paths::name) == Some(places::SOCKET_NAME.as_bytes()) =>
            {
                return self.serve_inside(call);
            }
            address => address.and_then(|address| self.try_connect(&call, address)),
        };
        match result.transpose() {
            Some(result) => self.waits.finish(call, result),
            None => self.waits.let_connect(call),
        }
    }
}
