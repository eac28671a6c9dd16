//! The program `warden-bus`, which connects to the system bus under an account of its own, and hands that connection to the daemon.
//!
//! The bus knows a connection by the account that opened it, and systemd does whatever root asks there. So the
//! daemon's unit hides the bus, and the daemon speaks on it only as this account.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use warden_protocol::Channel;

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

/// Sends its uid with the connection, or else why there is none.
pub fn serve() -> Result<()> {
    let mut daemon = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let uid = rustix::process::geteuid().as_raw();
    match UnixStream::connect(SYSTEM_BUS) {
        Ok(bus) => daemon.send_with(&Ok::<u32, String>(uid), &[bus.as_fd()]),
        Err(error) => daemon.send(&Err::<u32, String>(format!("{SYSTEM_BUS}: {error}"))),
    }
    .context("only the wardend service starts this program")?;
    // The bus and polkit look up the process that connected, so it stays until the daemon hangs up.
    let _ = daemon.receive::<()>();
    Ok(())
}
