//! `wardend pair`: shows the link, waits for a device, and asks whether the codes agree.

use std::io::{self, BufRead, IsTerminal, Read, Write, stdout};
use std::time::Duration;

use anyhow::{Context, Result};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::json;
use warden_protocol::web::Endpoint;
use warden_protocol::{Claim, Client, Mode, Reply, Request, daemon, exit, text, unexpected};
use warden_sys::creds;

use super::relay_setup;
use crate::caller::{ROOT, own_uid};
use crate::cli::Pair;
use crate::devices::tidy_name;
use crate::util::log;

const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(150);
/// The most bytes that are read of the owner's answer.
const MAX_LINE: u64 = 256;

fn accounts(names: &[String], mode: Mode) -> Result<Vec<u32>> {
    if names.is_empty() {
        if mode == Mode::System
            && let Ok(Ok(sudoer)) = std::env::var("SUDO_UID").map(|uid| uid.parse())
        {
            return Ok(vec![sudoer]);
        }
        return Ok(vec![rustix::process::geteuid().as_raw()]);
    }
    let uid = |name: &String| {
        let uid = creds::user_named(name.trim()).or(name.trim().parse().ok());
        uid.with_context(|| format!("this machine knows no user {}", text::visible(name)))
    };
    names.iter().map(uid).collect()
}

fn show(link: &str, endpoint: &Endpoint, users: &str, mode: Mode) -> Result<()> {
    let mut out = stdout().lock();
    // White on black whatever the terminal's colours, with the light squares drawn.
    let (on, off) = if out.is_terminal() {
        ("\x1b[97;40m", "\x1b[0m")
    } else {
        ("", "")
    };
    let code = QrCode::with_error_correction_level(link, EcLevel::L)?;
    let picture = code
        .render::<Dense1x2>()
        .dark_color(Dense1x2::Light)
        .light_color(Dense1x2::Dark)
        .build();
    for line in picture.lines() {
        writeln!(out, "{on}{line}{off}")?;
    }
    writeln!(out, "\nScan this with your phone, or open:\n\n  {link}\n")?;
    writeln!(
        out,
        "The link works once, for five minutes. It can be opened {}.",
        endpoint.from
    )?;
    let more = if mode == Mode::System {
        " (--user names others)"
    } else {
        ""
    };
    writeln!(out, "The phone will answer for {users}{more}.")?;
    if endpoint.listen.is_none() {
        writeln!(
            out,
            "Whoever serves the app at {} could approve in your name. The relay can neither read nor answer.",
            endpoint.url
        )?;
    }
    if let Some(fingerprint) = &endpoint.fingerprint {
        let warning = if endpoint.is_generated {
            "warden made the certificate, so the browser will warn. "
        } else {
            ""
        };
        writeln!(
            out,
            "{warning}The certificate's SHA-256 fingerprint is\n  {fingerprint}"
        )?;
    }
    Ok(writeln!(out, "\nWaiting for the phone…")?)
}

/// Whether the owner says yes, or types the code. `None` if there is nobody to ask.
fn is_confirmed(claim: &Claim) -> Result<Option<bool>> {
    // Keys typed before the code was there to be read do not count.
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    write!(
        io::stderr(),
        "\n\"{}\" wants to pair, with the code {}\nDoes your phone show the same code? [y/N] ",
        claim.name,
        claim.code
    )?;
    let mut line = Vec::new();
    if io::stdin()
        .lock()
        .take(MAX_LINE)
        .read_until(b'\n', &mut line)?
        == 0
    {
        return Ok(None);
    }
    line.retain(|byte| !byte.is_ascii_whitespace());
    Ok(Some(
        ["y", "yes", &claim.code.replace(' ', "")]
            .iter()
            .any(|yes| line.eq_ignore_ascii_case(yes.as_bytes())),
    ))
}

fn wait_for_claim(client: &mut Client) -> Result<Claim> {
    loop {
        match daemon::insist(client, &Request::Claim, &[])? {
            Reply::Claim(Some(claim)) => return Ok(claim),
            Reply::Claim(None) => std::thread::sleep(CLAIM_POLL_INTERVAL),
            _ => return Err(unexpected().into()),
        }
    }
}

pub fn pair(options: Pair) -> Result<u8> {
    let (as_json, direct) = (options.json, options.direct);
    let name = options.name.as_deref().map(tidy_name).transpose()?;
    let mut client = daemon::connect()?;
    let mode = client.welcome.mode;
    let uids = accounts(&options.users, mode)?;
    // The daemon refuses anyone else, and says why.
    if mode == Mode::User || own_uid() == ROOT {
        let Reply::Devices(devices) = daemon::insist(&mut client, &Request::Devices, &[])? else {
            return Err(unexpected().into());
        };
        relay_setup::set_up(&options, mode, &devices)?;
    }
    let users: Vec<_> = uids.iter().copied().map(creds::name_of).collect();
    let Reply::Offer {
        link,
        expires,
        endpoint,
    } = daemon::insist(&mut client, &Request::Pair { uids, direct }, &[])?
    else {
        return Err(unexpected().into());
    };
    if as_json {
        let Endpoint {
            from, fingerprint, ..
        } = endpoint;
        let offer = json!({ "link": link, "expires": expires, "users": users, "from": from, "fingerprint": fingerprint });
        writeln!(stdout(), "{offer}")?;
    } else {
        show(&link, &endpoint, &users.join(", "), mode)?;
    }

    let claim = wait_for_claim(&mut client)?;
    if as_json {
        writeln!(
            stdout(),
            "{}",
            json!({ "code": claim.code, "name": claim.name })
        )?;
    }
    let answer = is_confirmed(&claim)?;
    let name = (answer == Some(true)).then(|| name.unwrap_or(claim.name));
    let device = match daemon::insist(&mut client, &Request::Confirm { name }, &[])? {
        Reply::Device(device) => Some(device),
        _ => None,
    };
    if as_json {
        writeln!(
            stdout(),
            "{}",
            json!({ "paired": device.is_some(), "device": device })
        )?;
    }
    let (said, status) = match (device, answer) {
        (Some(device), _) => (
            format!(
                "paired {} ({}) for {}",
                device.name,
                device.id,
                device.users.join(", ")
            ),
            0,
        ),
        (None, Some(_)) => ("not paired".into(), exit::DECLINED),
        (None, None) => (
            "not paired: standard input has ended, so nobody confirmed the code".into(),
            exit::NO_TERMINAL,
        ),
    };
    log(said);
    Ok(status)
}
