//! Web Push: a message that only the device can read (RFC 8291), from a sender that the push service knows (RFC 8292).

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use ring::agreement::{self, ECDH_P256, EphemeralPrivateKey};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use ring::{aead, hkdf};
use url::Url;
use warden_protocol::phone::Subscription;

const RECORD_SIZE: u32 = 4096;
/// What fits in the 4,096 bytes that every push service takes.
const MAX_MESSAGE: usize = 3993;
pub const TOKEN_SECONDS: i64 = 12 * 3600;
/// The sizes in bytes of a private key of P-256, and of a message's salt.
const SCALAR_SIZE: usize = 32;
const SALT_SIZE: usize = 16;
const LOCAL_DOMAINS: [&str; 8] = [
    "local",
    "localhost",
    "localdomain",
    "lan",
    "home",
    "arpa",
    "internal",
    "invalid",
];
const NO_CONTACT: &str = "mailto:nobody@example.com";
/// The byte that ends the last record of a message.
const LAST_RECORD: u8 = 2;

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .ok()
        .context("the kernel gave no random bytes")?;
    Ok(bytes)
}

fn decode(text: &str) -> Result<Vec<u8>> {
    Ok(BASE64.decode(text.trim_end_matches('='))?)
}

/// The private key with this scalar. A push key is stored as its scalar alone, and ring computes the public half
/// only of a key that it generates. So it is handed the scalar as its source of randomness.
#[allow(deprecated, reason = "ring has no other way to take a bare scalar")]
fn private_key(scalar: &[u8; SCALAR_SIZE]) -> Option<EphemeralPrivateKey> {
    let source = ring::test::rand::FixedSliceRandom { bytes: scalar };
    EphemeralPrivateKey::generate(&ECDH_P256, &source).ok()
}

/// The first bytes of HKDF-SHA-256 do not depend on how many are taken.
fn derive(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> Result<[u8; 32]> {
    let key = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret);
    let mut derived = [0; 32];
    key.expand(info, hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut derived))
        .map_err(|_| anyhow!("HKDF failed"))?;
    Ok(derived)
}

fn encrypt_with(
    sender: EphemeralPrivateKey,
    salt: &[u8],
    to: &Subscription,
    message: &[u8],
) -> Result<Vec<u8>> {
    ensure!(message.len() <= MAX_MESSAGE, "the message is too long");
    let theirs = decode(&to.p256dh)?;
    let ours = sender.compute_public_key().ok().context("ECDH failed")?;
    let ours = ours.as_ref();
    let receiver = agreement::UnparsedPublicKey::new(&ECDH_P256, &theirs);
    let shared = agreement::agree_ephemeral(sender, &receiver, <[u8]>::to_vec)
        .ok()
        .context("the subscription's key is not on P-256")?;
    let secret = derive(
        &decode(&to.auth)?,
        &shared,
        &[b"WebPush: info\0", &theirs, ours],
    )?;
    let key = derive(salt, &secret, &[b"Content-Encoding: aes128gcm\0"])?;
    let nonce =
        derive(salt, &secret, &[b"Content-Encoding: nonce\0"])?[..aead::NONCE_LEN].try_into()?;
    let mut record = [message, &[LAST_RECORD]].concat();
    aead::UnboundKey::new(&aead::AES_128_GCM, &key[..aead::AES_128_GCM.key_len()])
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
        ours,
        &record,
    ]
    .concat())
}

pub fn encrypt(to: &Subscription, message: &[u8]) -> Result<Vec<u8>> {
    let sender = EphemeralPrivateKey::generate(&ECDH_P256, &SystemRandom::new())
        .ok()
        .context("cannot make a key for the message")?;
    encrypt_with(sender, &random::<SALT_SIZE>()?, to, message)
}

/// What stands for the sender where the owner names nothing. Apple refuses a token with no contact, or with a local one.
pub fn contact_for(app: Option<&str>) -> String {
    let is_public = |url: &Url| {
        let ending = url
            .domain()
            .and_then(|name| name.rsplit_once('.'))
            .map(|(_, ending)| ending);
        url.scheme() == "https" && ending.is_some_and(|ending| !LOCAL_DOMAINS.contains(&ending))
    };
    let url = app.and_then(|app| Url::parse(app).ok()).filter(is_public);
    url.map_or(NO_CONTACT.into(), |url| url.origin().ascii_serialization())
}

/// The key to which devices' subscriptions are bound.
pub struct PushKey(EcdsaKeyPair);

impl PushKey {
    /// A new one, as `parse` takes it.
    pub fn generate() -> Result<String> {
        random::<SCALAR_SIZE>().map(|bytes| BASE64.encode(bytes))
    }

    fn from_scalar(scalar: &[u8]) -> Option<Self> {
        let public = private_key(scalar.try_into().ok()?)?
            .compute_public_key()
            .ok()?;
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            &ECDSA_P256_SHA256_FIXED_SIGNING,
            scalar,
            public.as_ref(),
            &SystemRandom::new(),
        );
        pair.ok().map(Self)
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::from_scalar(&decode(text)?).context("the push key is damaged")
    }

    pub fn public(&self) -> String {
        BASE64.encode(self.0.public_key())
    }

    /// The value of the `Authorization` header.
    pub fn authorisation(&self, endpoint: &str, contact: &str, now: Timestamp) -> Result<String> {
        let audience = Url::parse(endpoint)?.origin().ascii_serialization();
        let claims = serde_json::json!({ "aud": audience, "exp": now.as_second() + TOKEN_SECONDS, "sub": contact });
        let token = [r#"{"typ":"JWT","alg":"ES256"}"#, &claims.to_string()]
            .map(|part| BASE64.encode(part))
            .join(".");
        let signature = self
            .0
            .sign(&SystemRandom::new(), token.as_bytes())
            .ok()
            .context("cannot sign the token")?;
        Ok(format!(
            "vapid t={token}.{}, k={}",
            BASE64.encode(signature),
            self.public()
        ))
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

    use super::*;

    const RFC_8291_SENDER: &str = "yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw";

    #[test]
    fn a_stored_scalar_gives_its_public_key_and_a_damaged_one_an_error() {
        assert_eq!(
            PushKey::parse(RFC_8291_SENDER).unwrap().public(),
            "BP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3jl7A8"
        );
        for scalar in [&[0; 32][..], &[0xff; 32], &[1; 31], &[1; 33], &[]] {
            assert!(PushKey::parse(&BASE64.encode(scalar)).is_err());
        }
    }

    #[test]
    fn only_a_public_address_stands_for_the_sender() {
        assert_eq!(
            contact_for(Some("https://app.example.org/warden/")),
            "https://app.example.org"
        );
        for local in [
            None,
            Some("https://192.168.1.5:8443/"),
            Some("https://box.local/"),
            Some("https://box/"),
        ] {
            assert_eq!(contact_for(local), NO_CONTACT);
        }
    }

    #[test]
    fn the_example_of_rfc_8291_comes_out_byte_for_byte() {
        let to = Subscription {
            endpoint: String::new(),
            p256dh: "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4"
                .into(),
            auth: "BTBZMqHH6r4Tts7J_aSIgg".into(),
        };
        let scalar = decode(RFC_8291_SENDER).unwrap();
        let sender = private_key(&scalar.try_into().unwrap()).unwrap();
        let salt = decode("DGv6ra1nlYgDCS1FRnbzlw").unwrap();
        let body = encrypt_with(
            sender,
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
                "mailto:push@example.com",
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
