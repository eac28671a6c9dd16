//! Workflow definitions: reading one, and finding its mistakes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_protocol::text;

use crate::checks::{check_ids, check_validator};
use crate::contract::{Contract, Mode, state_reference};
use crate::library::Library;
use crate::placeholders::{self, Group};
use crate::plan::{
    ABORT, Action, DONE, Output, Plan, SUCCESS, Service, Step, Stopping, UpdateSource, Validator,
};
use crate::recipe::Request;
use crate::risk::{Assessment, Level, Trust};
use crate::{Kind, Site, Subject, filing, json};

const DEFAULT_MAX_ITERATIONS: u32 = 10;
const STEP_KEYS: &str = "id type description run on idempotent validator updateSource outputs serviceId recipe inputs allow_unverified";
const RUN_KEYS: &str = "command args cwd mode shell allowedBinaries writablePaths readablePaths envPolicy childProcessPolicy \
    networkPolicy allowedHosts allowedSockets retryPolicy timeoutMs fileHash pinnedFiles updatePolicy";
const MAX_STEPS: usize = 1000;
const MAX_ITERATIONS: u32 = 10_000;
const FAILURES: [&str; 4] = ["failure", "validation_failed", "error", "timeout"];
pub const SIGNALS: [&str; 7] = [
    "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGKILL",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Definition {
    version: u32,
    kind: String,
    name: String,
    project_root: Option<String>,
    entry_step: String,
    max_iterations: Option<u32>,
    services: Vec<WrittenService>,
    steps: Vec<WrittenStep>,
    #[serde(rename = "rollback_policy")]
    rollback_policy: Option<RollbackPolicy>,
    #[serde(rename = "rollback_none_reason")]
    rollback_none_reason: Option<String>,
    rollback: Option<Rollback>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RollbackPolicy {
    Required,
    None,
}

#[derive(Deserialize)]
struct Rollback {
    steps: Vec<WrittenStep>,
}

#[derive(Clone, Deserialize)]
pub struct WrittenService {
    #[serde(default)]
    pub id: String,
    start: Map<String, Value>,
    #[serde(default)]
    stop: Stopping,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepType {
    #[default]
    Task,
    ServiceStart,
    ServiceStop,
    ServiceRestart,
    RecipeRef,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenStep {
    id: String,
    #[serde(default, rename = "type")]
    kind: StepType,
    run: Option<Map<String, Value>>,
    service_id: Option<String>,
    recipe: Option<String>,
    #[serde(default)]
    inputs: Map<String, Value>,
    #[serde(default, rename = "allow_unverified")]
    allow_unverified: bool,
    #[serde(default)]
    on: BTreeMap<String, String>,
    #[serde(default)]
    idempotent: bool,
    #[serde(default)]
    validator: Validator,
    #[serde(default)]
    update_source: UpdateSource,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
}

pub struct Workflow {
    file: PathBuf,
    plan: Plan,
    /// One of its recipes has an input whose approval is never reused.
    is_single_use: bool,
    /// What the recipes that it refers to add to its risk.
    recipe_risks: Vec<(Level, String)>,
    /// The variables that those need, and that the caller has not allowed. They stop a run, and not a lint.
    pub unmet_needs: Vec<String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// Unlike a command's, a workflow's contracts inherit the environment.
fn contract(run: &Map<String, Value>, base: &Path, site: &Site) -> Result<Contract> {
    let mut run = Value::from(run.clone());
    if run["writablePaths"].is_null() || run["writablePaths"] == json!([]) {
        let folder = base.join(run["cwd"].as_str().unwrap_or("."));
        run["writablePaths"] = json!([site.usual_writable(&folder)]);
    }
    let usual = json!({ "envPolicy": { "inherit": true, "allow": [] } });
    Contract::new(&[&usual, &run], base, site)
}

/// A workflow fills in only a whole argument that names an earlier step's output.
fn lint_placeholders(
    id: &str,
    contract: &Contract,
    errors: &mut Vec<String>,
    warnings: &mut Vec<String>,
) {
    for word in contract.words() {
        let groups = Vec::from_iter(placeholders::in_text(&word).map(|found| found.group));
        let shown = text::visible(&word);
        if groups.contains(&Group::Wrapper) {
            errors.push(format!(
                "{id}: `{shown}` is filled in only in a recipe or template; use a `recipe_ref` step"
            ));
        } else if !groups.is_empty() && state_reference(&word).is_none() {
            warnings.push(format!("{id}: `{shown}` is passed as it stands; only a whole argument {{{{state.STEP.KEY}}}} is filled in"));
        }
    }
}

impl WrittenService {
    pub fn plan(&self, base: &Path, site: &Site) -> Result<Service> {
        ensure!(
            SIGNALS.contains(&self.stop.signal.as_str()),
            "stop.signal: it must be one of {}",
            SIGNALS.join(", ")
        );
        Ok(Service {
            id: self.id.clone(),
            start: contract(&self.start, base, site).context("start")?,
            stop: self.stop.clone(),
        })
    }
}

struct Reader<'a> {
    file: &'a Path,
    base: &'a Path,
    site: &'a Site,
    library: &'a Library,
    /// What holds for each recipe that it refers to.
    request: &'a Request,
    recipe_risks: Vec<(Level, String)>,
    unmet_needs: Vec<String>,
    is_single_use: bool,
}

impl Reader<'_> {
    fn recipe(&mut self, step: &WrittenStep) -> Result<Action> {
        let name = step.recipe.as_ref().context("recipe: it is missing")?;
        let allow_unverified = step.allow_unverified || self.request.allow_unverified;
        let recipe = self.library.find(name)?;
        self.unmet_needs.extend(
            recipe
                .unmet_need(self.request)
                .map(|need| format!("steps.{}: {need}", step.id)),
        );
        let inputs = step.inputs.clone();
        let env_allow = recipe.fields.requires_env.clone();
        let request = Request {
            inputs,
            env_allow,
            allow_unverified,
            ..self.request.clone()
        };
        let site = Site {
            folder: self.base.into(),
            ..self.site.clone()
        };
        let Subject {
            hash,
            plan,
            risk,
            is_single_use,
            ..
        } = recipe
            .subject(&request, self.library, &site)
            .map_err(|stop| anyhow::anyhow!(stop.reason))?;
        self.is_single_use |= is_single_use;
        self.recipe_risks.push((
            risk.risk_level,
            format!("step {} runs the recipe {}", step.id, plan.name),
        ));
        Ok(Action::RecipeRef {
            recipe: name.clone(),
            recipe_hash: hash,
            plan,
        })
    }

    fn step(&mut self, step: &WrittenStep) -> Result<Step> {
        let service = || step.service_id.clone().context("serviceId: it is missing");
        let action = match step.kind {
            StepType::Task => Action::Task {
                run: contract(
                    step.run.as_ref().context("run: it is missing")?,
                    self.base,
                    self.site,
                )
                .context("run")?
                .into(),
            },
            StepType::ServiceStart => Action::ServiceStart {
                service_id: service()?,
            },
            StepType::ServiceStop => Action::ServiceStop {
                service_id: service()?,
            },
            StepType::ServiceRestart => Action::ServiceRestart {
                service_id: service()?,
            },
            StepType::RecipeRef => self.recipe(step)?,
        };
        check_validator(&step.validator)?;
        let WrittenStep {
            id,
            on,
            idempotent,
            validator,
            update_source,
            outputs,
            ..
        } = step;
        let on = on.clone();
        let validator = validator.clone();
        let outputs = outputs.clone();
        Ok(Step {
            on,
            idempotent: *idempotent,
            validator,
            update_source: *update_source,
            outputs,
            ..Step::new(id, action)
        })
    }

    fn steps(&mut self, list: &str, steps: &[WrittenStep]) -> Result<Vec<Step>> {
        ensure!(
            steps.len() <= MAX_STEPS,
            "{list}: there may be at most {MAX_STEPS}"
        );
        check_ids(list, steps.iter().map(|step| &step.id))?;
        steps
            .iter()
            .map(|step| {
                self.step(step)
                    .with_context(|| format!("{list}.{}", text::visible(&step.id)))
            })
            .collect()
    }
}

/// The outputs that a step uses, each by its step and key.
fn references(step: &Step) -> Vec<(&str, &str)> {
    let arguments = match &step.action {
        Action::Task { run } => run.args.iter().collect(),
        Action::RecipeRef { plan, .. } => plan
            .contracts()
            .into_iter()
            .flat_map(|(_, run)| &run.args)
            .collect(),
        _ => Vec::new(),
    };
    arguments
        .into_iter()
        .filter_map(|argument| state_reference(argument))
        .collect()
}

/// The steps that `next` leads to from `start`, by any number of moves but none.
fn reachable<'a>(
    plan: &'a Plan,
    start: &'a Step,
    next: impl Fn(&'a Step) -> Vec<&'a str>,
) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut pending = next(start);
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(
                plan.steps
                    .iter()
                    .filter(|step| step.id == id)
                    .flat_map(&next),
            );
        }
    }
    found
}

fn check_links(plan: &Plan, step: &Step) -> Result<()> {
    let named = |id: &str| plan.steps.iter().find(|step| step.id == id);
    ensure!(
        step.on.contains_key(SUCCESS) && step.on.len() > 1,
        "on: it needs `success` and one more outcome"
    );
    if let Some((outcome, target)) = step
        .on
        .iter()
        .find(|(_, target)| ![DONE, ABORT].contains(&target.as_str()) && named(target).is_none())
    {
        bail!("on.{outcome}: there is no step `{target}`");
    }
    if let Action::ServiceStart { service_id }
    | Action::ServiceStop { service_id }
    | Action::ServiceRestart { service_id } = &step.action
    {
        ensure!(
            plan.services
                .iter()
                .any(|service| service.id == *service_id),
            "serviceId: there is no service `{service_id}`"
        );
    }
    for (source, key) in references(step) {
        ensure!(
            named(source).is_some_and(|source| source.outputs.contains_key(key)),
            "no step `{source}` has an output `{key}`"
        );
    }
    let sources = reachable(plan, step, |step| {
        references(step)
            .into_iter()
            .map(|(source, _)| source)
            .collect()
    });
    ensure!(
        !sources.contains(step.id.as_str()),
        "its outputs depend on themselves"
    );
    Ok(())
}

impl Workflow {
    fn parse(definition: &Definition, mut reader: Reader<'_>) -> Result<Self> {
        let Definition {
            name,
            entry_step,
            rollback_policy,
            ..
        } = definition;
        ensure!(
            definition.version == 1,
            "version: this warden reads version 1"
        );
        ensure!(
            definition.kind == "workflow_definition",
            "kind: it must be `workflow_definition`"
        );
        ensure!(!name.trim().is_empty(), "name: it is empty");
        let max_iterations = definition.max_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS);
        let needs_rollback = *rollback_policy != Some(RollbackPolicy::None);
        ensure!(
            (1..=MAX_ITERATIONS).contains(&max_iterations),
            "maxIterations: it must be from 1 to {MAX_ITERATIONS}"
        );
        ensure!(
            needs_rollback || definition.rollback_none_reason.is_some(),
            "rollback_none_reason: the policy `none` needs one"
        );
        check_ids(
            "services",
            definition.services.iter().map(|service| &service.id),
        )?;
        let service = |service: &WrittenService| {
            service
                .plan(reader.base, reader.site)
                .with_context(|| format!("services.{}", service.id))
        };
        let mut plan = Plan {
            name: name.clone(),
            entry_step: entry_step.clone(),
            max_iterations,
            services: definition
                .services
                .iter()
                .map(service)
                .collect::<Result<_>>()?,
            steps: reader.steps("steps", &definition.steps)?,
            rollback: reader.steps(
                "rollback.steps",
                definition
                    .rollback
                    .as_ref()
                    .map_or(&[], |rollback| &rollback.steps),
            )?,
        };
        plan.steps.sort_by(|one, other| one.id.cmp(&other.id));
        let entry = plan
            .steps
            .iter()
            .find(|step| step.id == *entry_step)
            .with_context(|| format!("entryStep: there is no step `{entry_step}`"))?;
        let used = reachable(&plan, entry, |step| {
            step.on.values().map(String::as_str).collect()
        });
        let mut errors = Vec::new();
        let mut warnings = Vec::new();
        for step @ Step { id, .. } in &plan.steps {
            check_links(&plan, step).with_context(|| format!("steps.{id}"))?;
            let hidden = FAILURES
                .into_iter()
                .filter(|outcome| step.on.get(*outcome).is_some_and(|target| target == DONE));
            errors.extend(hidden.map(|outcome| {
                format!(
                    "steps.{id}.on.{outcome}: a failure that leads to `done` would pass for success"
                )
            }));
            let unknown = step
                .on
                .keys()
                .filter(|outcome| *outcome != SUCCESS && !FAILURES.contains(&outcome.as_str()));
            warnings
                .extend(unknown.map(|outcome| format!("steps.{id}.on.{outcome}: no step ends so")));
            warnings.extend(
                (id != entry_step && !used.contains(id.as_str()))
                    .then(|| format!("steps.{id}: it is unreachable")),
            );
        }
        let next = |step: &&Step| {
            plan.steps
                .iter()
                .find(|next| step.on.get(SUCCESS) == Some(&next.id))
        };
        let length = std::iter::successors(Some(entry), next)
            .take(MAX_STEPS + 1)
            .count();
        if length > max_iterations as usize && length <= plan.steps.len() {
            warnings.push(format!(
                "maxIterations: it is {max_iterations}, and success takes {length} steps"
            ));
        }
        for (id, contract) in plan.contracts() {
            lint_placeholders(id, contract, &mut errors, &mut warnings);
        }
        let in_shell = plan
            .contracts()
            .into_iter()
            .filter(|(_, contract)| contract.mode == Mode::Shell);
        errors.extend(
            in_shell.map(|(id, _)| format!("{id}: shell mode is not allowed in a workflow")),
        );
        let is_lasting = |step: &&Step| {
            !step.idempotent
                && matches!(step.action, Action::Task { .. } | Action::RecipeRef { .. })
        };
        if needs_rollback
            && plan.rollback.is_empty()
            && let Some(step) = plan.steps.iter().find(is_lasting)
        {
            warnings.push(format!(
                "steps.{}: it is not idempotent, and there is no rollback",
                step.id
            ));
        }
        Ok(Self {
            file: reader.file.into(),
            is_single_use: reader.is_single_use,
            plan,
            recipe_risks: reader.recipe_risks,
            unmet_needs: reader.unmet_needs,
            errors,
            warnings,
        })
    }

    pub fn read(file: &Path, request: &Request, library: &Library, site: &Site) -> Result<Self> {
        let document = json::read(file)?;
        let parse = || {
            let definition: Definition = json::typed(&document)?;
            let base = std::path::absolute(file)?
                .with_file_name("")
                .join(definition.project_root.as_deref().unwrap_or("."));
            Self::parse(
                &definition,
                Reader {
                    file,
                    is_single_use: false,
                    base: &base,
                    site,
                    library: &library.with_folder(base.join("recipes")),
                    request,
                    recipe_risks: Vec::new(),
                    unmet_needs: Vec::new(),
                },
            )
        };
        let mut workflow = parse().with_context(|| text::path(file))?;
        for step in document["steps"].as_array().into_iter().flatten() {
            let keys = [(step, STEP_KEYS), (&step["run"], RUN_KEYS)]
                .into_iter()
                .flat_map(|(table, known)| {
                    table
                        .as_object()
                        .into_iter()
                        .flat_map(Map::keys)
                        .filter(move |key| !known.split_whitespace().any(|name| name == *key))
                });
            workflow.warnings.extend(keys.map(|key| {
                format!(
                    "steps.{}: `{key}` is unknown, and has no effect",
                    json::plain(&step["id"])
                )
            }));
        }
        Ok(workflow)
    }

    pub fn subject(self, trust: Trust, site: &Site) -> Result<Subject> {
        ensure!(
            self.errors.is_empty(),
            "the workflow does not pass its lint: {}",
            self.errors.join("; ")
        );
        ensure!(self.unmet_needs.is_empty(), self.unmet_needs.join("; "));
        let mut risk = Assessment::of(&self.plan, trust, site)?;
        let written = serde_json::to_value(&self.plan)?;
        if self.plan.steps.len() > 1 {
            risk.reasons.insert(0, "multi-step workflow".into());
        }
        for (level, reason) in &self.recipe_risks {
            risk.raise(*level, reason);
        }
        let hash = json::hash(&written);
        Ok(Subject {
            kind: Kind::Workflow,
            fields: json!({ "workflow": written, "workflowHash": hash }),
            about: json!({ "workflowHash": hash, "workflowName": self.plan.name }),
            default_manifest: filing::of_workflow(&self.file, &self.plan.name, &hash, site)?,
            hash,
            risk,
            plan: self.plan,
            is_single_use: self.is_single_use,
        })
    }
}
