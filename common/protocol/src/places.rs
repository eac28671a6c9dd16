//! Where warden keeps its files.

use std::io;
use std::path::{Path, PathBuf};

pub const SYSTEM_CONFIG: &str = "/etc/warden";
pub const SYSTEM_STATE: &str = "/var/lib/warden";
pub const SYSTEM_RUNTIME: &str = "/run/warden";
/// A gate connects its run to no socket of this name, wherever it lies.
pub const SOCKET_NAME: &str = "wardend.sock";
/// systemd starts a helper for each connection to this socket.
pub const HELPER_SOCKET: &str = "/run/warden/gate.sock";
/// The same, for the web helper.
pub const WEB_SOCKET: &str = "/run/warden/web.sock";
pub const JOURNAL_FILE: &str = "journal/journal.jsonl";
/// Beside the system's policy, and the user's.
pub const ZONES: &str = "zones.toml";
pub const WORKSPACE_POLICY: &str = ".warden/policy.toml";

const UNIT_FOLDERS: [&str; 3] = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
];

/// The helper program `name`, such as `warden-proxy`: beside this program, or else in its package's `libexec`.
pub fn helper(name: &str) -> io::Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name(name);
    let packaged = beside.with_file_name("../libexec/warden").join(name);
    match [&beside, &packaged].into_iter().find(|path| path.is_file()) {
        Some(found) => Ok(found.clone()),
        None => Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("{} is missing; install warden again", beside.display()),
        )),
    }
}

pub fn system_socket() -> PathBuf {
    Path::new(SYSTEM_RUNTIME).join(SOCKET_NAME)
}

/// Whether this machine has the system service, be it up or down.
pub fn system_service_installed() -> bool {
    system_socket().exists()
        || UNIT_FOLDERS
            .iter()
            .any(|folder| Path::new(folder).join("wardend.service").exists())
}

/// The caller's home folder in the user database, whatever `HOME` says.
pub fn account_home() -> Option<PathBuf> {
    warden_sys::creds::home_of(rustix::process::geteuid().as_raw())
}

/// The calling user's folders.
#[derive(Clone, Debug)]
pub struct UserFolders {
    pub home: PathBuf,
    pub config: PathBuf,
    /// Holds the socket too: sessions differ in `XDG_RUNTIME_DIR`, and one journal needs one daemon.
    pub state: PathBuf,
}

impl UserFolders {
    pub fn find() -> io::Result<Self> {
        let absolute = |name: &str| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let home = absolute("HOME").or_else(account_home).ok_or_else(|| {
            io::Error::other("cannot find your home folder; set HOME to an absolute path")
        })?;
        Ok(Self {
            config: absolute("XDG_CONFIG_HOME")
                .unwrap_or_else(|| home.join(".config"))
                .join("warden"),
            state: absolute("XDG_STATE_HOME")
                .unwrap_or_else(|| home.join(".local/state"))
                .join("warden"),
            home,
        })
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join(SOCKET_NAME)
    }

    /// Makes the state folder, for its owner alone.
    pub fn create_state(&self) -> io::Result<()> {
        use std::os::unix::fs::DirBuilderExt;
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.state)
    }
}
