//! `warden contract` and `warden workflow`: approve once, reuse exactly, and have it enforced.

pub mod approval;
pub mod cli;
mod earlier;
pub mod guarded;
mod options;
mod printing;
pub mod recipes;
mod registries;
pub mod report;
pub mod runner;
pub mod templates;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Map, json};
use warden_client::args::Output;
use warden_client::output::{print_json, say};
use warden_contracts::contract::Contract;
use warden_contracts::import::{self, Asked};
use warden_contracts::library::Library;
use warden_contracts::limits;
use warden_contracts::manifest::{self, Keyring, Manifest};
use warden_contracts::recipe::Recipe;
use warden_contracts::template::Template;
use warden_contracts::workflow::Workflow;
use warden_contracts::{Kind, Site, Stop, Subject, filing, json};
use warden_protocol::{Details, EventName, Status, exit, text};
use warden_sys::signals::Signals;

use self::approval::INTERRUPTS;
use self::cli::Approval;
use self::printing::{findings, show_dry_run};
use self::report::Report;
use self::runner::RunOptions;

/// Everything from a subject to its exit code. `work` gets the manifest's path.
fn attempt(
    kind: Kind,
    mut subject: Result<Subject, Stop>,
    options: &Approval,
    site: &Site,
    work: impl FnOnce(&Subject, &Path, &mut Report<'_>) -> Result<(), Stop>,
) -> Result<u8> {
    let limits = options.limits();
    if let Ok(subject) = &mut subject {
        options.put_limits_on(subject);
    }
    let mut report = Report::new(kind, subject.as_ref().ok(), site);
    report.is_streamed = options.json_stream;
    let checked_work = |subject: &Subject, report: &mut Report<'_>| {
        let file = options.file(&subject.default_manifest, site);
        report.manifest = Some(file.clone());
        approval::ensure_possible(subject)?;
        limits.check_time(Timestamp::now())?;
        work(subject, &file, report)
    };
    let ending = match &subject {
        Ok(subject) => checked_work(subject, &mut report),
        Err(stop) => Err(Stop::new(stop.status, &stop.reason)),
    };
    if let Err(stop) = &ending {
        let failed_step = report
            .progress
            .as_ref()
            .and_then(|progress| progress.failed_step.as_ref());
        say(text::visible(match failed_step {
            Some(step) if kind != Kind::Command => format!("step {step}: {}", stop.reason),
            _ => stop.reason.clone(),
        }));
    }
    let (status, mut result) = report.finish(ending);
    // A mistake on the command line is no failure of ours.
    let is_misuse = subject.is_err() && status == Status::InternalError && kind != Kind::Workflow;
    let code = if is_misuse {
        exit::FAILURE
    } else {
        status.exit_code()
    };
    result["exitCode"] = code.into();
    if options.json || options.json_stream {
        print_json(&result)?;
    }
    Ok(code)
}

fn run(
    kind: Kind,
    subject: Result<Subject, Stop>,
    options: &Approval,
    keys: &Keyring,
    site: &Site,
) -> Result<u8> {
    attempt(kind, subject, options, site, |subject, file, report| {
        let manifest = approval::find(subject, file, options, keys, report)?;
        let _lock = limits::lock(&subject.hash, site)?;
        let limits = options.limits();
        // The approval may have taken long, so the time is checked again.
        let now = Timestamp::now();
        limits.check_time(now)?;
        limits.count(&manifest.id(), now, site)?;
        let signals = Some(Signals::catch(&INTERRUPTS).context("cannot catch signals")?);
        let run_options = RunOptions {
            is_interactive: !options.non_interactive,
            owns_output: !options.json && !options.json_stream,
            signals,
        };
        runner::execute(subject, run_options, report)
    })
}

fn command(options: &cli::Run, keys: &Keyring, site: &Site) -> Result<Subject> {
    let words = match &options.line[..] {
        [] => options.command.clone(),
        [line] if line.contains(['|', '<', '>', '&', ';', '$', '`', '(', ')', '\'', '"', '\\']) => {
            bail!("that line needs a shell; pass it with --shell, or put the words after --")
        }
        [line] => line.split_whitespace().map(Into::into).collect(),
        words => words.to_vec(),
    };
    let mut fields = match (&options.shell, words.split_first()) {
        (Some(text), _) => json!({ "command": text, "mode": "shell" }),
        (_, Some((command, args))) => json!({ "command": command, "args": args }),
        _ => bail!("give a command after --, or --shell, --recipe or --template"),
    };
    ensure!(
        options.given.input.is_empty(),
        "--input is for recipes and templates"
    );
    fields["envPolicy"]["allow"] = options
        .given
        .env_allow
        .iter()
        .map(String::as_str)
        .chain(["PATH"])
        .collect();
    let bounds = options.bounds.fields(site)?;
    let mut contract = Contract::new(&[&fields, &bounds], &site.folder, site)?;
    let mut given = Vec::from_iter(bounds.as_object().into_iter().flat_map(Map::keys).cloned());
    if !options.given.env_allow.is_empty() {
        given.push("envPolicy".into());
    }
    if options.pin {
        contract.file_hash = Some(Site::digest(&contract.program(site)?)?);
        given.push("fileHash".into());
    }
    let asked = Asked {
        contract,
        given,
        validator: options.validator.clone(),
        update_source: options.update_source,
        trust: options.given.trust,
    };
    let approval = &options.approval;
    let file = approval.file(&filing::of_command(site), site);
    let manifest = Manifest::load(&file, approval.manifest.is_some(), keys, site).ok();
    asked.subject(manifest.as_ref(), site)
}

/// By its id, or by its file.
fn find_recipe(name: &str, library: &Library) -> Result<Recipe> {
    if name.ends_with(".json") {
        return Recipe::read(Path::new(name), &library.keys);
    }
    library.find(name)
}

fn run_contract(options: &cli::Run, site: &Site) -> Result<u8> {
    let search = &options.given.search;
    let keys = &Keyring::new(&search.trusted_key, site)?;
    let approval = &options.approval;
    let request = || options.given.request(options.bounds.fields(site)?);
    let output = Output {
        json: approval.json || approval.json_stream,
    };
    let (kind, subject) = match (&options.recipe, &options.template) {
        (Some(name), _) if options.dry_run => {
            let library = search.library(site)?;
            let (subject, found) =
                find_recipe(name, &library)?.dry_run(&request()?, &library, site)?;
            return show_dry_run(&subject, &found, output);
        }
        (Some(name), _) => {
            let build = |site: &Site| {
                let library = search.library(site)?;
                find_recipe(name, &library)?.subject(&request()?, &library, site)
            };
            (
                Kind::Recipe,
                earlier::as_approved(&build, approval, keys, site),
            )
        }
        (_, Some(name)) => {
            let build = |site: &Site| {
                Template::find(name, &site.own("templates"), site)?.subject(&request()?, site)
            };
            if options.dry_run {
                return templates::simulate(&build(site)?, output);
            }
            (
                Kind::Template,
                earlier::as_approved(&|site| Ok(build(site)?), approval, keys, site),
            )
        }
        _ => (
            Kind::Command,
            command(options, keys, site).map_err(Into::into),
        ),
    };
    run(kind, subject, approval, keys, site)
}

fn import(file: &Path, options: &Approval, site: &Site) -> Result<u8> {
    let subject = json::read(file).and_then(|document| {
        import::subject(file, &document, site).with_context(|| text::path(file))
    });
    let review = |subject: &Subject, manifest: &Path, report: &mut Report<'_>| {
        if options.non_interactive {
            return Err(Stop::new(
                Status::ApprovalRequired,
                "an import needs a review",
            ));
        }
        approval::approve(subject, manifest, report)?;
        say(format_args!("imported as {}", text::path(manifest)));
        Ok(())
    };
    attempt(
        Kind::Command,
        subject.map_err(Into::into),
        options,
        site,
        review,
    )
}

pub fn contract(action: cli::Contract) -> Result<u8> {
    let site = &Site::here()?;
    match action {
        cli::Contract::Run(options) => run_contract(&options, site),
        cli::Contract::Import { file, approval } => import(&file, &approval, site),
        cli::Contract::Revoke {
            file,
            manifest,
            output,
        } => {
            let file = file
                .or(manifest)
                .unwrap_or_else(|| filing::of_command(site));
            let manifest = Manifest::read(&file)?;
            manifest.revoke(&file, site)?;
            report::record(
                EventName::Revocation,
                Status::Ok,
                Details {
                    what: Some(text::path(&file)),
                    ..Details::default()
                },
                site,
            )?;
            output.show(
                &json!({ "revoked": manifest.id() }),
                "Revoked. Commit .warden/revoked, so that CI refuses its copies too.",
            )
        }
        cli::Contract::Key(output) => {
            let key = manifest::public(&manifest::own_key(site)?);
            output.show(&json!({ "key": key }), &key)
        }
    }
}

pub fn workflow(action: cli::Workflow) -> Result<u8> {
    let site = &Site::here()?;
    let (cli::Workflow::Lint {
        definition, given, ..
    }
    | cli::Workflow::Run {
        definition, given, ..
    }) = &action;
    let library = given.search.library(site)?;
    let request = given.request(json!({}))?;
    let workflow = Workflow::read(definition, &request, &library, site);
    match &action {
        cli::Workflow::Lint { output, .. } => {
            let (errors, warnings) = match workflow {
                Ok(found) => (found.errors, [found.warnings, found.unmet_needs].concat()),
                Err(error) => (vec![format!("{error:#}")], Vec::new()),
            };
            findings(&errors, &warnings, *output)?;
            Ok(if errors.is_empty() { 0 } else { exit::FAILURE })
        }
        cli::Workflow::Run { approval, .. } => {
            if let Ok(workflow) = &workflow {
                for warning in &workflow.warnings {
                    say(format_args!("warning: {}", text::visible(warning)));
                }
            }
            let build = |site: &Site| {
                let workflow =
                    Workflow::read(definition, &request, &given.search.library(site)?, site)?;
                Ok(workflow.subject(given.trust.unwrap_or_default(), site)?)
            };
            run(
                Kind::Workflow,
                earlier::as_approved(&build, approval, &library.keys, site),
                approval,
                &library.keys,
                site,
            )
        }
    }
}
