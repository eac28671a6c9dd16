//! What the helper gives up before it reads from the network.

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use rustix::process::DumpableBehavior;
use warden_sys::creds;
use warden_sys::signals::Mask;

const NOBODY: u32 = 65534;
/// Name resolution and the trusted certificates. `resolv.conf` may be a link to a file that gets replaced.
const READABLE: [&str; 10] = [
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/nix/store",
    "/run/systemd/resolve",
    "/run/NetworkManager",
    "/run/resolvconf",
    "/var/lib/ca-certificates",
    "/etc/resolv.conf",
];

pub fn ourselves() -> Result<()> {
    Mask::empty().restore()?;
    if rustix::process::geteuid().is_root() {
        creds::become_user(NOBODY, NOBODY, &[])?;
    }
    creds::drop_privileges()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let named = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .filter_map(std::env::var_os);
    let (abi, readable) = (ABI::V9, READABLE.into_iter().map(Into::into).chain(named));
    Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(
            readable,
            AccessFs::ReadFile | AccessFs::ReadDir,
        ))?
        .restrict_self()?;
    Ok(())
}
