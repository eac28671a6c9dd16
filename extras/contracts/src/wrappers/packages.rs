//! The wrappers for npm and pip.

use anyhow::Result;
use serde_json::json;

use super::job::Job;
use super::options::Options;

/// Finds a line of a requirements file that names another file or source.
const HAS_ONE_SOURCE: &str = r#"! grep -nE '^[[:space:]]*(-[a-z]|--[a-z-]*(url|links|editable|requirement( |=)|constraint|host))|://' -- "$1" >&2 || { echo "$1 names another file or source" >&2; exit 1; }"#;

pub fn npm_install(options: &Options) -> Result<Job> {
    let lockfile = options
        .value("lockfile")
        .map(|file| file.trim_start_matches("./"));
    Job::of_recipe(
        "npm-install",
        options.value("package-dir"),
        json!({ "lockfile": lockfile }),
    )
}

pub fn pip_install(options: &Options) -> Result<Job> {
    let file = options.required("requirements-file")?;
    let given = json!({ "requirements_file": file });
    let job = Job::of_recipe("pip-install", options.value("working-dir"), given)?;
    Ok(job.after_check(HAS_ONE_SOURCE, &[file]))
}
