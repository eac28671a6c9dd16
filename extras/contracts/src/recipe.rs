//! Recipes: shareable steps with typed inputs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_protocol::{Status, text};

use crate::contract::Contract;
use crate::inputs::{self, Inputs, Resolved};
use crate::plan::{Action, Plan, Step};
use crate::risk::{Assessment, Level, Trust};
use crate::steps::{self, Planner, Purpose, WrittenStep};
use crate::{Kind, Site, Stop, Subject, bundled, filing, guardrail_calls, json, manifest};

pub const PURPOSE: &str = "warden recipe\n";
/// The fields that Guardrail hashes, and those that also change what a recipe may do.
const HASHED: [&str; 11] = [
    "id",
    "name",
    "description",
    "version",
    "author",
    "inputs",
    "steps",
    "guardrails",
    "approval_required",
    "risk_level",
    "requires_env",
];
const ALSO_HASHED: [&str; 2] = ["requires_auth", "preserve_runtime_env"];
const MAX_NAME: usize = 100;
const USUAL_VARIABLES: [&str; 3] = ["HOME", "LANG", "PATH"];

#[derive(Clone, Deserialize)]
#[allow(dead_code, reason = "they are prose, and only their form is checked")]
struct Guardrails {
    #[serde(default)]
    constraints: Vec<String>,
    #[serde(default)]
    invariants: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct Fields {
    pub id: String,
    pub name: String,
    pub description: String,
    pub version: String,
    author: Value,
    pub risk_level: Level,
    #[serde(rename = "approval_required")]
    _approval_required: bool,
    #[serde(rename = "guardrails")]
    _guardrails: Guardrails,
    inputs: Inputs,
    steps: Vec<WrittenStep>,
    pub category: Option<String>,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub(crate) requires_env: Vec<String>,
    #[serde(default)]
    requires_auth: Vec<Value>,
    #[serde(default)]
    preserve_runtime_env: bool,
}

#[derive(Clone)]
pub struct Recipe {
    pub document: Value,
    pub fields: Fields,
    /// Where it was found.
    pub source: String,
    /// It is bundled, or signed with a trusted key.
    pub is_verified: bool,
    /// The version that it was asked for by.
    pub requested: Option<String>,
}

/// Where a recipe looks for one that it carries.
pub trait FindRecipe {
    /// `ID`, which means its newest version, or `ID@VERSION`.
    fn find(&self, name: &str) -> Result<Recipe>;
}

/// What a caller wants of a recipe or a template.
#[derive(Clone, Default)]
pub struct Request {
    pub inputs: Map<String, Value>,
    pub env_allow: Vec<String>,
    pub allow_unverified: bool,
    pub trust: Option<Trust>,
    /// Fields for each of its contracts.
    pub flags: Value,
}

pub fn is_kebab(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with('-')
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The recipe that a `composed_recipe` names.
fn carried_name(written: &Value) -> Option<&str> {
    written
        .as_str()
        .or(written["recipe"].as_str())
        .or(written["id"].as_str())
}

/// The program that checks an item of `requires_auth`, and what it reads.
fn sign_in(required: &Value) -> Result<(&'static str, &'static str)> {
    match required["type"].as_str() {
        Some("gh_auth") => Ok(("gh", "~/.config/gh/hosts.yml")),
        Some("claude_login" | "claude_exec_probe") => Ok(("claude", ".")),
        _ => bail!(
            "requires_auth: warden can check only gh_auth, claude_login and claude_exec_probe"
        ),
    }
}

fn hash_of(document: &Value, keys: &[&str]) -> String {
    json::hash(&Value::Object(
        keys.iter()
            .filter_map(|key| Some(((*key).into(), document.get(key)?.clone())))
            .collect(),
    ))
}

/// The hash in a pack, which is Guardrail's.
pub fn content_hash(document: &Value) -> String {
    hash_of(document, &HASHED)
}

/// Every mistake in a recipe.
pub fn mistakes(document: &Value) -> Vec<String> {
    let fields: Fields = match json::typed(document) {
        Ok(fields) => fields,
        Err(error) => return vec![error.to_string()],
    };
    let rules = [
        (
            is_kebab(&fields.id),
            "id: it must be lower-case letters, digits and hyphens",
        ),
        (
            semver::Version::parse(&fields.version).is_ok(),
            "version: it must be like 1.2.3",
        ),
        (
            !fields.name.trim().is_empty() && !fields.description.trim().is_empty(),
            "name, description: neither may be empty",
        ),
        (
            fields.author.is_string() || fields.author["name"].is_string(),
            "author: it must be a name, or have one",
        ),
        (
            fields.category.as_deref().is_none_or(is_kebab),
            "category: it must be lower-case letters, digits and hyphens",
        ),
        (!fields.steps.is_empty(), "steps: there is none"),
    ];
    let broken = rules
        .into_iter()
        .filter(|(holds, _)| !holds)
        .map(|(_, mistake)| mistake.to_owned());
    let signature = manifest::signer(PURPOSE, document)
        .err()
        .map(|error| error.to_string());
    let all = broken
        .chain(steps::input_mistakes(&fields.inputs))
        .chain(steps::mistakes(&fields.inputs, "steps", &fields.steps));
    all.chain(signature).map(text::visible).collect()
}

/// Its mistakes, or else what would stop every run of it.
pub fn lint(document: &Value) -> Vec<String> {
    let mistakes = mistakes(document);
    let fields = match json::typed::<Fields>(document) {
        Ok(fields) if mistakes.is_empty() => fields,
        _ => return mistakes,
    };
    let sign_ins = fields
        .requires_auth
        .iter()
        .map(|required| sign_in(required).map(drop));
    sign_ins
        .chain(fields.steps.iter().map(steps::check_placeholders))
        .filter_map(Result::err)
        .map(|error| error.to_string())
        .collect()
}

/// The recipe in a document, which may be a pack.
pub fn unpacked(document: Value) -> Result<Value> {
    let (Some(recipe), Some(hash)) = (document.get("recipe"), document.get("content_hash")) else {
        return Ok(document);
    };
    ensure!(
        *hash == content_hash(recipe),
        "content_hash: the recipe was edited after it was packed"
    );
    Ok(recipe.clone())
}

impl Recipe {
    pub fn new(document: Value, source: &str, keys: &manifest::Keyring) -> Result<Self> {
        let parse = || {
            let document = unpacked(document)?;
            let mistakes = mistakes(&document);
            ensure!(mistakes.is_empty(), mistakes.join("; "));
            let is_verified =
                manifest::signer(PURPOSE, &document)?.is_some_and(|key| keys.has(&key));
            Ok(Self {
                fields: json::typed(&document)?,
                document,
                source: source.into(),
                is_verified,
                requested: None,
            })
        };
        parse().with_context(|| source.to_owned())
    }

    pub fn read(file: &Path, keys: &manifest::Keyring) -> Result<Self> {
        Self::new(json::read(file)?, &text::path(file), keys)
    }

    pub fn hash(&self) -> String {
        hash_of(&self.document, &[&HASHED[..], &ALSO_HASHED].concat())
    }

    pub fn is_bundled(&self) -> bool {
        self.source == bundled::SOURCE
    }

    /// A bundled recipe carries only bundled ones.
    fn find_carried(&self, name: &str, library: &impl FindRecipe) -> Result<Self> {
        if self.is_bundled() {
            return library.find(&format!("{}/{name}", bundled::SOURCE));
        }
        library.find(name)
    }

    /// The steps to take for this request.
    fn written_steps(&self, request: &Request, site: &Site) -> Result<Vec<WrittenStep>> {
        if self.is_bundled()
            && let Some(steps) =
                guardrail_calls::steps(&self.fields.id, &request.inputs, &site.folder)
        {
            return json::typed(&steps);
        }
        Ok(self.fields.steps.clone())
    }

    pub fn category(&self) -> &str {
        self.fields.category.as_deref().unwrap_or("custom")
    }

    pub fn channel(&self) -> &'static str {
        if self.is_verified {
            "verified"
        } else {
            "community"
        }
    }

    pub fn summary(&self) -> Value {
        let Fields {
            id,
            name,
            description,
            version,
            tags,
            risk_level,
            ..
        } = &self.fields;
        json!({
            "id": id, "name": name, "description": description, "version": version, "category": self.category(), "tags": tags,
            "risk_level": risk_level.grade(), "channel": self.channel(), "sourcePath": self.source, "recipeHash": self.hash(),
        })
    }

    fn planner<'a>(&'a self, request: &'a Request, site: &'a Site) -> Result<Planner<'a>> {
        let Fields {
            inputs,
            requires_env,
            preserve_runtime_env,
            ..
        } = &self.fields;
        let allowed = requires_env
            .iter()
            .filter(|name| request.env_allow.contains(name))
            .map(String::as_str);
        let environment = json!({ "inherit": preserve_runtime_env, "allow": Vec::from_iter(allowed.chain(USUAL_VARIABLES)) });
        let given = if self.is_bundled() {
            guardrail_calls::inputs(inputs, &request.inputs)
        } else {
            request.inputs.clone()
        };
        Ok(Planner {
            purpose: Purpose::Run,
            inputs,
            resolved: inputs::resolve(inputs, &given)?,
            environment,
            flags: &request.flags,
            site,
        })
    }

    /// The one command of a recipe that another carries, with the carrier's inputs where it has the same.
    fn carried(
        &self,
        written: &Value,
        outer: &Resolved,
        request: &Request,
        library: &impl FindRecipe,
        site: &Site,
    ) -> Result<Vec<String>> {
        let name = carried_name(written).context("composed_recipe: it names no recipe")?;
        let inner = self.find_carried(name, library)?;
        ensure!(
            inner.is_verified || request.allow_unverified,
            "composed_recipe: {name} is not verified"
        );
        // A list that is only handed on has been joined with commas, and the carrier's own is the one to take.
        let is_handed_on = |name: &str, value: &Value| {
            outer.values.contains_key(name)
                && outer.fill_all(&json!(format!("{{{{inputs.{name}}}}}"))) == *value
        };
        let set = written["inputs"].as_object().into_iter().flatten();
        let shared = outer
            .values
            .iter()
            .chain(set.filter(|(name, value)| !is_handed_on(name, value)));
        let is_given = |(name, value): &(&String, &Value)| {
            inner.fields.inputs.contains_key(*name) && *value != ""
        };
        let request = Request {
            inputs: shared
                .filter(is_given)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            ..Request::default()
        };
        let steps = inner
            .planner(&request, site)?
            .steps(&inner.fields.steps, &|_, _| {
                bail!("composed_recipe: it nests too deep")
            })?;
        match &steps[..] {
            [
                Step {
                    action: Action::Task { run },
                    ..
                },
            ] => Ok(run.words()),
            _ => bail!("composed_recipe: {name} must have exactly one step"),
        }
    }

    fn precheck(&self, index: usize, planner: &Planner<'_>) -> Result<Step> {
        let (program, file) = sign_in(&self.fields.requires_auth[index])?;
        let run = json!({ "command": program, "args": ["auth", "status"], "readablePaths": [".", file], "envPolicy": planner.environment,
            "allowedHosts": if program == "gh" { vec!["api.github.com:443"] } else { Vec::new() } });
        let run = Contract::new(&[&run], &planner.site.folder, planner.site)?.into();
        Ok(Step::new(
            &format!("{program}-sign-in"),
            Action::Precheck { run },
        ))
    }

    /// As [`Self::subject`], whether or not it may run. Gives what is flagged too.
    fn prepare(
        &self,
        request: &Request,
        library: &impl FindRecipe,
        site: &Site,
    ) -> Result<(Subject, Vec<String>)> {
        let Fields {
            id, name, version, ..
        } = &self.fields;
        let planner = self.planner(request, site)?;
        let written = &self.written_steps(request, site)?;
        let mut steps: Vec<_> = (0..self.fields.requires_auth.len())
            .map(|index| self.precheck(index, &planner))
            .collect::<Result<_>>()?;
        steps.extend(planner.steps(written, &|carried, outer| {
            self.carried(carried, outer, request, library, site)
        })?);
        let hash = self.hash();
        let mut fields = planner.record()?;
        let carried = written
            .iter()
            .filter_map(|step| step.composed_recipe.as_ref())
            .filter_map(carried_name);
        let carried: Vec<_> = carried
            .map(|name| Ok(self.find_carried(name, library)?.hash()))
            .collect::<Result<_>>()?;
        let recipe =
            json!({ "id": id, "name": name, "version": version, "channel": self.channel() });
        json::merge(
            &mut fields,
            &json!({ "recipe": recipe, "recipeHash": hash, "composedRecipes": carried, "bounds": steps::bounds(&Vec::from_iter(&steps)) }),
        );
        let plan = Plan::linear(id, steps, Vec::new());
        let usual = if self.is_verified {
            Trust::PinnedExternal
        } else {
            Trust::Unknown
        };
        let mut risk = Assessment::of(&plan, request.trust.unwrap_or(usual), site)?;
        risk.raise(
            self.fields.risk_level,
            &format!(
                "the recipe declares {} risk",
                self.fields.risk_level.grade().name()
            ),
        );
        if !self.is_verified {
            risk.raise(Level::Yellow, "the recipe is not verified");
        }
        if plan.steps.len() > 1 {
            risk.raise(Level::Yellow, "it has several steps");
        }
        for reason in &planner.resolved.flagged {
            risk.raise(Level::Yellow, reason);
        }
        let mode = if self.requested.is_some() {
            "pinned"
        } else {
            "latest"
        };
        let about = json!({
            "recipeId": id, "recipeVersion": version, "recipeHash": hash, "sourcePath": self.source, "resolutionMode": mode, "requestedVersion": self.requested,
        });
        let subject = Subject {
            kind: Kind::Recipe,
            hash,
            fields,
            risk,
            plan,
            about,
            is_single_use: planner.is_single_use(),
            default_manifest: filing::of_recipe(id, site),
        };
        Ok((subject, planner.resolved.flagged))
    }

    /// Says which of the variables that it requires the caller has not allowed.
    pub(crate) fn unmet_need(&self, request: &Request) -> Option<String> {
        let name = self
            .fields
            .requires_env
            .iter()
            .find(|name| !request.env_allow.contains(name))?;
        Some(format!(
            "the recipe {} needs a variable; pass --env-allow {name}",
            self.fields.id
        ))
    }

    pub fn subject(
        &self,
        request: &Request,
        library: &impl FindRecipe,
        site: &Site,
    ) -> Result<Subject, Stop> {
        let refused = |reason: String| Err(Stop::new(Status::PolicyViolation, reason));
        let id = &self.fields.id;
        let (subject, _) = self.prepare(request, library, site)?;
        if !self.is_verified && !request.allow_unverified {
            return refused(format!(
                "the recipe {id} has no signature of a trusted key; read it, and pass --allow-unverified"
            ));
        }
        if let Some(need) = self.unmet_need(request) {
            return refused(need);
        }
        match subject.risk.reckless.first() {
            Some((step, why)) => {
                refused(format!("no recipe may have a step such as {step}: {why}"))
            }
            None => Ok(subject),
        }
    }

    /// What would be approved, whether or not it may run, and a report on that.
    pub fn dry_run(
        &self,
        request: &Request,
        library: &impl FindRecipe,
        site: &Site,
    ) -> Result<(Subject, Value)> {
        let (subject, flagged) = self.prepare(request, library, site)?;
        let Subject {
            plan, risk, hash, ..
        } = &subject;
        let blocked: Vec<_> = risk
            .denied
            .iter()
            .chain(&risk.reckless)
            .map(|(step, why)| json!({ "stepId": step, "reason": why }))
            .collect();
        let mut steps = plan.listing();
        for step in &mut steps {
            let written = self
                .fields
                .steps
                .iter()
                .find(|written| step["id"] == written.id);
            step["description"] = json!(written.map(|written| &written.description));
        }
        let report = json!({
            "status": "dry_run", "recipe": self.summary(), "recipeHash": hash, "sourcePath": self.source, "flagged": flagged,
            "steps": steps, "safe": blocked.is_empty(), "blocked": blocked, "riskLevel": risk.risk_level, "riskReasons": risk.reasons,
        });
        Ok((subject, report))
    }

    /// This recipe with `carried` after the arguments of one of its steps, under one approval.
    pub fn carrying(&self, carried: &Self, step: Option<&str>) -> Result<Value> {
        ensure!(
            carried.fields.steps.len() == 1,
            "{} must have exactly one step",
            carried.fields.id
        );
        let index = self
            .fields
            .steps
            .iter()
            .rposition(|own| step.is_none_or(|id| own.id == id))
            .context("--transport-step: there is no such step")?;
        let mut document = json::without(&self.document, &["signature"]);
        for (name, input) in carried.document["inputs"].as_object().into_iter().flatten() {
            let is_same = |own: &Value| {
                json::without(own, &["description"]) == json::without(input, &["description"])
            };
            ensure!(
                document["inputs"].get(name).is_none_or(is_same),
                "both have an input `{name}`, and not the same"
            );
            document["inputs"][name] = input.clone();
        }
        document["steps"][index]["composed_recipe"] =
            json!({ "recipe": format!("{}@{}", carried.fields.id, carried.fields.version) });
        document["risk_level"] = json!(
            self.fields
                .risk_level
                .max(carried.fields.risk_level)
                .grade()
        );
        document["requires_env"] = [&self.fields.requires_env[..], &carried.fields.requires_env]
            .concat()
            .into();
        document["channel"] = "community".into();
        Ok(document)
    }
}

/// A new recipe with one step.
pub fn skeleton(id: &str, category: &str, risk: Level, run: Value) -> Value {
    json!({
        "id": id, "name": id, "description": format!("Runs {id}"), "version": "0.1.0", "author": "unknown", "category": category,
        "tags": [], "channel": "community", "risk_level": risk.grade(), "approval_required": true, "inputs": {},
        "steps": [{ "id": "main", "description": "The one step", "run": run }], "guardrails": { "constraints": [], "invariants": [] },
    })
}
