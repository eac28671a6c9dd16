//! `wardend devices`.

use std::io::{Write, stdout};

use anyhow::Result;
use warden_protocol::{Reply, Request, daemon, text, unexpected};

use crate::cli::DeviceAction;
use crate::util::log;

pub fn devices(action: Option<DeviceAction>, as_json: bool) -> Result<u8> {
    let (request, done) = match action {
        None | Some(DeviceAction::List) => (Request::Devices, ""),
        Some(DeviceAction::Rename { device, name }) => {
            (Request::Rename { device, name }, "renamed to")
        }
        Some(DeviceAction::Revoke { device }) => (Request::Revoke { device }, "revoked"),
    };
    match daemon::connect()?.request(&request)? {
        Reply::Device(device) if as_json => {
            writeln!(stdout(), "{}", serde_json::to_string(&device)?)?
        }
        Reply::Device(device) => log(format_args!("{done} {} ({})", device.name, device.id)),
        Reply::Devices(devices) if as_json => {
            writeln!(stdout(), "{}", serde_json::to_string(&devices)?)?
        }
        Reply::Devices(devices) if devices.is_empty() => {
            log("no device is paired; `wardend pair` pairs one")
        }
        Reply::Devices(devices) => {
            let heading = ["ID", "NAME", "ANSWERS FOR", "PAIRED", "PUSH"].map(String::from);
            let rows = devices.into_iter().map(|device| {
                let push = if device.push { "on" } else { "off" };
                [
                    device.id,
                    device.name,
                    device.users.join(","),
                    text::local_time(device.paired),
                    push.into(),
                ]
            });
            write!(
                stdout(),
                "{}",
                text::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
            )?;
        }
        _ => return Err(unexpected().into()),
    }
    Ok(0)
}
