//! `phone.toml`: where the app is served, and who is notified. It is apart from the policy, which all may read.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::Spanned;
use url::Url;
use warden_host::files;
use warden_policy::format::{self, Error, Text};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::web::{Relay, Site, Target, Tls};
use warden_protocol::{Layer, Mode, Source, text};
use warden_sys::creds;

use crate::storage::ownership;
use crate::util::Reloadable;

const VERSION: u32 = 1;
/// What the public ntfy server takes from one address.
const DAILY_MESSAGES: u32 = 250;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    version: Option<Spanned<u32>>,
    listen: Option<Text>,
    url: Option<Text>,
    certificate: Option<Spanned<PathBuf>>,
    key: Option<Spanned<PathBuf>>,
    tls: Option<Spanned<bool>>,
    contact: Option<Text>,
    relay: Option<RelayTable>,
    notify: Vec<Spanned<Notify>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RelayTable {
    app: Text,
    server: Text,
    token: Option<String>,
    daily_messages: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Notify {
    ntfy: Option<Text>,
    webhook: Option<Text>,
    token: Option<String>,
    users: Option<Vec<Text>>,
    details: bool,
    run_ends: Option<bool>,
}

#[derive(Default)]
pub struct Settings {
    /// False until the file has been read, or found absent.
    pub is_read: bool,
    pub site: Site,
    pub relay: Option<Relay>,
    pub contact: Option<String>,
    pub recipients: Vec<Recipient>,
}

#[derive(Clone)]
pub struct Recipient {
    pub target: Target,
    /// Names it without its path, which may be a secret.
    pub label: String,
    /// Absent for every user.
    pub uids: Option<Vec<u32>>,
    pub details: bool,
    /// Whether it is told when a run ends.
    pub run_ends: bool,
}

struct Reader<'a> {
    mode: Mode,
    file: &'a Path,
    source: Source,
}

impl Reader<'_> {
    fn error<T>(&self, at: &Spanned<T>, cause: impl AsRef<str>) -> anyhow::Error {
        Error::at(&self.source, at.span().start, cause).into()
    }

    fn url(&self, written: &Text, schemes: &[&str]) -> Result<Url> {
        let url = Url::parse(written.get_ref())
            .ok()
            .filter(|url| schemes.contains(&url.scheme()));
        url.ok_or_else(|| self.error(written, "this is not a URL that begins with https://"))
    }

    /// An HTTPS address that ends in a slash.
    fn base(&self, written: &Text) -> Result<String> {
        let mut url = self.url(written, &["https"])?;
        url.set_fragment(None);
        url.set_query(None);
        Ok(format!("{}/", url.as_str().trim_end_matches('/')))
    }

    fn relay(&self, table: &RelayTable) -> Result<Relay> {
        Ok(Relay {
            server: self.base(&table.server)?,
            app: self.base(&table.app)?,
            token: table.token.as_ref().map(|token| token.trim().into()),
            daily_messages: table.daily_messages.unwrap_or(DAILY_MESSAGES),
        })
    }

    fn contact(&self, written: &Text) -> Result<String> {
        let url = self.url(written, &["https", "mailto"]);
        url.map(String::from).map_err(|_| {
            self.error(
                written,
                "write an address that begins with mailto: or https://",
            )
        })
    }

    fn pem(&self, written: &Spanned<PathBuf>) -> Result<String> {
        let path = self.file.with_file_name("").join(written.get_ref());
        let read = || {
            if self.mode == Mode::System {
                ownership::ensure_root_only(&path)?;
            }
            files::read(&path)?.with_context(|| format!("there is no {}", text::path(&path)))
        };
        read().map_err(|error| self.error(written, format!("{error:#}")))
    }

    fn site(&self, document: &Document) -> Result<Site> {
        let address = |written: &Text| {
            let address = written
                .get_ref()
                .trim()
                .to_lowercase()
                .replace("localhost:", "127.0.0.1:")
                .parse::<SocketAddr>();
            address.map_err(|_| {
                self.error(
                    written,
                    "write an address and a port, such as \"0.0.0.0:8443\"",
                )
            })
        };
        let listen = document.listen.as_ref().map(address).transpose()?;
        let url = document
            .url
            .as_ref()
            .map(|url| self.base(url))
            .transpose()?;
        let off = document.tls.as_ref().filter(|tls| !tls.get_ref());
        let tls = match (off, &document.certificate, &document.key) {
            (None, None, None) => Tls::Generated,
            (None, Some(certificate), Some(key)) => Tls::Given {
                certificate: self.pem(certificate)?,
                key: self.pem(key)?,
            },
            (None, Some(alone), None) | (None, None, Some(alone)) => {
                return Err(self.error(alone, "`certificate` and `key` go together"));
            }
            (Some(_), None, None) if listen.is_some_and(|address| address.ip().is_loopback()) => {
                Tls::Off
            }
            (Some(off), ..) => {
                return Err(self.error(off, "`tls = false` is for a proxy on this machine: listen on loopback, and name no certificate"));
            }
        };
        Ok(Site { listen, url, tls })
    }

    fn recipient(&self, entry: &Spanned<Notify>) -> Result<Recipient> {
        let Notify {
            ntfy,
            webhook,
            token,
            users,
            details,
            run_ends,
        } = entry.get_ref();
        let (kind, written) = match (ntfy, webhook) {
            (Some(url), None) => ("ntfy", url),
            (None, Some(url)) => ("webhook", url),
            _ => return Err(self.error(entry, "each [[notify]] has either `ntfy` or `webhook`")),
        };
        let parsed = self.url(written, &["https", "http"])?;
        if ntfy.is_some() && parsed.path() == "/" {
            return Err(self.error(written, "the URL must end in the topic"));
        }
        let url = parsed.to_string();
        let token = token.as_ref().map(|token| token.trim().to_owned());
        let uid = |name: &Text| {
            creds::user_named(name.get_ref())
                .ok_or_else(|| self.error(name, format!("this machine knows no user {name}")))
        };
        Ok(Recipient {
            target: if ntfy.is_some() {
                Target::Ntfy { url, token }
            } else {
                Target::Webhook { url, token }
            },
            label: format!("{kind} at {}", parsed.origin().ascii_serialization()),
            uids: users
                .as_ref()
                .map(|users| users.iter().map(uid).collect())
                .transpose()?,
            details: *details,
            run_ends: run_ends.unwrap_or(ntfy.is_some()),
        })
    }
}

pub fn file(mode: Mode) -> Result<PathBuf> {
    let folder = if mode == Mode::System {
        places::SYSTEM_CONFIG.into()
    } else {
        UserFolders::find()?.config
    };
    Ok(folder.join("phone.toml"))
}

pub fn read(mode: Mode) -> Result<Settings> {
    let file = &file(mode)?;
    if mode == Mode::System {
        ownership::ensure_root_only(file)?;
    }
    parse(mode, file, files::read(file)?.unwrap_or_default())
}

pub fn parse(mode: Mode, file: &Path, text: String) -> Result<Settings> {
    let reader = Reader {
        mode,
        file,
        source: Source::new(Layer::System, text::path(file), text),
    };
    let document: Document = format::parse(&reader.source)?;
    if let Some(version) = document
        .version
        .as_ref()
        .filter(|version| *version.get_ref() != VERSION)
    {
        return Err(reader.error(
            version,
            format!("this warden reads version {VERSION}, not {version}"),
        ));
    }
    let recipients = document
        .notify
        .iter()
        .map(|entry| reader.recipient(entry))
        .collect::<Result<_>>()?;
    Ok(Settings {
        is_read: true,
        site: reader.site(&document)?,
        relay: document
            .relay
            .as_ref()
            .map(|table| reader.relay(table))
            .transpose()?,
        contact: document
            .contact
            .as_ref()
            .map(|written| reader.contact(written))
            .transpose()?,
        recipients,
    })
}

pub type PhoneConfig = Reloadable<Settings>;
