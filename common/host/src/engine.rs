//! Finds the socket of the user's container engine.

use bstr::BString;
use rustix::fs::{Access, FileType};
use warden_policy::{Facts, paths};
use warden_protocol::Context;

use crate::{Machine, as_path};

fn is_usable(socket: &BString) -> bool {
    let socket = as_path(socket);
    rustix::fs::stat(socket).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_socket())
        && rustix::fs::access(socket, Access::WRITE_OK).is_ok()
}

/// The one that `DOCKER_HOST` names, and without that variable the first of the usual ones.
pub fn find(context: &Context) -> Option<BString> {
    let variable = |name: &str| {
        context
            .variables
            .get(name)
            .filter(|value| !value.is_empty())
    };
    let candidates: Vec<BString> = match variable("DOCKER_HOST") {
        Some(host) => vec![host.strip_prefix(b"unix://")?.into()],
        // The owner has chosen an engine by name, which may be on another machine.
        None if variable("DOCKER_CONTEXT").is_some_and(|name| name != "default") => return None,
        None => {
            let own =
                |name: &str| Some(paths::attach(variable("XDG_RUNTIME_DIR")?, name.as_bytes()));
            let usual = [
                Some("/var/run/docker.sock".into()),
                own("docker.sock"),
                own("podman/podman.sock"),
                Some("/run/podman/podman.sock".into()),
            ];
            usual.into_iter().flatten().collect()
        }
    };
    let socket = candidates
        .into_iter()
        .filter(|path| path.starts_with(b"/"))
        .find(is_usable)?;
    Some(Machine::default().resolve(&socket))
}
