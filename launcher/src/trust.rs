//! Shows the owner what trusting a workspace's policy would change.

use anyhow::Result;
use warden_client::journal;
use warden_client::terminal::confirm;
use warden_host::trust::WorkspacePolicy;
use warden_protocol::{Details, EventName, text};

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

/// Trusts the policy as it is now, and journals what that changes.
pub fn grant(workspace: &mut WorkspacePolicy) -> Result<()> {
    let changes: Vec<_> = pending_changes(workspace)
        .iter()
        .map(|line| line.trim().to_owned())
        .collect();
    workspace.trust()?;
    let details = Details {
        what: Some(text::path(&workspace.file)),
        reason: Some(changes.join("; ")),
        ..Details::default()
    };
    journal::note(EventName::PolicyTrust, details, &[]);
    Ok(())
}
