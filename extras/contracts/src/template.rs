//! Templates: a command or a few steps with typed inputs, kept in the project.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use warden_protocol::mask::is_secret_variable;
use warden_protocol::text;

use crate::contract::NOTHING;
use crate::inputs::{self, Inputs};
use crate::plan::Plan;
use crate::recipe::{self, Request, is_kebab};
use crate::risk::{Assessment, Level, Trust};
use crate::steps::{self, Planner, Purpose, WrittenStep};
use crate::{Edition, Kind, Site, Subject, filing, json};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    Template,
    WorkflowTemplate,
}

#[derive(Default, Deserialize)]
struct Rollback {
    steps: Vec<WrittenStep>,
}

#[derive(Deserialize)]
struct Fields {
    version: u32,
    kind: Form,
    name: String,
    description: String,
    trust_class: Trust,
    risk: Level,
    #[serde(default)]
    risk_reasons: Vec<String>,
    inputs: Inputs,
    #[serde(default)]
    steps: Vec<WrittenStep>,
    #[serde(default)]
    rollback: Rollback,
    #[serde(default)]
    requires_env: Vec<String>,
}

pub struct Template {
    pub document: Value,
    fields: Fields,
    /// The folder that its file is in.
    folder: PathBuf,
}

const GUARDRAIL_TEMPLATES: &str = ".guardrail/templates";

/// Where templates are looked for, in order.
fn folders(first: &Path, site: &Site) -> [PathBuf; 2] {
    [first.into(), site.root.join(GUARDRAIL_TEMPLATES)]
}

/// A template of one command has that step's fields among its own.
fn only_step(document: &Value) -> Value {
    let kept = [
        "description",
        "run",
        "idempotent",
        "validator",
        "composed_recipe",
    ];
    let fields = kept
        .into_iter()
        .filter_map(|key| Some((key, document.get(key)?.clone())));
    Value::from_iter(fields.chain([("id", "main".into())]))
}

/// A caller's flags, with their paths made absolute from `folder`.
fn anchored(flags: &Value, folder: &Path) -> Value {
    let anchor = |path: &str| {
        if path == NOTHING || path.starts_with('~') {
            return path.to_owned();
        }
        folder.join(path).to_string_lossy().into_owned()
    };
    let mut anchored = flags.clone();
    for key in ["readablePaths", "writablePaths"] {
        if flags[key].is_array() {
            anchored[key] = json::strings(&flags[key]).into_iter().map(anchor).collect();
        }
    }
    if let Some(pins) = flags["pinnedFiles"].as_object() {
        let pins = pins.iter().map(|(file, hash)| (anchor(file), hash.clone()));
        anchored["pinnedFiles"] = pins.collect();
    }
    anchored
}

impl Template {
    fn parse(document: Value, folder: PathBuf) -> Result<Self> {
        let mut fields: Fields = json::typed(&document)?;
        ensure!(fields.version == 1, "version: this warden reads version 1");
        ensure!(
            is_kebab(&fields.name),
            "name: it must be lower-case letters, digits and hyphens"
        );
        ensure!(
            !fields.description.trim().is_empty(),
            "description: it is empty"
        );
        if fields.kind == Form::Template {
            fields.steps = vec![json::typed(&only_step(&document))?];
        }
        ensure!(!fields.steps.is_empty(), "steps: there is none");
        let Fields {
            inputs,
            steps: written,
            rollback,
            ..
        } = &fields;
        let is_lasting = written.iter().any(|step| step.idempotent == Some(false))
            && fields.kind == Form::WorkflowTemplate;
        ensure!(
            !is_lasting || !rollback.steps.is_empty(),
            "rollback.steps: a step that is not idempotent needs them"
        );
        let mut mistakes: Vec<_> = steps::input_mistakes(inputs)
            .chain(steps::mistakes(inputs, "steps", written))
            .collect();
        mistakes.extend(steps::mistakes(inputs, "rollback.steps", &rollback.steps));
        ensure!(mistakes.is_empty(), mistakes.join("; "));
        Ok(Self {
            document,
            fields,
            folder,
        })
    }

    pub fn read(file: &Path) -> Result<Self> {
        let document = json::read(file)?;
        let folder = std::path::absolute(file)?
            .with_file_name("")
            .canonicalize()?;
        Self::parse(document, folder).with_context(|| text::path(file))
    }

    /// By its path, or by its name in `folder`.
    pub fn find(name: &Path, folder: &Path, site: &Site) -> Result<Self> {
        let named = folders(folder, site)
            .into_iter()
            .chain([site.root.join("templates")])
            .map(|folder| folder.join(name).with_extension("json"));
        let file = [site.folder.join(name)]
            .into_iter()
            .chain(named)
            .find(|file| file.is_file());
        Self::read(&file.with_context(|| {
            format!(
                "{} is no file, and no template in {}",
                text::path(name),
                text::path(folder)
            )
        })?)
    }

    /// The files in `folder`, and in Guardrail's.
    pub fn files(folder: &Path, site: &Site) -> Vec<PathBuf> {
        let is_template = |name: &str| name.ends_with(".json") && !name.ends_with(".approved.json");
        let entries = folders(folder, site)
            .into_iter()
            .flat_map(|folder| folder.read_dir())
            .flatten()
            .flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.retain(|file| is_template(&file.to_string_lossy()));
        files.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
        files.dedup_by(|one, other| one.file_name() == other.file_name());
        files
    }

    pub fn name(&self) -> &str {
        &self.fields.name
    }

    pub fn hash(&self) -> String {
        json::hash(&json::without(&self.document, &["_source"]))
    }

    /// One that was edited after it was imported is no longer what its source vouched for.
    fn trust(&self) -> Trust {
        let imported = self.document["_source"]["content_hash"].as_str();
        if imported.is_some_and(|hash| hash != self.hash()) {
            Trust::Unknown
        } else {
            self.fields.trust_class
        }
    }

    pub fn summary(&self) -> Value {
        let Fields {
            name,
            description,
            risk,
            requires_env,
            ..
        } = &self.fields;
        json!({
            "name": name, "kind": self.document["kind"], "description": description, "trust_class": self.trust(), "risk": risk,
            "requires_env": requires_env, "templateDefHash": self.hash(), "inputs": self.document["inputs"],
        })
    }

    /// Whether it names a path that begins with `..`, and so counts on the folder that it is in.
    fn climbs(&self) -> bool {
        let steps = self.fields.steps.iter().chain(&self.fields.rollback.steps);
        steps
            .flat_map(|step| step.run.values())
            .flat_map(json::strings)
            .any(|word| {
                word.split('=')
                    .any(|path| Path::new(path).starts_with(".."))
            })
    }

    /// A template that lies among the project's files runs in its own folder, as under Guardrail. The folders that only
    /// store templates are no place to work in, so one from there, or from outside, runs where it is called.
    fn runs_in_own_folder(&self, site: &Site) -> bool {
        if site.edition == Edition::First || !self.folder.starts_with(&site.root) {
            return false;
        }
        if self.folder.ends_with(GUARDRAIL_TEMPLATES) {
            return self.climbs();
        }
        !self.folder.starts_with(site.own(""))
    }

    /// `site`, seen from the folder that it runs in.
    fn site(&self, site: &Site) -> Site {
        let mut site = site.clone();
        if self.runs_in_own_folder(&site) {
            site.folder.clone_from(&self.folder);
        }
        site
    }

    fn plan(&self, planner: &Planner<'_>) -> Result<Plan> {
        let steps = |written| {
            planner.steps(written, &|_, _| {
                bail!("composed_recipe: only a recipe can have one")
            })
        };
        Ok(Plan::linear(
            self.name(),
            steps(&self.fields.steps)?,
            steps(&self.fields.rollback.steps)?,
        ))
    }

    /// Its plan with each input left as its name, for showing and linting.
    pub fn outline(&self, site: &Site) -> Result<Plan> {
        let values = self
            .fields
            .inputs
            .keys()
            .map(|name| (name.clone(), format!("{{{{inputs.{name}}}}}").into()))
            .collect();
        let resolved = inputs::Resolved {
            values,
            flagged: Vec::new(),
        };
        let environment = json!({ "allow": ["PATH"] });
        let unbound = self
            .fields
            .inputs
            .keys()
            .map(|name| (name.clone(), inputs::Input::default()))
            .collect();
        self.plan(&Planner {
            purpose: Purpose::Outline,
            inputs: &unbound,
            resolved,
            environment,
            flags: &Value::Null,
            site: &self.site(site),
        })
    }

    /// What is valid, and unwise.
    pub fn warnings(&self, site: &Site) -> Result<Vec<String>> {
        let computed = Assessment::of(&self.outline(site)?, Trust::ReviewedInternal, site)?;
        let secrets = self
            .fields
            .requires_env
            .iter()
            .filter(|name| is_secret_variable(name, "x"));
        let mut warnings: Vec<_> = secrets
            .map(|name| format!("requires_env: {name} looks like a secret"))
            .collect();
        if computed.risk_level > self.fields.risk {
            warnings.push(format!(
                "risk: it is understated, and comes to {}: {}",
                text::name_of(&computed.risk_level),
                computed.reasons.join("; ")
            ));
        }
        Ok(warnings)
    }

    /// The recipe that does the same, and its risk.
    pub fn recipe(&self, site: &Site) -> Result<(Value, Level)> {
        let Fields {
            kind,
            name,
            description,
            risk,
            rollback,
            requires_env,
            ..
        } = &self.fields;
        ensure!(
            rollback.steps.is_empty(),
            "rollback.steps: a recipe cannot have them"
        );
        ensure!(
            !(self.runs_in_own_folder(site) && self.climbs()),
            "it names a path from its own folder, and a recipe runs where it is called"
        );
        let risk = Assessment::of(&self.outline(site)?, self.trust(), site)?
            .risk_level
            .max(*risk);
        let steps = match kind {
            Form::Template => json!([only_step(&self.document)]),
            Form::WorkflowTemplate => self.document["steps"].clone(),
        };
        let mut document = recipe::skeleton(name, "custom", risk, Value::Null);
        json::merge(
            &mut document,
            &json!({ "description": description, "inputs": self.document["inputs"], "steps": steps, "requires_env": requires_env }),
        );
        Ok((document, risk))
    }

    pub fn subject(&self, request: &Request, site: &Site) -> Result<Subject> {
        let Fields {
            name,
            inputs,
            requires_env,
            ..
        } = &self.fields;
        let mut allowed = Vec::from_iter(
            requires_env
                .iter()
                .filter(|name| request.env_allow.contains(name))
                .map(String::as_str),
        );
        allowed.sort();
        let names = [&allowed[..], &["PATH"]].concat();
        let environment = json!({ "allow": names });
        let own_site = self.site(site);
        let flags = if own_site.folder == site.folder {
            request.flags.clone()
        } else {
            anchored(&request.flags, &site.folder)
        };
        let planner = Planner {
            purpose: Purpose::Run,
            inputs,
            resolved: inputs::resolve(inputs, &request.inputs)?,
            environment,
            flags: &flags,
            site: &own_site,
        };
        let plan = self.plan(&planner)?;
        let mut fields = planner.record()?;
        // As they were given, so that the manifest fits another checkout.
        fields["flags"] = request.flags.clone();
        let mut risk = Assessment::of(&plan, request.trust.unwrap_or(self.trust()), site)?;
        risk.raise(
            self.fields.risk,
            &format!(
                "the template declares {} risk",
                text::name_of(&self.fields.risk)
            ),
        );
        for reason in &self.fields.risk_reasons {
            risk.raise(Level::Green, reason);
        }
        for reason in &planner.resolved.flagged {
            risk.raise(Level::Yellow, reason);
        }
        let parts =
            [&self.document, &fields["resolvedInputs"], &json!(allowed)].map(json::canonical);
        let hash = warden_journal::signing::hash(parts.join("+"));
        let bounds = steps::bounds(&Vec::from_iter(plan.steps.iter().chain(&plan.rollback)));
        let about =
            json!({ "template": name, "templateHash": hash, "templateDefHash": self.hash() });
        json::merge(&mut fields, &about);
        json::merge(
            &mut fields,
            &json!({ "templateKind": self.document["kind"], "bounds": bounds }),
        );
        Ok(Subject {
            kind: Kind::Template,
            hash,
            fields,
            risk,
            about,
            is_single_use: planner.is_single_use(),
            default_manifest: filing::of_template(name, site),
            plan,
        })
    }
}
