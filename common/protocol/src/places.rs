//! Where warden keeps its files.

use std::io;
use std::path::{Path, PathBuf};

pub const SYSTEM_CONFIG: &str = "/etc/warden";
pub const SYSTEM_STATE: &str = "/var/lib/warden";
pub const SYSTEM_RUNTIME: &str = "/run/warden";
/// A gate connects its run to no socket of this name, wherever it lies.
pub const SOCKET_NAME: &str = "wardend.sock";
pub const CARDS_FOLDER: &str = "cards";
/// systemd starts a helper for each connection to this socket.
pub const HELPER_SOCKET: &str = "/run/warden/gate.sock";
/// The same, for the web helper.
pub const WEB_SOCKET: &str = "/run/warden/web.sock";
/// The same, for `warden-elevate`.
pub const ELEVATE_SOCKET: &str = "/run/warden/elevate.sock";
/// The same, for `warden-bus`.
pub const BUS_SOCKET: &str = "/run/warden/bus.sock";
pub const JOURNAL_FILE: &str = "journal/journal.jsonl";
/// Beside the system's policy, and the user's.
pub const ZONES: &str = "zones.toml";
pub const WORKSPACE_POLICY: &str = ".warden/policy.toml";

const UNIT_FOLDERS: [&str; 3] = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
];

/// The programs that people run. Packages install them in `bin`.
pub const COMMANDS: &[&str] = &["warden", "wardend"];
/// The programs that only warden starts. Packages install them in [`LIBEXEC`], and cargo beside the commands.
pub const HELPERS: &[&str] = &[
    "warden-bus",
    "warden-elevate",
    EXTRAS,
    "warden-gate",
    "warden-proxy",
    "warden-web",
];
/// The helper that has the commands for contracts, MCP and the doctor.
pub const EXTRAS: &str = "warden-extras";
/// Relative to the folder that holds `bin`.
const LIBEXEC: &str = "libexec/warden";

/// The two folders in which the programs of this installation may lie: its `bin`, and its [`LIBEXEC`].
fn program_folders() -> io::Result<[PathBuf; 2]> {
    let mut own = std::env::current_exe()?;
    own.pop();
    let mut prefix = own.clone();
    prefix.pop();
    if own.ends_with(LIBEXEC) {
        prefix.pop();
        return Ok([prefix.join("bin"), own]);
    }
    Ok([own, prefix.join(LIBEXEC)])
}

/// Where this installation has the program `name`, which is one of [`COMMANDS`].
pub fn command(name: &str) -> io::Result<PathBuf> {
    let [bin, _] = program_folders()?;
    Ok(bin.join(name))
}

/// The helper program `name`, which is one of [`HELPERS`]: beside the commands, or else in the package's `libexec`.
pub fn helper(name: &str) -> io::Result<PathBuf> {
    let [beside, packaged] = program_folders()?.map(|folder| folder.join(name));
    if beside.is_file() {
        return Ok(beside);
    }
    if packaged.is_file() {
        return Ok(packaged);
    }
    Err(io::Error::new(
        io::ErrorKind::NotFound,
        format!("{} is missing; install warden again", beside.display()),
    ))
}

/// Every path at which warden would look for one of its programs, whether a file is there or not.
pub fn program_paths() -> io::Result<Vec<PathBuf>> {
    let [bin, libexec] = program_folders()?;
    let names = COMMANDS.iter().chain(HELPERS);
    let mut paths: Vec<PathBuf> = names.map(|name| bin.join(name)).collect();
    paths.push(libexec);
    Ok(paths)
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
