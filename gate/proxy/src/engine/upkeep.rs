//! Has the run's containers follow the run: they count towards its ceilings, pause with it, and end with it.

use std::time::Duration;

use serde_json::Value;
use tokio::task::JoinSet;
use warden_policy::containers::Thing;
use warden_proxy_client::engine::{Amounts, Answer, Order, Question};

use super::failure::{Outcome, if_found};
use super::gate::unexpected;
use super::query::Query;
use super::session::{Session, text};
use super::{inventory, ports};

const INTERVAL: Duration = Duration::from_secs(1);

async fn usage(session: &Session, running: &[Value]) -> Amounts {
    let mut sum = Amounts::default();
    for container in running {
        // It may have ended just now.
        let stats = session
            .get(&format!(
                "/containers/{}/stats?stream=false&one-shot=true",
                text(&container["Id"])
            ))
            .await
            .unwrap_or_default();
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        let (memory, parts) = (
            &stats["memory_stats"]["usage"],
            &stats["memory_stats"]["stats"],
        );
        // The kernel takes cached files back when it needs the room. The two versions of control groups name them differently.
        let cached = number(&parts["total_cache"])
            .max(number(&parts["file"]))
            .saturating_sub(number(&parts["shmem"]));
        sum.memory = sum
            .memory
            .saturating_add(number(memory).saturating_sub(cached));
        sum.processes = sum
            .processes
            .saturating_add(number(&stats["pids_stats"]["current"]));
    }
    sum
}

/// `paused` are those that were paused for the run's sake. Returns whether any container runs.
async fn look(session: &Session, paused: &mut Vec<String>) -> Outcome<bool> {
    let running = ports::update(session).await?;
    let Answer::Order(order) = session
        .gate
        .ask(Question::Usage(usage(session, &running).await))
        .await?
    else {
        return unexpected();
    };
    let _shared = session.shared.starts.read().await;
    for container in &running {
        let id = text(&container["Id"]);
        let action = match order {
            Order::Pause if container["State"] == "running" => {
                paused.push(id.into());
                "pause"
            }
            Order::Run if paused.iter().any(|known| known == id) => "unpause",
            Order::Die => {
                let _ = session.order(&format!("/containers/{id}/unpause")).await;
                "kill"
            }
            Order::Pause | Order::Run => continue,
        };
        let _ = session.order(&format!("/containers/{id}/{action}")).await;
    }
    if order != Order::Pause {
        paused.clear();
    }
    Ok(!running.is_empty())
}

pub async fn keep_looking(session: Session) {
    let mut paused = Vec::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        session.shared.may_have_stored.notify_one();
        if let Ok(false) = look(&session, &mut paused).await {
            session.shared.has_started.notified().await;
        }
    }
}

/// A database gets a moment to write its volume out.
async fn remove_container(session: Session, id: String) -> Outcome<()> {
    let _ = session.order(&format!("/containers/{id}/unpause")).await;
    let _ = session.order(&format!("/containers/{id}/stop?t=2")).await;
    let removed = session.delete(&format!("/containers/{id}?force=1")).await;
    // One that removes itself may be doing that now.
    match removed {
        Err(_)
            if if_found(
                session
                    .order(&format!("/containers/{id}/wait?condition=removed"))
                    .await,
            )
            .is_ok() =>
        {
            Ok(())
        }
        removed => removed,
    }
}

async fn remove_all(session: &Session) -> Outcome<()> {
    // No start is under way after this, and none begins.
    std::mem::forget(session.shared.starts.write().await);
    let mut removals = JoinSet::new();
    for container in
        inventory::own(session, Thing::Container, Query::default().with("all", "1")).await?
    {
        removals.spawn(remove_container(
            session.clone(),
            text(&container["Id"]).into(),
        ));
    }
    let mut results = removals.join_all().await;
    results.push(
        if_found(
            session
                .delete(&format!("/containers/{}?force=1", session.router_name()))
                .await,
        )
        .map(drop),
    );
    for network in inventory::own(session, Thing::Network, Query::default()).await? {
        results.push(
            session
                .delete(&format!("/networks/{}", inventory::name_in_list(&network)))
                .await,
        );
    }
    let volumes = inventory::own(session, Thing::Volume, Query::default()).await?;
    let names = volumes
        .iter()
        .map(|volume| inventory::name_in_list(volume).into())
        .collect();
    session.gate.ask(Question::KeptVolumes(names)).await?;
    results.into_iter().collect()
}

pub async fn end(session: &Session) {
    if let Err(failure) = remove_all(session).await {
        let _ = session
            .gate
            .ask(Question::LeftBehind(failure.into_parts().1))
            .await;
    }
}
