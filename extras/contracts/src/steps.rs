//! What recipes and templates share: steps in order, with inputs put in.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_host::{Machine, bytes_of};
use warden_policy::{Facts, git};
use warden_protocol::text;

use crate::contract::Contract;
use crate::inputs::{self, ApprovalMode, Inputs, Resolved};
use crate::json::{self, strings};
use crate::placeholders::{self, Group};
use crate::plan::{Step, Validator};
use crate::wrappers::{self, Call};
use crate::{Edition, Site, checks};

const MAX_STEPS: usize = 200;
/// The lists of a contract that a caller's flags add to.
const LISTS: [&str; 6] = [
    "writablePaths",
    "readablePaths",
    "allowedHosts",
    "allowedSockets",
    "allowedBinaries",
    "args",
];

#[derive(Clone, Deserialize)]
pub struct WrittenStep {
    pub id: String,
    #[serde(default)]
    pub description: String,
    pub run: Map<String, Value>,
    pub idempotent: Option<bool>,
    #[serde(default)]
    pub validator: Validator,
    pub skip_if: Option<Value>,
    pub composed_recipe: Option<Value>,
}

/// Refuses a placeholder that would reach the program as it is written.
pub fn check_placeholders(step: &WrittenStep) -> Result<()> {
    let run = Value::from(step.run.clone());
    let unknown = placeholders::in_value(&run).find(|found| found.group == Group::Unknown);
    if let Some(found) = unknown {
        bail!(
            "steps.{}: nothing fills in {{{{{}}}}}; to pass it as it stands, make it the default of an input",
            text::visible(&step.id),
            found.written
        );
    }
    Ok(())
}

/// Every mistake in these inputs and steps.
pub fn mistakes(inputs: &Inputs, list: &str, steps: &[WrittenStep]) -> Vec<String> {
    let check = |step: &WrittenStep| {
        let run = Value::from(step.run.clone());
        ensure!(
            run["command"]
                .as_str()
                .is_some_and(|command| !command.trim().is_empty()),
            "run.command: it is missing"
        );
        ensure!(
            run["mode"].is_null() || run["mode"] == "structured",
            "run.mode: only `structured` is allowed"
        );
        json::typed::<Option<Vec<String>>>(&run["args"]).context("run.args")?;
        if let Some(name) = strings(&run)
            .into_iter()
            .flat_map(inputs::names_in)
            .find(|name| !inputs.contains_key(*name))
        {
            bail!("it uses the undeclared input `{name}`");
        }
        Call::of(&run, &Resolved::default())?;
        if let Some(condition) = &step.skip_if {
            Resolved::default().holds(condition, inputs)?;
        }
        checks::check_validator(&step.validator)
    };
    let bounded = || {
        ensure!(
            steps.len() <= MAX_STEPS,
            "{list}: there may be at most {MAX_STEPS}"
        );
        checks::check_ids(list, steps.iter().map(|step| &step.id))
    };
    let results = steps
        .iter()
        .take(MAX_STEPS)
        .map(|step| check(step).with_context(|| format!("{list}.{}", step.id)));
    results
        .chain([bounded()])
        .filter_map(Result::err)
        .map(|error| format!("{error:#}"))
        .collect()
}

pub fn input_mistakes(inputs: &Inputs) -> impl Iterator<Item = String> {
    inputs
        .iter()
        .filter_map(|(name, input)| Some(format!("inputs.{name}: {:#}", input.validate().err()?)))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// Each input stands for its name, so what depends on a value is left as it is written.
    Outline,
}

pub struct Planner<'a> {
    pub purpose: Purpose,
    pub inputs: &'a Inputs,
    pub resolved: Resolved,
    /// The variables that each step gets.
    pub environment: Value,
    /// What the caller's flags say of each contract.
    pub flags: &'a Value,
    pub site: &'a Site,
}

impl Planner<'_> {
    /// The content of each file that an input binds, by its path.
    fn content_hashes(&self) -> Result<BTreeMap<String, String>> {
        let mut hashes = BTreeMap::new();
        for (name, input) in self.inputs.iter().filter(|(_, input)| input.content_hash) {
            let base = input
                .base_dir_input
                .as_ref()
                .and_then(|base| self.resolved.values.get(base)?.as_str())
                .unwrap_or(".");
            for file in self.resolved.values.get(name).into_iter().flat_map(strings) {
                let file = self.site.portable(file, &self.site.folder.join(base))?;
                hashes.insert(
                    file.clone(),
                    Site::digest(&self.site.absolute(&file))
                        .with_context(|| format!("input `{name}`"))?,
                );
            }
        }
        Ok(hashes)
    }

    /// The folder of a repository's remote, if that is on this machine.
    fn local_remote(&self, folder: &str, name: &str) -> Option<String> {
        let folder = self.site.folder.join(folder).canonicalize().ok()?;
        let top = folder.ancestors().find(|top| top.join(".git").exists())?;
        let config = Machine::default().read(&bytes_of(top.join(".git/config")))?;
        let url = git::parse(&config)?
            .into_iter()
            .rfind(|setting| setting.key == format!("remote.{name}.url"))?
            .value
            .to_string();
        let path = url.trim_start_matches("file://");
        if path.contains(':') {
            return None;
        }
        self.site
            .portable(path, top)
            .ok()
            .map(|path| self.site.absolute(&path).to_string_lossy().into())
    }

    fn contract(&self, run: &Value, more: &[String]) -> Result<Contract> {
        let folder = run["cwd"].as_str().unwrap_or(".").to_owned();
        let remote = run["pushesTo"]
            .as_str()
            .and_then(|name| self.local_remote(&folder, name));
        let mut flags = json::without(self.flags, &LISTS);
        for key in LISTS {
            let added = self.flags[key].as_array().into_iter().flatten().cloned();
            let own = match key {
                "args" => more.iter().map(|word| word.as_str().into()).collect(),
                "writablePaths" => Vec::from_iter(remote.iter().map(|path| path.as_str().into())),
                _ => Vec::new(),
            };
            let added: Vec<Value> = added.chain(own).collect();
            let usual = match key {
                "writablePaths" => {
                    json!([self.site.usual_writable(&self.site.folder.join(&folder))])
                }
                "readablePaths" if !added.is_empty() => json!([self.site.root.to_string_lossy()]),
                _ => json!([]),
            };
            flags[key] = run
                .get(key)
                .filter(|own| self.site.edition == Edition::First || **own != json!([]))
                .unwrap_or(&usual)
                .as_array()
                .into_iter()
                .flatten()
                .cloned()
                .chain(added)
                .collect();
        }
        let names = strings(&self.environment["allow"])
            .into_iter()
            .chain(strings(&run["envPolicy"]["allow"]))
            .chain(strings(&self.flags["envPolicy"]["allow"]));
        let mut environment = json!({ "envPolicy": { "allow": Vec::from_iter(names), "inherit": self.environment["inherit"] == true } });
        // A template's `env` holds values. Where it has the form of a policy instead, `requires_env` says it all.
        let values = run["env"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| value.is_string());
        environment["envPolicy"]["inject"] = Value::Object(
            values
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        );
        let mut contract =
            Contract::new(&[run, &flags, &environment], &self.site.folder, self.site)?;
        contract.pinned_files.extend(self.content_hashes()?);
        Ok(contract)
    }

    /// One step, or several for the call of a wrapper. The last has the id and the validator, and carries `carried`.
    fn step(&self, written: &WrittenStep, carried: &[String]) -> Result<Vec<Step>> {
        let mut run = Value::from(written.run.clone());
        wrappers::name_missing_script(&mut run, &self.resolved, &self.site.folder);
        let call = Call::of(&run, &self.resolved)?;
        let mut commands = match &call {
            Some(call) if self.purpose == Purpose::Run => call.commands(&self.site.folder)?,
            _ => vec![(String::new(), self.resolved.fill_all(&run))],
        };
        let (_, last) = commands.pop().context("it has no command")?;
        let mut steps = Vec::new();
        for (name, run) in commands {
            let id = format!("{}.{name}", written.id);
            steps.push(Step::task(&id, self.contract(&run, &[])?));
        }
        steps.push(Step {
            validator: written.validator.clone(),
            idempotent: written.idempotent.unwrap_or(true),
            ..Step::task(&written.id, self.contract(&last, carried)?)
        });
        for step in &mut steps {
            step.is_of_wrapper = call.is_some();
        }
        Ok(steps)
    }

    /// The steps that are not skipped. `compose` gives the words of a recipe that a step carries.
    pub fn steps(
        &self,
        written: &[WrittenStep],
        compose: &dyn Fn(&Value, &Resolved) -> Result<Vec<String>>,
    ) -> Result<Vec<Step>> {
        let mut steps: Vec<Step> = Vec::new();
        for step in written {
            if let Some(condition) = step.skip_if.as_ref().or(step.run.get("skip_if"))
                && self.resolved.holds(condition, self.inputs)?
            {
                continue;
            }
            if self.site.edition == Edition::Current {
                check_placeholders(step)?;
            }
            let carried = match &step.composed_recipe {
                Some(recipe) => compose(&self.resolved.fill_all(recipe), &self.resolved)?,
                None => Vec::new(),
            };
            let planned = self.step(step, &carried);
            steps.extend(planned.with_context(|| format!("steps.{}", step.id))?);
        }
        checks::check_ids("steps", steps.iter().map(|step| &step.id))?;
        Ok(steps)
    }

    /// What a manifest records of the inputs. Only one that asks for it may vary within its bounds.
    pub fn record(&self) -> Result<Value> {
        let varies = |name: &String| {
            let input = self.inputs.get(name).filter(|input| !input.content_hash);
            matches!(
                input.and_then(|input| input.approval_mode),
                Some(ApprovalMode::Range)
            )
        };
        let (free, fixed): (Map<_, _>, Map<_, _>) = self
            .resolved
            .values
            .clone()
            .into_iter()
            .partition(|(name, _)| varies(name));
        Ok(json!({
            "resolvedInputs": fixed, "inputApprovalEnvelopes": Vec::from_iter(free.keys()), "inputContentHashes": self.content_hashes()?,
            "envIntersection": self.environment["allow"], "cwd": self.site.portable(".", &self.site.folder)?, "flags": self.flags,
        }))
    }

    pub fn is_single_use(&self) -> bool {
        let is_reviewed = |name: &String| {
            self.inputs
                .get(name)
                .is_some_and(|input| input.approval_mode == Some(ApprovalMode::ReviewEachTime))
        };
        self.resolved.values.keys().any(is_reviewed)
    }
}

/// What each step may touch, for the manifest. Its arguments follow from the inputs, unless it stands for a wrapper.
pub fn bounds(steps: &[&Step]) -> Value {
    let bounds = |step: &&Step| {
        let left_out: &[&str] = if step.is_of_wrapper {
            &["pinnedFiles"]
        } else {
            &["args", "pinnedFiles"]
        };
        json::without(
            &serde_json::to_value(step).unwrap_or_default()["run"],
            left_out,
        )
    };
    Value::Object(
        steps
            .iter()
            .map(|step| (step.id.clone(), bounds(step)))
            .collect(),
    )
}
