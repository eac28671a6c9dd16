//! What a run's containers may reach beyond the run.

use std::fmt;

use serde::{Deserialize, Serialize};
use warden_protocol::{AllowRule, Decision, Layer, Risk, text};

use crate::hosts::Endpoint;
use crate::origin::Origin;
use crate::{Category, Facts, Policy, Subject, Verdict};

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

    fn opens(&self, policy: &Policy) -> &'static str {
        match self {
            Self::Build => {
                "its steps reach any host, and can pull any image and send the files that the build is given"
            }
            Self::Pull(_) => "the engine reaches that registry outside the network rules",
            Self::Push(_) => "it publishes the image",
            Self::Load => "the archive can take over the name of any of your images",
            Self::Privileged => {
                "it would have every device and capability, and so the whole machine"
            }
            Self::Capability(_) => "a container can use it to get past its network and its mounts",
            Self::Device(_) => "it would reach that device directly",
            Self::Namespace(_) => "it would share that with the machine, outside the run's rules",
            Self::SecurityOption(_) => "it changes what confines the container",
            Self::LogDriver(_) => {
                "the engine would send the container's output on, outside the network rules"
            }
            Self::VolumeDriver(_) => {
                "such a volume can be any folder or disk of the machine, or of another"
            }
            Self::Mount {
                path,
                is_read_only: false,
            } if policy.is_in_workspace(path.as_bytes()) => {
                if policy.context.is_isolated {
                    "it would write to the run's view as its own user, who may be root, and you may need root to discard that"
                } else {
                    "it would read the secrets there unmasked and change any file, protected ones too, and undo would not cover that. With :ro it gets a masked copy and no card"
                }
            }
            Self::Mount {
                is_read_only: true, ..
            } => "it would read all that is there, secrets too, and reach the sockets there",
            Self::Mount {
                is_read_only: false,
                ..
            } => "it would read and change all that is there, with the engine's rights",
            Self::Owners(Thing::Network, _) => {
                "the run did not make it, and it leads outside the network rules"
            }
            Self::Owners(..) => "the run did not make it, and could read, change or remove it",
        }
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

impl Policy {
    /// The engine's socket, if a run that connects to it gets warden's filter in its place.
    pub fn filtered_engine(&self) -> Option<&[u8]> {
        let engine = self.context.engine.as_ref()?;
        let verdict = self.socket(engine);
        let is_left_to_warden = !verdict.is_allowed()
            && !verdict.rule.is_fixed()
            && verdict.layer() <= Some(Layer::Builtin)
            && self.allowlist.is_none()
            && self.context.terms.is_none();
        is_left_to_warden.then_some(engine)
    }

    fn container_grant(&self, entry: &str) -> Option<Origin> {
        self.sources
            .iter()
            .enumerate()
            .find_map(|(index, (source, document))| {
                let listed = &document.as_ref()?.containers.allow;
                let found = listed.iter().find(|text| text.get_ref().trim() == entry)?;
                let origin = Origin {
                    source: index,
                    offset: found.span().start,
                    layer: source.layer,
                };
                (source.trusted && self.may_grant(origin)).then_some(origin)
            })
    }

    /// What the rules for hosts say of a registry.
    fn registry(&self, registry: &str, facts: &dyn Facts) -> Option<Verdict> {
        let (to, _) = Endpoint::of_url(&format!("https://{registry}/"))?;
        Some(self.host(&to, facts).0)
    }

    pub fn container(&self, reach: &Reach, facts: &dyn Facts) -> Verdict {
        let category = match reach {
            Reach::Push(_) => "image-push",
            _ => "engine",
        };
        let verdict = |decision, reason: &str| Verdict {
            category: Category::parse(category),
            risk: if reach.is_asked_once() {
                Risk::Medium
            } else {
                Risk::High
            },
            ..Verdict::new(decision, Subject::Container(reach.clone()), reason)
        };
        if let Reach::Pull(registry) = reach
            && let Some(host) = self.registry(registry, facts)
            && (host.decision == Decision::Deny
                || host.is_allowed() && host.layer() > Some(Layer::Builtin))
        {
            return verdict(host.decision, &host.reason).by(host.rule);
        }
        match self.container_grant(&reach.entry()) {
            Some(origin) => self.ruled(verdict(Decision::Allow, "the policy allows it"), origin),
            None => self.unmatched(
                verdict(Decision::Ask, reach.opens(self)),
                Some(AllowRule::Container(reach.entry())),
            ),
        }
    }
}
