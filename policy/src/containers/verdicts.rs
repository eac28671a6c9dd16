//! Which of that a run may have.

use warden_protocol::{AllowRule, Decision, Layer, Risk};

use super::entries::canonical;
use super::reach::{Reach, Thing};
use crate::hosts::Endpoint;
use crate::origin::Origin;
use crate::{Category, Facts, Policy, Subject, Verdict};

impl Reach {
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

    /// `entry` is in its canonical form.
    fn container_grant(&self, entry: &str) -> Option<Origin> {
        let is_same = |written: &str| {
            canonical(written, &self.context.home).is_ok_and(|known| known == entry)
        };
        self.sources
            .iter()
            .enumerate()
            .find_map(|(index, (source, document))| {
                let listed = &document.as_ref()?.containers.allow;
                let found = listed.iter().find(|text| is_same(text.get_ref()))?;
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
        // No entry stands for a path that ends in a space, say.
        let entry = Some(reach.entry())
            .filter(|entry| entry.trim() == entry)
            .and_then(|entry| canonical(&entry, &self.context.home).ok());
        match entry.as_ref().and_then(|entry| self.container_grant(entry)) {
            Some(origin) => self.ruled(verdict(Decision::Allow, "the policy allows it"), origin),
            None => self.unmatched(
                verdict(Decision::Ask, reach.opens(self)),
                entry.map(AllowRule::Container),
            ),
        }
    }
}
