//! One command, with all that it may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use warden_host::bytes_of;
use warden_policy::hosts::HostPattern;
use warden_policy::paths;
use warden_protocol::{Check, Status, Terms, text};

use crate::{Site, Stop, json};

/// As the only writable path, it says that nothing but the run's own scratch folder is.
pub const NOTHING: &str = "$TMPDIR";
const MAX_TIMEOUT_MS: u64 = 7 * 24 * 3600 * 1000;
const MAX_RETRIES: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Structured,
    Shell,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Children {
    /// Whatever the policy lets any run start.
    #[serde(alias = "allow")]
    Policy,
    /// Only `allowedBinaries`.
    Listed,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// `allowedHosts`, and whatever the policy lets any run reach.
    #[serde(alias = "undeclared", alias = "allow")]
    Policy,
    /// Only `allowedHosts`.
    Deny,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Environment {
    pub inherit: bool,
    /// Names, which may end in `*`.
    pub allow: Vec<String>,
    pub inject: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    pub max_retries: u32,
    pub backoff: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub allowed_actions: Vec<String>,
    pub max_rounds: u32,
}

/// Its paths are in the form of [`Site::portable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contract {
    pub command: String,
    pub args: Vec<String>,
    pub cwd: String,
    pub mode: Mode,
    pub shell: Option<String>,
    /// The file that `PATH` leads to, if that lies in the project, where a run could have put it.
    pub project_program: Option<String>,
    pub allowed_binaries: Vec<String>,
    pub writable_paths: Vec<String>,
    pub readable_paths: Vec<String>,
    pub env_policy: Environment,
    pub child_process_policy: Children,
    pub network_policy: Network,
    pub allowed_hosts: Vec<String>,
    pub allowed_sockets: Vec<String>,
    pub retry_policy: Retry,
    pub timeout_ms: u64,
    /// Of the program.
    pub file_hash: Option<String>,
    pub pinned_files: BTreeMap<String, String>,
    pub update_policy: Update,
}

/// The step and the key, if an argument is `{{state.STEP.KEY}}`.
pub(crate) fn state_reference(argument: &str) -> Option<(&str, &str)> {
    argument
        .strip_prefix("{{")?
        .strip_suffix("}}")?
        .trim()
        .strip_prefix("state.")?
        .rsplit_once('.')
}

impl Contract {
    /// Normalises what `layers` say, the later over the earlier. Relative paths start from `base`.
    pub fn new(layers: &[&Value], base: &Path, site: &Site) -> Result<Self> {
        let mut fields = json!({
            "command": "", "args": [], "cwd": ".", "mode": "structured", "allowedBinaries": [], "writablePaths": [], "readablePaths": [],
            "envPolicy": { "inherit": false, "allow": ["PATH"], "inject": {} }, "childProcessPolicy": "policy", "networkPolicy": "policy",
            "allowedHosts": [], "allowedSockets": [], "retryPolicy": { "maxRetries": 0, "backoff": [1000, 2000, 4000] }, "timeoutMs": 60_000,
            "pinnedFiles": {}, "updatePolicy": { "allowedActions": ["apply_patch", "run_script"], "maxRounds": 3 },
        });
        for layer in layers {
            json::merge(&mut fields, layer);
        }
        let mut contract: Self = json::typed(&fields)?;
        contract.validate()?;
        contract.cwd = site.portable(&contract.cwd, base)?;
        let folder = site.absolute(&contract.cwd);
        let place = |path: &String| {
            if path == NOTHING {
                Ok(path.clone())
            } else {
                // A folder includes all beneath it, as a policy says with `/**`.
                site.portable(path.strip_suffix("/**").unwrap_or(path), &folder)
            }
        };
        for (list, usual) in [
            (&mut contract.writable_paths, Some(contract.cwd.as_str())),
            (&mut contract.readable_paths, Some(".")),
            (&mut contract.allowed_sockets, None),
        ] {
            *list = if list.is_empty() {
                usual.into_iter().map(Into::into).collect()
            } else {
                list.iter().map(place).collect::<Result<_>>()?
            };
        }
        contract.pinned_files = contract
            .pinned_files
            .iter()
            .map(|(file, hash)| Ok((place(file)?, hash.clone())))
            .collect::<Result<_>>()?;
        match contract.mode {
            Mode::Shell => {
                contract
                    .shell
                    .get_or_insert_with(|| contract.command.clone());
                contract.args.clear();
            }
            Mode::Structured => contract.allowed_binaries.push(contract.command.clone()),
        }
        let Self {
            allowed_binaries,
            writable_paths,
            readable_paths,
            allowed_hosts,
            allowed_sockets,
            env_policy,
            update_policy,
            ..
        } = &mut contract;
        for list in [
            allowed_binaries,
            writable_paths,
            readable_paths,
            allowed_hosts,
            allowed_sockets,
            &mut env_policy.allow,
            &mut update_policy.allowed_actions,
        ] {
            list.sort();
            list.dedup();
        }
        contract.find_project_program(site)?;
        Ok(contract)
    }

    pub(crate) fn find_project_program(&mut self, site: &Site) -> Result<()> {
        let found = self
            .find(&self.words()[0], site)
            .filter(|file| !self.command.contains('/') && file.starts_with(&site.root));
        self.project_program = found
            .map(|file| site.portable(file, &site.root))
            .transpose()?;
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            !self.command.trim().is_empty() || (self.mode == Mode::Shell && self.shell.is_some()),
            "command: it is empty"
        );
        ensure!(
            (1..=MAX_TIMEOUT_MS).contains(&self.timeout_ms),
            "timeoutMs: it must be from 1 to {MAX_TIMEOUT_MS}"
        );
        ensure!(
            self.retry_policy
                .max_retries
                .max(self.update_policy.max_rounds)
                <= MAX_RETRIES,
            "retryPolicy: at most {MAX_RETRIES} retries or rounds"
        );
        let inject = &self.env_policy.inject;
        ensure!(
            inject
                .keys()
                .all(|name| !name.is_empty() && !name.contains('=')),
            "envPolicy.inject: a name is empty, or has a = in it"
        );
        let mut texts = self
            .args
            .iter()
            .chain([&self.command])
            .chain(&self.shell)
            .chain(inject.keys())
            .chain(inject.values());
        ensure!(
            !texts.any(|text| text.contains('\0')),
            "args: one holds a zero byte"
        );
        for host in &self.allowed_hosts {
            HostPattern::parse(host)
                .map_err(anyhow::Error::msg)
                .context("allowedHosts")?;
        }
        Ok(())
    }

    /// What is started.
    pub fn words(&self) -> Vec<String> {
        match (self.mode, &self.shell) {
            (Mode::Shell, Some(text)) => vec!["/bin/sh".into(), "-c".into(), text.clone()],
            _ => [std::slice::from_ref(&self.command), &self.args].concat(),
        }
    }

    /// The same as shell text, in which what an earlier step will give is unknown.
    pub fn text(&self) -> String {
        let word = |word: &String| {
            if state_reference(word).is_some() {
                "\"$EARLIER_OUTPUT\"".into()
            } else {
                text::shell_word(word)
            }
        };
        match (self.mode, &self.shell) {
            (Mode::Shell, Some(text)) => text.clone(),
            _ => self.words().iter().map(word).collect::<Vec<_>>().join(" "),
        }
    }

    /// What it may do, on one line.
    pub fn bounds(&self) -> String {
        let environment = &self.env_policy;
        let injected = environment
            .inject
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let variables = environment
            .inherit
            .then(|| "yours".into())
            .into_iter()
            .chain(environment.allow.clone())
            .chain(injected);
        let pinned = self
            .file_hash
            .iter()
            .map(|_| self.command.clone())
            .chain(self.pinned_files.keys().cloned());
        let listed = self
            .allowed_binaries
            .iter()
            .filter(|name| **name != self.command)
            .cloned();
        let clauses = [
            ("in", vec![self.cwd.clone()]),
            ("writes", self.writable_paths.clone()),
            ("reads", self.readable_paths.clone()),
            ("variables", variables.collect()),
            (
                "programs",
                [text::name_of(&self.child_process_policy)]
                    .into_iter()
                    .chain(listed)
                    .collect(),
            ),
            (
                "network",
                [
                    &[text::name_of(&self.network_policy)],
                    &self.allowed_hosts[..],
                    &self.allowed_sockets,
                ]
                .concat(),
            ),
            ("pins", pinned.collect()),
            (
                "time-out",
                vec![format!("{} s", self.timeout_ms as f64 / 1000.0)],
            ),
            (
                "retries",
                Vec::from_iter(
                    Some(self.retry_policy.max_retries)
                        .filter(|count| *count > 0)
                        .map(|count| count.to_string()),
                ),
            ),
        ];
        let present = clauses.into_iter().filter(|(_, items)| !items.is_empty());
        text::visible(
            present
                .map(|(label, items)| format!("{label}: {}", items.join(", ")))
                .collect::<Vec<_>>()
                .join("; "),
        )
    }

    pub fn check(&self, site: &Site) -> Check {
        Check::Shell {
            text: self.text().into(),
            folder: bytes_of(site.absolute(&self.cwd)),
        }
    }

    /// The file that this name starts in the contract's run.
    fn find(&self, name: &str, site: &Site) -> Option<PathBuf> {
        let folder = site.absolute(&self.cwd);
        let injected = self.env_policy.inject.get("PATH");
        let search_path = injected
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"))
            .unwrap_or("/usr/bin:/bin".into());
        let folders = if name.contains('/') {
            vec![PathBuf::new()]
        } else {
            std::env::split_paths(&search_path).collect()
        };
        folders
            .into_iter()
            .map(|entry| folder.join(entry).join(name))
            .find(|file| file.is_file())
    }

    pub fn program(&self, site: &Site) -> Result<PathBuf> {
        self.find(&self.words()[0], site)
            .with_context(|| format!("{}: command not found", text::visible(&self.command)))
    }

    /// Each pinned file, with the hash that it must have.
    pub fn pins(&self, site: &Site) -> Result<Vec<(PathBuf, &String)>> {
        let mut pins = Vec::new();
        if let Some(hash) = &self.file_hash {
            pins.push((self.program(site)?, hash));
        }
        for (file, hash) in &self.pinned_files {
            pins.push((site.absolute(file), hash));
        }
        Ok(pins)
    }

    pub fn check_pins(&self, site: &Site) -> Result<(), Stop> {
        let violation = |error| Stop::new(Status::PolicyViolation, format!("{error:#}"));
        for (file, wanted) in self.pins(site).map_err(violation)? {
            let found = Site::digest(&file).map_err(violation)?;
            if !found.eq_ignore_ascii_case(wanted) {
                let reason = format!(
                    "{} has the hash {found}, and the contract pins {}",
                    text::path(&file),
                    text::visible(wanted)
                );
                return Err(Stop::new(Status::PolicyViolation, reason));
            }
        }
        Ok(())
    }

    /// How the guard is to narrow its run. `approved` is the contract as the owner saw it.
    pub fn terms(&self, approved: &Self, site: &Site) -> Result<Terms> {
        let places = |list: &[String]| {
            Vec::from_iter(
                list.iter()
                    .filter(|path| *path != NOTHING)
                    .map(|path| bytes_of(site.absolute(path))),
            )
        };
        let patterns = |list: &[String]| {
            Vec::from_iter(places(list).iter().filter_map(|path| paths::exact(path)))
        };
        let read = patterns(&self.readable_paths);
        let write = patterns(&self.writable_paths);
        let sockets = patterns(&self.allowed_sockets);
        let mut deny = Vec::new();
        if self.network_policy == Network::Deny {
            deny.push("*".to_owned());
            deny.extend(self.allowed_hosts.iter().map(|host| format!("!{host}")));
        }
        let tcp = self.allowed_hosts.clone();
        let pass = self.env_policy.allow.clone();
        let rules = toml::toml! { [files] read = read write = write [network] deny = deny tcp = tcp sockets = sockets [environment] pass = pass };
        let listed = self
            .allowed_binaries
            .iter()
            .filter_map(|name| self.find(name, site)?.canonicalize().ok())
            .map(bytes_of);
        Ok(Terms {
            readable: places(&self.readable_paths),
            writable: places(&self.writable_paths),
            programs: match self.child_process_policy {
                Children::Policy => None,
                Children::Listed => Some(listed.collect()),
                Children::Deny => Some(Vec::new()),
            },
            rules: rules.to_string(),
            approved: approved.check(site),
        })
    }

    pub(crate) fn may_write(&self, path: &Path, site: &Site) -> bool {
        let is_within =
            |place: &String| paths::is_within(&bytes_of(path), &bytes_of(site.absolute(place)));
        self.writable_paths.iter().any(is_within)
    }
}
