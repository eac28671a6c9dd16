//! Web Push: a message that only the device can read (RFC 8291), from a sender that the push service knows (RFC 8292).

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use p256::{PublicKey, SecretKey};
use ring::{aead, hkdf};
use url::Url;
use warden_protocol::phone::Subscription;

const RECORD_SIZE: u32 = 4096;
/// What fits in the 4,096 bytes that every push service takes.
const MAX_MESSAGE: usize = 3993;
const TOKEN_SECONDS: i64 = 12 * 3600;

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes)
}

fn decode(text: &str) -> Result<Vec<u8>> {
    Ok(BASE64.decode(text.trim_end_matches('='))?)
}

fn public_point(key: &SecretKey) -> Vec<u8> {
    SigningKey::from(key)
        .verifying_key()
        .to_sec1_point(false)
        .as_bytes()
        .into()
}

/// The first bytes of HKDF-SHA-256 do not depend on how many are taken.
fn derive(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> Result<[u8; 32]> {
    let (key, mut derived) = (
        hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret),
        [0; 32],
    );
    key.expand(info, hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut derived))
        .map_err(|_| anyhow!("HKDF failed"))?;
    Ok(derived)
}

fn encrypt_with(
    sender: &SecretKey,
    salt: &[u8],
    to: &Subscription,
    message: &[u8],
) -> Result<Vec<u8>> {
    ensure!(message.len() <= MAX_MESSAGE, "the message is too long");
    let (theirs, ours) = (decode(&to.p256dh)?, public_point(sender));
    let receiver = PublicKey::from_sec1_bytes(&theirs)
        .ok()
        .context("the subscription's key is not on P-256")?;
    let shared = p256::ecdh::diffie_hellman(sender.to_nonzero_scalar(), receiver.as_affine());
    let secret = derive(
        &decode(&to.auth)?,
        shared.raw_secret_bytes(),
        &[b"WebPush: info\0", &theirs, &ours],
    )?;
    let key = derive(salt, &secret, &[b"Content-Encoding: aes128gcm\0"])?;
    let nonce = derive(salt, &secret, &[b"Content-Encoding: nonce\0"])?[..12].try_into()?;
    // The 2 marks the last record.
    let mut record = [message, &[2]].concat();
    aead::UnboundKey::new(&aead::AES_128_GCM, &key[..16])
        .map(aead::LessSafeKey::new)
        .and_then(|key| {
            key.seal_in_place_append_tag(
                aead::Nonce::assume_unique_for_key(nonce),
                aead::Aad::empty(),
                &mut record,
            )
        })
        .map_err(|_| anyhow!("AES-GCM failed"))?;
    Ok([
        salt,
        &RECORD_SIZE.to_be_bytes(),
        &[ours.len() as u8],
        &ours,
        &record,
    ]
    .concat())
}

pub fn encrypt(to: &Subscription, message: &[u8]) -> Result<Vec<u8>> {
    encrypt_with(
        &PushKey::parse(&PushKey::generate()?)?.0,
        &random::<16>()?,
        to,
        message,
    )
}

/// The key to which devices' subscriptions are bound.
pub struct PushKey(SecretKey);

impl PushKey {
    /// A new one, as `parse` takes it.
    pub fn generate() -> Result<String> {
        random::<32>().map(|bytes| BASE64.encode(bytes))
    }

    pub fn parse(text: &str) -> Result<Self> {
        SecretKey::from_slice(&decode(text)?)
            .map(Self)
            .ok()
            .context("the push key is damaged")
    }

    pub fn public(&self) -> String {
        BASE64.encode(public_point(&self.0))
    }

    /// The value of the `Authorization` header.
    pub fn authorisation(
        &self,
        endpoint: &str,
        contact: Option<&str>,
        now: Timestamp,
    ) -> Result<String> {
        let audience = Url::parse(endpoint)?.origin().ascii_serialization();
        let mut claims =
            serde_json::json!({ "aud": audience, "exp": now.as_second() + TOKEN_SECONDS });
        contact
            .into_iter()
            .for_each(|contact| claims["sub"] = contact.into());
        let token = [r#"{"typ":"JWT","alg":"ES256"}"#, &claims.to_string()]
            .map(|part| BASE64.encode(part))
            .join(".");
        let signature: Signature = SigningKey::from(&self.0).sign(token.as_bytes());
        Ok(format!(
            "vapid t={token}.{}, k={}",
            BASE64.encode(signature.to_bytes()),
            self.public()
        ))
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

    use super::*;

    #[test]
    fn the_example_of_rfc_8291_comes_out_byte_for_byte() {
        let to = Subscription {
            endpoint: String::new(),
            p256dh: "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4"
                .into(),
            auth: "BTBZMqHH6r4Tts7J_aSIgg".into(),
        };
        let sender = PushKey::parse("yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw").unwrap();
        let salt = decode("DGv6ra1nlYgDCS1FRnbzlw").unwrap();
        let body = encrypt_with(
            &sender.0,
            &salt,
            &to,
            b"When I grow up, I want to be a watermelon",
        )
        .unwrap();
        let expected = "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6Tlz\
            AC8wEqKK6PBru3jl7A_yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN";
        assert_eq!(BASE64.encode(body), expected);
        assert_eq!(encrypt(&to, &[0; MAX_MESSAGE]).unwrap().len(), 4096);
    }

    /// The RFC gives no private key, so only the signature can differ from its token.
    #[test]
    fn a_token_is_that_of_rfc_8292_under_our_own_signature() {
        let key = PushKey::parse(&PushKey::generate().unwrap()).unwrap();
        let now = Timestamp::from_second(1_453_523_768 - TOKEN_SECONDS).unwrap();
        let header = key
            .authorisation(
                "https://push.example.net/p/JzLQ3raZ",
                Some("mailto:push@example.com"),
                now,
            )
            .unwrap();
        let (token, public) = header
            .strip_prefix("vapid t=")
            .unwrap()
            .split_once(", k=")
            .unwrap();
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let expected = "eyJ0eXAiOiJKV1QiLCJhbGciOiJFUzI1NiJ9.eyJhdWQiOiJodHRwczovL3B1c2guZXhhbXBsZS5uZXQiLCJleHAiOjE0NTM1\
            MjM3NjgsInN1YiI6Im1haWx0bzpwdXNoQGV4YW1wbGUuY29tIn0";
        assert_eq!(signed, expected);
        let public = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, decode(public).unwrap());
        public
            .verify(signed.as_bytes(), &decode(signature).unwrap())
            .unwrap();
    }
}
