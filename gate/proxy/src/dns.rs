//! The run's resolver. It asks nobody: each name gets an address that stands for it, so no query leaves the machine.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt,
};

const HEADER: usize = 12;
const A: [u8; 2] = [0, 1];
const AAAA: [u8; 2] = [0, 28];
const NO_SUCH_NAME: u8 = 3;
const SECONDS_TO_LIVE: u32 = 60;

/// The name in a query, in lower case, and where its question ends.
fn question(query: &[u8]) -> Option<(String, usize)> {
    let (header, mut rest) = query.split_at_checked(HEADER)?;
    let mut labels = Vec::new();
    while let length @ 1.. = usize::from(*rest.split_off_first()?) {
        labels.push(rest.split_off(..length).filter(|_| length < 64)?);
    }
    let is_plain = |label: &&[u8]| {
        label
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
    };
    let name = if labels.iter().all(is_plain) {
        String::from_utf8(labels.join(&b'.')).ok()?.to_lowercase()
    } else {
        String::new()
    };
    let is_query =
        header[2] & 0xf8 == 0 && header[4..6] == [0, 1] && rest.len() >= 4 && name.len() <= 253;
    is_query.then(|| (name, query.len() - rest.len() + 4))
}

/// The answer to one datagram, if it is a query.
pub fn reply(
    query: &[u8],
    look_up: &dyn Fn(&str) -> Option<(Ipv4Addr, Ipv6Addr)>,
) -> Option<Vec<u8>> {
    let (name, end) = question(query)?;
    let (mut reply, kind) = (query[..end].to_vec(), [query[end - 4], query[end - 3]]);
    let found = (!name.is_empty() && !name.ends_with(".arpa"))
        .then(|| look_up(&name))
        .flatten();
    let address = found.and_then(|(v4, v6)| {
        [(A, IpAddr::V4(v4)), (AAAA, IpAddr::V6(v6))]
            .into_iter()
            .find(|(known, _)| *known == kind)
    });
    let status = if found.is_some() { 0 } else { NO_SUCH_NAME };
    reply[2..HEADER].copy_from_slice(&[
        0x84 | query[2] & 1,
        0x80 | status,
        0,
        1,
        0,
        address.is_some().into(),
        0,
        0,
        0,
        0,
    ]);
    if let Some((_, address)) = address {
        let bytes = match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        // The name is given as a pointer to the question's.
        reply.extend(
            [
                &[0xc0, HEADER as u8][..],
                &kind,
                &[0, 1],
                &SECONDS_TO_LIVE.to_be_bytes(),
                &[0, bytes.len() as u8],
                &bytes,
            ]
            .concat(),
        );
    }
    Some(reply)
}

/// Answers for every address at once, each time from the one that was asked. Returns only with an error.
pub fn serve(
    server: &OwnedFd,
    look_up: &dyn Fn(&str) -> Option<(Ipv4Addr, Ipv6Addr)>,
) -> io::Result<()> {
    let (mut query, mut control) = ([0; 1500], vec![0; 128]);
    loop {
        let mut pieces = [IoSliceMut::new(&mut query)];
        let Ok(received) = socket::recvmsg::<SockaddrStorage>(
            server.as_raw_fd(),
            &mut pieces,
            Some(&mut control),
            MsgFlags::empty(),
        ) else {
            continue;
        };
        let (length, client, asked) = (received.bytes, received.address, received.cmsgs()?.next());
        let from = match &asked {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => ControlMessage::Ipv4PacketInfo(info),
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => ControlMessage::Ipv6PacketInfo(info),
            _ => continue,
        };
        if let Some(reply) = reply(&query[..length], look_up) {
            let _ = socket::sendmsg(
                server.as_raw_fd(),
                &[IoSlice::new(&reply)],
                &[from],
                MsgFlags::MSG_DONTWAIT,
                client.as_ref(),
            );
        }
    }
}

/// Makes a UDP socket fit for [`serve`], before any query can come.
pub fn prepare(server: &OwnedFd, is_v6: bool) -> io::Result<()> {
    socket::setsockopt(server, sockopt::IpFreebind, &true)?;
    Ok(if is_v6 {
        socket::setsockopt(server, sockopt::Ipv6RecvPacketInfo, &true)
    } else {
        socket::setsockopt(server, sockopt::Ipv4PacketInfo, &true)
    }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gets_its_address_and_no_damage_to_it_panics() {
        let query = b"id\x01\0\0\x01\0\0\0\0\0\0\x03API\x07example\0\0\x01\0\x01";
        let look_up = |name: &str| {
            (name == "api.example").then_some((Ipv4Addr::new(198, 18, 0, 9), Ipv6Addr::LOCALHOST))
        };
        assert!(reply(query, &look_up).is_some_and(
            |reply| reply.starts_with(b"id\x85\x80") && reply.ends_with(&[198, 18, 0, 9])
        ));
        for at in 0..query.len() {
            assert_eq!(reply(&query[..at], &look_up), None);
            for byte in 0..=255 {
                let mut damaged = *query;
                damaged[at] = byte;
                assert!(reply(&damaged, &look_up).is_none_or(|reply| reply[..2] == damaged[..2]));
            }
        }
    }
}
