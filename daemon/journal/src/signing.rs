//! Ed25519 signatures in hexadecimal, for entries and for what devices and the daemon exchange.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};
use warden_protocol::phone::Signed;

/// Digits in the other case decode alike, and would be an edit that goes unnoticed.
fn decode<const N: usize>(digits: &str) -> Option<[u8; N]> {
    hex::decode(digits)
        .ok()
        .filter(|bytes| hex::encode(bytes) == digits)?
        .try_into()
        .ok()
}

pub(crate) fn sign(key: &SigningKey, message: &str) -> String {
    hex::encode(key.sign(message.as_bytes()).to_bytes())
}

pub(crate) fn is_signed(key: &VerifyingKey, message: &str, signature: &str) -> bool {
    decode(signature).is_some_and(|bytes| {
        key.verify_strict(message.as_bytes(), &Signature::from_bytes(&bytes))
            .is_ok()
    })
}

pub fn signed(key: &SigningKey, purpose: &str, text: String) -> Signed {
    let signature = sign(key, &format!("{purpose}{text}"));
    Signed {
        key: hex::encode(key.verifying_key().as_bytes()),
        text,
        signature,
    }
}

/// Whether the text was signed for `purpose` with the key that it names.
pub fn is_authentic(
    Signed {
        key,
        text,
        signature,
    }: &Signed,
    purpose: &str,
) -> bool {
    let key = decode(key).and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
    key.is_some_and(|key| is_signed(&key, &format!("{purpose}{text}"), signature))
}

pub fn hash(text: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(text))
}
