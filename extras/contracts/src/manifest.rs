//! Approvals: signing them, finding out whether one holds, and taking one back.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use serde_json::{Value, json};
use warden_host::files;
use warden_journal::signing;
use warden_protocol::phone::Signed;
use warden_protocol::{places, text};

use crate::drift::{self, Difference};
use crate::{Edition, Site, Subject, json};

const VERSION: u64 = 1;
const PURPOSE: &str = "warden manifest\n";
const TRUSTED_KEYS: &str = "trusted-keys";
const KEY_HEX_LENGTH: usize = 2 * ed25519_dalek::PUBLIC_KEY_LENGTH;
const REVOKED: &str = "revoked";

/// The public keys whose signatures count.
#[derive(Clone, Default)]
pub struct Keyring {
    known: Vec<String>,
    /// Whether the caller has named keys, so that a path alone vouches for nothing.
    is_named: bool,
}

fn lines(file: &Path) -> Result<Vec<String>> {
    let text = files::read(file)?.unwrap_or_default();
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default());
    Ok(lines
        .filter_map(|line| line.split_whitespace().last())
        .map(str::to_lowercase)
        .collect())
}

/// The approver's key. It lies in warden's state, which no run can read.
pub fn own_key(site: &Site) -> Result<SigningKey> {
    site.user.create_state()?;
    let making = fs::File::create(site.user.state.join("approver.lock"))?;
    making.lock()?;
    let file = site.user.state.join("approver.key");
    let own = warden_journal::own_key(&file).context("cannot read the approver's key")?;
    if own.replaces_lost {
        let _ = writeln!(
            io::stderr(),
            "warden: your key {} was removed, so a new one signs from now on. Earlier approvals still count. \
             Wherever your key is trusted, as in CI, add {}",
            text::path(&file),
            public(&own.key)
        );
    }
    Ok(own.key)
}

pub fn public(key: &SigningKey) -> String {
    hex::encode(key.verifying_key().as_bytes())
}

/// `ed25519:KEY:SIGNATURE`, over the document without its `signature`.
pub fn signature(key: &SigningKey, purpose: &str, document: &Value) -> String {
    let Signed { key, signature, .. } = signing::signed(
        key,
        purpose,
        json::canonical(&json::without(document, &["signature"])),
    );
    format!("ed25519:{key}:{signature}")
}

/// The key that has signed the document, or `None` if it has no signature of our kind.
pub fn signer(purpose: &str, document: &Value) -> Result<Option<String>> {
    let written = document["signature"].as_str().unwrap_or_default();
    let Some(parts) = written.strip_prefix("ed25519:") else {
        return Ok(None);
    };
    // One with a part missing is not authentic.
    let (key, signature) = parts.split_once(':').unwrap_or_default();
    let signed = Signed {
        key: key.into(),
        signature: signature.into(),
        text: json::canonical(&json::without(document, &["signature"])),
    };
    ensure!(
        signing::is_authentic(&signed, purpose),
        "signature: it does not match, so the file was edited after it was signed"
    );
    Ok(Some(signed.key))
}

impl Keyring {
    /// Each of `named` is a key, or a file of them.
    pub fn new(named: &[String], site: &Site) -> Result<Self> {
        let mut known = Vec::new();
        for name in named
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
        {
            let is_key = name.len() == KEY_HEX_LENGTH && hex::decode(name).is_ok();
            ensure!(
                is_key || Path::new(name).is_file(),
                "`{}` is neither a public key nor a file",
                text::visible(name)
            );
            known.extend(if is_key {
                vec![name.to_lowercase()]
            } else {
                lines(Path::new(name))?
            });
        }
        for file in [
            site.user.state.join("approver.pub"),
            site.user.config.join(TRUSTED_KEYS),
            Path::new(places::SYSTEM_CONFIG).join(TRUSTED_KEYS),
        ] {
            known.extend(lines(&file)?);
        }
        Ok(Self {
            known,
            is_named: !named.is_empty(),
        })
    }

    pub fn has(&self, key: &str) -> bool {
        self.known.iter().any(|known| known == key)
    }
}

pub struct Manifest {
    pub document: Value,
    pub signer: String,
}

fn revocation_lists(site: &Site) -> [PathBuf; 2] {
    [site.user.state.join(REVOKED), site.own(REVOKED)]
}

impl Manifest {
    /// Any authentic one, whoever signed it.
    pub fn read(file: &Path) -> Result<Self> {
        ensure!(
            file.exists(),
            "there is no approval at {}",
            text::path(file)
        );
        let document = json::read(file)?;
        let checked = || {
            ensure!(
                document["tool"] != "guardrail",
                "tool: it is Guardrail's, and unsigned; review it with `warden contract import`"
            );
            ensure!(
                document["tool"] == "warden",
                "tool: it is no manifest of warden's"
            );
            ensure!(
                document["version"] == VERSION,
                "version: this warden reads version {VERSION}"
            );
            signer(PURPOSE, &document)?.context("signature: it has none")
        };
        let signer = checked().with_context(|| text::path(file))?;
        Ok(Self { document, signer })
    }

    /// One that counts. `is_vouched` says that the caller has named this very file.
    pub fn load(file: &Path, is_vouched: bool, keys: &Keyring, site: &Site) -> Result<Self> {
        let manifest = Self::read(file)?;
        let name = text::path(file);
        let counts_by_path = is_vouched && !keys.is_named;
        ensure!(
            keys.has(&manifest.signer) || counts_by_path,
            "{name}: signature: its key {} is not trusted; name it with --trusted-key, or vouch for the file with --approved-manifest",
            manifest.signer
        );
        for list in revocation_lists(site) {
            ensure!(
                !lines(&list)?.contains(&manifest.id()),
                "{name}: this approval is revoked in {}",
                text::path(&list)
            );
        }
        Ok(manifest)
    }

    pub fn approve(subject: &Subject, by: &str, file: &Path, site: &Site) -> Result<Self> {
        let key = own_key(site)?;
        let now = Timestamp::now();
        let mut document = subject.body();
        let acknowledged = json!({ "acknowledgedBy": by, "acknowledgedAt": now });
        json::merge(
            &mut document,
            &json!({ "version": VERSION, "edition": Edition::NUMBER, "tool": "warden", "approvedAt": now, "riskAssessment": acknowledged }),
        );
        document["signature"] = signature(&key, PURPOSE, &document).into();
        json::write(file, &document)?;
        Ok(Self {
            document,
            signer: public(&key),
        })
    }

    /// No other approval has it, not even one of the same contract.
    pub fn id(&self) -> String {
        signing::hash(json::plain(&self.document["signature"]))
    }

    /// As [`Subject::body`].
    pub fn body(&self) -> Value {
        let mut body = json::without(
            &self.document,
            &["version", "edition", "tool", "approvedAt", "signature"],
        );
        body["riskAssessment"] = json::without(
            &body["riskAssessment"],
            &["acknowledgedBy", "acknowledgedAt"],
        );
        body
    }

    pub fn edition(&self) -> Edition {
        Edition::of(&self.document)
    }

    /// How `asked`, a [`Subject::body`], differs from what this approves.
    pub fn drift(&self, asked: &Value) -> Vec<Difference> {
        let differences = drift::between(&self.body(), asked);
        // The same commands may have another colour now, and the yes was to the commands.
        if self.edition() == Edition::First && differences.iter().all(Difference::is_of_colour) {
            return Vec::new();
        }
        differences
    }

    /// A copy of it, as in git's history, no longer counts either: for this user, and wherever `.warden/revoked` goes.
    pub fn revoke(&self, file: &Path, site: &Site) -> Result<()> {
        site.user.create_state()?;
        for list in revocation_lists(site) {
            files::rewrite(&list, |text| Ok((format!("{text}{}\n", self.id()), ())))?;
        }
        Ok(fs::remove_file(file)?)
    }
}
