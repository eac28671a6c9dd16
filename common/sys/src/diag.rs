//! Asks the kernel which sockets are listening, and where (sock_diag(7)).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_NAME_AND_FILE: u32 = 0b11;
const ATTRIBUTE_NAME: u16 = 0;
const ATTRIBUTE_FILE: u16 = 1;
const STATE_UNCONNECTED: u8 = 7;
const STATE_LISTEN: u8 = 10;
/// The size of `nlmsghdr`, and of `unix_diag_msg`.
const HEADER: usize = 16;

/// A Unix socket that others can connect or send to, or that is bound and may come to listen.
#[derive(Debug, Default, PartialEq)]
pub struct Server {
    /// As in `socket:[inode]`.
    pub inode: u32,
    /// Unlike the inode, never used for another socket.
    pub cookie: u64,
    /// False until it listens.
    pub is_ready: bool,
    /// What it was bound to. An abstract name starts with a zero byte.
    pub name: Vec<u8>,
    /// The file system's device and the low bits of the file's inode.
    pub file: Option<((u32, u32), u32)>,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn server(body: &[u8]) -> Option<Server> {
    let [_, kind, state, _] = field(body, 0)?;
    let is_ready = state == STATE_LISTEN || i32::from(kind) == libc::SOCK_DGRAM;
    if !is_ready && state != STATE_UNCONNECTED {
        return None;
    }
    let (inode, cookie) = (
        u32::from_ne_bytes(field(body, 4)?),
        u64::from_ne_bytes(field(body, 8)?),
    );
    let mut server = Server {
        inode,
        cookie,
        is_ready,
        ..Server::default()
    };
    let mut rest = body.get(HEADER..)?;
    while let Some(length) = field(rest, 0).map(|length| usize::from(u16::from_ne_bytes(length))) {
        let value = rest.get(4..length)?;
        match u16::from_ne_bytes(field(rest, 2)?) {
            ATTRIBUTE_NAME => server.name = value.to_vec(),
            ATTRIBUTE_FILE => {
                let device = u32::from_ne_bytes(field(value, 4)?);
                server.file = Some((
                    (device >> 20, device & 0xf_ffff),
                    u32::from_ne_bytes(field(value, 0)?),
                ));
            }
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(server)
}

/// A socket through which to ask about the caller's network namespace.
pub fn open() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?)
}

/// Every such socket in our network namespace.
pub fn unix_servers() -> io::Result<Vec<Server>> {
    // `unix_diag_req`, for sockets in any state.
    dump(
        open()?,
        &[libc::AF_UNIX as u32, u32::MAX, 0, SHOW_NAME_AND_FILE, 0, 0],
        server,
    )
}

/// Each listening TCP socket's address and inode.
pub fn tcp_servers(socket: impl AsFd) -> io::Result<Vec<(SocketAddr, u32)>> {
    let server = |body: &[u8]| {
        let is_v4 = i32::from(*body.first()?) == libc::AF_INET;
        let address = if is_v4 {
            IpAddr::from(field::<4>(body, 8)?)
        } else {
            IpAddr::from(field::<16>(body, 8)?)
        };
        Some((
            (address, u16::from_be_bytes(field(body, 4)?)).into(),
            u32::from_ne_bytes(field(body, 68)?),
        ))
    };
    let of_family = |family: i32| {
        // `inet_diag_req_v2`
        let mut request = [0; 14];
        request[..2]
            .copy_from_slice(&[(family | libc::IPPROTO_TCP << 8) as u32, 1 << STATE_LISTEN]);
        dump(&socket, &request, server)
    };
    Ok([
        of_family(libc::AF_INET)?,
        of_family(libc::AF_INET6).unwrap_or_default(),
    ]
    .concat())
}

fn dump<T>(
    socket: impl AsFd,
    request: &[u32],
    server: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let kind =
        u32::from(SOCK_DIAG_BY_FAMILY) | ((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u32) << 16;
    let header = [(HEADER + 4 * request.len()) as u32, kind, 0, 0];
    let message: Vec<u8> = header
        .iter()
        .chain(request)
        .flat_map(|word| word.to_ne_bytes())
        .collect();
    rustix::net::send(&socket, &message, SendFlags::empty())?;

    let mut servers = Vec::new();
    let mut buffer = vec![0u8; 32 << 10];
    loop {
        let (received, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..received];
        while let Some(length) = field(rest, 0).map(|length| u32::from_ne_bytes(length) as usize) {
            let body = rest.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?;
            match field(rest, 4).map(u16::from_ne_bytes) {
                Some(SOCK_DIAG_BY_FAMILY) => servers.extend(server(body)),
                // It carries an error if the kernel has nothing for this protocol.
                Some(kind)
                    if i32::from(kind) == libc::NLMSG_DONE && field(body, 0) == Some([0; 4]) =>
                {
                    return Ok(servers);
                }
                _ => return Err(io::Error::other("the kernel lacks unix_diag or tcp_diag")),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
