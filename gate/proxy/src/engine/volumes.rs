//! Makes volumes, and keeps count of the run's.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use warden_policy::containers::Reach;
use warden_proxy_client::engine::Question;

use super::client::Reply;
use super::failure::Outcome;
use super::names::random_name;
use super::privileges::volume_driver;
use super::session::{Call, Session, entries};
use super::shapes;
use crate::gate::lock;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NewVolume {
    /// As the run has it.
    pub name: String,
    pub driver: String,
    pub driver_opts: BTreeMap<String, String>,
    pub labels: Map<String, Value>,
}

impl NewVolume {
    pub fn reach(&self) -> Option<Reach> {
        volume_driver(&self.driver, &self.driver_opts)
    }

    /// Its reach has been permitted.
    pub async fn make(mut self, session: &Session) -> Outcome<Value> {
        self.name = session.own_name(&self.name)?;
        session.mark(&mut self.labels);
        note(session, vec![self.name.clone()]).await?;
        session
            .post("/volumes/create", &serde_json::to_value(&self)?)
            .await
    }
}

pub async fn note(session: &Session, names: Vec<String>) -> Outcome<()> {
    if !names.is_empty() {
        lock(&session.shared.volumes).extend(names.iter().cloned());
        session.gate.ask(Question::MadeVolumes(names)).await?;
    }
    Ok(())
}

pub async fn create(session: &Session, mut call: Call) -> Outcome<Reply> {
    let (_, mut volume): (_, NewVolume) = call.json("", &shapes::VOLUME).await?;
    if volume.name.is_empty() {
        volume.name = random_name();
    }
    session.gate.permit(volume.reach()).await?;
    session.reply(StatusCode::CREATED, &volume.make(session).await?)
}

impl Session {
    /// Whether one of these volumes has a driver or options, and so may hold what the run did not make.
    pub async fn has_driven_volume(&self, names: &[String]) -> Outcome<bool> {
        for name in names {
            let volume = self.get(&format!("/volumes/{name}")).await?;
            if volume["Driver"] != "local" || entries(&volume["Options"]).next().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
