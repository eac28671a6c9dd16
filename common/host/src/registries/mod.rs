//! Finds where the user's toolchains download from. No registry is named here, since many users have mirrors.

mod jvm;
mod settings;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::Deserialize;
use warden_policy::{Facts, PolicyView};

use self::settings::PipSettings;
use crate::tools::{Toolchains, stdout_of};

const UV_VARIABLES: [&str; 4] = [
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
];
const UV_KEYS: [&str; 4] = ["url", "index-url", "extra-index-url", "find-links"];
const PIP_VARIABLES: [&str; 3] = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"];
const CARGO_KEYS: [&str; 2] = ["registry", "index"];

/// Prints a [`PipDefaults`]. pip has no command for these.
const PRINT_PIP_DEFAULTS: &str = "\
import json, sys
from pip._internal.models.index import PyPI
print(json.dumps({'prefix': sys.prefix, 'index': PyPI.simple_url, 'file_host': PyPI.file_storage_domain}))";

#[derive(Deserialize)]
struct PipDefaults {
    /// Python's installation, which may have a `pip.conf` of its own.
    prefix: PathBuf,
    index: String,
    file_host: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct GoSettings {
    goproxy: String,
    gosumdb: String,
}

/// The URLs of the registries of npm, Yarn, uv, pip, Go, cargo, Maven and Gradle.
pub fn find(policy: &dyn PolicyView, facts: &dyn Facts) -> Vec<String> {
    let toolchains = Toolchains::new(policy, facts);
    // All are started before any is waited for.
    let npm_tool = toolchains.start("npm", &["config", "get", "registry"]);
    let python = toolchains.start("python3", &["-I", "-c", PRINT_PIP_DEFAULTS]);
    let go_tool = toolchains.start("go", &["env", "-json", "GOPROXY", "GOSUMDB"]);
    let rustup = toolchains.start("rustup", &["which", "cargo"]);

    let yarn = toolchains.start("yarn", &["config", "get", "registry"]);
    let uv_tool = toolchains.start("uv", &["help", "pip", "install"]);
    let values = [
        vec![stdout_of(yarn)],
        jvm::maven(&toolchains),
        jvm::gradle(&toolchains),
        npm(&toolchains, stdout_of(npm_tool)),
        uv(&toolchains, &stdout_of(uv_tool)),
        pip(&toolchains, &stdout_of(python)),
        go(&stdout_of(go_tool)),
        cargo(&toolchains, &stdout_of(rustup)),
    ];
    let values = values.iter().flatten();
    values.flat_map(|value| settings::urls(value)).collect()
}

fn npm(toolchains: &Toolchains<'_>, default_registry: String) -> Vec<String> {
    let file = toolchains
        .path_variable("npm_config_userconfig")
        .or_else(|| toolchains.path_variable("NPM_CONFIG_USERCONFIG"))
        .unwrap_or_else(|| toolchains.home().join(".npmrc"));
    let mut values = settings::npm_scope_registries(&toolchains.read(&file));
    values.push(default_registry);
    values
}

/// Only uv's help tells its default index, and only the program where that keeps its files.
fn uv(toolchains: &Toolchains<'_>, help: &str) -> Vec<String> {
    let mut values = toolchains.values_of(|name| UV_VARIABLES.contains(&name));
    let defaults = help
        .split("by default: <")
        .skip(1)
        .filter_map(|rest| rest.split('>').next());
    values.extend(defaults.map(String::from));
    if let Some(program) = toolchains.find_program("uv")
        && let Ok(Some(files)) =
            File::open(program).and_then(|file| built_in_host(file, "https://files"))
    {
        values.push(files.replacen("https://", "https://files", 1));
    }
    for folder in [&toolchains.config_home(), Path::new("/etc")] {
        let text = toolchains.read(&folder.join("uv/uv.toml"));
        values.extend(settings::toml_values(&text, &UV_KEYS));
    }
    values
}

fn pip(toolchains: &Toolchains<'_>, printed_defaults: &str) -> Vec<String> {
    let mut values = toolchains.values_of(|name| PIP_VARIABLES.contains(&name));
    let defaults: Option<PipDefaults> = serde_json::from_str(printed_defaults).ok();
    let named_file = toolchains.path_variable("PIP_CONFIG_FILE");

    // In pip's order, in which each file overrides those before it.
    let mut files = Vec::new();
    for folder in toolchains.config_dirs() {
        files.push(folder.join("pip/pip.conf"));
    }
    files.push("/etc/pip.conf".into());
    if !named_file.as_deref().is_some_and(Path::exists) {
        files.push(toolchains.home().join(".pip/pip.conf"));
        files.push(toolchains.config_home().join("pip/pip.conf"));
    }
    if let Some(defaults) = defaults {
        files.push(defaults.prefix.join("pip.conf"));
        values.push(defaults.index);
        values.push(format!("https://{}", defaults.file_host));
    }
    files.extend(named_file);

    let mut settings = PipSettings::default();
    for file in files {
        settings.load(&toolchains.read(&file));
    }
    values.extend(settings.into_indexes());
    values
}

fn go(printed_settings: &str) -> Vec<String> {
    let Ok(settings) = serde_json::from_str::<GoSettings>(printed_settings) else {
        return Vec::new();
    };
    // The checksum database is `off`, or `NAME[+KEY] [URL]`.
    let mut words = settings.gosumdb.split_whitespace();
    let name = words.next().and_then(|word| word.split('+').next());
    let mut values = vec![settings.goproxy];
    if let Some(name) = name
        && name != "off"
    {
        values.push(format!("https://{name}"));
    }
    values.extend(words.map(String::from));
    values
}

fn cargo(toolchains: &Toolchains<'_>, path_from_rustup: &str) -> Vec<String> {
    let mut values = toolchains
        .values_of(|name| name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"));
    let cargo_home = toolchains
        .path_variable("CARGO_HOME")
        .unwrap_or_else(|| toolchains.home().join(".cargo"));
    for name in ["config", "config.toml"] {
        let text = toolchains.read(&cargo_home.join(name));
        values.extend(settings::toml_values(&text, &CARGO_KEYS));
    }

    let program = match path_from_rustup.trim_end() {
        "" => toolchains.find_program("cargo"),
        path => Some(PathBuf::from(path)),
    };
    if let Some(program) = program
        && toolchains.is_out_of_reach(&program)
        && let Ok(Some(index)) =
            File::open(program).and_then(|file| built_in_host(file, "sparse+https://"))
    {
        // The default index keeps its crates on a neighbouring host.
        values.push(index.replacen("//index", "//static", 1));
        values.push(index);
    }
    values
}

/// For a default that no command prints: searches a program for the first `START` that a host and a slash follow.
fn built_in_host(mut program: impl Read, start: &str) -> io::Result<Option<String>> {
    const CHUNK_SIZE: u64 = 1 << 20;
    /// So much of a chunk is searched again with the next, in case it ends inside the URL.
    const OVERLAP: usize = 512;

    let mut window = Vec::new();
    while program.by_ref().take(CHUNK_SIZE).read_to_end(&mut window)? > 0 {
        for at in window.find_iter(start) {
            let rest = &window[at + start.len()..];
            let is_of_host = |byte: &&u8| byte.is_ascii_lowercase() || **byte == b'.';
            let (host, after) = rest.split_at(rest.iter().take_while(is_of_host).count());
            if !host.is_empty() && after.starts_with(b"/") {
                return Ok(Some(format!("https://{}/", host.as_bstr())));
            }
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargos_index_is_found_across_two_chunks() {
        let mut program = b"sparse+https://{host}".to_vec();
        program.resize((1 << 20) - 20, 0);
        program.extend(b"sparse+https://index.example.com/more");
        let found = built_in_host(&program[..], "sparse+https://").unwrap();
        assert_eq!(found.as_deref(), Some("https://index.example.com/"));
        assert_eq!(
            built_in_host(&b"#!/bin/sh"[..], "sparse+https://").unwrap(),
            None
        );
    }

    #[test]
    fn gos_checksum_database_counts_unless_it_is_off() {
        let with = |database: &str| go(&format!(r#"{{"GOPROXY": "p", "GOSUMDB": "{database}"}}"#));
        assert_eq!(with("off"), ["p"]);
        assert_eq!(with("sum.example.com"), ["p", "https://sum.example.com"]);
        assert_eq!(
            with("sum.example.com+key https://mirror.example.com"),
            ["p", "https://sum.example.com", "https://mirror.example.com"]
        );
    }
}
