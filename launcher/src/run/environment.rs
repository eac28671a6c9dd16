//! The variables that a run gets: placeholders for credentials, no other secret, and trust in its proxy.

use std::ffi::OsString;
use std::path::PathBuf;
use warden_policy::hosts::{FORGE_PLACEHOLDER, PUBLIC_FORGE, forge_login_file};

use anyhow::{Context as _, Result, ensure};
use bstr::ByteSlice;
use warden_host::{Machine, as_path, bytes_of, read_regular, without_bom};
use warden_policy::{Facts, Policy, format, paths};
use warden_protocol::mask::token_prefix;
use warden_protocol::{Context, Credential, Network, text};

use super::authorities::Authorities;

const MAX_SECRET: u64 = 64 << 10;
/// A shorter secret could be part of any value by chance.
const MIN_TRACED_SECRET: usize = 8;
/// The company's proxy is for warden's to use.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

#[derive(Default)]
pub struct Environment {
    /// `None` removes one.
    changes: Vec<(OsString, Option<OsString>)>,
    pub notices: Vec<String>,
    /// The variables that look like secrets, and that the run does not get.
    pub withheld: Vec<String>,
    /// Holds the run's lists of authorities, until the run ends.
    pub folder: PathBuf,
}

fn source_file(credential: &format::Credential, context: &Context) -> Result<Option<PathBuf>> {
    if let Some(name) = &credential.systemd {
        let folder = context
            .variables
            .get("CREDENTIALS_DIRECTORY")
            .with_context(|| format!("systemd has given no credential {}", text::visible(name)))?;
        return Ok(Some(as_path(folder).join(name)));
    }
    let Some(written) = &credential.file else {
        return Ok(None);
    };
    let file = paths::expand_home(&context.home, written.as_bytes());
    ensure!(
        file.starts_with(b"/"),
        "a credential's file must begin with / or ~, unlike {}",
        text::visible(written)
    );
    Ok(Some(as_path(&file).into()))
}

/// The files that credentials come from, which the run must not reach whatever is granted.
pub fn secret_files(policy: &Policy) -> Result<Vec<bstr::BString>> {
    let mut files = Vec::new();
    for credential in policy.credentials() {
        if let Some(file) = source_file(credential, policy.context())? {
            files.push(Machine::default().resolve(&bytes_of(file)));
        }
    }
    Ok(files)
}

impl Environment {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.changes.push((name.into(), Some(value.into())));
    }

    pub fn remove(&mut self, name: &str) {
        self.changes.push((name.into(), None));
    }

    /// Takes away what a contract does not allow, and adds what it sets. What the guard itself sets stays.
    pub fn narrow(&mut self, contract: &warden_client::contract_run::Variables, context: &Context) {
        // The removals go first, since a later change overrides an earlier one.
        let mut changes = Vec::new();
        for (name, _) in std::env::vars_os() {
            if !contract.allows(name.as_encoded_bytes()) {
                changes.push((name, None));
            }
        }
        changes.append(&mut self.changes);
        self.changes = changes;
        self.set("TMPDIR", as_path(&context.tmpdir));
        for (name, value) in &contract.inject {
            self.set(name, value);
        }
    }

    /// Reads a credential's secret for the proxy, and gives the run a placeholder for it.
    fn bind(
        &mut self,
        credential: &format::Credential,
        context: &Context,
    ) -> Result<Option<Credential>> {
        let format::Credential {
            host,
            header,
            env,
            format,
            ..
        } = credential.clone();
        let secret = match source_file(credential, context)? {
            Some(file) => read_regular(&file, MAX_SECRET)
                .with_context(|| format!("cannot read the credential in {}", text::path(&file)))?,
            None => env
                .as_ref()
                .and_then(|name| context.variables.get(name))
                .map(|value| value.to_vec())
                .unwrap_or_default(),
        };
        let secret = without_bom(&secret).trim_ascii();
        if secret.is_empty() {
            self.notices.push(format!(
                "the credential for {} is not set, so none is sent.",
                text::visible(host)
            ));
            return Ok(None);
        }
        ensure!(
            secret.iter().all(|byte| (b' '..=b'~').contains(byte)),
            "the credential for {} is not one line of ASCII",
            text::visible(host)
        );
        // Some programs tell the kind of a token by how it begins.
        let prefix = secret
            .to_str()
            .ok()
            .and_then(token_prefix)
            .unwrap_or_default();
        let placeholder = format!(
            "{prefix}warden-{}-placeholder",
            env.as_deref().unwrap_or_default()
        );
        if let Some(name) = &env {
            self.set(name, &placeholder);
        }
        Ok(Some(Credential {
            host,
            header,
            placeholder,
            secret: secret.to_str_lossy().into(),
            format,
        }))
    }

    /// Makes the run's certificate authority, and has its tools trust that.
    fn trust(&mut self, policy: &Policy, credentials: Vec<Credential>) -> Result<Network> {
        let authorities = Authorities::find(policy);
        let (certificate, authority) = warden_proxy::tls::new_authority()?;
        let mut folder = tempfile::Builder::new();
        self.folder = folder
            .prefix("warden-trust-")
            .tempdir_in(as_path(&policy.context().tmpdir))
            .or_else(|_| folder.tempdir_in("/dev/shm"))?
            .keep();
        for (name, value) in authorities.write(&certificate, &self.folder, policy.context())? {
            self.set(name, value);
        }
        for (name, value) in super::engine::variables(policy, &self.folder)? {
            self.set(name, value);
        }
        let mut given = Vec::new();
        for (name, value) in &self.changes {
            if let Some(value) = value {
                given.push(
                    [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()]
                        .concat()
                        .into(),
                );
            }
        }
        Ok(Network {
            authority,
            certificate,
            roots: authorities.main_file.map(bytes_of),
            more_roots: authorities.others,
            credentials,
            given,
        })
    }

    /// Removes each variable that holds a secret or names a proxy, except those that have a placeholder.
    fn withhold_secrets(&mut self, policy: &Policy, credentials: &[Credential]) {
        for (name, value) in &policy.context().variables {
            let has_placeholder = self.changes.iter().any(|(bound, _)| bound == name.as_str());
            if has_placeholder {
                continue;
            }
            if PROXY_VARIABLES.contains(&name.to_lowercase().as_str()) {
                self.remove(name);
                continue;
            }
            let holds_credential = credentials.iter().any(|credential| {
                credential.secret.len() >= MIN_TRACED_SECRET
                    && value.contains_str(&credential.secret)
            });
            if holds_credential || policy.withholds(name, &value.to_str_lossy()) {
                self.remove(name);
                self.withheld.push(text::visible(name));
            }
        }
    }

    /// `gh` cannot reach the key ring, and has lost its variable. With no token at all it would send no request.
    fn stand_in_for_gh(&mut self, policy: &Policy) {
        let context = policy.context();
        let is_ruled = |name: &&str| {
            let is_passed = context
                .variables
                .get(*name)
                .is_some_and(|value| !policy.withholds(name, &value.to_str_lossy()));
            is_passed
                || policy
                    .credentials()
                    .any(|credential| credential.env.as_deref() == Some(name))
        };
        let names = ["GH_TOKEN", "GITHUB_TOKEN"];
        let is_in_file = || {
            Machine::default()
                .read(&forge_login_file(context))
                .is_some_and(|logins| logins.contains_str("oauth_token"))
        };
        let is_needed = names
            .iter()
            .any(|name| context.variables.contains_key(*name))
            || !is_in_file();
        let is_logged_in =
            context.forges.iter().any(|forge| forge == PUBLIC_FORGE) && policy.lends_identity();
        if is_logged_in && is_needed && !names.iter().any(is_ruled) {
            self.set("GH_TOKEN", FORGE_PLACEHOLDER);
        }
    }

    pub fn prepare(policy: &Policy) -> Result<(Self, Network)> {
        let mut environment = Self::default();
        let mut credentials = Vec::new();
        for credential in policy.credentials() {
            credentials.extend(environment.bind(credential, policy.context())?);
        }
        environment.withhold_secrets(policy, &credentials);
        environment.stand_in_for_gh(policy);
        let network = environment
            .trust(policy, credentials)
            .context("cannot make the run's certificate authority")?;
        Ok((environment, network))
    }

    pub fn apply(&self, command: &mut std::process::Command) {
        for (name, value) in &self.changes {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}

/// With no namespace the resolver answers only over TCP. The C library is told to use that, and other programs of the proxy.
pub fn name_proxy(command: &mut std::process::Command) {
    let proxy = format!("http://{}", warden_gate::PROXY);
    for (name, value) in
        PROXY_VARIABLES
            .into_iter()
            .zip([&proxy, &proxy, &proxy, "localhost,127.0.0.1,::1"])
    {
        command.env(name, value).env(name.to_uppercase(), value);
    }
    command.env("NODE_USE_ENV_PROXY", "1");
    let mut options = OsString::from("use-vc");
    if let Some(own) = std::env::var_os("RES_OPTIONS") {
        options.push(" ");
        options.push(own);
    }
    command.env("RES_OPTIONS", options);
}
