//! The variables that a run has changed, of those that bear on what a command does.

use bstr::ByteSlice;
use warden_protocol::{Setup, text};
use warden_sys::{Pid, procfs};

/// Variables that change which code a program runs. `*` ends a prefix.
const CODE_VARIABLES: &str = "LD_* PATH HOME GIT_* BASH_ENV ENV NODE_OPTIONS PYTHONPATH PYTHONSTARTUP PERL5OPT RUBYOPT \
    JAVA_TOOL_OPTIONS RUSTC_WRAPPER SSH_ASKPASS";
/// Those of them with which a program loads code that is not its own.
const LOADER_VARIABLES: &str = "LD_* BASH_ENV ENV NODE_OPTIONS NODE_PATH PYTHON* PERL5* RUBYOPT RUBYLIB JAVA_TOOL_OPTIONS \
    _JAVA_OPTIONS CLASSPATH GCONV_PATH OPENSSL_*";
/// Variables that change what a command acts on.
const TARGET_VARIABLES: &str = "GIT_DIR GIT_WORK_TREE DOCKER_HOST DOCKER_CONTEXT KUBECONFIG AWS_PROFILE AWS_REGION \
    AWS_ENDPOINT_URL TF_CLI_ARGS* TF_WORKSPACE PGHOST PGDATABASE DATABASE_URL npm_config_registry NPM_CONFIG_REGISTRY";

fn is_listed(name: &str, lists: &[&str]) -> bool {
    let mut known = lists.iter().flat_map(|list| list.split_whitespace());
    known.any(|known| match known.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == known,
    })
}

/// The variables in these lists that differ from the launcher's, each as `NAME=value`.
fn changed_among(setup: &Setup, pid: Pid, lists: &[&str]) -> Vec<String> {
    let mut changed = Vec::new();
    for entry in procfs::strings(pid, "environ").unwrap_or_default() {
        let Some((name, value)) = entry.split_once_str("=") else {
            continue;
        };
        let Ok(name) = str::from_utf8(name) else {
            continue;
        };
        let is_as_launched = setup.network.given.iter().any(|given| *given == entry)
            || setup
                .context
                .variables
                .get(name)
                .is_some_and(|original| original == value);
        if is_listed(name, lists) && !is_as_launched {
            changed.push(text::visible(&entry));
        }
    }
    changed
}

/// Those that a card shows.
pub fn changed(setup: &Setup, pid: Pid) -> Vec<String> {
    changed_among(setup, pid, &[CODE_VARIABLES, TARGET_VARIABLES])
}

/// Whether the run has pointed this process at another repository, cluster, account or database.
pub fn is_redirected(setup: &Setup, pid: Pid) -> bool {
    has_changed(setup, pid, TARGET_VARIABLES)
}

/// Whether the run may have had this process load code of the run's.
pub fn loads_other_code(setup: &Setup, pid: Pid) -> bool {
    has_changed(setup, pid, LOADER_VARIABLES)
}

/// Whether the run has changed one of these variables, whose names are separated by spaces.
pub fn has_changed(setup: &Setup, pid: Pid, names: &str) -> bool {
    !changed_among(setup, pid, &[names]).is_empty()
}
