//! The part of a harness's profile that depends on this machine: where it is installed, and which API it is set to use.

use std::path::PathBuf;

use bstr::ByteSlice;
use serde_json::Value;
use toml::{Table, toml};
use warden_policy::{Facts, builtin, paths};
use warden_protocol::{Context, Layer, Profile, Source};

use crate::{Machine, as_path, bytes_of};

const BEARER: &str = "Authorization";

const HTTP_PORT: u16 = 80;

/// A model API.
struct Api {
    /// The variable that moves it.
    variable: &'static str,
    usual_address: &'static str,
    /// The variables of its keys, each with its header.
    keys: &'static [(&'static str, &'static str)],
}

const ANTHROPIC: Api = Api {
    variable: "ANTHROPIC_BASE_URL",
    usual_address: "https://api.anthropic.com",
    keys: &[
        ("ANTHROPIC_API_KEY", "x-api-key"),
        ("ANTHROPIC_AUTH_TOKEN", BEARER),
        ("CLAUDE_CODE_OAUTH_TOKEN", BEARER),
    ],
};
const OPENAI: Api = Api {
    variable: "OPENAI_BASE_URL",
    usual_address: "https://api.openai.com",
    keys: &[("OPENAI_API_KEY", BEARER), ("CODEX_API_KEY", BEARER)],
};
const GOOGLE: Api = Api {
    variable: "GOOGLE_GEMINI_BASE_URL",
    usual_address: "https://generativelanguage.googleapis.com",
    keys: &[
        ("GEMINI_API_KEY", "x-goog-api-key"),
        ("GOOGLE_API_KEY", "x-goog-api-key"),
    ],
};
const OPENROUTER: Api = Api {
    variable: "OPENROUTER_BASE_URL",
    usual_address: "https://openrouter.ai",
    keys: &[("OPENROUTER_API_KEY", BEARER)],
};

/// An address that a harness is set to use.
struct Service {
    address: String,
    /// The variables of the keys that go there, each with its header.
    keys: Vec<(String, &'static str)>,
}

/// The harness that a command is, by the name of its program.
pub fn named_by(program: &[u8]) -> Option<&'static str> {
    builtin::harnesses().find(|name| name.as_bytes() == paths::name(program))
}

/// The folder of a harness's settings.
pub fn folder(name: &str, context: &Context) -> PathBuf {
    let (variable, rest) = match name {
        "claude" => ("CLAUDE_CONFIG_DIR", ""),
        "codex" => ("CODEX_HOME", ""),
        "gemini" => ("GEMINI_CLI_HOME", ".gemini"),
        _ => ("OPENCLAW_STATE_DIR", ""),
    };
    let moved = context
        .variables
        .get(variable)
        .filter(|folder| folder.starts_with(b"/"));
    moved.map_or_else(
        || as_path(&context.home).join(format!(".{name}")),
        |folder| as_path(folder).join(rest),
    )
}

/// A harness's main file of settings. One that is missing or broken says nothing here, and the harness will complain.
pub fn settings(name: &str, context: &Context) -> Value {
    let file = match name {
        "codex" => "config.toml",
        "openclaw" => "openclaw.json",
        _ => "settings.json",
    };
    let content = Machine::default()
        .read(&bytes_of(folder(name, context).join(file)))
        .unwrap_or_default();
    let text = content.to_str_lossy();
    let text = text.trim_start_matches('\u{feff}');
    match name {
        "codex" => toml::from_str(text).unwrap_or_default(),
        _ => jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap_or_default(),
    }
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

/// The value of a variable that is set and not empty.
fn variable(name: &str, context: &Context) -> Option<String> {
    let value = context.variables.get(name)?;
    (!value.is_empty()).then(|| value.to_string())
}

/// `api` where the harness's settings put it, or else where its variable does, or else at its usual address.
fn usual(api: Api, in_settings: Option<String>, context: &Context) -> Service {
    let address = in_settings.or_else(|| variable(api.variable, context));
    Service {
        address: address.unwrap_or(api.usual_address.into()),
        keys: api
            .keys
            .iter()
            .map(|&(key, header)| (key.into(), header))
            .collect(),
    }
}

fn of_codex(mut settings: Value, context: &Context) -> Vec<Service> {
    // `-c key=value` overrides the file. A value that is no TOML is a string.
    for pair in context
        .command
        .windows(2)
        .filter(|pair| pair[0] == "-c" || pair[0] == "--config")
    {
        let Some((key, value)) = pair[1].to_str().ok().and_then(|pair| pair.split_once('=')) else {
            continue;
        };
        let value = toml::from_str::<Value>(&format!("v = {value}"))
            .map_or(value.into(), |mut line| line["v"].take());
        let mut slot = &mut settings;
        for name in key.trim().split('.') {
            if !slot.is_object() {
                *slot = Value::Null;
            }
            slot = &mut slot[name];
        }
        *slot = value;
    }
    let chosen =
        &settings["model_providers"][settings["model_provider"].as_str().unwrap_or_default()];
    let Some(address) = text_of(&chosen["base_url"]) else {
        return vec![usual(
            OPENAI,
            text_of(&settings["openai_base_url"]),
            context,
        )];
    };
    let key = text_of(&chosen["env_key"]).map(|key| (key, BEARER));
    vec![Service {
        address,
        keys: Vec::from_iter(key),
    }]
}

fn of_openclaw(settings: &Value, context: &Context) -> Vec<Service> {
    let mut services = Vec::new();
    for (_, provider) in settings["models"]["providers"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let Some(address) = text_of(&provider["baseUrl"]) else {
            continue;
        };
        let header = match provider["api"].as_str() {
            Some("anthropic-messages") => "x-api-key",
            Some("google-generative-ai") => "x-goog-api-key",
            _ => BEARER,
        };
        let key = provider["apiKey"]
            .as_str()
            .and_then(|key| key.strip_prefix("${")?.strip_suffix('}'));
        let keys = Vec::from_iter(key.map(|key| (key.into(), header)));
        services.push(Service { address, keys });
    }
    for api in [ANTHROPIC, OPENAI, GOOGLE, OPENROUTER] {
        if api
            .keys
            .iter()
            .any(|(key, _)| context.variables.contains_key(*key))
        {
            services.push(usual(api, None, context));
        }
    }
    services
}

/// `name`, or `name:port` where that is not the web's own.
fn host_of(address: &str) -> Option<String> {
    let url = url::Url::parse(address.trim()).ok()?;
    let host = url.host_str()?;
    // In a policy it would be a wildcard.
    if host.contains('*') {
        return None;
    }
    Some(match url.port() {
        Some(port) => format!("{host}:{port}"),
        None if url.scheme() == "http" => format!("{host}:{HTTP_PORT}"),
        None => host.into(),
    })
}

/// The patterns for the package folder that the command lies in, which holds the rest of a harness from npm.
fn installation(context: &Context) -> Option<Vec<String>> {
    let program = Machine::default().resolve(
        context
            .command
            .first()
            .filter(|program| program.starts_with(b"/"))?,
    );
    let packages = paths::ancestors(&program)
        .filter(|folder| paths::name(folder) == b"node_modules")
        .last()?;
    [packages, &paths::join(packages, b"../package.json")]
        .map(|path| paths::portable(path, context))
        .into_iter()
        .collect()
}

/// These rules count as the user's, since they come from the user's own settings.
pub(crate) fn source(context: &Context) -> Option<Source> {
    let Some(Profile::Builtin(name)) = &context.profile else {
        return None;
    };
    let settings = settings(named_by(name.as_bytes())?, context);
    let services = match name.as_str() {
        "claude" => vec![usual(
            ANTHROPIC,
            text_of(&settings["env"][ANTHROPIC.variable]),
            context,
        )],
        "codex" => of_codex(settings, context),
        "gemini" => vec![usual(GOOGLE, None, context)],
        _ => of_openclaw(&settings, context),
    };
    let mut hosts = Vec::<Table>::new();
    let mut credentials = Vec::<Table>::new();
    for service in services {
        let Some(host) = host_of(&service.address) else {
            continue;
        };
        for (key, header) in service.keys {
            if variable(&key, context).is_some() {
                let host = host.clone();
                credentials.push(toml! { host = host header = header env = key });
            }
        }
        hosts.push(toml! { host = host });
    }
    let installed = installation(context).unwrap_or_default();
    let passed = match name.as_str() {
        "openclaw" => vec!["OPENCLAW_GATEWAY_*"],
        _ => Vec::new(),
    };
    let policy = toml! { credential = credentials [files] read = installed [network] http = hosts [environment] pass = passed };
    Some(Source::new(
        Layer::User,
        builtin::settings_name(name),
        policy.to_string(),
    ))
}
