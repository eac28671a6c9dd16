//! The closed list of what may be done as root. An action is data: an argument list, typed parameters and a test.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use warden_protocol::{Risk, places, text};

/// Where an action's program is looked for.
pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Their restart would end the guard or the machine, or open a root shell.
const SPARED_UNITS: [&str; 11] = [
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

/// A command that exits 0 once the action has worked. It runs as `nobody`.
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
                ensure!(is_word("._@:-", 200), "it is no name of a service");
                ensure!(
                    !SPARED_UNITS.iter().any(|spared| value.starts_with(spared)),
                    "no action may touch that service"
                );
                return Ok(format!(
                    "{}.service",
                    value.strip_suffix(".service").unwrap_or(value)
                ));
            }
            // To apt a final hyphen means "remove", and both managers install a file by its suffix.
            Self::Package => ensure!(
                is_word("._+-", 100)
                    && !["-", ".deb", ".rpm"].iter().any(|end| value.ends_with(end)),
                "it is no name of a package"
            ),
            Self::Interface => ensure!(is_word("._-", 15), "it is no name of an interface"),
            Self::Name => ensure!(
                is_word("._-", 100),
                "it may have only letters, digits, dots, hyphens and underscores"
            ),
            Self::OneOf(choices) => ensure!(
                choices.iter().any(|choice| choice == value),
                "it must be one of {}",
                choices.join(", ")
            ),
            Self::Between(least, most) => {
                let number = value
                    .parse()
                    .ok()
                    .filter(|number| (*least..=*most).contains(number));
                return number
                    .map(|number: i64| number.to_string())
                    .with_context(|| format!("it must be from {least} to {most}"));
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
        self.parameters
            .iter()
            .try_fold(template.to_vec(), |words, (name, kind)| {
                let value = given
                    .get(name)
                    .with_context(|| format!("{} needs {name}=VALUE", self.id))?;
                let value = kind.check(value).with_context(|| {
                    text::shortened(text::visible(format!("{name}={value}")), 300)
                })?;
                Ok(words
                    .iter()
                    .map(|word| word.replace(&format!("{{{name}}}"), &value))
                    .collect())
            })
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
        for argv in [&self.argv]
            .into_iter()
            .chain(self.test.as_ref().map(|test| &test.argv))
        {
            let program = argv
                .first()
                .filter(|program| !program.contains('{'))
                .context("argv must begin with a fixed program")?;
            let is_shell = ["sh", "bash", "dash", "zsh", "ksh", "fish"]
                .contains(&program.rsplit('/').next().unwrap_or_default());
            ensure!(!is_shell, "an action may not use a shell");
        }
        Ok(())
    }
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

    /// The built-in actions, and the administrator's.
    pub fn load() -> Result<Self> {
        let (mut catalogue, folder) = (
            Self(Vec::new()),
            Path::new(places::SYSTEM_CONFIG).join("actions.d"),
        );
        catalogue.add(include_str!("builtin.toml"))?;
        let files = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut files = Vec::from_iter(files.filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "toml")
        }));
        files.sort();
        for file in files {
            let mut add = || {
                for found in [folder.metadata()?, file.metadata()?] {
                    ensure!(
                        found.uid() == 0 && found.mode() & 0o022 == 0,
                        "it and its folder must belong to root, and be writable by nobody else"
                    );
                }
                catalogue.add(&std::fs::read_to_string(&file)?)
            };
            add().with_context(|| text::path(&file))?;
        }
        Ok(catalogue)
    }

    pub fn find(&self, id: &str) -> Result<&Action> {
        let unlisted = || {
            format!(
                "`{}` is no listed action; `warden elevate` shows those that are",
                text::shortened(text::visible(id), 100)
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
