//! The questions with which `wardend pair` sets the relay up, and the table that it then writes to `phone.toml`.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, Item, table, value};
use warden_host::files;
use warden_protocol::phone::Device;
use warden_protocol::web::Relay;
use warden_protocol::{Mode, text};

use crate::cli::Pair;
use crate::phone::{parse_phone_settings, phone_settings_file};
use crate::util::log;

const PUBLIC_RELAY: &str = "https://ntfy.sh";
const MAX_LINE: u64 = 2048;
const INTRODUCTION: &str = "\
To answer from anywhere, serve the files of `wardend app export FOLDER` at an HTTPS address of their own.
Whoever serves the app could approve in your name, so choose a host that you trust with that.
";

fn ask(question: &str) -> Result<Option<String>> {
    write!(io::stderr(), "{question} ")?;
    let mut line = String::new();
    io::stdin().lock().take(MAX_LINE).read_line(&mut line)?;
    Ok(Some(line.trim().to_owned()).filter(|line| !line.is_empty()))
}

/// People leave the scheme out.
fn as_url(typed: &str) -> Item {
    let scheme = if typed.contains("://") {
        ""
    } else {
        "https://"
    };
    value(format!("{scheme}{}", typed.trim()))
}

/// `phone.toml` as it is.
struct Saved {
    mode: Mode,
    file: PathBuf,
    text: Option<String>,
    relay: Option<Relay>,
}

impl Saved {
    fn read(mode: Mode) -> Result<Self> {
        let file = phone_settings_file(mode)?;
        let text = files::read(&file)?;
        let relay = parse_phone_settings(mode, &file, text.clone().unwrap_or_default())?.relay;
        Ok(Self {
            mode,
            file,
            text,
            relay,
        })
    }

    fn server(&self) -> &str {
        self.relay
            .as_ref()
            .map_or(PUBLIC_RELAY, |relay| &relay.server)
    }

    fn set_relay(&self, app: &str, server: Option<&str>, devices: &[Device]) -> Result<()> {
        let parse = |document: &DocumentMut| {
            let settings = parse_phone_settings(self.mode, &self.file, document.to_string());
            settings
                .and_then(|settings| settings.relay.context("there is no [relay]"))
                .context("nothing was saved")
        };
        let mut document: DocumentMut = self.text.as_deref().unwrap_or_default().parse()?;
        let relay = document.entry("relay").or_insert_with(table);
        relay["app"] = as_url(app);
        relay["server"] = as_url(server.unwrap_or(self.server()));
        let wanted = parse(&document)?;
        if let Some(saved) = &self.relay {
            if wanted.app == saved.app && wanted.server == saved.server {
                return Ok(());
            }
            // A token is for one server alone.
            let may_change = !devices.iter().any(|device| device.relay)
                && (saved.token.is_none() || wanted.server == saved.server);
            ensure!(
                may_change,
                "{} has another [relay], with a token or a paired phone; change it there",
                text::path(&self.file)
            );
        }
        files::save(&self.file, document.to_string().as_bytes())?;
        log(format_args!(
            "saved the relay in {}",
            text::path(&self.file)
        ));
        Ok(())
    }
}

/// It asks only on a terminal, until a device is paired, and not if the settings are for the direct route.
pub fn set_up(options: &Pair, mode: Mode, devices: &[Device]) -> Result<()> {
    if let Some(app) = &options.app {
        return Saved::read(mode)?.set_relay(app, options.relay.as_deref(), devices);
    }
    if options.direct || options.json || !devices.is_empty() || !io::stdin().is_terminal() {
        return Ok(());
    }
    let saved = Saved::read(mode)?;
    let question = match (&saved.relay, &saved.text) {
        (Some(relay), _) => format!("The app's address [{}]:", relay.app),
        (None, Some(_)) => return Ok(()),
        (None, None) => {
            "The app's address, or Enter to pair over this machine's own network:".into()
        }
    };
    writeln!(io::stderr(), "{INTRODUCTION}")?;
    let Some(app) = ask(&question)?.or(saved.relay.as_ref().map(|relay| relay.app.clone())) else {
        return Ok(());
    };
    let server = ask(&format!(
        "The ntfy server that passes the encrypted messages on [{}]:",
        saved.server()
    ))?;
    saved.set_relay(&app, server.as_deref(), devices)
}
