//! The variables that a run gets: placeholders for credentials, no other secret, and trust in its proxy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bstr::ByteSlice;
use warden_host::{Machine, as_path, bytes_of, read_regular};
use warden_policy::{Facts, Policy, format, paths};
use warden_protocol::{Context, Credential, Network, text};

const MAX_SECRET: u64 = 64 << 10;
const MAX_BUNDLE: u64 = 16 << 20;
/// Each replaces a tool's whole list of authorities.
const BUNDLE_VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO \
    AWS_CA_BUNDLE NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT npm_config_cafile HTTPLIB2_CA_CERTS \
    CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE CONDA_SSL_VERIFY";
/// Settings that those variables override, so what they name is carried over: a key, and its files.
const BUNDLE_SETTINGS: [(&str, &str); 5] = [
    (
        "cafile",
        ".npmrc /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc",
    ),
    ("cert", ".config/pip/pip.conf .pip/pip.conf /etc/pip.conf"),
    ("sslcainfo", ".gitconfig .config/git/config /etc/gitconfig"),
    ("cainfo", ".cargo/config.toml"),
    ("ssl_verify", ".condarc"),
];
/// This one adds to Node's own.
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The company's proxy is for warden's to use.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

#[derive(Default)]
pub struct Environment {
    /// `None` removes one.
    changes: Vec<(OsString, Option<OsString>)>,
    pub notices: Vec<String>,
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
    let files = policy
        .credentials()
        .filter_map(|credential| source_file(credential, policy.context()).transpose());
    files
        .map(|file| Ok(Machine::default().resolve(&bytes_of(file?))))
        .collect()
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
        let others =
            std::env::vars_os().filter(|(name, _)| !contract.allows(name.as_encoded_bytes()));
        self.changes
            .splice(..0, others.map(|(name, _)| (name, None)));
        self.set("TMPDIR", as_path(&context.tmpdir));
        contract
            .inject
            .iter()
            .for_each(|(name, value)| self.set(name, value));
    }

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
        let secret = secret
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&secret)
            .trim_ascii();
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
        let placeholder = format!("warden-{}-placeholder", env.as_deref().unwrap_or_default());
        env.iter().for_each(|name| self.set(name, &placeholder));
        Ok(Some(Credential {
            host,
            header,
            placeholder,
            secret: secret.to_str_lossy().into(),
            format,
        }))
    }

    /// Writes the lists of authorities that the run's tools trust: what they did before, and the run's own.
    fn trust(&mut self, policy: &Policy, credentials: Vec<Credential>) -> Result<Network> {
        let context = policy.context();
        let named = |name: &str| {
            context
                .variables
                .get(name)
                .map(|file| as_path(file).to_owned())
                .filter(|file| file.is_file())
        };
        let base = named("SSL_CERT_FILE").or_else(|| {
            SYSTEM_BUNDLES
                .into_iter()
                .map(PathBuf::from)
                .find(|file| file.is_file())
        });
        // The gate reads that file later, so it must be one that the run cannot change.
        let is_fixed = |file: &PathBuf| {
            file.is_absolute()
                && !policy.is_open_to_change(&Machine::default().resolve(&bytes_of(file)))
        };
        let roots = base.clone().filter(is_fixed);
        let set_in = |(key, file): (&str, &str)| {
            let file = Some(as_path(&context.home).join(file))
                .filter(|file| file.is_file() && is_fixed(file))?;
            let text = std::fs::read_to_string(file).ok()?;
            let mut settings = text
                .trim_start_matches('\u{feff}')
                .lines()
                .filter_map(|line| line.split_once(['=', ':']));
            let (_, value) = settings.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
            let value = value.trim().trim_matches(['"', '\'']);
            Some(
                value
                    .strip_prefix("~/")
                    .map_or(value.into(), |rest| as_path(&context.home).join(rest)),
            )
            .filter(is_fixed)
        };
        let mut others: Vec<_> = BUNDLE_VARIABLES
            .split_whitespace()
            .chain([NODE_VARIABLE])
            .filter_map(named)
            .chain(
                BUNDLE_SETTINGS
                    .into_iter()
                    .flat_map(|(key, files)| files.split(' ').map(move |file| (key, file)))
                    .filter_map(set_in),
            )
            .chain(base)
            .collect();
        others.sort();
        others.dedup();
        let read = |file: &Path| {
            read_regular(file, MAX_BUNDLE)
                .unwrap_or_default()
                .to_str_lossy()
                .into_owned()
                + "\n"
        };
        let more_roots: String = others
            .iter()
            .filter(|file| Some(*file) != roots.as_ref())
            .map(|file| read(file))
            .collect();

        let (certificate, authority) = warden_proxy::tls::new_authority()?;
        let mut folder = tempfile::Builder::new();
        self.folder = folder
            .prefix("warden-trust-")
            .tempdir_in(as_path(&context.tmpdir))
            .or_else(|_| folder.tempdir_in("/dev/shm"))?
            .keep();
        let lists = [
            (
                "all.pem",
                roots.as_deref().map(read).unwrap_or_default() + &more_roots,
                BUNDLE_VARIABLES,
            ),
            (
                "node.pem",
                named(NODE_VARIABLE)
                    .as_deref()
                    .map(read)
                    .unwrap_or_default(),
                NODE_VARIABLE,
            ),
        ];
        for (name, before, variables) in lists {
            let file = self.folder.join(name);
            std::fs::write(&file, before + &certificate)?;
            variables
                .split_whitespace()
                .for_each(|variable| self.set(variable, &file));
        }
        let entry = |(name, value): &(OsString, Option<OsString>)| {
            Some(
                [
                    name.as_encoded_bytes(),
                    b"=",
                    value.as_ref()?.as_encoded_bytes(),
                ]
                .concat()
                .into(),
            )
        };
        let given = self.changes.iter().filter_map(entry).collect();
        Ok(Network {
            authority,
            roots: roots.map(bytes_of),
            more_roots,
            credentials,
            given,
        })
    }

    pub fn prepare(policy: &Policy) -> Result<(Self, Network)> {
        let (mut environment, context) = (Self::default(), policy.context());
        let credentials = policy
            .credentials()
            .filter_map(|credential| environment.bind(credential, context).transpose())
            .collect::<Result<Vec<_>>>()?;
        let mut withheld = Vec::new();
        for (name, value) in &context.variables {
            let is_proxy = PROXY_VARIABLES.contains(&name.to_lowercase().as_str());
            let is_copy = credentials.iter().any(|credential| {
                credential.secret.len() >= 8 && value.contains_str(&credential.secret)
            });
            let is_bound = environment
                .changes
                .iter()
                .any(|(bound, _)| bound == name.as_str());
            if !is_bound && (is_proxy || is_copy || policy.withholds(name, &value.to_str_lossy())) {
                environment.remove(name);
                withheld.extend((!is_proxy).then(|| text::visible(name)));
            }
        }
        if !withheld.is_empty() {
            environment.notices.push(format!(
                "withheld from the run: {}. To pass one, list it under [environment] pass.",
                withheld.join(", ")
            ));
        }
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

/// With no namespace there is no resolver, so programs are told of the proxy.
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
}
