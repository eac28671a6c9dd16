//! What is to be done: the one form that commands, workflows, recipes and templates all come to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::contract::Contract;

pub const DONE: &str = "done";
pub const ABORT: &str = "abort";
pub const SUCCESS: &str = "success";
const DEFAULT_KILL_AFTER_MS: u64 = 5000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Validator {
    #[default]
    ExitCode,
    Ndjson,
    /// It exits 0, and its output matches.
    Regex(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateSource {
    #[default]
    None,
    WorkerProposal,
    Demo,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    #[serde(rename = "type")]
    pub kind: OutputKind,
    /// A dotted path into the step's result.
    pub from: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputKind {
    String,
    Number,
    Boolean,
    Json,
}

#[derive(Clone, Debug, Serialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Action {
    Task {
        run: Box<Contract>,
    },
    /// It fails the plan as a breach of policy.
    Precheck {
        run: Box<Contract>,
    },
    ServiceStart {
        service_id: String,
    },
    ServiceStop {
        service_id: String,
    },
    ServiceRestart {
        service_id: String,
    },
    RecipeRef {
        recipe: String,
        recipe_hash: String,
        plan: Plan,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub id: String,
    #[serde(flatten)]
    pub action: Action,
    pub on: BTreeMap<String, String>,
    pub idempotent: bool,
    pub validator: Validator,
    pub update_source: UpdateSource,
    pub outputs: BTreeMap<String, Output>,
    /// It stands for a wrapper, so its arguments do not follow from the definition and the inputs alone.
    #[serde(skip)]
    pub is_of_wrapper: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stopping {
    pub signal: String,
    pub kill_after_ms: u64,
}

impl Default for Stopping {
    fn default() -> Self {
        Self {
            signal: "SIGTERM".into(),
            kill_after_ms: DEFAULT_KILL_AFTER_MS,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Service {
    pub id: String,
    pub start: Contract,
    pub stop: Stopping,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub name: String,
    pub entry_step: String,
    pub max_iterations: u32,
    pub services: Vec<Service>,
    pub steps: Vec<Step>,
    /// All of these run, in order, after any bad ending.
    pub rollback: Vec<Step>,
}

impl Step {
    pub fn new(id: &str, action: Action) -> Self {
        Self {
            id: id.into(),
            action,
            on: BTreeMap::new(),
            idempotent: true,
            validator: Validator::default(),
            update_source: UpdateSource::default(),
            outputs: BTreeMap::new(),
            is_of_wrapper: false,
        }
    }

    pub fn task(id: &str, run: Contract) -> Self {
        Self::new(id, Action::Task { run: run.into() })
    }
}

impl Plan {
    /// Steps that run in order until one fails.
    pub fn linear(name: &str, mut steps: Vec<Step>, rollback: Vec<Step>) -> Self {
        let mut next = DONE.to_owned();
        for step in steps.iter_mut().rev() {
            step.on = [(
                SUCCESS.into(),
                std::mem::replace(&mut next, step.id.clone()),
            )]
            .into();
        }
        Self {
            name: name.into(),
            entry_step: next,
            max_iterations: u32::MAX,
            services: Vec::new(),
            steps,
            rollback,
        }
    }

    /// Its contracts, as a dry run reports them.
    pub fn listing(&self) -> Vec<Value> {
        let row = |(id, run): (&str, &Contract)| json!({ "id": id, "command": run.command, "args": run.args, "cwd": run.cwd, "bounds": run.bounds() });
        self.contracts().into_iter().map(row).collect()
    }

    /// Each contract that it could run, with the id of its step or service.
    pub fn contracts(&self) -> Vec<(&str, &Contract)> {
        let mut found = Vec::new();
        for step in self.steps.iter().chain(&self.rollback) {
            match &step.action {
                Action::Task { run } | Action::Precheck { run } => {
                    found.push((step.id.as_str(), &**run))
                }
                Action::RecipeRef { plan, .. } => found.extend(plan.contracts()),
                _ => {}
            }
        }
        found.extend(
            self.services
                .iter()
                .map(|service| (service.id.as_str(), &service.start)),
        );
        found
    }
}
