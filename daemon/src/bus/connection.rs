//! How the daemon gets onto the system bus.

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use warden_protocol::{Channel, REPLY_TIMEOUT, places};
use zbus::connection::Builder;

/// Under systemd the daemon cannot reach the bus, and gets a connection from `warden-bus`. That helper lasts as long
/// as the channel which is returned. A daemon that was started by hand connects for itself.
pub fn open(is_unit: bool) -> Result<(Builder<'static>, Option<Channel>)> {
    if !is_unit {
        return Ok((Builder::system(), None));
    }
    let mut helper = Channel::connect(Path::new(places::BUS_SOCKET))
        .context("see `systemctl status wardend-bus.socket`")?;
    let reply: Result<u32, String> = helper
        .receive_within(REPLY_TIMEOUT)
        .context("see `journalctl -u 'wardend-bus@*'`")?;
    let uid = reply.map_err(|problem| anyhow!(problem))?;
    let [bus] = helper.descriptors()?;
    let builder = Builder::unix_stream(UnixStream::from(bus)).user_id(uid);
    Ok((builder, Some(helper)))
}
