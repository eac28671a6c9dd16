//! Steps of the form `node {{bundled_wrapper.NAME}} OPTIONS`, which name a script that comes with Guardrail.
//!
//! Each becomes the plain commands that do its job, so the owner approves those and not a script.

mod agents;
mod git;
mod job;
mod options;
mod packages;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use warden_protocol::text;

pub use self::git::is_commit_plan;
use self::job::Job;
use self::options::Options;
use crate::inputs::Resolved;
use crate::json;
use crate::placeholders::{self, Group};

struct Wrapper {
    name: &'static str,
    options: &'static str,
    /// It also gets the folder of the step.
    job: fn(&Options, &Path) -> Result<Job>,
}

const WRAPPERS: [Wrapper; 11] = [
    Wrapper {
        name: "git_commit",
        options: "repo-path paths message-file",
        job: |options, _| git::commit(options),
    },
    Wrapper {
        name: "git_commit_plan",
        options: "plan-file message-file",
        job: git::commit_plan,
    },
    Wrapper {
        name: "git_commit_amend",
        options: "repo-path message-file expected-head",
        job: |options, _| git::amend(options),
    },
    Wrapper {
        name: "git_push_safe",
        options: "repo-path remote branch",
        job: |options, _| git::push(options),
    },
    Wrapper {
        name: "git_force_push_safe",
        options: "repo-path remote branch expected-head expected-remote-oid",
        job: |options, _| git::force_push(options),
    },
    Wrapper {
        name: "npm_install_safe",
        options: "package-dir lockfile",
        job: |options, _| packages::npm_install(options),
    },
    Wrapper {
        name: "pip_install_safe",
        options: "working-dir requirements-file",
        job: |options, _| packages::pip_install(options),
    },
    Wrapper {
        name: "claude",
        options: "prompt input-files model effort permission-mode output-format max-budget-usd allowed-tools system-prompt \
            working-dir add-dirs session-name no-session-persistence lifecycle session-id",
        job: |options, _| agents::claude(options),
    },
    Wrapper {
        name: "codex",
        options: "prompt input-files model profile sandbox working-dir add-dirs image-files json output-last-message-file \
            output-schema-file color oss local-provider skip-git-repo-check ephemeral full-auto lifecycle session-name session-id",
        job: |options, _| agents::codex(options),
    },
    Wrapper {
        name: "cmux_claude",
        options: "socket-path workspace-name launch-cwd capture-lines capture-delay-ms poll-interval-ms wait-timeout-ms",
        job: |options, _| agents::cmux(options),
    },
    Wrapper {
        name: "openclaw_task",
        options: "flow scope environment service-manifest release-file no-escalate",
        job: |options, _| agents::openclaw(options),
    },
];

/// Older recipes name these wrappers by their place in a checkout of Guardrail.
const SCRIPTS: [(&str, &str); 3] = [
    ("git-commit-wrapper.js", "git_commit"),
    ("claude-exec-wrapper.js", "claude"),
    ("codex-exec-wrapper.js", "codex"),
];

/// Puts the name of a wrapper in the place of its script, where there is no such checkout beneath `base`.
pub fn name_missing_script(run: &mut Value, resolved: &Resolved, base: &Path) {
    let written = run["args"][0].as_str().unwrap_or_default();
    let script = written.strip_prefix("{{inputs.guardrail_repo}}/src/");
    let Some((_, name)) = SCRIPTS.iter().find(|(file, _)| script == Some(file)) else {
        return;
    };
    if !base.join(resolved.fill(written).concat()).exists() {
        run["args"][0] = format!("{{{{bundled_wrapper.{name}}}}}").into();
    }
}

/// A step's call of a wrapper.
pub struct Call {
    wrapper: &'static Wrapper,
    options: Options,
    /// The step's other fields, which hold for each command.
    bounds: Value,
}

impl Call {
    /// `None` if this `run` names no wrapper.
    pub fn of(run: &Value, resolved: &Resolved) -> Result<Option<Self>> {
        let mut named = placeholders::in_value(run).filter(|found| found.group == Group::Wrapper);
        let Some(placeholder) = named.next() else {
            return Ok(None);
        };
        let written = format!("{{{{{}}}}}", placeholder.written);
        let shown = text::visible(&written);
        let Some(wrapper) = WRAPPERS.iter().find(|it| it.name == placeholder.name) else {
            let names = Vec::from_iter(WRAPPERS.iter().map(|it| it.name)).join(", ");
            bail!("{shown} is no wrapper that warden knows; there are: {names}");
        };
        let args: Vec<String> = json::typed(&run["args"]).unwrap_or_default();
        let is_script = args
            .first()
            .is_some_and(|first| first.replace(' ', "") == written);
        ensure!(
            run["command"] == "node" && is_script && named.next().is_none(),
            "{shown} can only be the first argument of `node`"
        );
        Ok(Some(Self {
            wrapper,
            options: Options::read(&args[1..], wrapper.options, resolved).context(shown)?,
            bounds: resolved.fill_all(&json::without(run, &["command", "args"])),
        }))
    }

    /// Each `run` that it comes to, with a name. Relative paths start from `base`.
    pub fn commands(&self, base: &Path) -> Result<Vec<(String, Value)>> {
        let folder = Path::new(self.bounds["cwd"].as_str().unwrap_or("."));
        let mut job = (self.wrapper.job)(&self.options, &base.join(folder))
            .with_context(|| format!("the wrapper {}", self.wrapper.name))?;
        for (_, run) in &mut job.commands {
            json::merge(run, &self.bounds);
            run["cwd"] = json!(folder.join(&job.folder).to_string_lossy());
        }
        Ok(job.commands)
    }
}
