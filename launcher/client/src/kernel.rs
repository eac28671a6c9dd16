//! Whether this kernel has all that a run needs.

use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warden_protocol::Mode;
use warden_sys::{process, procfs};

/// Renames between folders need this one, from Linux 5.19.
const OLDEST_ABI: u32 = 2;
/// The newest that warden makes use of.
pub const NEWEST_ABI: u32 = 9;
/// Makes warden behave as on an older kernel. It can only be lowered, and the run's first lines say so.
pub const ABI_VARIABLE: &str = "WARDEN_LANDLOCK_ABI";

const YAMA_SETTING: &str = "kernel.yama.ptrace_scope";
/// Only a process with `CAP_SYS_PTRACE` may trace.
const YAMA_ADMIN_ONLY: u32 = 2;
/// No process may, and the setting cannot be lowered again.
const YAMA_NO_ATTACH: u32 = 3;

/// The gate acts on its own copy of a caller's descriptor. With none, the caller could swap it after the check.
fn check_descriptors() -> Result<()> {
    let own = process::open(process::own_id()).context("pidfd_open is not available")?;
    if let Err(error) = process::copy_descriptor(&own, own.as_raw_fd()) {
        bail!(
            "pidfd_getfd is not available ({error}), and no run is safe without it. Docker's default seccomp profile allows it \
             if you start the container with `--cap-add SYS_PTRACE`; in devcontainer.json, that is `\"capAdd\": [\"SYS_PTRACE\"]`"
        );
    }
    Ok(())
}

/// Fails if Yama would keep the gate of this mode from reading and holding the run's processes.
pub fn check_tracing(mode: Mode) -> Result<()> {
    match (procfs::setting(YAMA_SETTING), mode) {
        (Some(YAMA_ADMIN_ONLY), Mode::User) => bail!(
            "{YAMA_SETTING} is 2, so only the system service may trace a run. \
             Install that with packaging/install.sh, or run `sudo sysctl {YAMA_SETTING}=1`"
        ),
        (Some(YAMA_NO_ATTACH), _) => bail!(
            "{YAMA_SETTING} is 3, so nothing may trace a run, and warden has to. \
             Set it to 1 in /etc/sysctl.d (or to 2, with the system service), and restart the machine"
        ),
        _ => Ok(()),
    }
}

/// The Landlock ABI to use, once the kernel is known to have all that a run needs.
pub fn landlock_abi() -> Result<u32> {
    let abi = match warden_sys::landlock_abi() {
        Ok(abi) => abi,
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            bail!("Landlock is turned off in this kernel; add `landlock` to its lsm= boot option")
        }
        Err(error) => bail!(
            "this kernel, or the container around it, offers no Landlock ({error}); warden needs Linux 6.1 or later"
        ),
    };
    let mut abi = abi.min(NEWEST_ABI);
    if let Ok(limit) = std::env::var(ABI_VARIABLE) {
        let limit = limit
            .parse()
            .with_context(|| format!("{ABI_VARIABLE} is not a number"))?;
        abi = abi.min(limit);
    }
    ensure!(
        abi >= OLDEST_ABI,
        "this kernel has Landlock ABI {abi}; warden needs ABI {OLDEST_ABI}, in Linux 6.1 or later"
    );
    check_descriptors()?;
    let has_children = Path::new("/proc/thread-self/children").exists();
    ensure!(
        has_children,
        "/proc lists no children of a process; warden needs /proc and a kernel with CONFIG_PROC_CHILDREN"
    );
    Ok(abi)
}
