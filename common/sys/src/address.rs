//! Socket addresses in the kernel's layout, as a traced program passes them and as the gate passes them on.

use std::io;
use std::mem::offset_of;
use std::net::SocketAddr;

use rustix::net::addr::SocketAddrStorage;
use rustix::net::{SocketAddrAny, SocketAddrUnix};

/// The most bytes that the kernel takes as an address.
pub const MAX_LENGTH: usize = size_of::<libc::sockaddr_storage>();

fn family(raw: &[u8]) -> Option<i32> {
    Some(libc::sa_family_t::from_ne_bytes(*raw.first_chunk()?).into())
}

fn bytes_of(address: SocketAddrAny) -> Vec<u8> {
    let start = address.as_ptr().cast::<u8>();
    // SAFETY: so many bytes of the address are initialised, and it outlives the copy.
    unsafe { std::slice::from_raw_parts(start, address.addr_len() as usize) }.to_vec()
}

/// The address in a `sockaddr_in` or `sockaddr_in6`, if the kernel would take `raw` as one.
pub fn parse_internet(raw: &[u8]) -> Option<SocketAddr> {
    let shortest = match family(raw)? {
        libc::AF_INET => size_of::<libc::sockaddr_in>(),
        // The scope was added later, so it may be left out.
        libc::AF_INET6 => offset_of!(libc::sockaddr_in6, sin6_scope_id),
        _ => return None,
    };
    if !(shortest..=MAX_LENGTH).contains(&raw.len()) {
        return None;
    }
    let mut padded = [0u8; MAX_LENGTH];
    padded[..raw.len()].copy_from_slice(raw);
    let storage = padded.as_ptr().cast::<SocketAddrStorage>();
    // SAFETY: all of `padded` is initialised, and `read` copies it byte by byte.
    let address = unsafe { SocketAddrAny::read(storage, MAX_LENGTH as u32) };
    address.try_into().ok()
}

/// `address` as a `sockaddr_in` or `sockaddr_in6`.
pub fn internet(address: SocketAddr) -> Vec<u8> {
    bytes_of(address.into())
}

/// The name in a `sockaddr_un`: a path, or a zero byte and an abstract name. It may be longer than the kernel takes.
pub fn unix_name(raw: &[u8]) -> Option<&[u8]> {
    if family(raw)? != libc::AF_UNIX {
        return None;
    }
    match raw.get(offset_of!(libc::sockaddr_un, sun_path)..)? {
        [] => None,
        name @ [0, ..] => Some(name),
        path => path.split(|byte| *byte == 0).next(),
    }
}

/// `path` as a `sockaddr_un`.
pub fn unix(path: &[u8]) -> io::Result<Vec<u8>> {
    let mut raw = bytes_of(SocketAddrUnix::new(path)?.into());
    // A path that fills the structure has no zero byte after it.
    raw.truncate(size_of::<libc::sockaddr_un>());
    Ok(raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_internet_address_is_read_at_each_length_that_the_kernel_takes() {
        for (text, shortest) in [("198.18.0.1:3128", 16), ("[fd00::1]:443", 24)] {
            let address: SocketAddr = text.parse().unwrap();
            let mut raw = internet(address);
            raw.resize(MAX_LENGTH + 1, 0);
            for length in 0..=raw.len() {
                let is_taken = (shortest..=MAX_LENGTH).contains(&length);
                assert_eq!(parse_internet(&raw[..length]), is_taken.then_some(address));
            }
        }
    }

    #[test]
    fn a_unix_address_holds_a_path_up_to_the_full_size() {
        for path in [&b"/run/a.sock"[..], &[b'a'; 108]] {
            let raw = unix(path).unwrap();
            assert!(raw.len() <= size_of::<libc::sockaddr_un>());
            assert_eq!(unix_name(&raw), Some(path));
            assert_eq!(parse_internet(&raw), None);
        }
        assert!(unix(&[b'a'; 109]).is_err());
    }
}
