//! Why this system gives a run no network namespace, and what its owner can do about that.

use warden_sys::procfs;

/// Ubuntu's, since 23.10.
const APPARMOR_SETTING: &str = "kernel.apparmor_restrict_unprivileged_userns";
/// Each turns user namespaces off when it is 0, and has a value that turns them on.
const SWITCHES: [(&str, u32); 2] = [
    ("kernel.unprivileged_userns_clone", 1),
    ("user.max_user_namespaces", 10_000),
];

pub fn remedy() -> String {
    // A container sees its host's settings too, and changing those would not help it.
    if rustix::thread::secure_computing_mode()
        .is_ok_and(|mode| mode == rustix::thread::SecureComputingMode::Filter)
    {
        return "A seccomp filter is in force here, as in a container: to get one, have it allow `unshare`.".into();
    }
    if procfs::setting(APPARMOR_SETTING) == Some(1) {
        return format!(
            "To get one, install warden's package or run packaging/install.sh, which add an AppArmor profile; \
             on a throw-away machine, run `sudo sysctl {APPARMOR_SETTING}=0`."
        );
    }
    for (name, value) in SWITCHES {
        if procfs::setting(name) == Some(0) {
            return format!("To get one, run `sudo sysctl {name}={value}`.");
        }
    }
    "To get one, allow unprivileged user namespaces, or install the system service with packaging/install.sh.".into()
}
