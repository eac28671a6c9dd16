//! Unix sockets: descriptors in transit, peers, and calls made with another process's address.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::{Pid, check};

/// The most descriptors that one of warden's own messages carries.
pub const MAX_DESCRIPTORS: usize = 4;

/// Sends all of `bytes`, with `fds` attached to the first.
pub fn send(socket: impl AsFd, mut bytes: &[u8], mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(
                &socket,
                &[IoSlice::new(bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })?;
        (bytes, fds) = (&bytes[sent..], &[]);
    }
    Ok(())
}

/// Reads once into `buffer`, adding any descriptors that came along to `fds`.
pub fn receive(socket: impl AsFd, buffer: &mut [u8], fds: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(buffer)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok(received.bytes)
}

/// Who is at the other end, according to the kernel.
#[derive(Clone, Debug)]
pub struct Peer {
    /// 0 if the process is outside our pid namespace.
    pub pid: Pid,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

fn option_words(socket: BorrowedFd<'_>, option: i32) -> io::Result<Vec<u32>> {
    let mut words = vec![0u32; 64];
    loop {
        let mut length = size_of_val(words.as_slice()) as libc::socklen_t;
        let (fd, buffer) = (socket.as_raw_fd(), words.as_mut_ptr().cast());
        // SAFETY: `length` is the size of `words`, and any bytes are valid in it.
        let result =
            check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, option, buffer, &mut length) });
        words.resize(length as usize / size_of::<u32>(), 0);
        match result {
            Err(error) if error.raw_os_error() == Some(libc::ERANGE) => {}
            result => return result.map(|_| words),
        }
    }
}

pub fn peer(socket: impl AsFd) -> io::Result<Peer> {
    let groups = option_words(socket.as_fd(), libc::SO_PEERGROUPS)?;
    match option_words(socket.as_fd(), libc::SO_PEERCRED)?[..] {
        [pid, uid, gid] => Ok(Peer {
            pid: pid as Pid,
            uid,
            gid,
            groups,
        }),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// The size of `sun_path`.
const MAX_SOCKET_PATH: usize = 108;

/// Calls `bind` or `connect` with a name for `path` that fits a socket address, however long it is.
pub fn by_short_name<T>(path: &Path, call: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    // In an isolated run the folder is missing, and the gate answers all the same.
    if path.is_absolute() && path.as_os_str().len() < MAX_SOCKET_PATH {
        return call(path.into());
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(folder)?;
    call(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// connect(2) with an address of any family.
pub fn connect_raw(socket: BorrowedFd<'_>, address: &[u8]) -> io::Result<i64> {
    // SAFETY: the kernel only reads the address, within the length given.
    check(unsafe {
        libc::syscall(
            libc::SYS_connect,
            socket.as_raw_fd(),
            address.as_ptr(),
            address.len(),
        )
    })
}

/// Keeps a socket to this machine's own traffic.
pub fn bind_to_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    use nix::sys::socket::{getsockopt, setsockopt, sockopt::BindToDevice};
    // Setting it a second time needs privilege.
    if getsockopt(&socket, BindToDevice)? == "lo" {
        Ok(())
    } else {
        Ok(setsockopt(&socket, BindToDevice, &"lo".into())?)
    }
}

/// Lets a UDP socket learn at which address each datagram arrived, and answer from that address.
pub fn answer_from_any_address(socket: BorrowedFd<'_>, is_v6: bool) -> io::Result<()> {
    use nix::sys::socket::{setsockopt, sockopt};
    setsockopt(&socket, sockopt::IpFreebind, &true)?;
    if is_v6 {
        setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    } else {
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
    }
    Ok(())
}

/// bind(2) with an address of any family.
pub fn bind_raw(socket: BorrowedFd<'_>, address: &[u8]) -> io::Result<i64> {
    // SAFETY: the kernel only reads the address, within the length given.
    check(unsafe {
        libc::syscall(
            libc::SYS_bind,
            socket.as_raw_fd(),
            address.as_ptr(),
            address.len(),
        )
    })
}

/// setsockopt(2) with a value in the kernel's layout.
pub fn set_option_raw(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &[u8],
) -> io::Result<i64> {
    // SAFETY: the kernel only reads the value, within the length given.
    check(unsafe {
        libc::syscall(
            libc::SYS_setsockopt,
            socket.as_raw_fd(),
            level,
            name,
            value.as_ptr(),
            value.len(),
        )
    })
}

/// sendmsg(2) with an address and control data in the kernel's layout. Either may be empty.
pub fn send_raw(
    socket: BorrowedFd<'_>,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> io::Result<i64> {
    let pointer = |bytes: &[u8]| {
        if bytes.is_empty() {
            0
        } else {
            bytes.as_ptr() as usize
        }
    };
    let vector = [data.as_ptr() as usize, data.len()];
    // `struct user_msghdr`, whose two `int` fields are each padded to a word.
    let header = [
        pointer(address),
        address.len(),
        vector.as_ptr() as usize,
        1,
        pointer(control),
        control.len(),
        0,
    ];
    // Zero-copy would leave the kernel reading `data` after it is freed.
    let flags = flags & !libc::MSG_ZEROCOPY | libc::MSG_NOSIGNAL;
    // SAFETY: the kernel only reads the buffers, which all outlive the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_sendmsg,
            socket.as_raw_fd(),
            header.as_ptr(),
            flags,
        )
    })
}
