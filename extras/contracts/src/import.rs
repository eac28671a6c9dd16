//! Command manifests of Guardrail's: reading one, and running on the approval that was made of it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::contract::Contract;
use crate::manifest::Manifest;
use crate::plan::{UpdateSource, Validator};
use crate::risk::Trust;
use crate::{Site, Subject, json};

/// The field that marks an imported approval.
const MARK: &str = "importedFrom";
const GUARDRAIL: &str = "guardrail";
/// The fields of a contract that say which command it is. The others are its bounds.
const IDENTITY: [&str; 5] = ["command", "args", "cwd", "mode", "shell"];

/// A command as its caller gives it.
pub struct Asked {
    pub contract: Contract,
    /// The fields of the contract that the caller has set.
    pub given: Vec<String>,
    pub validator: Option<Validator>,
    pub update_source: Option<UpdateSource>,
    pub trust: Option<Trust>,
}

/// Guardrail keeps `.guardrail` in what it takes for the project, which may be a part of ours.
fn project_of(file: &Path, site: &Site) -> PathBuf {
    let file = site.folder.join(file);
    let file = file.canonicalize().unwrap_or(file);
    file.ancestors()
        .find(|folder| folder.ends_with(".guardrail"))
        .and_then(Path::parent)
        .filter(|project| project.starts_with(&site.root))
        .unwrap_or(&site.root)
        .into()
}

/// The contract as warden reads it. Its paths move from the manifest's project to `project`.
fn contract(document: &Value, project: &Path, site: &Site) -> Result<Contract> {
    let written = &document["contract"];
    let root = document["projectRoot"]
        .as_str()
        .context("projectRoot: it is missing")?;
    if document["contractHash"]
        .as_str()
        .is_some_and(|hash| hash != json::hash(written))
        && !written["updatePolicy"].is_null()
    {
        bail!("contractHash: it is not the hash of the contract, so the file was edited");
    }
    // A manifest that was written in this very checkout needs no moving.
    let project = if Path::new(root).starts_with(&site.root) {
        Path::new(root)
    } else {
        project
    };
    let moved = |path: &Value| match path.as_str().map(|path| Path::new(path).strip_prefix(root)) {
        Some(Ok(way)) => json!(project.join(way).to_string_lossy()),
        _ => path.clone(),
    };
    // Guardrail writes these two into every contract, and enforces neither as written.
    let mut fields = json::without(written, &["retryPolicy", "childProcessPolicy"]);
    fields["cwd"] = match &written["cwd"] {
        Value::Null => ".".into(),
        folder => moved(folder),
    };
    for key in ["writablePaths", "readablePaths"] {
        let is_default = written[key] == json!([written["cwd"]]);
        fields[key] = match written[key].as_array() {
            Some(paths) if !is_default => paths.iter().map(moved).collect(),
            _ => json!([]),
        };
    }
    Contract::new(&[&fields], project, site).context("contract")
}

impl Asked {
    /// Takes what the caller has left unsaid from a manifest, ours or Guardrail's.
    fn completed_by(mut self, manifest: &Value, site: &Site) -> Result<Subject> {
        let recorded = &manifest["workflow"];
        if self.validator.is_none() {
            self.validator = json::typed(&recorded["validator"]).context("workflow.validator")?;
        }
        if self.update_source.is_none() {
            self.update_source =
                json::typed(&recorded["updateSource"]).context("workflow.updateSource")?;
        }
        if self.trust.is_none() {
            self.trust = json::typed(&manifest["riskAssessment"]["trustClass"])
                .context("riskAssessment.trustClass")?;
        }
        let mut subject = self.alone(site)?;
        subject.fields[MARK] = GUARDRAIL.into();
        Ok(subject)
    }

    fn alone(self, site: &Site) -> Result<Subject> {
        Subject::command(
            self.contract,
            self.validator.unwrap_or_default(),
            self.update_source.unwrap_or_default(),
            self.trust.unwrap_or_default(),
            site,
        )
    }

    /// The owner gave no flags for an imported approval, so the same command needs none to run on it.
    pub fn subject(mut self, approval: Option<&Manifest>, site: &Site) -> Result<Subject> {
        let Some(Manifest { document, .. }) = approval else {
            return self.alone(site);
        };
        let asked = serde_json::to_value(&self.contract)?;
        let mut fields = document["contract"].clone();
        let is_same_command = IDENTITY.iter().all(|key| asked[key] == fields[key]);
        if document[MARK] != GUARDRAIL || !is_same_command {
            return self.alone(site);
        }
        for key in &self.given {
            fields[key] = asked[key].clone();
        }
        self.contract = json::typed(&fields)?;
        self.contract.find_project_program(site)?;
        self.completed_by(document, site)
    }
}

/// The command in the manifest `file`.
pub fn subject(file: &Path, document: &Value, site: &Site) -> Result<Subject> {
    ensure!(
        document["tool"] == GUARDRAIL,
        "tool: it is no manifest of Guardrail's"
    );
    ensure!(
        document["contract"].is_object(),
        "it is not of a command; run its workflow, recipe or template, and approve that"
    );
    let asked = Asked {
        contract: contract(document, &project_of(file, site), site)?,
        given: Vec::new(),
        validator: None,
        update_source: None,
        trust: None,
    };
    asked.completed_by(document, site)
}
