//! The messages of DNS. Each name gets an address that stands for it, so no such query leaves the machine.

use std::net::{Ipv4Addr, Ipv6Addr};

use warden_proxy_client::messages::{Addresses, MAX_NAME};

// The format is that of RFC 1035, section 4.1.
const HEADER_LENGTH: usize = 12;
const MAX_LABEL: usize = 63;

const FLAG_RESPONSE: u16 = 0x8000;
const FLAGS_OPCODE: u16 = 0x7800;
const FLAG_AUTHORITATIVE: u16 = 0x0400;
const FLAG_RECURSION_DESIRED: u16 = 0x0100;
const FLAG_RECURSION_AVAILABLE: u16 = 0x0080;
const NO_SUCH_NAME: u16 = 3;

const TYPE_A: u16 = 1;
const TYPE_TXT: u16 = 16;
const TYPE_SRV: u16 = 33;
const TYPE_AAAA: u16 = 28;
const CLASS_INTERNET: u16 = 1;
/// A compressed name that stands for the one in the question.
const POINTER_TO_QUESTION: u16 = 0xc000 | HEADER_LENGTH as u16;
const SECONDS_TO_LIVE: u32 = 60;

struct Query<'a> {
    id: u16,
    flags: u16,
    /// In lower case. It is absent if no host can have that name.
    name: Option<String>,
    record_type: u16,
    /// The question as it was sent.
    question: &'a [u8],
}

fn take_word(bytes: &mut &[u8]) -> Option<u16> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u16::from_be_bytes(*word))
}

fn host_name(labels: &[&[u8]]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    if labels.is_empty() || !labels.iter().copied().flatten().all(is_plain) {
        return None;
    }
    let name = String::from_utf8(labels.join(&b'.')).ok()?.to_lowercase();
    (!name.ends_with(".arpa")).then_some(name)
}

impl<'a> Query<'a> {
    fn parse(datagram: &'a [u8]) -> Option<Self> {
        let (mut header, body) = datagram.split_at_checked(HEADER_LENGTH)?;
        let id = take_word(&mut header)?;
        let flags = take_word(&mut header)?;
        let questions = take_word(&mut header)?;
        if flags & (FLAG_RESPONSE | FLAGS_OPCODE) != 0 || questions != 1 {
            return None;
        }

        let mut rest = body;
        let mut labels = Vec::new();
        loop {
            match usize::from(*rest.split_off_first()?) {
                0 => break,
                length @ ..=MAX_LABEL => labels.push(rest.split_off(..length)?),
                _ => return None,
            }
        }
        let record_type = take_word(&mut rest)?;
        let _class = take_word(&mut rest)?;
        let name = host_name(&labels);
        if name.as_ref().is_some_and(|name| name.len() > MAX_NAME) {
            return None;
        }
        Some(Self {
            id,
            flags,
            name,
            record_type,
            question: &body[..body.len() - rest.len()],
        })
    }
}

/// The answer to one datagram, if it is a query.
pub fn reply(datagram: &[u8], look_up: &dyn Fn(&str) -> Option<Addresses>) -> Option<Vec<u8>> {
    let query = Query::parse(datagram)?;
    let (v4, v6) = query.name.as_deref().and_then(look_up).unzip();
    Some(answer(&query, v4, v6))
}

/// The name that a datagram asks about.
pub fn name_in(datagram: &[u8]) -> Option<String> {
    Query::parse(datagram)?.name
}

/// The answer to one datagram, on a network that has no IPv6.
pub fn reply_in_ipv4(datagram: &[u8], address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
    Some(answer(&Query::parse(datagram)?, address, None))
}

fn answer(query: &Query<'_>, v4: Option<Ipv4Addr>, v6: Option<Ipv6Addr>) -> Vec<u8> {
    let address = match query.record_type {
        TYPE_A => v4.map(|address| address.octets().to_vec()),
        TYPE_AAAA => v6.map(|address| address.octets().to_vec()),
        _ => None,
    };
    let mut flags = FLAG_RESPONSE | FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE;
    flags |= query.flags & FLAG_RECURSION_DESIRED;
    if v4.is_none() {
        flags |= NO_SUCH_NAME;
    }

    let mut reply = Vec::new();
    // The last four count the questions, the answers and two other kinds of record.
    for word in [query.id, flags, 1, address.is_some().into(), 0, 0] {
        reply.extend(word.to_be_bytes());
    }
    reply.extend(query.question);
    if let Some(address) = address {
        for word in [POINTER_TO_QUESTION, query.record_type, CLASS_INTERNET] {
            reply.extend(word.to_be_bytes());
        }
        reply.extend(SECONDS_TO_LIVE.to_be_bytes());
        reply.extend((address.len() as u16).to_be_bytes());
        reply.extend(address);
    }
    reply
}

/// For a query that only the real resolver can answer: its name, and the same question with nothing else.
pub fn to_forward(datagram: &[u8]) -> Option<(String, Vec<u8>)> {
    let query =
        Query::parse(datagram).filter(|query| [TYPE_TXT, TYPE_SRV].contains(&query.record_type))?;
    let header = [query.id, FLAG_RECURSION_DESIRED, 1, 0, 0, 0]
        .into_iter()
        .flat_map(u16::to_be_bytes);
    Some((
        query.name?,
        header.chain(query.question.iter().copied()).collect(),
    ))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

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
