//! A harness's profile, and the rules that follow from this machine: where it is installed, and which APIs it is set to use.

mod services;
mod settings;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use toml::{Table, toml};
use warden_policy::format::harness::Harness;
use warden_policy::format::{Document, nearest};
use warden_policy::{Facts, builtin, paths};
use warden_protocol::{Context, Layer, Profile, Source, places, text};

use self::services::services;
pub use self::settings::{folder, settings};
use crate::{Machine, as_path, bytes_of, files};

const HTTP_PORT: u16 = 80;

fn read_table(file: &Path) -> Result<Option<Harness>> {
    let content = files::read(file)?.unwrap_or_default();
    let document = Document::parse(&Source::new(Layer::User, text::path(file), content))?;
    Ok(document.harness.map(toml::Spanned::into_inner))
}

/// The `[harness]` table of a profile, if it has one.
pub fn table(profile: &Profile) -> Result<Option<Harness>> {
    match profile {
        Profile::Builtin(name) => Ok(builtin::harness(name).cloned()),
        Profile::Harness { file, .. } => read_table(as_path(file)),
        Profile::File(_) => Ok(None),
    }
}

fn of_file(file: &Path) -> Result<Profile> {
    let name = text::path(Path::new(file.file_stem().unwrap_or_default()));
    Ok(match read_table(file)? {
        Some(_) => Profile::Harness {
            name,
            file: bytes_of(file),
        },
        None => Profile::File(bytes_of(file)),
    })
}

/// The places of `NAME.toml` in this subfolder of the user's settings, and then of the system's.
fn candidates(config: &Path, subfolder: &str, name: &str) -> [PathBuf; 2] {
    [config, Path::new(places::SYSTEM_CONFIG)]
        .map(|folder| folder.join(format!("{subfolder}/{name}.toml")))
}

/// The files of the profiles that the user has written.
pub fn users_profiles(config: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(config.join("profiles"))
        .into_iter()
        .flatten();
    let mut files: Vec<_> = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|file| file.extension().is_some_and(|ending| ending == "toml"))
        .collect();
    files.sort();
    files
}

/// The profile that a command chooses by the name of its program. A file comes before a built-in one.
pub fn profile_for(program: &[u8], config: &Path) -> Result<Option<Profile>> {
    let Ok(name) = str::from_utf8(paths::name(program)) else {
        return Ok(None);
    };
    match candidates(config, "profiles", name)
        .iter()
        .find(|file| file.exists())
    {
        Some(file) => of_file(file).map(Some),
        None => Ok(builtin::harnesses()
            .find(|known| *known == name)
            .map(|name| Profile::Builtin(name.into()))),
    }
}

/// The profile or the fragment that someone has named, in `folder`.
pub fn find_profile(name: &Path, folder: &Path, config: &Path) -> Result<Profile> {
    let shown = text::path(name);
    let files = if shown.contains('/') || shown.ends_with(".toml") {
        vec![folder.join(name)]
    } else {
        let known = builtin::names().find(|known| known.eq_ignore_ascii_case(&shown));
        if let Some(profile) = profile_for(known.unwrap_or(&shown).as_bytes(), config)? {
            return Ok(profile);
        }
        if let Some(known) = known {
            return Ok(Profile::Builtin(known.into()));
        }
        [
            candidates(config, "profiles", &shown),
            candidates(config, "fragments", &shown),
        ]
        .concat()
    };
    let file = files.iter().find(|file| file.exists()).with_context(|| {
        let hint =
            nearest(&shown, builtin::names()).map(|near| format!("; did you mean `{near}`?"));
        format!(
            "the profile `{shown}` is not built in, and {} does not exist{}",
            text::path(&files[0]),
            hint.unwrap_or_default()
        )
    })?;
    of_file(file)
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

/// The patterns for the rest of the harness that the command is part of: npm's package folder, or Python's environment.
fn installation(context: &Context) -> Option<Vec<String>> {
    let machine = Machine::default();
    let program = machine.resolve(
        context
            .command
            .first()
            .filter(|program| program.starts_with(b"/"))?,
    );
    let packages = paths::ancestors(&program)
        .filter(|folder| paths::name(folder) == b"node_modules")
        .last();
    let environment = paths::join(&program, b"../..");
    let places = match packages {
        Some(packages) => vec![packages.into(), paths::join(packages, b"../package.json")],
        None if machine
            .kind(&paths::attach(&environment, b"pyvenv.cfg"))
            .is_some() =>
        {
            ["bin", "lib", "lib64", "pyvenv.cfg"]
                .map(|part| paths::attach(&environment, part.as_bytes()))
                .into()
        }
        None => Vec::new(),
    };
    places
        .iter()
        .map(|path| paths::portable(path, context))
        .collect()
}

/// These rules count as the user's, since they come from the user's own settings.
pub(crate) fn source(context: &Context) -> Result<Option<Source>> {
    let (Some(name), Some(profile)) = (builtin::harness_of(context), &context.profile) else {
        return Ok(None);
    };
    let mut hosts = Vec::<Table>::new();
    let mut credentials = Vec::<Table>::new();
    for service in services(name, &table(profile)?.unwrap_or_default().api, context) {
        let Some(host) = host_of(&service.address) else {
            continue;
        };
        for (key, header) in service.keys {
            for host in service.keys_also_for.iter().chain([&host]) {
                let (host, header, key) = (host.clone(), header.clone(), key.clone());
                credentials.push(toml! { host = host header = header env = key });
            }
        }
        hosts.push(toml! { host = host });
    }
    let mut readable = installation(context).unwrap_or_default();
    // The hook reads it.
    if let Profile::Harness { file, .. } = profile {
        readable.extend(paths::portable(file, context));
    }
    let passed = match name {
        "openclaw" => vec!["OPENCLAW_GATEWAY_*"],
        _ => Vec::new(),
    };
    let policy = toml! { credential = credentials [harness] [files] read = readable [network] http = hosts [environment] pass = passed };
    Ok(Some(Source::new(
        Layer::User,
        format!("{name}'s own settings"),
        policy.to_string(),
    )))
}
