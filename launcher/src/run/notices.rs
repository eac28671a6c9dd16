//! A run's first lines: what this mode, this kernel and this place leave unprotected.

use warden_gate::traps::{SCOPES_SIGNALS, SCOPES_SOCKETS};
use warden_host::layers::Layers;
use warden_host::{Machine, bytes_of};
use warden_policy::{Facts, Policy};
use warden_protocol::{Launch, Mode, Way, text};

use super::floor::Prepared;
use crate::commands::policy::pending_note;
use crate::project::Project;

/// From this Landlock ABI on, truncating a file is a change like any other.
const COVERS_TRUNCATE: u32 = 3;

pub fn banner(run: &str, mode: Mode, launch: &Launch) -> String {
    let place = match &launch.workspace {
        Some(workspace) => format!("workspace {workspace}"),
        None => format!(
            "no workspace: {} is or holds your home folder, so nothing there can be changed",
            launch.folder
        ),
    };
    format!("run {run}, {} mode, {place}", if mode == Mode::System { "system" } else { "user" })
}

pub fn gather(
    project: &Project,
    policy: &Policy,
    layers: &Layers,
    prepared: &Prepared,
    landlock: u32,
) -> Vec<String> {
    let mut notices = vec![
        "the internet is not filtered. With --files kernel nothing inside the workspace is protected, \
         and the names, modes and times of your other files, and your other terminals, are open."
            .to_owned(),
    ];
    let gaps = [
        (COVERS_TRUNCATE, "any file of yours can be truncated"),
        (SCOPES_SIGNALS, "signals are checked by the gate"),
        (SCOPES_SOCKETS, "socket calls are made by the gate, which is slower"),
    ];
    let gaps: Vec<_> = gaps.into_iter().filter(|(since, _)| landlock < *since).map(|(_, gap)| gap).collect();
    if landlock < SCOPES_SIGNALS
        || (!gaps.is_empty() && std::env::var_os(super::floor::ABI_VARIABLE).is_some())
    {
        notices.push(format!("with Landlock ABI {landlock}, {}.", gaps.join("; ")));
    }
    for (folder, hole) in &prepared.floor.split {
        let instead =
            prepared.private_tmp.as_ref().filter(|private| private.starts_with(warden_host::as_path(folder)));
        let instead =
            instead.map(|private| format!("; TMPDIR is {}", text::path(private))).unwrap_or_default();
        notices.push(format!(
            "{} holds {}, so nothing new can be made directly in it{instead}.",
            text::visible(folder),
            text::visible(hole)
        ));
    }
    if !prepared.floor.unenforced.is_empty() {
        let rules: Vec<&str> = prepared.floor.unenforced.iter().take(5).map(String::as_str).collect();
        notices.push(format!("--files kernel cannot enforce these rules everywhere: {}.", rules.join(", ")));
    }
    if policy.is_in_workspace(&Machine::default().resolve(&bytes_of(&project.user_policy)))
        && project.user_policy.exists()
    {
        notices.push(format!(
            "the policy {} lies in the workspace, where the run can change it.",
            text::path(&project.user_policy)
        ));
    }
    if let Some(ways) = policy.approvers.as_ref().filter(|ways| !ways.contains(&Way::Terminal)) {
        let names: Vec<_> = ways.iter().map(text::name_of).collect();
        notices.push(format!(
            "cards are not answered on this terminal; your policy's approvers are [{}].",
            names.join(", ")
        ));
    }
    notices.extend(layers.workspace.as_ref().and_then(pending_note));
    notices
}
