//! A policy file as it is written. `docs/policy.md` is the reference.

mod braces;
mod commands;
pub mod harness;
mod project;
mod reading;
mod settings;
mod words;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use warden_protocol::{Decision, Source, places};

pub use self::commands::*;
pub use self::reading::*;
pub use self::settings::*;
pub use self::words::Words;

/// The version of the format that this release reads and writes.
pub const VERSION: u32 = 1;

pub type Text = Spanned<String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub version: Option<Spanned<u32>>,
    pub include: Vec<Text>,
    pub mode: Option<Spanned<Mode>>,
    pub locked: Option<Spanned<bool>>,
    /// The programs whose presence shows that this fragment's toolchain is installed.
    pub detect: Vec<String>,
    /// The files whose presence shows that a project uses it.
    pub markers: Vec<String>,
    pub harness: Option<Spanned<harness::Harness>>,
    pub files: Files,
    pub command: Vec<Spanned<Command>>,
    pub program: Vec<Spanned<Program>>,
    pub effect: Vec<Spanned<Effect>>,
    pub content: Vec<Spanned<Content>>,
    pub tools: Tools,
    pub network: Network,
    pub containers: Containers,
    pub credential: Vec<Spanned<Credential>>,
    pub unmask: Vec<Spanned<Unmask>>,
    pub git: Git,
    pub environment: Environment,
    pub process: Process,
    pub approval: Approval,
    pub resources: Resources,
    pub journal: Journal,
    pub undo: Option<Spanned<Undo>>,
    pub limits: Option<Spanned<Limits>>,
    pub learn: Option<Spanned<Learn>>,
    /// By the project's folder.
    pub project: BTreeMap<Text, Project>,
}

/// The rules that hold in one project only.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    files: Files,
    command: Vec<Spanned<Command>>,
    tools: Tools,
    network: Network,
    containers: Containers,
    process: Process,
    unmask: Vec<Spanned<Unmask>>,
    git: Git,
}

impl From<Project> for Document {
    fn from(
        Project {
            files,
            command,
            tools,
            network,
            containers,
            process,
            unmask,
            git,
        }: Project,
    ) -> Self {
        Self {
            files,
            command,
            tools,
            network,
            containers,
            process,
            unmask,
            git,
            ..Self::default()
        }
    }
}

/// A `zones.toml`. Each zone has the keys of a policy file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Zones {
    version: Option<Spanned<u32>>,
    #[serde(alias = "zones")]
    pub zone: BTreeMap<String, Document>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[serde(alias = "Guard", alias = "GUARD")]
    Guard,
    #[serde(alias = "Allowlist", alias = "ALLOWLIST")]
    Allowlist,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub read: Vec<Text>,
    pub write: Vec<Text>,
    /// Like `write`, and a command may also delete whole trees here.
    pub scratch: Vec<Text>,
    /// Like `read` and `masked` together.
    pub settings: Vec<Text>,
    pub ask: Vec<Text>,
    /// A run reads these with a placeholder for each secret.
    pub masked: Vec<Text>,
    /// Reading asks.
    pub secret: Vec<Text>,
    /// Deleting by command counts as deleting the workspace.
    pub keep: Vec<Text>,
    /// What would ask here, for want of a grant, is refused with no card.
    pub mute: Vec<Text>,
    /// Undo does not save these.
    pub unsaved: Vec<Text>,
    /// Folders in a cache that each hold one package. Undo covers what is added to one.
    pub packages: Vec<Text>,
    pub deny: Vec<Text>,
    /// A harness's own credentials: open to its run, and denied to a command or a tool that names them.
    pub sign_in: Vec<Text>,
    /// Secrets that the harness itself tries to load as it starts. It is refused them with no card.
    pub autoload: Vec<Text>,
    /// What an isolated run may change here reaches the real files at once, as a harness's transcripts must.
    pub shared: Vec<Text>,
}

/// Protected files of JSON or TOML that a harness rewrites in ordinary work, and the keys that matter in them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Content {
    pub files: Vec<Text>,
    /// A change to one of these asks.
    pub ask: Words,
    /// Where this is given, so does a change to any key but these.
    pub free: Option<Words>,
}

/// The tools of a harness, by name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub allow: Vec<Text>,
    pub ask: Vec<Text>,
    pub deny: Vec<Text>,
    /// The verdict on one that neither the profile nor these lists name, if it is to be stricter than the default.
    pub unknown: Option<Spanned<Decision>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub deny: Vec<Text>,
    pub mute: Vec<Text>,
    pub tcp: Vec<Text>,
    pub sockets: Vec<Text>,
    pub http: Vec<Spanned<Http>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub host: String,
    pub requests: Option<Vec<Text>>,
    #[serde(default)]
    pub deny: Vec<Text>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containers {
    /// What a run's containers may reach with no card, each as its card has it.
    pub allow: Vec<Text>,
}

/// A secret that the proxy puts into one header, for one host.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub host: String,
    pub header: String,
    /// The variable in which the run gets a placeholder. It is also the source, unless one is named.
    pub env: Option<String>,
    pub file: Option<String>,
    pub systemd: Option<String>,
    pub format: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    pub pass: Vec<Text>,
    pub withhold: Vec<Text>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    pub trace: Option<Spanned<Decision>>,
}

/// Who gets what a masked file really holds: one program all of it, or one host one value.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unmask {
    pub file: String,
    pub program: Option<String>,
    pub key: Option<String>,
    pub host: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Git {
    /// Whether a branch that a run has made may be pushed with no card, though never by force.
    pub push_run_branches: Option<Spanned<bool>>,
}

fn check_version(source: &Source, version: Option<&Spanned<u32>>) -> Result<(), Error> {
    version
        .filter(|version| *version.get_ref() != VERSION)
        .map_or(Ok(()), |version| {
            let cause = format!(
                "this warden reads policy version {VERSION}, not {}",
                version.get_ref()
            );
            Err(Error::at(source, version.span().start, cause))
        })
}

impl Zones {
    pub fn parse(source: &Source) -> Result<Self, Error> {
        let zones: Self = parse(source)?;
        check_version(source, zones.version.as_ref()).map(|()| zones)
    }
}

impl Document {
    /// Each list of approvers or auditors, with its offset.
    pub fn lists_of_accounts(&self) -> impl Iterator<Item = (usize, &[Approver])> {
        let general = self.approval.approvers.iter().chain(&self.journal.auditors);
        let of_rules = self
            .command
            .iter()
            .filter_map(|rule| Some((rule.span().start, rule.get_ref().approvers.as_deref()?)));
        general
            .map(|list| (list.span().start, list.get_ref().as_slice()))
            .chain(of_rules)
    }

    pub fn parse(source: &Source) -> Result<Self, Error> {
        let document = match source
            .zone
            .as_ref()
            .filter(|_| source.name.rsplit('/').next() == Some(places::ZONES))
        {
            Some(zone) => Zones::parse(source)?.zone.remove(zone).unwrap_or_default(),
            None => parse::<Self>(source)?,
        };
        check_version(source, document.version.as_ref())?;
        document.check_projects(source)?;
        if let Some(table) = &document.harness {
            harness::validate(table, source)?;
        }
        document.check_braces(source).map(|()| document)
    }
}
