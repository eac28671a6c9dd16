//! The questions with which `wardend pair` sets the relay up, and the table that it then adds to `phone.toml`.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use warden_host::files;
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
fn as_url(typed: &str) -> toml::Value {
    let scheme = if typed.contains("://") {
        ""
    } else {
        "https://"
    };
    format!("{scheme}{}", typed.trim()).into()
}

fn save(mode: Mode, app: &str, server: Option<&str>) -> Result<()> {
    let file = phone_settings_file(mode)?;
    let table = format!(
        "[relay]\napp    = {}\nserver = {}\n",
        as_url(app),
        as_url(server.unwrap_or(PUBLIC_RELAY))
    );
    let earlier = files::read(&file)?.unwrap_or_default();
    let wanted = parse_phone_settings(mode, &file, table.clone())
        .context("nothing was saved")?
        .relay;
    if let Some(set) = parse_phone_settings(mode, &file, earlier.clone())?.relay {
        let is_same = wanted.is_some_and(|wanted| {
            wanted.app == set.app && (server.is_none() || wanted.server == set.server)
        });
        ensure!(
            is_same,
            "{} has another [relay], which paired phones may use; change it there",
            text::path(&file)
        );
        return Ok(());
    }
    let gap = if earlier.is_empty() { "" } else { "\n\n" };
    files::save(
        &file,
        format!("{}{gap}{table}", earlier.trim_end()).as_bytes(),
    )?;
    log(format_args!("saved the relay in {}", text::path(&file)));
    Ok(())
}

/// It asks only on a terminal, and only while there are neither settings nor devices.
pub fn set_up(options: &Pair, mode: Mode, has_devices: bool) -> Result<()> {
    if let Some(app) = &options.app {
        return save(mode, app, options.relay.as_deref());
    }
    if options.direct
        || options.json
        || has_devices
        || !io::stdin().is_terminal()
        || phone_settings_file(mode)?.exists()
    {
        return Ok(());
    }
    writeln!(io::stderr(), "{INTRODUCTION}")?;
    let Some(app) = ask("The app's address, or Enter to pair over this machine's own network:")?
    else {
        return Ok(());
    };
    let server = ask(&format!(
        "The ntfy server that passes the encrypted messages on [{PUBLIC_RELAY}]:"
    ))?;
    save(mode, &app, server.as_deref())
}
