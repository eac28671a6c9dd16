//! What an operator lets an agent do through the MCP server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;
use warden_policy::hosts::is_loopback;
use warden_protocol::text;

use crate::plan::Service;
use crate::workflow::WrittenService;
use crate::{Site, json};

const GRANT_KEYS: &str = "agent repo_path expires_at services allow_elicitation";
const TOOL_KEYS: &str = "enabled repo_paths recipes templates actions services hosts ports methods allowed_headers \
    allow_remote_hosts max_body_bytes max_timeout_ms";
const PIN_KEYS: &str = "hash recipe_hash template_hash allow_unverified env_allow inputs";

/// What a grant says of one recipe or template.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pin {
    #[serde(alias = "recipe_hash", alias = "template_hash")]
    pub hash: Option<String>,
    pub allow_unverified: bool,
    pub env_allow: Vec<String>,
    inputs: Option<Map<String, Value>>,
    #[serde(flatten)]
    others: json::Others,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a list of names, or a table of them")]
enum Named<T> {
    List(Vec<String>),
    Table(BTreeMap<String, T>),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Tool {
    enabled: Option<bool>,
    repo_paths: Option<Vec<PathBuf>>,
    recipes: Option<Named<Pin>>,
    templates: Option<Named<Pin>>,
    actions: Option<BTreeMap<String, Value>>,
    services: Option<Vec<String>>,
    hosts: Option<Vec<String>>,
    ports: Option<Vec<u16>>,
    methods: Option<Vec<String>>,
    allowed_headers: Vec<String>,
    allow_remote_hosts: bool,
    pub max_body_bytes: Option<usize>,
    pub max_timeout_ms: Option<u64>,
    #[serde(flatten)]
    others: json::Others,
}

#[derive(Deserialize)]
struct Fields {
    version: u32,
    tools: Named<Value>,
    agent: Option<String>,
    repo_path: Option<PathBuf>,
    expires_at: Option<Timestamp>,
    #[serde(default)]
    services: BTreeMap<String, WrittenService>,
    /// Whether a form that the agent's host shows counts as the owner's yes.
    #[serde(default)]
    allow_elicitation: bool,
    #[serde(flatten)]
    others: json::Others,
}

pub struct Grant {
    fields: Fields,
    tools: BTreeMap<String, Tool>,
    document: Value,
    pub root: PathBuf,
}

/// A tool's name without the prefix of warden or of Guardrail.
pub fn bare(name: &str) -> &str {
    name.strip_prefix("warden_")
        .or(name.strip_prefix("guardrail_"))
        .unwrap_or(name)
}

fn tool(settings: &Value) -> Result<Tool> {
    if let Some(enabled) = settings.as_bool() {
        return Ok(Tool {
            enabled: Some(enabled),
            ..Tool::default()
        });
    }
    let found: Tool = json::typed(settings)?;
    json::refuse_misspelt(&found.others, TOOL_KEYS)?;
    for named in found.recipes.iter().chain(&found.templates) {
        if let Named::Table(pins) = named {
            for pin in pins.values() {
                json::refuse_misspelt(&pin.others, PIN_KEYS)?;
            }
        }
    }
    Ok(found)
}

/// A rule is `true`, a value, a list of values, or a table of bounds.
fn admits(rule: &Value, value: &Value) -> bool {
    let text = json::plain(value);
    let is_it = |wanted: &Value| json::plain(wanted) == text;
    let holds = |(bound, limit): (&String, &Value)| match bound.as_str() {
        "exact" => is_it(limit),
        "enum" => limit
            .as_array()
            .is_some_and(|choices| choices.iter().any(is_it)),
        "pattern" => limit
            .as_str()
            .and_then(|pattern| json::regex(pattern).ok())
            .is_some_and(|regex| regex.is_match(&text)),
        "prefix" => limit
            .as_str()
            .is_some_and(|prefix| text.starts_with(prefix)),
        "max_length" => limit
            .as_u64()
            .is_some_and(|most| text.chars().count() as u64 <= most),
        _ => false,
    };
    match (rule, value) {
        (Value::Bool(true), _) => true,
        (_, Value::Array(items)) if rule != value && rule["exact"] != *value => {
            items.iter().all(|item| admits(rule, item))
        }
        (Value::Object(bounds), _) => bounds.iter().all(holds),
        (Value::Array(choices), _) => rule == value || choices.iter().any(is_it),
        _ => is_it(rule),
    }
}

impl Pin {
    /// With a hash and no rules, it takes no input at all.
    pub fn check(&self, given: &Map<String, Value>) -> Result<()> {
        if self.inputs.is_none() && self.hash.is_none() {
            return Ok(());
        }
        for (name, value) in given {
            let rule = self.inputs.as_ref().and_then(|rules| rules.get(name));
            ensure!(
                rule.is_some_and(|rule| admits(rule, value)),
                "the grant does not allow this value of the input `{}`",
                text::visible(name)
            );
        }
        Ok(())
    }
}

/// What a list says of one name. With no list, any may be asked for.
fn pin_in(list: Option<&Named<Pin>>, name: &str) -> Result<Pin> {
    let found = match list {
        None => Some(Pin::default()),
        Some(Named::List(names)) if names.iter().any(|listed| listed == name) => {
            Some(Pin::default())
        }
        Some(Named::List(_)) => None,
        Some(Named::Table(pins)) => pins.get(name).cloned(),
    };
    found.with_context(|| format!("the grant does not list {}", text::visible(name)))
}

impl Tool {
    pub fn recipe_pin(&self, id: &str) -> Result<Pin> {
        pin_in(self.recipes.as_ref(), id)
    }

    pub fn template_pin(&self, name: &str) -> Result<Pin> {
        pin_in(self.templates.as_ref(), name)
    }

    /// The settings for one action of the template tool.
    pub fn action(&self, name: &str) -> Result<Self> {
        let Some(actions) = &self.actions else {
            return Ok(self.clone());
        };
        let own = actions
            .get(name)
            .map(tool)
            .transpose()?
            .filter(|own| own.enabled != Some(false));
        let own = own.with_context(|| {
            format!(
                "the grant does not allow the action {}",
                text::visible(name)
            )
        })?;
        Ok(Self {
            templates: own.templates.or(self.templates.clone()),
            ..self.clone()
        })
    }

    pub fn check_request(
        &self,
        url: &Url,
        method: &str,
        headers: &BTreeMap<String, String>,
    ) -> Result<()> {
        let has = |list: &[String], word: &str| {
            list.iter().any(|listed| {
                listed
                    .trim_matches(['[', ']'])
                    .eq_ignore_ascii_case(word.trim_matches(['[', ']']))
            })
        };
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or(0);
        ensure!(
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none(),
            "the URL must be http or https, with no login"
        );
        ensure!(
            is_loopback(host) || (self.allow_remote_hosts && self.hosts.is_some()),
            "the grant allows only loopback"
        );
        ensure!(
            self.hosts.as_ref().is_none_or(|hosts| has(hosts, host)),
            "the grant does not list the host {host}"
        );
        ensure!(
            self.ports
                .as_ref()
                .is_none_or(|ports| ports.contains(&port)),
            "the grant does not list the port {port}"
        );
        let is_method_allowed = match &self.methods {
            Some(methods) => has(methods, method),
            None => method == "GET",
        };
        ensure!(is_method_allowed, "the grant does not list this method");
        ensure!(
            headers.keys().all(|name| has(&self.allowed_headers, name)),
            "the grant does not list one of the headers"
        );
        Ok(())
    }
}

impl Grant {
    fn parse(document: Value, file: &Path, agent: &str, folder: &Path) -> Result<Self> {
        let fields: Fields = json::typed(&document)?;
        json::refuse_misspelt(&fields.others, GRANT_KEYS)?;
        ensure!(fields.version == 1, "version: this warden reads version 1");
        ensure!(
            fields.agent.as_ref().is_none_or(|own| own == agent),
            "agent: it is for another agent than {}",
            text::visible(agent)
        );
        let root = folder
            .join(fields.repo_path.as_deref().unwrap_or(Path::new(".")))
            .canonicalize()
            .context("repo_path")?;
        let site = Site::at(&root)?;
        let file = file.canonicalize()?;
        let is_in_reach = [&root, &site.root, &Site::at(folder)?.root]
            .iter()
            .any(|place| file.starts_with(place));
        ensure!(
            !is_in_reach,
            "it lies in the repository or the server's folder, where the agent could edit it"
        );
        let tools = match &fields.tools {
            Named::List(names) => names
                .iter()
                .map(|name| (bare(name).into(), Tool::default()))
                .collect(),
            Named::Table(tools) => tools
                .iter()
                .map(|(name, settings)| {
                    Ok((
                        bare(name).into(),
                        tool(settings).with_context(|| format!("tools.{name}"))?,
                    ))
                })
                .collect::<Result<_>>()?,
        };
        for (id, service) in &fields.services {
            service
                .plan(&root, &site)
                .with_context(|| format!("services.{id}"))?;
        }
        Ok(Self {
            fields,
            tools,
            document,
            root,
        })
    }

    /// `folder` is the server's own.
    pub fn read(file: &Path, agent: &str, folder: &Path) -> Result<Self> {
        Self::parse(json::read(file)?, file, agent, folder)
            .with_context(|| format!("the grant {}", text::path(file)))
    }

    pub fn allows_elicitation(&self) -> bool {
        self.fields.allow_elicitation
    }

    fn is_expired(&self) -> bool {
        self.fields
            .expires_at
            .is_some_and(|end| end < Timestamp::now())
    }

    pub fn status(&self) -> Value {
        let Fields {
            agent,
            expires_at,
            services,
            allow_elicitation,
            ..
        } = &self.fields;
        json!({
            "agent": agent, "repo_path": text::path(&self.root), "expires_at": expires_at, "expired": self.is_expired(),
            "tools": self.document["tools"], "services": Vec::from_iter(services.keys()), "allow_elicitation": allow_elicitation,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.tools
            .get(name)
            .is_some_and(|tool| tool.enabled != Some(false))
    }

    /// The settings of a tool that may be called for this folder, and the folder.
    pub fn tool(&self, name: &str, folder: Option<&str>) -> Result<(&Tool, PathBuf)> {
        ensure!(!self.is_expired(), "the grant has expired");
        let tool = match self.tools.get(name) {
            Some(tool) if tool.enabled != Some(false) => tool,
            _ => bail!("the grant does not allow {name}"),
        };
        let folder = self
            .root
            .join(folder.unwrap_or("."))
            .canonicalize()
            .context("repo_path")?;
        let is_within = |place: &PathBuf| {
            self.root
                .join(place)
                .canonicalize()
                .is_ok_and(|place| folder.starts_with(place))
        };
        ensure!(
            folder.starts_with(&self.root)
                && tool
                    .repo_paths
                    .as_ref()
                    .is_none_or(|places| places.iter().any(is_within)),
            "repo_path is outside the grant"
        );
        Ok((tool, folder))
    }

    pub fn service(&self, tool: &Tool, id: &str, site: &Site) -> Result<Service> {
        let is_listed = tool
            .services
            .as_ref()
            .is_none_or(|ids| ids.iter().any(|listed| listed == id));
        let service = match self.fields.services.get(id) {
            Some(written) if is_listed => written.plan(&self.root, site)?,
            _ => bail!("the grant has no service {}", text::visible(id)),
        };
        Ok(Service {
            id: id.into(),
            ..service
        })
    }
}
