//! `warden policy show`, `lint` and `trust`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use warden_client::args::{Choice, Output};
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_client::terminal::confirm;
use warden_host::Machine;
use warden_host::layers::Layers;
use warden_host::trust::WorkspacePolicy;
use warden_policy::listing::Listed;
use warden_protocol::text::name_of;
use warden_protocol::{Client, daemon, exit, text};

use crate::cli::Policy;

pub fn policy(command: Policy) -> Result<u8> {
    let mut client = Client::find().ok().flatten();
    ensure!(
        client
            .as_ref()
            .is_none_or(|client| client.welcome.inside.is_none()),
        "this cannot be done from inside a run"
    );
    match command {
        Policy::Show { choice, output } => {
            let mut project = Project::with(&choice)?;
            let layers = project.layers(
                client
                    .as_mut()
                    .map(daemon::system_policy)
                    .transpose()?
                    .flatten(),
            )?;
            show(&project, &layers, output)
        }
        Policy::Lint {
            path,
            choice,
            output,
        } => lint(
            &Choice {
                policy: path.or(choice.policy),
                ..choice
            },
            output,
        ),
        Policy::Draft(options) => {
            drop(client);
            super::draft::draft(options)
        }
        Policy::Trust { yes, output } => trust(yes, output),
    }
}

fn show(project: &Project, layers: &Layers, output: Output) -> Result<u8> {
    let policy = project.compile_as_written(&layers.sources)?;
    let (rules, workspace) = (
        policy.listing(),
        project.context.workspace.as_ref().map(text::visible),
    );
    if output.json {
        print_json(
            &json!({ "mode": policy.mode(), "workspace": workspace, "timeout_seconds": policy.timeout.as_secs(), "rules": rules }),
        )?;
        return Ok(0);
    }
    print(format_args!(
        "mode:      {}\nworkspace: {}",
        name_of(&policy.mode()),
        workspace.as_deref().unwrap_or("none")
    ))?;
    print(format_args!(
        "timeout:   {}",
        humantime::format_duration(policy.timeout)
    ))?;
    // How programs read their arguments is in the JSON only: it is long, and decides nothing by itself.
    let is_rule = |rule: &&Listed| {
        rule.layer > warden_protocol::Layer::Builtin
            || !["program", "effect"].contains(&rule.key.as_str())
    };
    let rules: Vec<_> = rules.iter().filter(is_rule).collect();
    for file in rules.chunk_by(|a, b| a.file == b.file) {
        print(format_args!(
            "\n{} ({} layer)",
            file[0].file,
            name_of(&file[0].layer)
        ))?;
        for rule in file {
            let waits = match policy.lock() {
                _ if rule.active => "",
                Some(_) => "  (not in force, since the system policy is locked)",
                None => "  (not in force until `warden policy trust`)",
            };
            print(format_args!(
                "{:>6}  {:<16} {}{waits}",
                rule.line,
                rule.key,
                rule.value.replace(" | ", "\n                         ")
            ))?;
        }
    }
    Ok(0)
}

fn findings(choice: &Choice) -> Result<(usize, Vec<String>)> {
    let mut project = Project::with(choice)?;
    let layers = project.layers(None)?;
    let policy = project.compile(&layers.sources)?;
    let mut warnings = policy.warnings(&Machine::default());
    warnings.extend(policy.ignored_grants());
    warnings.extend(layers.workspace.as_ref().and_then(pending_note));
    Ok((layers.sources.len(), warnings))
}

fn lint(choice: &Choice, output: Output) -> Result<u8> {
    let (files, warnings, error) = match findings(choice) {
        Ok((files, warnings)) => (files, warnings, None),
        Err(error) => (0, Vec::new(), Some(format!("{error:#}"))),
    };
    if output.json {
        print_json(
            &json!({ "valid": error.is_none(), "errors": error.as_slice(), "warnings": warnings }),
        )?;
    }
    warnings
        .iter()
        .filter(|_| !output.json)
        .for_each(|warning| say(format_args!("warning: {warning}")));
    match &error {
        Some(error) => say(error),
        None if !output.json => say(format_args!("the policy is valid; files checked: {files}")),
        None => {}
    }
    Ok(if error.is_some() { exit::FAILURE } else { 0 })
}

/// What trusting the workspace's policy would change, a line for each rule.
pub fn pending_changes(workspace: &WorkspacePolicy) -> Vec<String> {
    let line = |sign: char| move |rule: Listed| format!("  {sign} {} {}", rule.key, rule.value);
    workspace
        .widenings()
        .into_iter()
        .map(line('+'))
        .chain(workspace.removals().into_iter().map(line('-')))
        .collect()
}

pub fn pending_note(workspace: &WorkspacePolicy) -> Option<String> {
    let note = || {
        format!(
            "{} is not trusted, so what it widens does not apply; review it with `warden policy trust`",
            text::path(&workspace.file)
        )
    };
    (!pending_changes(workspace).is_empty()).then(note)
}

/// Shows what the workspace's policy would widen, and asks. Gives `None` where there is no terminal.
pub fn review(workspace: &WorkspacePolicy) -> Result<Option<bool>> {
    confirm(&format!(
        "warden: {} widens what a run may do:\n{}\nTrust it?",
        text::path(&workspace.file),
        pending_changes(workspace).join("\n")
    ))
}

fn trust(yes: bool, output: Output) -> Result<u8> {
    let mut project = Project::here()?;
    let layers = project.layers(None)?;
    project.compile_as_written(&layers.sources)?;
    let mut workspace = layers.workspace.context("there is no workspace here")?;
    let (changes, file) = (pending_changes(&workspace), text::path(&workspace.file));
    ensure!(
        workspace.exists() || !changes.is_empty(),
        "{file} does not exist"
    );
    if !yes && !changes.is_empty() {
        match review(&workspace)? {
            Some(true) => {}
            Some(false) => return Ok(exit::DECLINED),
            None => {
                say(format_args!(
                    "{file} would change this:\n{}\nThere is no terminal to ask on; pass --yes to trust it.",
                    changes.join("\n")
                ));
                return Ok(exit::NO_TERMINAL);
            }
        }
    }
    project.user.create_state()?;
    workspace.trust()?;
    if output.json {
        print_json(
            &json!({ "trusted": true, "file": file, "changes": changes.iter().map(|line| line.trim()).collect::<Vec<_>>() }),
        )?;
    } else {
        say(format_args!(
            "trusted {file} as it is now{}",
            changes
                .iter()
                .filter(|_| yes)
                .fold(String::new(), |all, line| all + "\n" + line)
        ));
    }
    Ok(0)
}
