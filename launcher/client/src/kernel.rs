//! Whether this kernel has all that a run needs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warden_sys::process;

/// Renames between folders need this one, from Linux 5.19.
const OLDEST_ABI: u32 = 2;
/// The newest that warden makes use of.
pub const NEWEST_ABI: u32 = 9;
/// Makes warden behave as on an older kernel. It can only be lowered, and the run's first lines say so.
pub const ABI_VARIABLE: &str = "WARDEN_LANDLOCK_ABI";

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
    process::descriptor(process::own_id(), libc::STDERR_FILENO)
        .context("pidfd_getfd is not available; in a container, allow that system call")?;
    let has_children = Path::new("/proc/thread-self/children").exists();
    ensure!(
        has_children,
        "/proc lists no children of a process; warden needs /proc and a kernel with CONFIG_PROC_CHILDREN"
    );
    Ok(abi)
}
