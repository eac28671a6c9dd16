//! The certificate authorities that a run's tools trust: those that they did before, and the one of the run's proxy.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use warden_host::{Machine, as_path, bytes_of, read_regular, without_bom};
use warden_policy::{Facts, Policy};
use warden_protocol::Context;

use super::java;

const MAX_BUNDLE: u64 = 16 << 20;
/// Each replaces a tool's whole list of authorities.
const BUNDLE_VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO \
    AWS_CA_BUNDLE NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT npm_config_cafile HTTPLIB2_CA_CERTS \
    CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE CONDA_SSL_VERIFY CODEX_CA_CERTIFICATE";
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

/// What the owner's tools trust outside the run.
pub struct Authorities {
    /// The main list, if it is a file that the run cannot change. The proxy reads it only when it needs it.
    pub main_file: Option<PathBuf>,
    /// All other lists, as PEM.
    pub others: String,
    /// What Node trusts beside its own list, as PEM.
    of_node: String,
}

fn is_out_of_reach(file: &Path, policy: &Policy) -> bool {
    file.is_absolute() && !policy.is_open_to_change(&Machine::default().resolve(&bytes_of(file)))
}

fn named_by_variable(name: &str, policy: &Policy) -> Option<PathBuf> {
    let file = as_path(policy.context().variables.get(name)?);
    file.is_file().then(|| file.to_owned())
}

/// The list that `key` names in a tool's settings. It counts only if the run can change neither file.
fn named_by_setting(key: &str, settings_file: &str, policy: &Policy) -> Option<PathBuf> {
    let home = as_path(&policy.context().home);
    let settings_file = home.join(settings_file);
    if !settings_file.is_file() || !is_out_of_reach(&settings_file, policy) {
        return None;
    }
    let content = std::fs::read(settings_file).ok()?;
    let lines = without_bom(&content).to_str().ok()?.lines();
    let mut settings = lines.filter_map(|line| line.split_once(['=', ':']));
    let (_, value) = settings.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    let value = value.trim().trim_matches(['"', '\'']);
    let list = match value.strip_prefix("~/") {
        Some(rest) => home.join(rest),
        None => PathBuf::from(value),
    };
    is_out_of_reach(&list, policy).then_some(list)
}

/// A list that cannot be read is empty.
fn read_list(file: &Path) -> String {
    let content = read_regular(file, MAX_BUNDLE).unwrap_or_default();
    content.to_str_lossy().into_owned() + "\n"
}

impl Authorities {
    pub fn find(policy: &Policy) -> Self {
        let mut files = BTreeSet::new();
        for name in BUNDLE_VARIABLES.split_whitespace() {
            files.extend(named_by_variable(name, policy));
        }
        let node_file = named_by_variable(NODE_VARIABLE, policy);
        files.extend(node_file.clone());
        for (key, settings_files) in BUNDLE_SETTINGS {
            for settings_file in settings_files.split(' ') {
                files.extend(named_by_setting(key, settings_file, policy));
            }
        }

        let system_file = || openssl_probe::probe().cert_file;
        let mut main_file = None;
        if let Some(file) = named_by_variable("SSL_CERT_FILE", policy).or_else(system_file) {
            if is_out_of_reach(&file, policy) {
                files.remove(&file);
                main_file = Some(file);
            } else {
                files.insert(file);
            }
        }
        Self {
            main_file,
            others: files.iter().map(|file| read_list(file)).collect(),
            of_node: node_file.as_deref().map(read_list).unwrap_or_default(),
        }
    }

    /// Writes the run's lists into `folder`, each with the proxy's `certificate` added. Gives the variables that name them.
    pub fn write(
        &self,
        certificate: &str,
        folder: &Path,
        context: &Context,
    ) -> io::Result<Vec<(&'static str, OsString)>> {
        let main = self.main_file.as_deref().map(read_list).unwrap_or_default();
        let all_file = folder.join("all.pem");
        let all = main + &self.others + certificate;
        std::fs::write(&all_file, &all)?;
        let java_file = folder.join("all.jks");
        std::fs::write(&java_file, java::trust_store(&all))?;
        let node_file = folder.join("node.pem");
        std::fs::write(&node_file, self.of_node.clone() + certificate)?;

        let mut variables = java::variables(&java_file, context);
        for name in BUNDLE_VARIABLES.split_whitespace() {
            variables.push((name, all_file.clone().into()));
        }
        variables.push((NODE_VARIABLE, node_file.into()));
        Ok(variables)
    }
}
