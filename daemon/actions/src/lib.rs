//! The closed list of what may be done as root. An action is data: an argument list, typed parameters and a test.

mod precondition;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use warden_protocol::elevation::Elevation;
use warden_protocol::{Risk, places, text};
use warden_sys::creds;

pub use crate::precondition::{Frees, Need, Store};

/// Where an action's program is looked for.
pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How many characters of a wrong id or value an error repeats.
const MAX_QUOTED: usize = 300;
const MAX_SERVICE_NAME: usize = 200;
const MAX_NAME: usize = 100;
/// The kernel's own limit.
const MAX_INTERFACE_NAME: usize = 15;
/// The bits of a mode that let a file's group, or anyone, write to it.
const WRITABLE_BY_OTHERS: u32 = 0o022;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// Their members may ask for an action. Anyone else could become root by answering their own card.
const ENTITLED_GROUPS: [&str; 4] = ["sudo", "wheel", "admin", "warden-elevate"];
/// Their restart would end the guard or the machine, or open a root shell.
const PROTECTED_UNITS: [&str; 11] = [
    "warden",
    "debug-shell",
    "emergency",
    "rescue",
    "systemd-reboot",
    "systemd-soft-reboot",
    "systemd-poweroff",
    "systemd-halt",
    "systemd-kexec",
    "systemd-exit",
    "dbus",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Service,
    Package,
    Interface,
    Name,
    OneOf(Vec<String>),
    Between(i64, i64),
}

/// A command that exits 0 if what it says is true. It never runs as root.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub says: String,
    pub argv: Vec<String>,
    /// Its whole output, where that matters.
    pub prints: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub id: String,
    pub effect: String,
    pub risk: Risk,
    pub argv: Vec<String>,
    #[serde(default)]
    pub parameters: BTreeMap<String, Type>,
    #[serde(default)]
    pub symptoms: Vec<String>,
    pub test: Option<Test>,
    // Only the doctor reads the rest, to tell whether the action can help. None of it allows anything.
    /// The units, mount points or interfaces that it is for. It is for any if this is empty.
    #[serde(default)]
    pub subjects: Vec<String>,
    #[serde(default)]
    pub needs: Vec<Need>,
    pub when: Option<Test>,
    pub frees: Option<Frees>,
    /// The values with which each parameter may be proposed.
    #[serde(default)]
    pub propose: BTreeMap<String, Vec<String>>,
    /// It may only clear the way for another action.
    #[serde(default)]
    pub prepares: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(default)]
    action: Vec<Action>,
}

impl Type {
    /// Gives the value as the command gets it. None can pass for an option, a path or a pattern.
    fn check(&self, value: &str) -> Result<String> {
        let is_word = |more: &str, most: usize| {
            value.len() <= most
                && value.starts_with(|first: char| first.is_ascii_alphanumeric())
                && value
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || more.contains(letter))
        };
        match self {
            Self::Service => {
                ensure!(
                    is_word("._@:-", MAX_SERVICE_NAME),
                    "it is no name of a service"
                );
                ensure!(
                    !PROTECTED_UNITS.iter().any(|unit| value.starts_with(unit)),
                    "no action may touch that service"
                );
                return Ok(format!(
                    "{}.service",
                    value.strip_suffix(".service").unwrap_or(value)
                ));
            }
            // To apt a final hyphen means "remove", and both managers install a file by its suffix.
            Self::Package => ensure!(
                is_word("._+-", MAX_NAME)
                    && !["-", ".deb", ".rpm"].iter().any(|end| value.ends_with(end)),
                "it is no name of a package"
            ),
            Self::Interface => ensure!(
                is_word("._-", MAX_INTERFACE_NAME),
                "it is no name of an interface"
            ),
            Self::Name => ensure!(
                is_word("._-", MAX_NAME),
                "it may have only letters, digits, dots, hyphens and underscores"
            ),
            Self::OneOf(choices) => ensure!(
                choices.iter().any(|choice| choice == value),
                "it must be one of {}",
                choices.join(", ")
            ),
            Self::Between(least, most) => {
                return match value.parse::<i64>() {
                    Ok(number) if (*least..=*most).contains(&number) => Ok(number.to_string()),
                    _ => bail!("it must be from {least} to {most}"),
                };
            }
        }
        Ok(value.into())
    }
}

impl Action {
    /// Fills in `template`, which is this action's command or its test's. A value never splits an argument.
    pub fn render(
        &self,
        template: &[String],
        given: &BTreeMap<String, String>,
    ) -> Result<Vec<String>> {
        if let Some(unknown) = given
            .keys()
            .find(|name| !self.parameters.contains_key(*name))
        {
            bail!("{} has no parameter `{}`", self.id, text::visible(unknown));
        }
        let mut words = template.to_vec();
        for (name, kind) in &self.parameters {
            let value = given
                .get(name)
                .with_context(|| format!("{} needs {name}=VALUE", self.id))?;
            let value = kind.check(value).with_context(|| {
                text::shortened(text::visible(format!("{name}={value}")), MAX_QUOTED)
            })?;
            for word in &mut words {
                *word = word.replace(&format!("{{{name}}}"), &value);
            }
        }
        Ok(words)
    }

    /// Whether its program is on this machine.
    pub fn is_installed(&self) -> bool {
        let has = |program| {
            SEARCH_PATH
                .split(':')
                .any(|folder| Path::new(folder).join(program).is_file())
        };
        self.argv.first().is_some_and(has)
    }

    fn validate(&self) -> Result<()> {
        validate_command(&self.argv)?;
        for test in [&self.test, &self.when].into_iter().flatten() {
            validate_command(&test.argv)?;
        }
        Ok(())
    }
}

fn validate_command(argv: &[String]) -> Result<()> {
    let program = match argv.first() {
        Some(program) if !program.contains('{') => program,
        _ => bail!("argv must begin with a fixed program"),
    };
    let name = program.rsplit('/').next().unwrap_or_default();
    ensure!(!SHELLS.contains(&name), "an action may not use a shell");
    Ok(())
}

/// Fails unless the account may ask for actions.
pub fn ensure_may_ask(uid: u32) -> Result<()> {
    if uid == 0 {
        return Ok(());
    }
    let groups = creds::groups_of(uid);
    for name in ENTITLED_GROUPS {
        if creds::group_named(name).is_some_and(|group| groups.contains(&group)) {
            return Ok(());
        }
    }
    bail!(
        "only root and members of these groups may ask for an action: {}",
        ENTITLED_GROUPS.join(", ")
    )
}

pub struct Catalogue(pub Vec<Action>);

impl Catalogue {
    fn add(&mut self, written: &str) -> Result<()> {
        let File {
            version,
            action: actions,
        } = toml::from_str(written.trim_start_matches('\u{feff}'))?;
        ensure!(
            version.is_none_or(|version| version == 1),
            "this warden reads version 1"
        );
        for action in actions {
            action
                .validate()
                .with_context(|| text::visible(&action.id))?;
            ensure!(
                self.find(&action.id).is_err(),
                "there is an action {} already",
                text::visible(&action.id)
            );
            self.0.push(action);
        }
        Ok(())
    }

    fn add_file(&mut self, folder: &Path, file: &Path) -> Result<()> {
        let opened = std::fs::File::open(file)?;
        for found in [folder.metadata()?, opened.metadata()?] {
            ensure!(
                found.uid() == 0 && found.mode() & WRITABLE_BY_OTHERS == 0,
                "it and its folder must belong to root, and be writable by nobody else"
            );
        }
        self.add(&std::io::read_to_string(opened)?)
    }

    /// The built-in actions, and the administrator's.
    pub fn load() -> Result<Self> {
        let mut catalogue = Self(Vec::new());
        catalogue.add(include_str!("builtin.toml"))?;
        let folder = Path::new(places::SYSTEM_CONFIG).join("actions.d");
        let Ok(entries) = folder.read_dir() else {
            return Ok(catalogue);
        };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension() == Some("toml".as_ref()));
        files.sort();
        for file in files {
            catalogue
                .add_file(&folder, &file)
                .with_context(|| text::path(&file))?;
        }
        Ok(catalogue)
    }

    /// The action that `request` names, if its parameters give exactly the command that the request shows.
    pub fn find_exact(&self, request: &Elevation) -> Result<&Action> {
        let action = self.find(&request.action)?;
        ensure!(
            action.render(&action.argv, &request.parameters)? == request.argv,
            "the service's own list gives another command for {}",
            action.id
        );
        Ok(action)
    }

    pub fn find(&self, id: &str) -> Result<&Action> {
        let unlisted = || {
            format!(
                "`{}` is no listed action; `warden elevate` shows those that are",
                text::shortened(text::visible(id), MAX_QUOTED)
            )
        };
        self.0
            .iter()
            .find(|action| action.id.eq_ignore_ascii_case(id))
            .with_context(unlisted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_becomes_an_option_a_file_or_another_unit() {
        let mut catalogue = Catalogue(Vec::new());
        catalogue.add(include_str!("builtin.toml")).unwrap();
        let last = |id: &str, name: &str, value: &str| {
            let action = catalogue.find(id).unwrap();
            action
                .render(&action.argv, &[(name.into(), value.into())].into())
                .ok()?
                .pop()
        };
        assert_eq!(last("pkg.apt.install", "package", "g++").unwrap(), "g++");
        assert_eq!(
            last("sys.service.restart", "unit", "reboot.target").unwrap(),
            "reboot.target.service"
        );
        for value in [
            "", "-y", "a b", "./a", "a.deb", "libc6-", "a*", "$HOME", "%n", "a;b",
        ] {
            assert_eq!(last("pkg.apt.install", "package", value), None, "{value}");
        }
        assert_eq!(
            [
                last("sys.service.restart", "unit", "wardend"),
                last("sys.service.restart", "other", "x")
            ],
            [None, None]
        );
        assert!(
            catalogue
                .add("[[action]]\nid='x'\neffect=''\nrisk='low'\nargv=['/bin/sh','-c','id']")
                .is_err()
        );
    }
}
