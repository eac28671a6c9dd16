//! What a request to a container engine can open.

use std::fmt;

use serde::{Deserialize, Serialize};
use warden_protocol::text;

/// What an engine keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Thing {
    Container,
    Volume,
    Network,
    Image,
}

impl fmt::Display for Thing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&text::name_of(self).to_lowercase())
    }
}

/// Something that a request to the engine would open, and that the run does not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    Build,
    /// From this registry.
    Pull(String),
    /// Of this image.
    Push(String),
    /// Of an archive of images, which brings its own names.
    Load,
    Privileged,
    Capability(String),
    Device(String),
    /// One of the machine's, by its kind.
    Namespace(String),
    SecurityOption(String),
    LogDriver(String),
    VolumeDriver(String),
    Mount {
        path: String,
        is_read_only: bool,
    },
    /// By its name.
    Owners(Thing, String),
}

impl Reach {
    /// As `[containers] allow` lists it.
    pub fn entry(&self) -> String {
        match self {
            Self::Build => "build".into(),
            Self::Pull(registry) => format!("pull {registry}"),
            Self::Push(image) => format!("push {image}"),
            Self::Load => "load".into(),
            Self::Privileged => "privileged".into(),
            Self::Capability(name) => format!("capability {name}"),
            Self::Device(name) => format!("device {name}"),
            Self::Namespace(kind) => format!("namespace {kind}"),
            Self::SecurityOption(option) => format!("security-option {option}"),
            Self::LogDriver(driver) => format!("log-driver {driver}"),
            Self::VolumeDriver(driver) => format!("volume-driver {driver}"),
            Self::Mount {
                path,
                is_read_only: true,
            } => format!("mount-read-only {path}"),
            Self::Mount {
                path,
                is_read_only: false,
            } => format!("mount {path}"),
            Self::Owners(thing, name) => format!("{thing} {name}"),
        }
    }

    /// Whether one yes holds for the rest of the run.
    pub fn is_asked_once(&self) -> bool {
        matches!(self, Self::Build | Self::Pull(_))
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&text::visible(match self {
            Self::Build => "building images".into(),
            Self::Pull(registry) => format!("pulling images from {registry}"),
            Self::Push(image) => format!("pushing the image {image}"),
            Self::Load => "loading an archive of images".into(),
            Self::Privileged => "running a privileged container".into(),
            Self::Capability(name) => format!("giving a container the capability {name}"),
            Self::Device(name) => format!("giving a container the device {name}"),
            Self::Namespace(kind) => format!("giving a container the machine's {kind} namespace"),
            Self::SecurityOption(option) => {
                format!("giving a container the security option {option}")
            }
            Self::LogDriver(driver) => format!("giving a container the log driver {driver}"),
            Self::VolumeDriver(driver) => format!("making a volume with {driver}"),
            Self::Mount {
                path,
                is_read_only: true,
            } => format!("letting a container read {path}"),
            Self::Mount {
                path,
                is_read_only: false,
            } => format!("letting a container change {path}"),
            Self::Owners(thing, name) => format!("using your {thing} {name}"),
        }))
    }
}
