//! `warden policy show`, `lint` and `trust`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use warden_client::args::{Choice, Output};
use warden_client::consult::{ensure_outside_run, system_layer};
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_host::layers::Layers;
use warden_host::{Machine, harness};
use warden_policy::listing::Listed;
use warden_protocol::text::name_of;
use warden_protocol::{Client, Profile, exit, text};

use crate::cli::Policy;
use crate::trust::{grant, pending_changes, pending_note, review};

pub fn policy(command: Policy) -> Result<u8> {
    let mut client = Client::find().ok().flatten();
    ensure_outside_run(client.as_ref())?;
    match command {
        Policy::Show { choice, output } => {
            let mut project = Project::with(&choice)?;
            let layers = project.layers(system_layer(client.as_mut())?)?;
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
    let rules = policy.listing();
    let workspace = project.context.workspace.as_ref().map(text::visible);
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
    layers
        .sources
        .iter()
        .try_for_each(warden_host::accounts::ensure_known)?;
    let mut warnings = policy.warnings(&Machine::default());
    warnings.extend(policy.ignored_grants());
    warnings.extend(layers.workspace.as_ref().and_then(pending_note));
    let mut files = layers.sources.len();
    if choice.profile.is_none() {
        for file in harness::users_profiles(&project.user.config) {
            warnings.extend(check_profile(choice, file)?);
            files += 1;
        }
    }
    Ok((files, warnings))
}

/// Gives a warning, if there is one.
fn check_profile(choice: &Choice, file: PathBuf) -> Result<Option<String>> {
    let shown = text::path(&file);
    let mut project = Project::with(&Choice {
        profile: Some(file),
        ..choice.clone()
    })?;
    let layers = project.layers(None)?;
    project.compile(&layers.sources)?;
    let has_only_rules = matches!(project.context.profile, Some(Profile::File(_)));
    Ok(has_only_rules.then(|| {
        format!("{shown} has no [harness] table, so its program does not count as a harness")
    }))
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
    } else {
        for warning in &warnings {
            say(format_args!("warning: {warning}"));
        }
    }
    match &error {
        Some(error) => say(error),
        None if !output.json => say(format_args!("the policy is valid; files checked: {files}")),
        None => {}
    }
    Ok(if error.is_some() { exit::FAILURE } else { 0 })
}

fn trust(yes: bool, output: Output) -> Result<u8> {
    let mut project = Project::here()?;
    let layers = project.layers(None)?;
    project.compile_as_written(&layers.sources)?;
    let mut workspace = layers.workspace.context("there is no workspace here")?;
    let changes = pending_changes(&workspace);
    let file = text::path(&workspace.file);
    ensure!(
        workspace.exists() || workspace.needs_trust(),
        "{file} does not exist"
    );
    if !yes && workspace.needs_trust() {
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
    grant(&mut workspace)?;
    if output.json {
        print_json(
            &json!({ "trusted": true, "file": file, "changes": changes.iter().map(|line| line.trim()).collect::<Vec<_>>() }),
        )?;
    } else if yes && !changes.is_empty() {
        say(format_args!(
            "trusted {file} as it is now\n{}",
            changes.join("\n")
        ));
    } else {
        say(format_args!("trusted {file} as it is now"));
    }
    Ok(0)
}
