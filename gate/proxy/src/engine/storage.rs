//! Tells the gate how much the run's containers and volumes hold, for its ceiling on disk.

use std::time::{Duration, Instant};

use serde_json::Value;
use warden_policy::containers::Thing;
use warden_proxy_client::engine::Question;

use super::failure::Outcome;
use super::inventory;
use super::query::Query;
use super::session::{Session, items, text};
use crate::gate::lock;

const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The engine walks every file for these figures, the owner's volumes too. It rests this many times as long as that took.
const REST: u32 = 10;

/// A size that the engine does not know is negative.
fn total<'a>(sizes: impl Iterator<Item = &'a Value>) -> u64 {
    sizes.filter_map(Value::as_u64).fold(0, u64::saturating_add)
}

async fn in_containers(session: &Session) -> Outcome<u64> {
    let query = Query::default().with("all", "1").with("size", "1");
    let containers = inventory::own(session, Thing::Container, query).await?;
    Ok(total(containers.iter().map(|item| &item["SizeRw"])))
}

async fn in_volumes(session: &Session) -> Outcome<u64> {
    if lock(&session.shared.volumes).is_empty() {
        return Ok(0);
    }
    let report = session.get("/system/df?type=volume").await?;
    let own = items(&report["Volumes"])
        .iter()
        .filter(|volume| session.is_own(Thing::Volume, text(&volume["Name"])));
    Ok(total(own.map(|volume| &volume["UsageData"]["Size"])))
}

async fn report(session: &Session) -> Outcome<()> {
    let stored = in_containers(session)
        .await?
        .saturating_add(in_volumes(session).await?);
    session.gate.ask(Question::Stored(stored)).await.map(drop)
}

pub async fn keep_measuring(session: Session) {
    loop {
        session.shared.may_have_stored.notified().await;
        let began = Instant::now();
        // This fails for a container that is removed meanwhile, and then the last figure stands.
        let _ = report(&session).await;
        tokio::time::sleep(MIN_INTERVAL.max(began.elapsed() * REST)).await;
    }
}
