//! The keys that a journal's writer holds, and what it does when their files are not as it left them.

use std::io;

use ed25519_dalek::SigningKey;
use warden_protocol::{Event, EventName, text};

use crate::files::Files;
use crate::finding;
use crate::keys::{self, PublicKeys, Stored, Successor, encode};

pub struct Signer {
    pub key: SigningKey,
    pub public: PublicKeys,
    /// The key before a rotation, until an entry has been written under the new one.
    retired: Option<SigningKey>,
    /// What had happened to the private key's file, should this key turn out not to be the journal's.
    change: &'static str,
}

fn restored(files: &Files, extension: &str, change: &str) -> Event {
    let file = text::path(files.beside(extension));
    finding(
        EventName::JournalRepaired,
        format!("{file} was {change}, and wardend has written it again"),
    )
}

impl Signer {
    /// Reads the keys, and makes what is missing. Adds to `findings` what the journal should record of that.
    pub fn open(files: &Files, findings: &mut Vec<Event>) -> io::Result<Self> {
        let private = keys::read_private(&files.beside("key"))?;
        let change = private.change();
        let key = match private {
            Stored::Found(key) => key,
            Stored::Missing | Stored::Damaged => {
                let key = keys::generate()?;
                files.keep_aside("key")?;
                keys::write_private(&files.beside("key"), &key)?;
                key
            }
        };
        let own = PublicKeys::new(key.verifying_key());
        // Where the two files disagree, the head shows which of them is the journal's.
        let public = match PublicKeys::read(&files.beside("pub"))? {
            Stored::Found(public) if files.head(&public).is_ok() || files.head(&own).is_err() => {
                public
            }
            stored => {
                if !files.exists() {
                    files.write_first_head(&key)?;
                }
                if files.has_entries() {
                    findings.push(restored(files, "pub", stored.change()));
                }
                files.keep_aside("pub")?;
                own.write(&files.beside("pub"))?;
                files.sync_folder()?;
                own
            }
        };
        Ok(Self {
            key,
            public,
            retired: None,
            change,
        })
    }

    /// Lists this key as the one that signs from entry `next` on. If another did before, gives the event that says so.
    pub fn take_over(&mut self, files: &Files, next: u64) -> io::Result<Option<Event>> {
        let own = Successor {
            key: self.key.verifying_key(),
            first_entry: next,
        };
        if *self.public.of_entry(next) != own.key {
            self.public.successors.push(own);
            self.public.write(&files.beside("pub"))?;
            files.sync_folder()?;
        }
        // It is listed already if a crash came between the list and the event.
        if self.public.successors.last() != Some(&own) {
            return Ok(None);
        }
        let reason = format!(
            "the journal's key, {}, was {}. Entries from {next} on are signed by {}, and earlier ones verify with {}",
            text::path(files.beside("key")),
            self.change,
            encode(&own.key),
            encode(self.public.of_entry(next - 1)),
        );
        Ok(Some(finding(EventName::JournalKeyChanged, reason)))
    }

    /// Has `key` sign from entry `next` on. After a crash in here it is taken for a key that someone has replaced.
    pub fn replace_key(&mut self, files: &Files, key: SigningKey, next: u64) -> io::Result<()> {
        keys::write_private(&files.beside("key"), &key)?;
        self.public.successors.push(Successor {
            key: key.verifying_key(),
            first_entry: next,
        });
        self.retired = Some(std::mem::replace(&mut self.key, key));
        self.public.write(&files.beside("pub"))?;
        files.sync_folder()
    }

    /// The key for a head that ends at this entry.
    pub fn key_for(&mut self, last: u64) -> &SigningKey {
        self.retired
            .take_if(|key| key.verifying_key() != *self.public.of_entry(last));
        self.retired.as_ref().unwrap_or(&self.key)
    }

    /// Writes again each file of keys that no longer holds what is in memory.
    pub fn restore(&self, files: &Files, findings: &mut Vec<Event>) -> io::Result<()> {
        let private = keys::read_private(&files.beside("key"))?;
        if !matches!(&private, Stored::Found(key) if *key == self.key) {
            files.keep_aside("key")?;
            keys::write_private(&files.beside("key"), &self.key)?;
            findings.push(restored(files, "key", private.change()));
        }
        let public = PublicKeys::read(&files.beside("pub"))?;
        if !matches!(&public, Stored::Found(public) if *public == self.public) {
            files.keep_aside("pub")?;
            self.public.write(&files.beside("pub"))?;
            findings.push(restored(files, "pub", public.change()));
        }
        Ok(())
    }
}
