//! Shows the owner what trusting a workspace's policy would change.

use anyhow::Result;
use warden_client::terminal::confirm;
use warden_host::trust::WorkspacePolicy;
use warden_protocol::text;

/// A line for each rule that would be added or dropped.
pub fn pending_changes(workspace: &WorkspacePolicy) -> Vec<String> {
    let mut lines = Vec::new();
    for (sign, rules) in [('+', workspace.widenings()), ('-', workspace.removals())] {
        for rule in rules {
            lines.push(format!("  {sign} {} {}", rule.key, rule.value));
        }
    }
    lines
}

pub fn pending_note(workspace: &WorkspacePolicy) -> Option<String> {
    if !workspace.needs_trust() {
        return None;
    }
    Some(format!(
        "{} is not trusted, so what it widens does not apply; review it with `warden policy trust`",
        text::path(&workspace.file)
    ))
}

/// Shows the changes, and asks. Gives `None` where there is no terminal.
pub fn review(workspace: &WorkspacePolicy) -> Result<Option<bool>> {
    confirm(&format!(
        "warden: {} widens what a run may do:\n{}\nTrust it?",
        text::path(&workspace.file),
        pending_changes(workspace).join("\n")
    ))
}
