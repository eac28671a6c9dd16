//! The recipes that come with warden.
//!
//! Manifests and grants hold their hashes, so an edit to one takes back every approval of it.

use serde_json::Value;

use crate::json;

/// The source of each, and what goes before an id to name it and no other: `bundled/ID`.
pub const SOURCE: &str = "bundled";

macro_rules! bundled {
    ($($id:literal)*) => { [$(($id, include_str!(concat!("../recipes/", $id, ".recipe.json")))),*] };
}

const TEXTS: [(&str, &str); 25] = bundled! {
    "git-branch-cleanup" "git-clone-allowed" "git-commit" "git-commit-from-plan" "git-commit-amend"
    "git-push" "git-force-push-safe" "gh-open-pr" "gh-release" "github-pr-merge"
    "terraform-plan-only" "infra-deploy" "npm-install" "npm-publish" "dep-upgrade"
    "pip-install" "docker-build" "docker-push" "openclaw-wrapper" "openclaw-fix-tests"
    "openclaw-debug-ci" "openclaw-deploy" "claude-exec" "codex-exec" "cmux-claude-exec"
};

pub fn documents() -> impl Iterator<Item = Value> {
    TEXTS
        .iter()
        .filter_map(|(_, text)| json::parse(text.as_bytes()).ok())
}

pub fn document(id: &str) -> Option<Value> {
    let (_, text) = TEXTS.iter().find(|(known, _)| *known == id)?;
    json::parse(text.as_bytes()).ok()
}
