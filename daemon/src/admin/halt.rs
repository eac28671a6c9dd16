//! `wardend halt`.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::json;
use warden_protocol::text::counted;
use warden_protocol::{Reply, Request, daemon, unexpected};

use crate::util::log;

pub fn halt(reason: Option<String>, as_json: bool) -> Result<u8> {
    let mut client = daemon::connect()?;
    let Reply::Halted(runs) = client.request(&Request::Halt { reason })? else {
        return Err(unexpected().into());
    };
    if daemon::system_policy(&mut client)?.is_none() {
        log("no system service is installed, so this halt holds for your own account and no other");
    }
    if as_json {
        writeln!(stdout(), "{}", json!({ "halted": true, "runs": runs }))?;
    } else {
        log(format_args!(
            "stopped {}; none starts until `wardend halt --lift`",
            counted(runs.len(), "run")
        ));
    }
    Ok(0)
}

pub fn lift_halt(as_json: bool) -> Result<u8> {
    daemon::connect()?.request(&Request::LiftHalt)?;
    if as_json {
        writeln!(stdout(), "{}", json!({ "halted": false }))?;
    } else {
        log("agents may start again; those that were stopped stay so until you start them");
    }
    Ok(0)
}
