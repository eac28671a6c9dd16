//! The part of a harness's profile that depends on this machine: where it is installed, and which API it is set to use.

use std::path::PathBuf;

use bstr::ByteSlice;
use serde_json::Value;
use toml::{Table, toml};
use warden_policy::{Facts, builtin, paths};
use warden_protocol::{Context, Layer, Profile, Source};

use crate::{Machine, as_path, bytes_of};

const BEARER: &str = "Authorization";

/// A model API: the variable that moves it, its usual address, and the variables of its keys, each with its header.
type Api = (
    &'static str,
    &'static str,
    &'static [(&'static str, &'static str)],
);

const ANTHROPIC: Api = (
    "ANTHROPIC_BASE_URL",
    "https://api.anthropic.com",
    &[
        ("ANTHROPIC_API_KEY", "x-api-key"),
        ("ANTHROPIC_AUTH_TOKEN", BEARER),
        ("CLAUDE_CODE_OAUTH_TOKEN", BEARER),
    ],
);
const OPENAI: Api = (
    "OPENAI_BASE_URL",
    "https://api.openai.com",
    &[("OPENAI_API_KEY", BEARER), ("CODEX_API_KEY", BEARER)],
);
const GOOGLE: Api = (
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
    &[
        ("GEMINI_API_KEY", "x-goog-api-key"),
        ("GOOGLE_API_KEY", "x-goog-api-key"),
    ],
);
const OPENROUTER: Api = (
    "OPENROUTER_BASE_URL",
    "https://openrouter.ai",
    &[("OPENROUTER_API_KEY", BEARER)],
);

/// An address, with the variables and headers of the keys that go there.
type Service = (String, Vec<(String, &'static str)>);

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

fn usual((variable, address, keys): Api, moved: Option<String>, context: &Context) -> Service {
    let set = context
        .variables
        .get(variable)
        .filter(|value| !value.is_empty())
        .map(ToString::to_string);
    (
        moved.or(set).unwrap_or(address.into()),
        keys.iter()
            .map(|(key, header)| ((*key).into(), *header))
            .collect(),
    )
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
        let slot = key.trim().split('.').fold(&mut settings, |table, name| {
            *table = Some(table.take())
                .filter(Value::is_object)
                .unwrap_or_default();
            &mut table[name]
        });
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
    vec![(
        address,
        text_of(&chosen["env_key"])
            .map(|key| (key, BEARER))
            .into_iter()
            .collect(),
    )]
}

fn of_openclaw(settings: &Value, context: &Context) -> Vec<Service> {
    let own = settings["models"]["providers"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, provider)| {
            let header = match provider["api"].as_str() {
                Some("anthropic-messages") => "x-api-key",
                Some("google-generative-ai") => "x-goog-api-key",
                _ => BEARER,
            };
            let key = provider["apiKey"]
                .as_str()
                .and_then(|key| key.strip_prefix("${")?.strip_suffix('}'));
            Some((
                text_of(&provider["baseUrl"])?,
                key.map(|key| (key.into(), header)).into_iter().collect(),
            ))
        });
    let is_used = |(_, keys): &Service| {
        keys.iter()
            .any(|(key, _)| context.variables.contains_key(key))
    };
    let known = [ANTHROPIC, OPENAI, GOOGLE, OPENROUTER].map(|api| usual(api, None, context));
    own.chain(known.into_iter().filter(is_used)).collect()
}

/// `name`, or `name:port` where that is not the web's own.
fn host_of(address: &str) -> Option<String> {
    let url = url::Url::parse(address.trim()).ok()?;
    let port = url.port().or((url.scheme() == "http").then_some(80));
    Some(format!(
        "{}{}",
        url.host_str().filter(|host| !host.contains('*'))?,
        port.map(|port| format!(":{port}")).unwrap_or_default()
    ))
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
            text_of(&settings["env"][ANTHROPIC.0]),
            context,
        )],
        "codex" => of_codex(settings, context),
        "gemini" => vec![usual(GOOGLE, None, context)],
        _ => of_openclaw(&settings, context),
    };
    let (mut hosts, mut credentials) = (Vec::<Table>::new(), Vec::<Table>::new());
    for (host, keys) in services
        .into_iter()
        .filter_map(|(address, keys)| Some((host_of(&address)?, keys)))
    {
        for (key, header) in keys.into_iter().filter(|(key, _)| {
            context
                .variables
                .get(key)
                .is_some_and(|value| !value.is_empty())
        }) {
            let host = host.clone();
            credentials.push(toml! { host = host header = header env = key });
        }
        hosts.push(toml! { host = host });
    }
    let installed = installation(context).unwrap_or_default();
    let passed = Vec::from_iter((name == "openclaw").then_some("OPENCLAW_GATEWAY_*"));
    let policy = toml! { credential = credentials [files] read = installed [network] http = hosts [environment] pass = passed };
    Some(Source::new(
        Layer::User,
        format!("{name}'s own settings"),
        policy.to_string(),
    ))
}
