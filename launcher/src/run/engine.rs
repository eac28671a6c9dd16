//! Points a run's container tools at the engine whose requests warden filters.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::json;
use warden_host::as_path;
use warden_policy::{Access, Policy, paths};

/// The variables to set. `own_folder` is one that the run can read.
pub fn variables(policy: &Policy, own_folder: &Path) -> Result<Vec<(&'static str, OsString)>> {
    let Some(engine) = policy.filtered_engine() else {
        return Ok(Vec::new());
    };
    let mut variables = vec![(
        "DOCKER_HOST",
        as_path(&[b"unix://", engine].concat()).into(),
    )];
    // BuildKit is a protocol of its own, which the filter does not read.
    variables.push(("DOCKER_BUILDKIT", "0".into()));
    // Its reaper wants to be privileged, and warden removes the run's containers anyway.
    variables.push(("TESTCONTAINERS_RYUK_DISABLED", "true".into()));
    // On a machine that is itself a container, it would look for ports at a network's gateway.
    variables.push(("TESTCONTAINERS_HOST_OVERRIDE", "localhost".into()));
    variables.push(("TESTCONTAINERS_CONNECTION_MODE", "docker_host".into()));

    // The owner's settings hold logins, and the client complains at each start if it cannot read them.
    let context = policy.context();
    let settings = context
        .variables
        .get("DOCKER_CONFIG")
        .cloned()
        .unwrap_or_else(|| paths::attach(&context.home, b".docker"));
    if !policy.is_granted(&paths::attach(&settings, b"config.json"), Access::Read) {
        let plugins = paths::attach(&settings, b"cli-plugins");
        std::fs::write(
            own_folder.join("config.json"),
            json!({ "cliPluginsExtraDirs": [plugins.to_str_lossy()] }).to_string(),
        )?;
        variables.push(("DOCKER_CONFIG", own_folder.into()));
    }
    Ok(variables)
}
