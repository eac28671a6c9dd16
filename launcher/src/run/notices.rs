//! A run's first lines, on what this mode, this kernel and this place leave unprotected; and its last.

use warden_client::project::Project;
use warden_gate::traps::{COVERS_TRUNCATE, SCOPES_SIGNALS, SCOPES_SOCKETS};
use warden_host::layers::Layers;
use warden_host::{Machine, bytes_of};
use warden_policy::{Facts, Policy, builtin};
use warden_protocol::{GateFeatures, Launch, Mode, Setup, Tally, Way, text};
use warden_sys::diag;
use warden_undo::Summary;

use super::floor::Prepared;
use super::namespaces;
use crate::cli::Files;
use crate::trust::pending_note;

const MAX_NAMED_RULES: usize = 5;

pub fn banner(
    run: &str,
    mode: Mode,
    launch: &Launch,
    setup: &Setup,
    withheld: &[String],
) -> String {
    let place = match &launch.workspace {
        Some(workspace) => format!("workspace {workspace}"),
        None => format!(
            "no workspace: {} is or holds your home folder, so nothing there can be changed",
            launch.folder
        ),
    };
    let harness = builtin::harness_of(&setup.context)
        .map(|name| format!(", profile {name}"))
        .unwrap_or_default();
    let withheld = match withheld {
        [] => String::new(),
        names => format!("; withheld from it: {}", names.join(", ")),
    };
    let away = if launch.away { ", away" } else { "" };
    let isolated = if launch.isolated { ", isolated" } else { "" };
    format!(
        "run {run}, {} mode{isolated}{harness}{away}, {place}{withheld}",
        text::name_of(&mode)
    )
}

pub fn limits(setup: &Setup, features: GateFeatures) -> impl Iterator<Item = String> {
    let files = match setup.saves_changes() {
        _ if setup.learning.is_some() => Some(
            "learn mode is not a sandbox: the command can do whatever you can, except reach warden itself.",
        ),
        true => None,
        false => Some(
            "with --files kernel nothing inside the workspace is protected, \
             and the names, modes and times of your other files, and your other terminals, are open.",
        ),
    };
    let network = (!features.has_namespace).then(|| without_namespace(setup));
    files.map(String::from).into_iter().chain(network)
}

fn without_namespace(setup: &Setup) -> String {
    let udp = if setup.shares_network {
        "UDP works only between the run's own sockets"
    } else {
        "the run has no UDP"
    };
    format!(
        "this system forbids a network namespace, so {udp}, and a program finds a host by name only \
         through glibc or the proxy variables. {}",
        namespaces::remedy()
    )
}

pub fn gather(
    project: &Project,
    policy: &Policy,
    layers: &Layers,
    prepared: &Prepared,
    landlock: u32,
) -> Vec<String> {
    let mut notices = Vec::new();
    let is_kernels = prepared.files == Files::Kernel;
    let mut gaps = Vec::new();
    if is_kernels && landlock < COVERS_TRUNCATE {
        gaps.push("any file of yours can be truncated");
    }
    if landlock < SCOPES_SIGNALS {
        gaps.push("signals are checked by the gate");
    }
    if landlock < SCOPES_SOCKETS {
        gaps.push("socket calls are made by the gate, which is slower");
    }
    if landlock < SCOPES_SIGNALS
        || (!gaps.is_empty() && std::env::var_os(warden_client::kernel::ABI_VARIABLE).is_some())
    {
        notices.push(format!(
            "with Landlock ABI {landlock}, {}.",
            gaps.join("; ")
        ));
    }
    if is_kernels {
        for file in policy.settings_with_secrets(&Machine::default()) {
            notices.push(format!(
                "{} holds a secret, which --files kernel cannot mask, so tools that need this file fail. Move the secret, or name the file in [files] read.",
                text::visible(file)
            ));
        }
    }
    if diag::open().and_then(diag::tcp_servers).is_err() {
        notices.push(
            "the kernel's tcp_diag cannot be used here, so the run can make no TCP connection."
                .into(),
        );
    }
    for (folder, hole) in &prepared.floor.split {
        let instead = prepared
            .private_tmp
            .as_ref()
            .filter(|private| private.starts_with(warden_host::as_path(folder)));
        let instead = instead
            .map(|private| format!("; TMPDIR is {}", text::path(private)))
            .unwrap_or_default();
        if !is_kernels && instead.is_empty() {
            continue;
        }
        let limit = if !is_kernels {
            "no new program can be run from it"
        } else {
            "nothing new can be made directly in it"
        };
        notices.push(format!(
            "{} holds {}, so {limit}{instead}.",
            text::visible(folder),
            text::visible(hole)
        ));
    }
    if !prepared.floor.unenforced.is_empty() {
        let rules: Vec<&str> = prepared
            .floor
            .unenforced
            .iter()
            .take(MAX_NAMED_RULES)
            .map(String::as_str)
            .collect();
        notices.push(format!(
            "--files kernel cannot enforce these rules everywhere: {}.",
            rules.join(", ")
        ));
    }
    if is_kernels
        && policy.is_in_workspace(&Machine::default().resolve(&bytes_of(&project.user_policy)))
        && project.user_policy.exists()
    {
        notices.push(format!(
            "the policy {} lies in the workspace, where the run can change it.",
            text::path(&project.user_policy)
        ));
    }
    if let Some(ways) = policy
        .approvers
        .as_ref()
        .filter(|ways| !ways.contains(&Way::Terminal))
    {
        let names: Vec<_> = ways.iter().map(text::name_of).collect();
        notices.push(format!(
            "cards are not answered on this terminal; your policy's approvers are [{}].",
            names.join(", ")
        ));
    }
    notices.extend(layers.workspace.as_ref().and_then(pending_note));
    notices
}

/// A run's last line. `changes` is absent where they are not known.
pub fn summary(run: &str, changes: Option<Summary>, tally: Tally, is_isolated: bool) -> String {
    let mut parts = Vec::new();
    let mut hints = Vec::new();
    if let Some(changes) = changes {
        for (count, done) in [
            (changes.modified, "changed"),
            (changes.created, "created"),
            (changes.deleted, "deleted"),
        ] {
            if count > 0 {
                parts.push(format!("{} {done}", text::counted(count, "file")));
            }
        }
        if changes.has_git {
            parts.push("git's state changed".into());
        }
        if !parts.is_empty() {
            hints.extend([
                "`warden diff`",
                if is_isolated {
                    "`warden apply`"
                } else {
                    "`warden undo`"
                },
            ]);
        } else if changes.has_unsaved && is_isolated {
            parts.push("only build output or temporary files changed".into());
        } else if changes.has_unsaved {
            parts.push("no saved file changed".into());
            hints.push("`warden diff`");
        } else {
            parts.push("no file changed".into());
        }
    }
    parts.push(text::counted(tally.cards, "card"));
    parts.push(text::counted(tally.refusals, "refusal"));
    if tally.refusals > 0 {
        hints.push("`warden why`");
    }
    if tally.cards > 0 {
        hints.retain(|hint| *hint == "`warden apply`");
        hints.insert(0, "`warden review`");
    }
    let hints = hints.join(", ");
    format!(
        "run {run}: {}{}{hints}",
        parts.join(", "),
        if hints.is_empty() { "" } else { "; see " }
    )
}
