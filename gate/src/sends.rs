//! Sends that may name an address. Before Landlock ABI 9 the floor does not cover Unix sockets, so
//! the gate makes these calls itself, on its own copies of the socket, the address and the data.
//! It does the same for a run that shares the machine's network.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::net::{SocketType, sockopt};
use warden_sys::notify::Call;
use warden_sys::{process, procfs, socket};

use crate::addresses::{is_unix, read_address, retry_while_blocked};
use crate::net::Net;
use crate::signals::waits::Waits;
use crate::sockets::{Destination, UnixSockets};
use crate::support::errno;

/// The most that one call sends. A stream's caller sees a short write; no datagram is this long.
const MAX_DATA: usize = 16 << 20;
const MAX_CONTROL: usize = 128 << 10;
const MAX_PIECES: usize = 1024;
/// The most descriptors that the kernel passes in one message.
const MAX_PASSED: usize = 253;
/// The sizes of `iovec`, `msghdr` and `cmsghdr`.
const PIECE_HEADER: usize = 16;
const MESSAGE_HEADER: usize = 56;
const CONTROL_HEADER: usize = 16;

#[derive(Default)]
struct Message {
    address: Vec<u8>,
    data: Vec<u8>,
    control: Vec<u8>,
    /// Our copies of the descriptors that `control` passes.
    passed: Vec<OwnedFd>,
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_ne_bytes(*word))
        .collect()
}

impl Message {
    fn read(call: &Call) -> io::Result<Self> {
        let mut message = Self::default();
        if call.number == libc::SYS_sendto {
            message.address = read_address(call, call.args[4], call.args[5])?;
            message.data = call.read(call.args[1], (call.args[2] as usize).min(MAX_DATA))?;
            return Ok(message);
        }
        let [name, name_length, pieces, count, control, control_length, _] =
            words(&call.read(call.args[1], MESSAGE_HEADER)?)[..]
        else {
            return Err(errno(libc::EFAULT));
        };
        if count as usize > MAX_PIECES || control_length as usize > MAX_CONTROL {
            return Err(errno(libc::EMSGSIZE));
        }
        message.address = read_address(call, name, if name == 0 { 0 } else { name_length })?;
        for &[address, length] in words(&call.read(pieces, count as usize * PIECE_HEADER)?)
            .as_chunks()
            .0
        {
            message.data.extend(call.read(
                address,
                (length as usize).min(MAX_DATA - message.data.len()),
            )?);
        }
        message.translate(call, &call.read(control, control_length as usize)?)?;
        Ok(message)
    }

    /// Rebuilds the control data for our own process. Passed on as it is, it would send the gate's descriptors.
    fn translate(&mut self, call: &Call, mut control: &[u8]) -> io::Result<()> {
        while let Some(&[length, kind]) = control.get(..CONTROL_HEADER).map(words).as_deref() {
            let mut payload = control
                .get(CONTROL_HEADER..length as usize)
                .ok_or_else(|| errno(libc::EINVAL))?
                .to_vec();
            let numbers = payload.as_chunks_mut::<4>().0;
            match (kind as i32, (kind >> 32) as i32) {
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) if numbers.len() > MAX_PASSED => {
                    return Err(errno(libc::EINVAL));
                }
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                    for number in numbers {
                        let copy = call.descriptor(i32::from_ne_bytes(*number))?;
                        *number = copy.as_raw_fd().to_ne_bytes();
                        self.passed.push(copy);
                    }
                }
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => numbers
                    .iter_mut()
                    .take(1)
                    .for_each(|pid| *pid = process::own_id().to_ne_bytes()),
                _ => {}
            }
            self.control
                .extend([&control[..CONTROL_HEADER], &payload].concat());
            self.control
                .resize(self.control.len().next_multiple_of(8), 0);
            control = control
                .get((length as usize).next_multiple_of(8)..)
                .unwrap_or_default();
        }
        Ok(())
    }
}

pub struct Sender {
    pub unix: &'static UnixSockets,
    pub net: &'static Net,
    pub waits: &'static Waits,
}

impl Sender {
    fn send_one(&self, call: &Call, flags: i32) -> io::Result<i64> {
        let socket = call.descriptor(call.args[0] as i32)?;
        let socket = socket.as_fd();
        let message = Message::read(call)?;
        if let Some(datagrams) = self.net.datagrams_for(socket)? {
            return datagrams.send(
                socket,
                &message.address,
                &message.data,
                &message.control,
                flags,
            );
        }
        let destination = if is_unix(socket)? && sockopt::socket_type(socket)? == SocketType::DGRAM
        {
            self.unix.destination(call, message.address)?
        } else {
            Destination::unjudged(message.address)
        };
        let attempt = |address, data, control| {
            socket::send_raw(socket, address, data, control, flags | libc::MSG_DONTWAIT)
        };
        let first = || attempt(&destination.address, &message.data, &message.control);
        if flags & libc::MSG_DONTWAIT != 0
            || rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK)
        {
            return first();
        }
        let mut sent = retry_while_blocked(call, socket, first)?;
        while let Some(rest) = message
            .data
            .get(sent as usize..)
            .filter(|rest| !rest.is_empty())
        {
            match retry_while_blocked(call, socket, || attempt(&[], rest, &[])) {
                Ok(more) if more > 0 => sent += more,
                _ => break,
            }
        }
        Ok(sent)
    }

    pub fn send(&self, call: Call) {
        let is_batch = call.number == libc::SYS_sendmmsg;
        if is_batch && call.args[2] as u32 == 0 {
            return call.finish(Ok(0));
        }
        let flags = call.args[if call.number == libc::SYS_sendmsg {
            2
        } else {
            3
        }] as i32;
        let mut result = self.send_one(&call, flags);
        // A batch may be sent in part, and its caller then comes back with the rest.
        if is_batch && let Ok(sent) = &result {
            result = call
                .write(
                    call.args[1].wrapping_add(MESSAGE_HEADER as u64),
                    &(*sent as u32).to_ne_bytes(),
                )
                .map(|()| 1);
        }
        let is_broken = result
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(libc::EPIPE));
        if is_broken
            && flags & libc::MSG_NOSIGNAL == 0
            && let Ok(caller) = procfs::status(call.tid)
            && call.confirm().is_ok()
        {
            process::kill(caller.process, libc::SIGPIPE);
        }
        self.waits.finish(call, result);
    }
}
