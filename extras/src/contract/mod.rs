//! `warden contract` and `warden workflow`: approve once, reuse exactly, and have it enforced.

pub mod approval;
pub mod cli;
pub mod guarded;
pub mod recipes;
mod registries;
pub mod report;
pub mod runner;
pub mod templates;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use warden_client::args::Output;
use warden_client::output::{print_json, say};
use warden_contracts::contract::{Children, Contract};
use warden_contracts::library::Library;
use warden_contracts::limits::{self, Limits};
use warden_contracts::manifest::{self, Keyring, Manifest};
use warden_contracts::recipe::Request;
use warden_contracts::template::Template;
use warden_contracts::workflow::Workflow;
use warden_contracts::{Kind, Site, Stop, Subject, inputs, json};
use warden_protocol::{Details, EventName, Status, exit, text};
use warden_sys::signals::Signals;

use self::cli::{Approval, Bounds, Given, Search};
use self::report::Report;
use self::runner::Manner;

const INTERRUPTS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
const APPROVED: &str = "approved.json";

impl Search {
    pub fn library(&self, site: &Site) -> Result<Library> {
        Library::new(
            &self.recipe_search_dir,
            Keyring::new(&self.trusted_key, site)?,
            site,
        )
    }
}

impl Given {
    fn request(&self, flags: Value) -> Result<Request> {
        let (env_allow, allow_unverified, trust) =
            (self.env_allow.clone(), self.allow_unverified, self.trust);
        Ok(Request {
            inputs: inputs::from_pairs(&self.input)?,
            env_allow,
            allow_unverified,
            trust,
            flags,
        })
    }
}

impl Bounds {
    /// The fields of a contract that were given.
    fn fields(&self, site: &Site) -> Result<Value> {
        let pin = |file: &String| Ok((file.clone(), Site::digest(&site.folder.join(file))?));
        let pins: BTreeMap<_, _> = self.pin_file.iter().map(pin).collect::<Result<_>>()?;
        let children = self
            .children
            .or((!self.allow_binary.is_empty()).then_some(Children::Listed));
        let mut fields = json!({
            "timeoutMs": self.timeout.map(|time| time.as_millis().min(u64::MAX.into()) as u64), "readablePaths": self.read,
            "writablePaths": self.write, "childProcessPolicy": children, "allowedBinaries": self.allow_binary, "pinnedFiles": pins,
            "networkPolicy": self.network, "allowedHosts": self.host, "retryPolicy": { "maxRetries": self.retries },
            "envPolicy": { "inherit": self.inherit_env.then_some(true), "inject": BTreeMap::from_iter(self.env.clone()) },
        });
        fn prune(value: &mut Value) -> bool {
            value
                .as_object_mut()
                .into_iter()
                .for_each(|table| table.retain(|_, value| prune(value)));
            ![json!(null), json!([]), json!({})].contains(value)
        }
        prune(&mut fields);
        Ok(fields)
    }
}

impl Approval {
    fn limits(&self) -> Limits {
        let (valid_until, allowed_window) = (self.valid_until.clone(), self.allowed_window.clone());
        Limits {
            valid_until,
            allowed_window,
            max_runs: self.max_runs,
            max_executions_per_minute: self.max_per_minute,
        }
    }
}

/// Everything from a subject to its exit code. `work` gets the manifest's path.
fn attempt(
    kind: Kind,
    subject: Result<Subject, Stop>,
    options: &Approval,
    site: &Site,
    work: impl FnOnce(&Subject, &Path, &mut Report<'_>) -> Result<(), Stop>,
) -> Result<u8> {
    let subject = subject.map(|mut subject| {
        if options.limits() != Limits::default() {
            subject.fields["runtimeLimits"] = json!(options.limits());
        }
        subject
    });
    let mut report = Report::new(kind, subject.as_ref().ok(), site);
    report.is_streamed = options.json_stream;
    let ending = subject
        .as_ref()
        .map_err(|stop| Stop::new(stop.status, &stop.reason))
        .and_then(|subject| {
            let file = options.manifest.as_ref().map_or_else(
                || subject.default_manifest(site),
                |file| site.folder.join(file),
            );
            report.manifest = Some(file.clone());
            approval::ensure_possible(subject)?;
            options.limits().check_time(Timestamp::now())?;
            work(subject, &file, &mut report)
        });
    if let Err(stop) = &ending {
        let step = report
            .progress
            .as_ref()
            .and_then(|progress| progress.failed_step.as_ref())
            .filter(|_| kind != Kind::Command);
        say(text::visible(
            step.map_or(String::new(), |step| format!("step {step}: ")) + &stop.reason,
        ));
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
        let (_held, limits, now) = (
            limits::lock(&subject.hash, site)?,
            options.limits(),
            Timestamp::now(),
        );
        limits.check_time(now)?;
        limits.count(&manifest.id(), now, site)?;
        let signals = Some(Signals::catch(&INTERRUPTS).context("cannot catch signals")?);
        let manner = Manner {
            is_interactive: !options.non_interactive,
            owns_output: !options.json && !options.json_stream,
            signals,
        };
        runner::execute(subject, manner, report)
    })
}

fn command(options: &cli::Run, site: &Site) -> Result<Subject> {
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
    let mut contract = Contract::new(
        &[&fields, &options.bounds.fields(site)?],
        &site.folder,
        site,
    )?;
    if options.pin {
        contract.file_hash = Some(Site::digest(&contract.program(site)?)?);
    }
    Subject::command(
        contract,
        options.validator.clone(),
        options.update_source,
        options.given.trust.unwrap_or_default(),
        site,
    )
}

fn show_dry_run(subject: &Subject, report: &Value, output: Output) -> Result<u8> {
    output.show(
        report,
        approval::review(subject) + "This was a dry run; nothing was run.",
    )
}

fn run_contract(options: &cli::Run, site: &Site) -> Result<u8> {
    let (library, approval) = (options.given.search.library(site)?, &options.approval);
    let (request, output) = (
        || options.given.request(options.bounds.fields(site)?),
        Output {
            json: approval.json || approval.json_stream,
        },
    );
    let (kind, subject) = match (&options.recipe, &options.template) {
        (Some(name), _) if options.dry_run => {
            let (subject, found) = library.find(name)?.dry_run(&request()?, &library, site)?;
            return show_dry_run(&subject, &found, output);
        }
        (Some(name), _) => (
            Kind::Recipe,
            (|| library.find(name)?.subject(&request()?, &library, site))(),
        ),
        (_, Some(name)) => {
            let subject = Template::find(name, &site.own("templates"), site)
                .and_then(|template| template.subject(&request()?, site));
            if options.dry_run {
                return templates::simulate(&subject?, output);
            }
            (Kind::Template, subject.map_err(Into::into))
        }
        _ => (Kind::Command, command(options, site).map_err(Into::into)),
    };
    run(kind, subject, approval, &library.keys, site)
}

fn import(file: &Path, options: &Approval, site: &Site) -> Result<u8> {
    let subject = json::read(file).and_then(|document| {
        let imported = || {
            ensure!(document["tool"] == "guardrail", "tool: it is no manifest of Guardrail's");
            ensure!(document["contract"].is_object(), "it is not of a command; run its workflow, recipe or template, and approve that");
            let mut usual = json!({ "workflow": { "validator": "exit_code", "updateSource": "none" }, "riskAssessment": { "trustClass": "unknown" } });
            json::merge(&mut usual, &document);
            let (validator, source) = (json::typed(&usual["workflow"]["validator"])?, json::typed(&usual["workflow"]["updateSource"])?);
            Subject::command(manifest::imported_contract(&document, site)?, validator, source, json::typed(&usual["riskAssessment"]["trustClass"])?, site)
        };
        imported().with_context(|| text::path(file))
    });
    attempt(
        Kind::Command,
        subject.map_err(Into::into),
        options,
        site,
        |subject, file, report| match options.non_interactive {
            true => Err(Stop::new(
                Status::ApprovalRequired,
                "an import needs a review",
            )),
            false => approval::approve(subject, file, report)
                .map(|_| say(format_args!("imported as {}", text::path(file)))),
        },
    )
}

/// The contract in a command's manifest, and the manifest.
fn approved_command(file: Option<PathBuf>, site: &Site) -> Result<(Value, Value)> {
    let Manifest { document, .. } = Manifest::read(&file.unwrap_or_else(|| site.own(APPROVED)))?;
    ensure!(
        document["contract"]["mode"] == "structured",
        "the manifest is not of a command without a shell"
    );
    if document["workflow"]["validator"] == "ndjson" {
        warden_client::output::say("left out: the ndjson validator, which a step can name");
    }
    if document.get("runtimeLimits").is_some() {
        warden_client::output::say(
            "left out: the limits on times and runs, which are flags of `warden contract run`",
        );
    }
    let own = ["projectProgram", "shell", "shellFeatures", "updatePolicy"];
    Ok((json::without(&document["contract"], &own), document))
}

/// A row for each summary, with these of its fields.
fn table<const N: usize>(summaries: &[Value], columns: [&str; N]) -> String {
    let row = |summary: &Value| columns.map(|key| text::visible(json::plain(&summary[key])));
    text::table(&Vec::from_iter(summaries.iter().map(row)))
        .trim_end()
        .into()
}

/// Writes a file that does not exist yet.
fn create(file: &Path, document: &Value, output: Output) -> Result<u8> {
    ensure!(!file.exists(), "{} exists already", text::path(file));
    json::write(file, document)?;
    output.show(
        &json!({ "status": "created", "path": text::path(file) }),
        format_args!("Wrote {}", text::path(file)),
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
            let file = file.or(manifest).unwrap_or_else(|| site.own(APPROVED));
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
    let workflow = Workflow::read(definition, &given.request(json!({}))?, &library, site);
    match &action {
        cli::Workflow::Lint { output, .. } => {
            let (errors, warnings) = workflow.map_or_else(
                |error| (vec![format!("{error:#}")], Vec::new()),
                |found| (found.errors, [found.warnings, found.unmet_needs].concat()),
            );
            findings(&errors, &warnings, *output).map(|_| u8::from(!errors.is_empty()))
        }
        cli::Workflow::Run { approval, .. } => {
            workflow
                .iter()
                .flat_map(|workflow| &workflow.warnings)
                .for_each(|warning| say(format_args!("warning: {}", text::visible(warning))));
            let subject = workflow
                .and_then(|workflow| workflow.subject(given.trust.unwrap_or_default(), site));
            run(
                Kind::Workflow,
                subject.map_err(Into::into),
                approval,
                &library.keys,
                site,
            )
        }
    }
}

/// Prints what a lint has found.
fn findings(errors: &[String], warnings: &[String], output: Output) -> Result<u8> {
    let line = |label: &str, found: &String| format!("{label}: {}", text::visible(found));
    let lines = errors
        .iter()
        .map(|error| line("error", error))
        .chain(warnings.iter().map(|warning| line("warning", warning)));
    let words = lines
        .reduce(|all, next| format!("{all}\n{next}"))
        .unwrap_or("No issues found.".into());
    output.show(
        &json!({ "valid": errors.is_empty(), "errors": errors, "warnings": warnings }),
        words,
    )
}
