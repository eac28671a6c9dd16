//! Green, yellow or red, from what the commands mean. It rests on the built-in rules alone, so that it is the same on any machine.

use std::path::Path;

use anyhow::Result;
use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_host::{Machine, bytes_of};
use warden_policy::{Access, Category, Facts, FileKind, Policy, Verdict};
use warden_protocol::mask::is_secret_variable;
use warden_protocol::{Decision, Kind, Layer, Risk, Source};

use crate::contract::{Contract, Mode, NOTHING};
use crate::plan::Plan;
use crate::{Site, targets};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    #[serde(alias = "low")]
    Green,
    #[serde(alias = "medium")]
    Yellow,
    #[serde(alias = "high")]
    Red,
}

/// Where a definition is said to come from. It can raise the risk, and never lowers what the commands mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    ReviewedInternal,
    PinnedExternal,
    Generated,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    pub trust_class: Trust,
    pub risk_level: Level,
    pub reasons: Vec<String>,
    pub requires_strong_confirmation: bool,
    /// The steps that no approval lets run, each with why.
    #[serde(skip)]
    pub denied: Vec<(String, String)>,
    /// Those that no recipe may have.
    #[serde(skip)]
    pub reckless: Vec<(String, String)>,
}

/// This machine's files, and none of its registries.
#[derive(Default)]
struct Files(Machine);

impl Facts for Files {
    fn sql_reader(&self) -> Option<warden_policy::sql::Reader> {
        Some(warden_sql::read)
    }

    fn resolve(&self, path: &[u8]) -> BString {
        self.0.resolve(path)
    }

    fn kind(&self, path: &[u8]) -> Option<FileKind> {
        self.0.kind(path)
    }
}

impl Level {
    /// As recipes have it.
    pub fn grade(self) -> Risk {
        match self {
            Self::Green => Risk::Low,
            Self::Yellow => Risk::Medium,
            Self::Red => Risk::High,
        }
    }
}

impl Assessment {
    pub fn raise(&mut self, level: Level, reason: &str) {
        self.risk_level = self.risk_level.max(level);
        self.requires_strong_confirmation = self.risk_level == Level::Red;
        if !self.reasons.iter().any(|known| known == reason) {
            self.reasons.push(reason.into());
        }
    }

    fn weigh_command(&mut self, step: &str, mode: Mode, verdict: Verdict) {
        let about = (
            step.to_owned(),
            format!("{}: {}", verdict.subject, verdict.reason),
        );
        match (verdict.kind(), verdict.decision) {
            (_, Decision::Allow) => return,
            (Kind::Command, Decision::Deny) => self.denied.push(about),
            (Kind::Command, _)
                if [Category::parse("unsafe"), Category::Deletion].contains(&verdict.category) =>
            {
                self.reckless.push(about)
            }
            _ => {}
        }
        let is_red_here = mode == Mode::Shell
            && [Category::parse("red-in-shell"), Category::parse("unsafe")]
                .contains(&verdict.category);
        let level =
            if is_red_here || verdict.risk == Risk::High || verdict.decision == Decision::Deny {
                Level::Red
            } else {
                Level::Yellow
            };
        match verdict.kind() {
            Kind::Command => self.raise(level, &verdict.reason),
            Kind::File => self.raise(level, &format!("it names a file: {}", verdict.reason)),
            _ => self.raise(level, &verdict.subject.to_string()),
        }
    }

    fn weigh(&mut self, contract: &Contract, policy: &Policy, site: &Site) {
        let is_outside =
            |path: &&String| *path != NOTHING && !site.absolute(path).starts_with(&site.root);
        let is_closed = |path: &String| {
            policy
                .file(&bytes_of(site.absolute(path).join("*")), Access::Read)
                .decision
                == Decision::Deny
                || policy
                    .file(&bytes_of(site.absolute(path)), Access::Read)
                    .decision
                    == Decision::Deny
        };
        let environment = &contract.env_policy;
        let has_secret = environment
            .allow
            .iter()
            .chain(environment.inject.keys())
            .any(|name| is_secret_variable(name, "x"));
        let is_shell = contract.mode == Mode::Shell;
        if is_shell {
            self.raise(Level::Yellow, "shell mode enabled");
        }
        if contract.writable_paths.iter().any(|path| is_outside(&path)) {
            self.raise(Level::Red, "writes outside repo root");
        }
        for path in contract.readable_paths.iter().filter(is_outside) {
            self.raise(Level::Yellow, "reads outside repo root");
            if is_closed(path) {
                self.raise(Level::Red, "reads keys or credentials");
            }
        }
        if !contract.allowed_hosts.is_empty() {
            self.raise(Level::Yellow, "reaches hosts of its own");
        }
        if !contract.allowed_sockets.is_empty() {
            self.raise(Level::Red, "reaches a program outside the guard");
        }
        if contract.project_program.is_some() {
            self.raise(Level::Yellow, "its program is found inside the project");
        }
        if has_secret {
            let level = if is_shell { Level::Red } else { Level::Yellow };
            self.raise(level, "secret injection enabled");
        }
        if environment.inherit {
            self.raise(Level::Yellow, "environment variable inheritance enabled");
        }
    }

    fn weigh_targets(&mut self, contract: &Contract, site: &Site) {
        let mut written = contract.writable_paths.iter().map(Path::new);
        if written.any(|path| targets::is_system_path(path, site)) {
            self.raise(Level::Red, "sudo or root-level access");
        }
        if targets::names_system_path(contract, site) {
            self.raise(Level::Red, "targets system path in arguments");
        }
        if targets::names_production(contract) {
            self.raise(Level::Red, "production-like target");
        }
    }

    pub fn of(plan: &Plan, trust: Trust, site: &Site) -> Result<Self> {
        let mut assessment = Self {
            trust_class: trust,
            ..Self::default()
        };
        match trust {
            Trust::Generated => assessment.raise(Level::Red, "generated workflow source"),
            Trust::Unknown => assessment.raise(Level::Red, "unknown workflow provenance"),
            _ => {}
        }
        let rules = [Source::new(Layer::User, "risk", include_str!("risk.toml"))];
        let facts = Files::default();
        let context = warden_protocol::Context {
            git_remotes: Vec::new(),
            ..site.context.clone()
        };
        let policy = Policy::compile(&rules, context, &facts)?;
        for (step, contract) in plan.contracts() {
            assessment.weigh(contract, &policy, site);
            for verdict in policy.verdicts(&contract.check(site), &facts) {
                assessment.weigh_command(step, contract.mode, verdict);
            }
            assessment.weigh_targets(contract, site);
        }
        if !plan.services.is_empty() {
            assessment.raise(Level::Yellow, "service lifecycle capability");
        }
        Ok(assessment)
    }
}
