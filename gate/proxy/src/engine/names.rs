//! Whose a container, a volume or a network is. The run's own have its id before their names.

use hyper::StatusCode;
use serde_json::{Map, Value};
use warden_policy::containers::{Reach, Thing};

use super::failure::{Failure, Outcome, if_found, unfit};
use super::session::{Session, text};
use crate::gate::lock;

/// Its value is the run's id. It is for the owner's eyes, and to shorten lists; an image can pass a label on.
pub const RUN_LABEL: &str = "warden.run";
const MAX_NAME: usize = 200;

pub struct Found {
    thing: Thing,
    /// What the engine says of it.
    pub details: Value,
    pub is_own: bool,
}

impl Found {
    pub fn name(&self) -> &str {
        text(&self.details["Name"]).trim_start_matches('/')
    }

    pub fn id(&self) -> &str {
        self.details["Id"].as_str().unwrap_or(self.name())
    }

    /// What using it would open.
    pub fn reach(&self) -> Option<Reach> {
        (!self.is_own).then(|| Reach::Owners(self.thing, self.name().into()))
    }
}

/// Gives the name without the slash that a container's may have.
pub fn checked(name: &str) -> Outcome<&str> {
    let name = name.strip_prefix('/').unwrap_or(name);
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    if !is_plain || name.len() > MAX_NAME {
        return unfit(format!("`{name}` is no name that an engine gives"));
    }
    Ok(name)
}

pub fn missing(thing: Thing, name: &str) -> Failure {
    Failure::Engine(StatusCode::NOT_FOUND, format!("No such {thing}: {name}"))
}

pub fn random_name() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

impl Session {
    /// It is none of the run's own, so the run neither sees nor touches it.
    pub fn router_name(&self) -> String {
        format!("warden-router-{}", self.shared.settings.run)
    }

    pub fn prefix(&self) -> String {
        format!("warden-{}-", self.shared.settings.run)
    }

    /// The engine's name for what the run calls `name`.
    pub fn own_name(&self, name: &str) -> Outcome<String> {
        Ok(self.prefix() + checked(name)?)
    }

    pub fn shown(&self, words: &str) -> String {
        words.replace(&self.prefix(), "")
    }

    pub fn is_own(&self, thing: Thing, name: &str) -> bool {
        name.trim_start_matches('/').starts_with(&self.prefix())
            || (thing == Thing::Volume && lock(&self.shared.volumes).contains(name))
    }

    pub fn mark(&self, labels: &mut Map<String, Value>) {
        labels.insert(RUN_LABEL.into(), self.shared.settings.run.clone().into());
    }

    async fn inspect(&self, thing: Thing, name: &str) -> Outcome<Option<Found>> {
        let suffix = if thing == Thing::Container {
            "/json"
        } else {
            ""
        };
        let Some(details) = if_found(self.get(&format!("/{thing}s/{name}{suffix}")).await)? else {
            return Ok(None);
        };
        let mut found = Found {
            thing,
            details,
            is_own: false,
        };
        found.is_own = self.is_own(thing, found.name());
        // Podman takes a part of a volume's name for the whole.
        let is_meant = thing != Thing::Volume || found.name() == name;
        Ok((is_meant && found.name() != self.router_name()).then_some(found))
    }

    /// By its name or its id. The run's own comes before one of the owner's with the same name.
    pub async fn find(&self, thing: Thing, name: &str) -> Outcome<Option<Found>> {
        let (name, own_name) = (checked(name)?, self.own_name(name)?);
        let is_id = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        for candidate in if is_id {
            [name, &own_name]
        } else {
            [&own_name, name]
        } {
            if let Some(found) = self.inspect(thing, candidate).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Asks if it is not the run's own.
    pub async fn obtain(&self, thing: Thing, name: &str) -> Outcome<Found> {
        let found = self
            .find(thing, name)
            .await?
            .ok_or_else(|| missing(thing, name))?;
        self.gate.permit(found.reach()).await?;
        Ok(found)
    }

    /// One of the owner's is not there, so that a client goes on to make its own.
    pub async fn own(&self, thing: Thing, name: &str) -> Outcome<Found> {
        self.find(thing, name)
            .await?
            .filter(|found| found.is_own)
            .ok_or_else(|| missing(thing, name))
    }
}
