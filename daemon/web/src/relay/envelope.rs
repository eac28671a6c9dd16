//! How a signed message passes the relay: compressed, cut into pieces that fit, padded and encrypted.
//! `docs/phone-protocol.md` has the format.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use miniz_oxide::deflate::compress_to_vec_zlib;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use warden_protocol::phone::Signed;
use warden_protocol::web::ChannelKey;

use crate::push::random;

const TOPIC_BYTES: usize = 12;
const ID_BYTES: usize = 8;
/// With its header, its nonce and its tag, and in base64, this stays below ntfy's 4,096 bytes.
const MAX_PIECE: usize = 2944;
/// A piece is padded to a multiple of this, so that its length says little.
const PADDING: usize = 128;
const COMPRESSION: u8 = 9;

pub struct Channel {
    pub key: ChannelKey,
    /// The topic on which the device sends, and the one on which it listens.
    pub inbound: String,
    pub outbound: String,
    cipher: LessSafeKey,
}

impl Channel {
    pub fn new(key: ChannelKey) -> Result<Self> {
        let master = hmac::Key::new(hmac::HMAC_SHA256, &hex::decode(&key.0)?);
        let derive = |purpose: &str| hmac::sign(&master, purpose.as_bytes());
        let topic = |purpose| hex::encode(&derive(purpose).as_ref()[..TOPIC_BYTES]);
        let cipher = UnboundKey::new(&AES_256_GCM, derive("cipher").as_ref())
            .ok()
            .context("the key does not fit AES")?;
        Ok(Self {
            inbound: topic("to machine"),
            outbound: topic("to device"),
            cipher: LessSafeKey::new(cipher),
            key,
        })
    }

    /// The topic is authenticated too, so the relay cannot turn a message round.
    fn encrypt(&self, mut content: Vec<u8>) -> Result<String> {
        let nonce = random::<NONCE_LEN>()?;
        let sealed = self.cipher.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(&self.outbound),
            &mut content,
        );
        sealed.ok().context("AES-GCM failed")?;
        Ok(BASE64.encode([&nonce[..], &content].concat()))
    }

    /// The relay's messages for one of ours.
    pub fn seal(&self, message: &Signed) -> Result<Vec<String>> {
        let compressed = compress_to_vec_zlib(&serde_json::to_vec(message)?, COMPRESSION);
        let (id, pieces) = (random::<ID_BYTES>()?, compressed.chunks(MAX_PIECE));
        let count = u8::try_from(pieces.len()).context("the message is too long")?;
        let seal_piece = |(piece, number): (&[u8], u8)| {
            let padding = vec![0; piece.len().next_multiple_of(PADDING) - piece.len()];
            self.encrypt(
                [
                    &id[..],
                    &[number, count],
                    &(piece.len() as u16).to_be_bytes(),
                    piece,
                    &padding,
                ]
                .concat(),
            )
        };
        pieces.zip(0..count).map(seal_piece).collect()
    }

    /// A device's request is one message, of JSON with spaces after it. Gives `None` for all that the device did not write.
    pub fn open(&self, message: &str) -> Option<Signed> {
        let mut bytes = BASE64.decode(message).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let content = self
            .cipher
            .open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::from(&self.inbound),
                sealed,
            )
            .ok()?;
        serde_json::from_slice(content).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(text: String) -> Signed {
        Signed {
            key: String::new(),
            text,
            signature: String::new(),
        }
    }

    #[test]
    fn every_piece_fits_the_relay_and_none_can_be_sent_back_as_a_request() {
        let channel = Channel::new(ChannelKey("ab".repeat(32))).unwrap();
        let noise = (0..1000)
            .map(|_| hex::encode(random::<16>().unwrap()))
            .collect();
        let pieces = channel.seal(&signed(noise)).unwrap();
        assert!(pieces.len() > 5 && pieces.iter().all(|piece| piece.len() < 4096));
        let turned = channel
            .encrypt(serde_json::to_vec(&signed("{}".into())).unwrap())
            .unwrap();
        assert_eq!(channel.open(&turned), None);
        let mirror = Channel {
            inbound: channel.outbound.clone(),
            ..channel
        };
        assert_eq!(mirror.open(&turned), Some(signed("{}".into())));
    }
}
