//! What another process's descriptors show.

use std::net::TcpListener;
use std::path::Path;

use crate::{Pid, process, procfs};

/// Whether a thread has as many descriptors as its limit allows.
pub fn is_out_of_descriptors(tid: Pid) -> bool {
    let Ok(limit) = process::descriptor_limit(tid) else {
        return false;
    };
    // From the highest down, since the lowest free number is always given out first.
    (0..limit.try_into().unwrap_or(i32::MAX))
        .rev()
        .all(|fd| procfs::folder(tid, fd).is_ok())
}

/// The port of the socket that this entry of `/proc/PID/fd` stands for, if it listens.
fn listening_port(pid: Pid, entry: &Path) -> Option<u16> {
    let fd = entry.file_name()?.to_str()?.parse().ok()?;
    let socket = process::descriptor(pid, fd).ok()?;
    if !rustix::net::sockopt::socket_acceptconn(&socket).ok()? {
        return None;
    }
    Some(TcpListener::from(socket).local_addr().ok()?.port())
}

/// The TCP ports on which a process listens. Its sockets may belong to another network than it does, so the tables in
/// `/proc` would miss them.
pub fn listening_ports(pid: Pid) -> Vec<u16> {
    procfs::entries(format!("/proc/{pid}/fd"))
        .filter_map(|entry| listening_port(pid, &entry))
        .collect()
}
