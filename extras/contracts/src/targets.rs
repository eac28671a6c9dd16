//! What a contract's words aim at: production, or the system's own files. This colours its risk, and stops nothing.

use std::path::Path;

use warden_host::{as_path, bytes_of};
use warden_policy::paths;

use crate::Site;
use crate::contract::{Contract, Mode};

const PRODUCTION: [&str; 5] = ["prod", "production", "staging", "live", "release"];
/// Words that hold one of these name a kind of build, and no place.
const BUILD_KINDS: [&str; 4] = [
    "--release",
    "target/release",
    "build_type=release",
    "os-release",
];
/// With these programs, `--production` leaves out the dependencies for development.
const INSTALLERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
const SYSTEM_FOLDERS: [&str; 17] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/opt",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
    "/usr/sbin",
    "/var",
    "/Library",
    "/System",
];
const STREAMS: [&str; 4] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

/// The commands of what may be a script, each as its words. Quotes are dropped, so a quoted text gives words too.
fn commands(script: &str) -> impl Iterator<Item = Vec<&str>> {
    let is_between_words = |next: char| next.is_whitespace() || "\"'<>".contains(next);
    script
        .split([';', '|', '&', '(', ')', '`', '\n'])
        .map(move |command| {
            command
                .split(is_between_words)
                .filter(|word| !word.is_empty())
                .collect()
        })
}

fn is_production(word: &str) -> bool {
    let mut word = word.to_lowercase();
    for kind in BUILD_KINDS {
        word = word.replace(kind, "");
    }
    word.split(|next: char| !next.is_alphanumeric())
        .any(|part| PRODUCTION.contains(&part))
}

fn command_names_production(words: &[&str]) -> bool {
    let is_installer = words.first().is_some_and(|name| INSTALLERS.contains(name));
    // What follows `--` goes to a script.
    let own = words.iter().take_while(|word| **word != "--").count();
    words.iter().enumerate().any(|(index, word)| {
        let picks_dependencies =
            is_installer && index < own && ["--prod", "--production"].contains(word);
        !picks_dependencies && is_production(word)
    })
}

pub fn names_production(contract: &Contract) -> bool {
    let injected = &contract.env_policy.inject;
    let mut settings = injected
        .iter()
        .filter(|(name, _)| *name != "PATH")
        .map(|(name, value)| format!("{name}={value}"))
        .chain(contract.writable_paths.iter().cloned())
        .chain(contract.allowed_hosts.iter().cloned())
        .chain([contract.cwd.clone()]);
    settings.any(|setting| is_production(&setting))
        || commands(&contract.text()).any(|words| command_names_production(&words))
}

/// The project and the home folder are the user's own, wherever they lie.
pub fn is_system_path(path: &Path, site: &Site) -> bool {
    let is_own = [site.root.as_path(), site.user.home.as_path()]
        .iter()
        .any(|own| own.parent().is_some() && path.starts_with(own));
    let is_whole = ["/", "/*", "/usr"].iter().any(|top| path == Path::new(top));
    let is_stream = STREAMS.iter().any(|stream| path == Path::new(stream));
    is_whole || (!is_own && !is_stream && SYSTEM_FOLDERS.iter().any(|top| path.starts_with(top)))
}

fn is_system_argument(word: &str, folder: &Path, site: &Site) -> bool {
    let written = word.rsplit('=').next().unwrap_or(word);
    let path = paths::join(&bytes_of(folder), written.as_bytes());
    let path = as_path(&path);
    // The neighbours of a checkout that lies in /var are no more the system's than the checkout is.
    let stays_near =
        !written.starts_with('/') && path.components().nth(1) == folder.components().nth(1);
    !stays_near && is_system_path(path, site)
}

pub fn names_system_path(contract: &Contract, site: &Site) -> bool {
    let folder = site.absolute(&contract.cwd);
    let is_system = |word: &str| is_system_argument(word, &folder, site);
    if contract.mode == Mode::Shell {
        return commands(&contract.text()).any(|words| words.into_iter().skip(1).any(is_system));
    }
    // An argument may be a script or a sentence, and in those a lone slash is seldom a path.
    let holds_one = |argument: &str| {
        commands(argument).any(|words| {
            words
                .into_iter()
                .skip(1)
                .any(|word| word != "/" && is_system(word))
        })
    };
    // The argument of a shell's `-c` begins with a program, wherever that lies.
    contract.words().windows(2).any(|pair| {
        let is_script = pair[0].starts_with('-') && pair[0].ends_with('c') && pair[1].contains(' ');
        holds_one(&pair[1]) || (!is_script && is_system(&pair[1]))
    })
}
