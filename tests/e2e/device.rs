//! A paired device with no browser, written from docs/phone-protocol.md.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use ed25519_dalek::{Signer, SigningKey};
use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::rig::{Rig, until};

/// A `wardend pair --json` that has shown its link.
pub struct Offer {
    pub url: String,
    pub secret: String,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Offer {
    pub fn new(rig: &Rig, uid: u32, options: &str) -> Self {
        let mut command = rig.command(uid, &[], &format!("exec wardend pair --json {options}"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut offer = Self {
            url: String::new(),
            secret: String::new(),
            child,
            lines,
        };
        let line = offer.line();
        let (url, rest) = line["link"].as_str().unwrap().split_once("#pair=").unwrap();
        (offer.url, offer.secret) = (url.into(), rest[..32].into());
        offer
    }

    fn line(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    /// Answers once the code is shown, and gives the exit status.
    pub fn answer(&mut self, answer: &str) -> i32 {
        self.line();
        writeln!(self.child.stdin.take().unwrap(), "{answer}").unwrap();
        self.child.wait().unwrap().code().unwrap()
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Device {
    pub url: String,
    key: SigningKey,
}

/// The JSON in the text of a signed message.
pub fn opened(signed: &Value) -> Value {
    serde_json::from_str(signed["text"].as_str().unwrap()).unwrap()
}

pub fn answer(card: &Value, answer: &str) -> Value {
    let hash = hex::encode(Sha256::digest(card["text"].as_str().unwrap()));
    json!({ "op": "answer", "card": opened(card)["id"], "hash": hash, "answer": answer })
}

fn count() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

impl Device {
    pub fn new(offer: &Offer) -> Self {
        Self {
            url: offer.url.clone(),
            key: SigningKey::from_bytes(&Sha256::digest(count().to_be_bytes()).into()),
        }
    }

    /// One that was paired earlier.
    pub fn with_seed(url: &str, seed: [u8; 32]) -> Self {
        Self {
            url: url.into(),
            key: SigningKey::from_bytes(&seed),
        }
    }

    pub fn paired(rig: &Rig, uid: u32, options: &str) -> Self {
        let mut offer = Offer::new(rig, uid, options);
        let device = Self::new(&offer);
        assert_eq!(device.claim(&offer.secret)["outcome"], "unconfirmed");
        assert_eq!(offer.answer("y"), 0);
        device
    }

    pub fn public(&self) -> String {
        hex::encode(self.key.verifying_key().as_bytes())
    }

    pub fn claim(&self, secret: &str) -> Value {
        let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
        let proof = mac
            .chain_update(format!("warden pair\n{}", self.public()))
            .finalize()
            .into_bytes();
        self.send(json!({ "op": "pair", "name": "Test phone", "proof": hex::encode(proof) }))
    }

    /// A request that expires in `seconds`.
    pub fn sign(&self, mut wish: Value, seconds: i64) -> String {
        (wish["v"], wish["nonce"]) = (1.into(), format!("{:016}", count()).into());
        wish["expires"] = json!(
            Timestamp::now()
                .checked_add(SignedDuration::from_secs(seconds))
                .unwrap()
        );
        let signature = hex::encode(
            self.key
                .sign(format!("warden request\n{wish}").as_bytes())
                .to_bytes(),
        );
        json!({ "key": self.public(), "text": wish.to_string(), "signature": signature })
            .to_string()
    }

    /// The reply, once the app is up.
    pub fn post(&self, request: &str) -> Value {
        until("the app answers", || {
            let curl = Command::new("curl")
                .args([
                    "-sk",
                    "--noproxy",
                    "*",
                    "--data-raw",
                    request,
                    &format!("{}request", self.url),
                ])
                .output();
            serde_json::from_slice(&curl.unwrap().stdout)
                .ok()
                .as_ref()
                .map(opened)
        })
    }

    pub fn send(&self, wish: Value) -> Value {
        self.post(&self.sign(wish, 60))
    }

    pub fn view(&self) -> Value {
        self.send(json!({ "op": "sync" }))["view"].take()
    }

    /// The first signed card.
    pub fn card(&self) -> Value {
        until("a card comes", || self.view()["cards"].get(0).cloned())
    }
}
