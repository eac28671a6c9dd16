//! What a run sees in the place of a secret.

use bstr::{BString, ByteSlice};
use sha2::{Digest, Sha256};
use warden_protocol::mask::token_prefix;

/// These give a token its shape, and mean the same with and without quotes.
const KEPT: &[u8] = b"-_./+=:@, ";
const SHORTEST_HEXADECIMAL: usize = 8;

fn attempt(key: &[u8], value: &[u8], round: u8) -> BString {
    let seed = Sha256::new()
        .chain_update(key)
        .chain_update([round])
        .chain_update(value)
        .finalize();
    let noise = (0u32..).flat_map(|block| {
        Sha256::new()
            .chain_update(seed)
            .chain_update(block.to_le_bytes())
            .finalize()
    });
    let prefix = value
        .to_str()
        .ok()
        .and_then(token_prefix)
        .map_or(0, str::len);
    let (prefix, body) = value.split_at(if prefix < value.len() { prefix } else { 0 });
    let has_letters = body.iter().any(u8::is_ascii_alphanumeric);
    let is_hexadecimal = body.len() >= SHORTEST_HEXADECIMAL
        && body
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let letters = if is_hexadecimal { 6 } else { 26 };
    let replace = |(byte, random): (&u8, u8)| match byte {
        _ if has_letters && KEPT.contains(byte) => *byte,
        b'0'..=b'9' => b'0' + random % 10,
        b'A'..=b'Z' => b'A' + random % letters,
        _ => b'a' + random % letters,
    };
    prefix
        .iter()
        .copied()
        .chain(body.iter().zip(noise).map(replace))
        .collect()
}

/// Text of the same length and shape as `value`. Only the holder of `key` can tell which value it stands for.
pub fn placeholder(key: &[u8], value: &[u8]) -> BString {
    let mut attempts = (0..=u8::MAX).map(|round| attempt(key, value, round));
    attempts.find(|text| text != value).unwrap_or_default()
}
