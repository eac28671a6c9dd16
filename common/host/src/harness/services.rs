//! Which model APIs a harness is set to use: by its profile, by variables, and by its own settings.

use bstr::ByteSlice;
use serde_json::Value;
use warden_policy::format::harness::Api;
use warden_protocol::Context;

use super::settings::{folder, place, read, settings};

const BEARER: &str = "Authorization";

/// An address that a harness is set to use.
#[derive(Default)]
pub struct Service {
    pub address: String,
    /// The variables of the keys that go there, each with its header.
    pub keys: Vec<(String, String)>,
    pub keys_also_for: Vec<String>,
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

/// The value of a variable that is set and not empty.
fn variable(name: &str, context: &Context) -> Option<String> {
    let value = context.variables.get(name)?;
    (!value.is_empty()).then(|| value.to_string())
}

fn keys_of(api: &Api) -> Vec<(String, String)> {
    let each = api
        .keys
        .iter()
        .flat_map(|(key, headers)| headers.iter().map(|header| (key.clone(), header.clone())));
    each.collect()
}

/// `api` where the harness's settings put it, or else where a variable does, or else at its usual address.
fn of_api(api: &Api, in_settings: Option<String>, context: &Context) -> Option<Service> {
    let moved =
        in_settings.or_else(|| api.moved_by.iter().find_map(|name| variable(name, context)));
    let has_key = api.keys.keys().any(|key| variable(key, context).is_some());
    let usual = api.address.clone().filter(|_| has_key || !api.optional);
    Some(Service {
        address: moved.or(usual)?,
        keys: keys_of(api),
        keys_also_for: api.keys_also_for.clone(),
    })
}

fn of_apis(apis: &[Api], in_settings: Option<String>, context: &Context) -> Vec<Service> {
    apis.iter()
        .filter_map(|api| of_api(api, in_settings.clone(), context))
        .collect()
}

fn of_codex(mut settings: Value, apis: &[Api], context: &Context) -> Vec<Service> {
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
        return of_apis(apis, text_of(&settings["openai_base_url"]), context);
    };
    let key = text_of(&chosen["env_key"]).map(|key| (key, BEARER.into()));
    vec![Service {
        address,
        keys: Vec::from_iter(key),
        ..Service::default()
    }]
}

/// The header in which a provider of this kind takes its key.
fn header_of(kind: &str) -> String {
    match () {
        _ if kind.contains("anthropic") => "x-api-key",
        _ if kind.contains("google") => "x-goog-api-key",
        _ => BEARER,
    }
    .into()
}

fn of_openclaw(settings: &Value, apis: &[Api], context: &Context) -> Vec<Service> {
    let mut services = Vec::new();
    for (_, provider) in settings["models"]["providers"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let Some(address) = text_of(&provider["baseUrl"]) else {
            continue;
        };
        let header = header_of(provider["api"].as_str().unwrap_or_default());
        let key = provider["apiKey"]
            .as_str()
            .and_then(|key| key.strip_prefix("${")?.strip_suffix('}'));
        let keys = Vec::from_iter(key.map(|key| (key.into(), header)));
        services.push(Service {
            address,
            keys,
            ..Service::default()
        });
    }
    services.extend(of_apis(apis, None, context));
    services
}

/// Only the owner's own settings count, and not a project's. A provider's name is part of its usual address.
fn of_opencode(apis: &[Api], context: &Context) -> Vec<Service> {
    let is_of = |api: &Api, provider: &str| {
        api.address
            .as_ref()
            .is_some_and(|address| address.contains(&provider.replace('-', "")))
    };
    let mut apis = apis.to_vec();
    let logins = read(&place(
        "XDG_DATA_HOME",
        "opencode/auth.json",
        ".local/share/opencode/auth.json",
        context,
    ));
    for (provider, _) in logins.as_object().into_iter().flatten() {
        for api in apis.iter_mut().filter(|api| is_of(api, provider)) {
            api.optional = false;
        }
    }
    let mut services = Vec::new();
    if logins["openai"]["type"] == "oauth" {
        services.extend(
            ["https://auth.openai.com", "https://chatgpt.com"].map(|address| Service {
                address: address.into(),
                ..Service::default()
            }),
        );
    }
    for file in ["config.json", "opencode.json", "opencode.jsonc"] {
        let settings = read(&folder("opencode", context).join(file));
        for (name, provider) in settings["provider"].as_object().into_iter().flatten() {
            let Some(address) = text_of(&provider["options"]["baseURL"]) else {
                continue;
            };
            let key = provider["options"]["apiKey"]
                .as_str()
                .and_then(|key| key.strip_prefix("{env:")?.strip_suffix('}'));
            let mut keys = Vec::from_iter(key.map(|key| {
                (
                    key.into(),
                    header_of(provider["npm"].as_str().unwrap_or(name)),
                )
            }));
            keys.extend(
                apis.extract_if(.., |api| is_of(api, name))
                    .flat_map(|api| keys_of(&api)),
            );
            services.push(Service {
                address,
                keys,
                ..Service::default()
            });
        }
    }
    services.extend(of_apis(&apis, None, context));
    services
}

/// Each has only the keys that are set.
pub fn services(name: &str, apis: &[Api], context: &Context) -> Vec<Service> {
    let mut services = match name {
        "claude" => of_apis(
            apis,
            text_of(&settings(name, context)["env"]["ANTHROPIC_BASE_URL"]),
            context,
        ),
        "codex" => of_codex(settings(name, context), apis, context),
        "openclaw" => of_openclaw(&settings(name, context), apis, context),
        "opencode" => of_opencode(apis, context),
        _ => of_apis(apis, None, context),
    };
    for service in &mut services {
        service
            .keys
            .retain(|(key, _)| variable(key, context).is_some());
    }
    services
}
