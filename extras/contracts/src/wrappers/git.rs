//! The wrappers for git.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use warden_protocol::text;

use super::job::Job;
use super::options::Options;
use crate::json;

/// Its arguments are the paths that may be staged.
const NOTHING_ELSE_STAGED: &str = r#"test "$(git diff --cached --name-only)" = "$(git --literal-pathspecs diff --cached --name-only -- "$@")" || { echo "other files are staged" >&2; exit 1; }"#;
const IS_ON_BRANCH: &str = r#"test "$(git branch --show-current)" = "$1" || { echo "the current branch is not $1" >&2; exit 1; }"#;
const IS_ON_ANY_BRANCH: &str =
    r#"git symbolic-ref -q HEAD > /dev/null || { echo "HEAD is detached" >&2; exit 1; }"#;
const PLAN_KIND: &str = "commit_plan";

#[derive(Deserialize)]
struct CommitPlan {
    version: u32,
    kind: String,
    repo_path: Option<String>,
    paths: Vec<String>,
    message_file: String,
    bounds: PlanBounds,
}

#[derive(Deserialize)]
struct PlanBounds {
    allowed_roots: Vec<String>,
    max_files: usize,
}

fn commit_paths(folder: Option<&str>, paths: &[&str], message_file: &str) -> Result<Job> {
    ensure!(!paths.is_empty(), "there is no path to commit");
    let given = json!({ "paths": paths, "message_file": message_file });
    Ok(Job::of_recipe("git-commit", folder, given)?.after_check(NOTHING_ELSE_STAGED, paths))
}

pub fn commit(options: &Options) -> Result<Job> {
    commit_paths(
        options.value("repo-path"),
        &options.list("paths"),
        options.required("message-file")?,
    )
}

pub fn is_commit_plan(file: &Path) -> bool {
    json::read(file).is_ok_and(|plan| plan["kind"] == PLAN_KIND)
}

impl CommitPlan {
    fn check(&self, message_file: &str) -> Result<()> {
        let from_here = |path: &str| Path::new(".").join(path);
        ensure!(
            self.version == 1 && self.kind == PLAN_KIND,
            "it is no `{PLAN_KIND}` of version 1"
        );
        let folder = self.repo_path.as_deref().unwrap_or(".");
        ensure!(
            !folder.starts_with(['/', '~']) && !folder.split('/').any(|part| part == ".."),
            "repo_path: it must lie beneath the current folder"
        );
        ensure!(
            from_here(&self.message_file) == from_here(message_file),
            "message_file: it is not {}",
            text::visible(message_file)
        );
        ensure!(
            self.paths.len() <= self.bounds.max_files,
            "paths: there are more than bounds.max_files"
        );
        for path in &self.paths {
            let mut roots = self.bounds.allowed_roots.iter();
            ensure!(
                roots.any(|root| from_here(path).starts_with(from_here(root))),
                "paths: {} is outside bounds.allowed_roots",
                text::visible(path)
            );
        }
        Ok(())
    }
}

pub fn commit_plan(options: &Options, folder: &Path) -> Result<Job> {
    let file = folder.join(options.required("plan-file")?);
    let message_file = options.required("message-file")?;
    let document = json::read(&file)?;
    let read = || {
        let plan: CommitPlan = json::typed(&document)?;
        plan.check(message_file)?;
        let paths = Vec::from_iter(plan.paths.iter().map(String::as_str));
        commit_paths(plan.repo_path.as_deref(), &paths, message_file)
    };
    read().with_context(|| text::path(&file))
}

pub fn amend(options: &Options) -> Result<Job> {
    let given = json!({
        "message_file": options.required("message-file")?, "expected_head": options.required("expected-head")?.to_lowercase(),
    });
    let job = Job::of_recipe("git-commit-amend", options.value("repo-path"), given)?;
    Ok(job.after_check(IS_ON_ANY_BRANCH, &[]))
}

pub fn push(options: &Options) -> Result<Job> {
    let branch = options.required("branch")?;
    let given = json!({ "remote": options.value("remote"), "branch": branch });
    let job = Job::of_recipe("git-push", options.value("repo-path"), given)?;
    Ok(job.after_check(IS_ON_BRANCH, &[branch]))
}

pub fn force_push(options: &Options) -> Result<Job> {
    let branch = options.required("branch")?;
    let given = json!({
        "remote": options.value("remote"), "branch": branch, "expected_head": options.required("expected-head")?.to_lowercase(),
        "expected_remote_oid": options.required("expected-remote-oid")?.to_lowercase(),
    });
    let job = Job::of_recipe("git-force-push-safe", options.value("repo-path"), given)?;
    Ok(job.after_check(IS_ON_BRANCH, &[branch]))
}
