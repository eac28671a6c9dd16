//! Reads a new container's mounts in each of their spellings, and writes them in one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_policy::containers::{Reach, Thing};
use warden_proxy_client::engine::{Answer, Question, Source};

use super::failure::{Outcome, unfit};
use super::gate::unexpected;
use super::plan::RealSource;
use super::session::Session;
use super::volumes::NewVolume;

/// They say nothing on Linux, or what holds anyway.
const IDLE_OPTIONS: [&str; 7] = [
    "",
    "rw",
    "private",
    "rprivate",
    "consistent",
    "cached",
    "delegated",
];
const TMPFS_OPTIONS: [&str; 14] = [
    "",
    "rw",
    "ro",
    "exec",
    "noexec",
    "nosuid",
    "nodev",
    "noatime",
    "relatime",
    "size",
    "mode",
    "uid",
    "gid",
    "nr_inodes",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Driver {
    name: String,
    options: BTreeMap<String, String>,
}

/// All three kinds of options of a mount.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Options {
    propagation: String,
    no_copy: bool,
    driver_config: Driver,
    size_bytes: u64,
    mode: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Mount {
    r#type: String,
    source: String,
    target: String,
    read_only: bool,
    bind_options: Options,
    volume_options: Options,
    tmpfs_options: Options,
    /// `z` or `Z`, which only the short spelling has.
    #[serde(skip)]
    relabel: Option<String>,
}

/// A part of a `HostConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Written {
    binds: Vec<String>,
    mounts: Vec<Mount>,
    tmpfs: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Mounts {
    pub binds: Vec<String>,
    pub tmpfs: BTreeMap<String, String>,
    /// The places of the volumes that have no name.
    pub unnamed: Map<String, Value>,
    pub real: Vec<RealSource>,
    /// Named volumes: those that are there, and those that must be made first.
    pub existing: Vec<String>,
    pub missing: Vec<NewVolume>,
    pub reaches: Vec<Reach>,
}

/// An engine splits a mount at `:` and `,`, so a path with either could name another.
fn plain_path(path: &str) -> Outcome<&str> {
    if !path.starts_with('/') || path.contains([':', ',', '"']) || path.contains(char::is_control) {
        return unfit(format!(
            "a mount's path must be absolute and have no colon, comma or quote, unlike {path}"
        ));
    }
    Ok(path)
}

/// `SOURCE:TARGET:OPTIONS`.
fn from_short(written: &str) -> Outcome<Mount> {
    let (source, target, options) = match written.split(':').collect::<Vec<_>>()[..] {
        [target] => ("", target, ""),
        [source, target] => (source, target, ""),
        [source, target, options] => (source, target, options),
        _ => return unfit(format!("the mount {written} has too many colons")),
    };
    let mut mount = Mount {
        r#type: if source.starts_with('/') {
            "bind"
        } else {
            "volume"
        }
        .into(),
        source: source.into(),
        target: target.into(),
        ..Mount::default()
    };
    for option in options.split(',') {
        match option {
            "ro" => mount.read_only = true,
            "nocopy" => mount.volume_options.no_copy = true,
            "z" | "Z" => mount.relabel = Some(option.into()),
            _ if IDLE_OPTIONS.contains(&option) => {}
            _ => return unfit(format!("warden does not pass on the mount option {option}")),
        }
    }
    Ok(mount)
}

impl Mounts {
    pub fn bind(&mut self, source: &str, target: &str, is_read_only: bool, option: Option<&str>) {
        let mut options = vec![if is_read_only { "ro" } else { "rw" }];
        options.extend(option);
        self.binds
            .push(format!("{source}:{target}:{}", options.join(",")));
    }

    fn add_tmpfs(&mut self, target: &str, options: &str) -> Outcome<()> {
        let is_known =
            |option: &&str| TMPFS_OPTIONS.contains(&option.split('=').next().unwrap_or_default());
        if let Some(option) = options
            .split(',')
            .find(|option| !is_known(option) || option.contains(':'))
        {
            return unfit(format!("warden does not pass on the tmpfs option {option}"));
        }
        self.tmpfs
            .insert(plain_path(target)?.into(), options.into());
        Ok(())
    }

    fn add_unnamed(&mut self, target: &str) -> Outcome<()> {
        self.unnamed.insert(plain_path(target)?.into(), json!({}));
        Ok(())
    }

    async fn add_path(&mut self, session: &Session, mount: &Mount) -> Outcome<()> {
        if !IDLE_OPTIONS.contains(&mount.bind_options.propagation.as_str()) {
            return unfit(
                "warden does not let mounts propagate between a container and the machine",
            );
        }
        let question = Question::Mount {
            path: plain_path(&mount.source)?.into(),
            is_read_only: mount.read_only,
        };
        let Answer::Source(source) = session.gate.ask(question).await? else {
            return unexpected();
        };
        match source {
            Source::Socket(path) => self.bind(plain_path(&path)?, &mount.target, true, None),
            Source::Copy(path) => self.bind(plain_path(&path)?, &mount.target, true, Some("z")),
            Source::Real {
                path,
                reach,
                is_movable,
            } => {
                self.bind(
                    plain_path(&path)?,
                    &mount.target,
                    mount.read_only,
                    mount.relabel.as_deref(),
                );
                self.real.push(RealSource { path, is_movable });
                self.reaches.push(reach);
            }
        }
        Ok(())
    }

    async fn add_volume(&mut self, session: &Session, mount: Mount) -> Outcome<()> {
        let Options {
            no_copy,
            driver_config,
            ..
        } = mount.volume_options;
        let new = NewVolume {
            name: mount.source,
            driver: driver_config.name,
            driver_opts: driver_config.options,
            ..NewVolume::default()
        };
        let name = match (new.name.as_str(), new.reach()) {
            ("", None) => return self.add_unnamed(&mount.target),
            ("", Some(_)) => return unfit("a volume with a driver's options needs a name"),
            (name, reach) => match session.find(Thing::Volume, name).await? {
                Some(found) => {
                    self.reaches.extend(found.reach());
                    self.existing.push(found.name().into());
                    found.name().to_owned()
                }
                None => {
                    let name = session.own_name(name)?;
                    self.reaches.extend(reach);
                    self.missing.push(new);
                    name
                }
            },
        };
        self.bind(
            &name,
            &mount.target,
            mount.read_only,
            no_copy.then_some("nocopy"),
        );
        Ok(())
    }

    /// `unnamed` are the keys of the request's `Volumes`.
    pub async fn of(
        session: &Session,
        written: Written,
        unnamed: impl Iterator<Item = &String>,
    ) -> Outcome<Self> {
        let mut all = Self::default();
        for (target, options) in &written.tmpfs {
            all.add_tmpfs(target, options)?;
        }
        let mut mounts = written.mounts;
        for short in &written.binds {
            mounts.push(from_short(short)?);
        }
        for target in unnamed.filter(|target| mounts.iter().all(|mount| mount.target != **target)) {
            all.add_unnamed(target)?;
        }
        for mount in mounts {
            plain_path(&mount.target)?;
            match mount.r#type.as_str() {
                "bind" => all.add_path(session, &mount).await?,
                "volume" | "" => all.add_volume(session, mount).await?,
                "tmpfs" => {
                    let Options {
                        size_bytes, mode, ..
                    } = mount.tmpfs_options;
                    let size = (size_bytes != 0).then(|| format!("size={size_bytes}"));
                    let mode = (mode != 0).then(|| format!("mode={mode:o}"));
                    let options: Vec<_> = [size, mode, mount.read_only.then(|| "ro".into())]
                        .into_iter()
                        .flatten()
                        .collect();
                    all.add_tmpfs(&mount.target, &options.join(","))?;
                }
                other => {
                    return unfit(format!(
                        "warden does not pass on a mount of the type {other}"
                    ));
                }
            }
        }
        Ok(all)
    }
}
