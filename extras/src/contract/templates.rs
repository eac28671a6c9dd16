//! `warden template`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warden_client::args::Output;
use warden_client::output::say;
use warden_contracts::manifest::Manifest;
use warden_contracts::template::Template;
use warden_contracts::{Edition, Site, Subject, filing, json, recipe};
use warden_protocol::{Status, text};

use super::approval::approved_command;
use super::cli::{self, Chosen, Search};
use super::printing::{create, findings, show_dry_run, table};
use super::registries;

pub fn simulation(subject: &Subject) -> Value {
    let mut found = json!({
        "status": "dry_run", "steps": subject.plan.listing(), "resolvedInputs": subject.fields["resolvedInputs"],
        "riskLevel": subject.risk.risk_level, "riskReasons": subject.risk.reasons,
    });
    json::merge(&mut found, &subject.about);
    found
}

pub fn simulate(subject: &Subject, output: Output) -> Result<u8> {
    show_dry_run(subject, &simulation(subject), output)
}

fn input_lines(template: &Template) -> Vec<String> {
    let inputs = template.document["inputs"]
        .as_object()
        .into_iter()
        .flatten();
    inputs
        .map(|(name, rules)| text::visible(format!("{name}: {rules}")))
        .collect()
}

fn explain(template: &Template, output: Output, site: &Site) -> Result<u8> {
    let mut summary = template.summary();
    let plan = template.outline(site)?;
    let facts = ["name", "description", "trust_class", "risk", "requires_env"]
        .map(|key| format!("{key}: {}", json::plain(&summary[key])));
    let commands = plan
        .contracts()
        .into_iter()
        .map(|(id, run)| format!("step {id}: {} ({})", run.text(), run.bounds()));
    let inputs = input_lines(template)
        .into_iter()
        .map(|line| format!("input {line}"));
    let words = Vec::from_iter(
        facts
            .into_iter()
            .chain(commands)
            .map(text::visible)
            .chain(inputs),
    )
    .join("\n");
    summary["steps"] = plan.listing().into();
    output.show(&summary, words)
}

fn diff(template: &Template, chosen: &Chosen, output: Output, site: &Site) -> Result<u8> {
    let file = chosen
        .manifest
        .clone()
        .unwrap_or_else(|| filing::of_template(template.name(), site));
    let manifest = match Manifest::load(
        &file,
        chosen.manifest.is_some(),
        &chosen.given.search.library(site)?.keys,
        site,
    ) {
        Ok(manifest) => manifest,
        Err(error) => {
            let reason = format!("{error:#}");
            output.show(
                &json!({ "status": Status::ApprovalRequired, "reason": reason }),
                &reason,
            )?;
            return Ok(Status::ApprovalRequired.exit_code());
        }
    };
    // What is not given here is taken to be as approved.
    let approved = manifest.body();
    let mut request = chosen.given.request(manifest.document["flags"].clone())?;
    for (name, value) in approved["resolvedInputs"].as_object().into_iter().flatten() {
        if template.document["inputs"].get(name).is_some() && *value != "" {
            request.inputs.entry(name).or_insert(value.clone());
        }
    }
    if request.env_allow.is_empty() {
        request.env_allow = json::typed(&approved["envIntersection"])?;
    }
    let subject = match manifest.edition() {
        Edition::First => template.subject(&request, &site.in_first_edition())?,
        Edition::Current => template.subject(&request, site)?,
    };
    let mut asked = subject.body();
    if let Some(limits) = approved.get("runtimeLimits") {
        asked["runtimeLimits"] = limits.clone();
    }
    let differences = manifest.drift(&asked);
    let lines = Vec::from_iter(
        differences
            .iter()
            .map(|difference| difference.describe(false)),
    );
    let found = json!({ "changed": !lines.is_empty(), "approvedHash": approved["templateHash"], "currentHash": subject.hash, "diffs": lines });
    output.show(
        &found,
        if lines.is_empty() {
            "No changes.".into()
        } else {
            lines.join("\n")
        },
    )?;
    Ok(if lines.is_empty() {
        0
    } else {
        Status::DriftDetected.exit_code()
    })
}

fn list(folder: &Path, output: Output, site: &Site) -> Result<u8> {
    let read = |file: &std::path::PathBuf| {
        Template::read(file)
            .inspect_err(|error| say(format_args!("{error:#}")))
            .ok()
    };
    let found = Vec::from_iter(
        Template::files(folder, site)
            .iter()
            .filter_map(read)
            .map(|template| template.summary()),
    );
    let words = if found.is_empty() {
        "There is no template.".into()
    } else {
        table(&found, ["name", "risk", "description"])
    };
    output.show(&json!(found), words)
}

pub fn template(
    cli::Templates {
        action,
        templates_dir,
        form,
    }: cli::Templates,
) -> Result<u8> {
    let site = &Site::here()?;
    let folder = templates_dir.unwrap_or_else(|| site.own("templates"));
    let find = |chosen: &Chosen| Template::find(&chosen.template, &folder, site);
    match action {
        cli::Template::Lint(chosen) => {
            let found = find(&chosen).and_then(|template| template.warnings(site));
            let (errors, warnings) = found.map_or_else(
                |error| (vec![format!("{error:#}")], Vec::new()),
                |warnings| (Vec::new(), warnings),
            );
            findings(&errors, &warnings, form).map(|_| u8::from(errors.len() + warnings.len() > 0))
        }
        cli::Template::Explain(chosen) => explain(&find(&chosen)?, form, site),
        cli::Template::Schema(chosen) => {
            let template = find(&chosen)?;
            form.show(
                &json!({ "name": template.name(), "inputs": template.document["inputs"] }),
                input_lines(&template).join("\n"),
            )
        }
        cli::Template::Simulate(chosen) => simulate(
            &find(&chosen)?.subject(&chosen.given.request(json!({}))?, site)?,
            form,
        ),
        cli::Template::Diff(chosen) => diff(&find(&chosen)?, &chosen, form, site),
        cli::Template::Create {
            from_manifest,
            name,
            output,
        } => {
            ensure!(
                recipe::is_kebab(&name),
                "--name must be lower-case letters, digits and hyphens"
            );
            let (run, manifest) = approved_command(from_manifest, site)?;
            let document = json!({
                "version": 1, "kind": "template", "name": name, "description": format!("Runs {}", json::plain(&run["command"])), "inputs": {},
                "trust_class": manifest["riskAssessment"]["trustClass"], "risk": manifest["riskAssessment"]["riskLevel"], "run": run,
            });
            create(
                &output.unwrap_or_else(|| folder.join(format!("{name}.json"))),
                &document,
                form,
            )
        }
        cli::Template::List => list(&folder, form, site),
        cli::Template::Publish {
            template,
            publication,
        } => {
            let (document, risk) = Template::find(&template, &folder, site)?.recipe(site)?;
            registries::ensure_shareable(&document, risk, site)?;
            publication.publish(document, &Search::default().library(site)?, site, form)
        }
    }
}
