//! Something to approve and run.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use warden_protocol::mask::masked;
use warden_protocol::{Question, text};

use crate::contract::Contract;
use crate::plan::{Plan, Step, UpdateSource, Validator};
use crate::risk::{Assessment, Trust};
use crate::{Site, filing, json};

const SHOWN_HASH_LENGTH: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Command,
    Workflow,
    Recipe,
    Template,
}

#[derive(Clone)]
pub struct Subject {
    pub kind: Kind,
    /// Its own hash, which its manifest and its result call `contractHash`, `recipeHash` and so on.
    pub hash: String,
    /// What its manifest records, beside the risk. Any change to it is drift.
    pub fields: Value,
    pub risk: Assessment,
    pub plan: Plan,
    /// More fields for its result.
    pub about: Value,
    /// It has an input whose approval is never reused.
    pub is_single_use: bool,
    /// Where its approval is kept, unless the caller names a file.
    pub default_manifest: PathBuf,
}

impl Subject {
    pub fn command(
        contract: Contract,
        validator: Validator,
        update_source: UpdateSource,
        trust: Trust,
        site: &Site,
    ) -> Result<Self> {
        let written = serde_json::to_value(&contract)?;
        let hash = json::hash(&written);
        let name = contract.text();
        let workflow = json!({ "validator": validator, "updateSource": update_source });
        let plan = Plan::linear(
            &name,
            vec![Step {
                validator,
                update_source,
                ..Step::task("command", contract)
            }],
            Vec::new(),
        );
        Ok(Self {
            kind: Kind::Command,
            fields: json!({ "contract": written, "workflow": workflow, "contractHash": hash }),
            about: json!({ "contractHash": hash }),
            risk: Assessment::of(&plan, trust, site)?,
            hash,
            plan,
            is_single_use: false,
            default_manifest: filing::of_command(site),
        })
    }

    /// All that an approval is of.
    pub fn body(&self) -> Value {
        let mut body =
            json!({ "kind": self.kind, "projectRoot": ".", "riskAssessment": self.risk });
        json::merge(&mut body, &self.fields);
        body
    }

    /// Its card. `asker` and the project are part of what a yes is to.
    pub fn question(&self, asker: &str, grants: &str, site: &Site) -> Question {
        let contracts = self.plan.contracts();
        let commands = contracts
            .iter()
            .map(|(_, contract)| text::visible(contract.text()))
            .collect::<Vec<_>>()
            .join(" ;; ");
        let mut bounds: Vec<_> = contracts
            .iter()
            .map(|(_, contract)| contract.bounds())
            .collect();
        bounds.dedup();
        let folder = text::path(&site.root);
        let kind = text::name_of(&self.kind);
        let fit = |line: String| text::shortened(masked(&line), text::MAX_SHOWN);
        Question {
            key: json::hash(&json!([self.body(), self.plan, asker, folder])),
            kind: warden_protocol::Kind::Contract,
            what: fit(if self.kind == Kind::Command {
                commands
            } else {
                format!("{kind} {}: {commands}", text::visible(&self.plan.name))
            }),
            program: text::visible(asker),
            folder,
            rule: format!("{kind} {}", &self.hash[..SHOWN_HASH_LENGTH]),
            reason: fit(format!(
                "{} risk: {}",
                text::name_of(&self.risk.risk_level),
                text::visible(self.risk.reasons.join("; "))
            )),
            risk: self.risk.risk_level.grade(),
            parents: Vec::new(),
            environment: Vec::new(),
            grants: fit(format!("{grants} ({})", bounds.join(" | "))),
            always: None,
            wider: None,
            approvers: None,
            approver_lists: Vec::new(),
            project: None,
            follows: None,
            binding: None,
            briefing: Default::default(),
        }
    }
}
