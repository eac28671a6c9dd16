//! Published ports. The engine opens none: the gate listens on loopback, and connects through the router.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use warden_proxy_client::engine::{Answer, Port, Question};

use super::failure::{Failure, Outcome, unfit};
use super::gate::unexpected;
use super::plan::{Binding, Plan};
use super::session::{Session, entries, text};
use super::{inventory, networks};

const MAX_PORTS: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct WrittenBinding {
    host_port: String,
}

/// A part of a `HostConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Written {
    port_bindings: BTreeMap<String, Option<Vec<WrittenBinding>>>,
    pub publish_all_ports: bool,
}

fn tcp_port(written: &str) -> Option<u16> {
    written.strip_suffix("/tcp").unwrap_or(written).parse().ok()
}

impl Written {
    /// `exposed` get any port, unless they are bound.
    pub fn bindings(&self, exposed: &[String]) -> Outcome<Vec<Binding>> {
        let mut bindings = Vec::new();
        for (port, places) in &self.port_bindings {
            for WrittenBinding { host_port } in places.iter().flatten() {
                let wanted = if host_port.is_empty() {
                    Some(0)
                } else {
                    host_port.parse().ok()
                };
                let (Some(inner), Some(wanted)) = (tcp_port(port), wanted) else {
                    return unfit(format!(
                        "warden publishes single TCP ports, unlike {host_port}:{port}"
                    ));
                };
                bindings.push(Binding { inner, wanted });
            }
        }
        for inner in exposed.iter().filter_map(|port| tcp_port(port)) {
            if bindings.iter().all(|binding| binding.inner != inner) {
                bindings.push(Binding { inner, wanted: 0 });
            }
        }
        bindings.dedup();
        if bindings.len() > MAX_PORTS {
            return unfit(format!("a container can publish {MAX_PORTS} ports"));
        }
        Ok(bindings)
    }
}

/// Opens the ports of the containers that run, and closes the rest. Gives those containers.
pub async fn update(session: &Session) -> Outcome<Vec<Value>> {
    let mut published = session.shared.published.0.lock().await;
    let running = inventory::running(session).await?;
    let mut ports = Vec::new();
    for container in &running {
        let plan = Plan::of(&container["Labels"]);
        let mut addresses =
            entries(&container["NetworkSettings"]["Networks"]).filter_map(|(network, endpoint)| {
                let address: Ipv4Addr = text(&endpoint["IPAddress"]).parse().ok()?;
                network
                    .starts_with(&session.prefix())
                    .then_some((network, address))
            });
        let Some((network, address)) = addresses.next() else {
            continue;
        };
        networks::router_on(session, network).await?;
        ports.extend(plan.ports.iter().map(|binding| Port {
            container: text(&container["Id"]).into(),
            server: SocketAddrV4::new(address, binding.inner),
            wanted: binding.wanted,
            has_own_data: !plan.has_owners_data,
        }));
    }
    let Answer::Published(results) = session.gate.ask(Question::Publish(ports.clone())).await?
    else {
        return unexpected();
    };
    *published = ports.into_iter().zip(results).collect();
    Ok(running)
}

/// For a container that has just started. It is killed if a port is taken, since an engine would not have started it.
pub async fn open_for(session: &Session, id: &str) -> Outcome<()> {
    update(session).await?;
    let problem = {
        let all = session.shared.published.0.lock().await;
        all.iter()
            .filter(|(port, _)| port.container == id)
            .find_map(|(_, outer)| outer.clone().err())
    };
    let Some(problem) = problem else {
        return Ok(());
    };
    session.order(&format!("/containers/{id}/kill")).await?;
    update(session).await?;
    Err(Failure::Engine(StatusCode::INTERNAL_SERVER_ERROR, problem))
}

fn by_inner_port(pairs: impl IntoIterator<Item = (u16, u16)>) -> Map<String, Value> {
    let mut places: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for (inner, outer) in pairs {
        let outer = if outer == 0 {
            String::new()
        } else {
            outer.to_string()
        };
        places
            .entry(format!("{inner}/tcp"))
            .or_default()
            .push(json!({ "HostIp": Ipv4Addr::LOCALHOST, "HostPort": outer }));
    }
    places
        .into_iter()
        .map(|(port, places)| (port, places.into()))
        .collect()
}

pub async fn show_in_details(session: &Session, plan: &Plan, details: &mut Value) {
    if plan.ports.is_empty() {
        return;
    }
    let open = by_inner_port(session.shared.published.of(details).await);
    let wanted = by_inner_port(
        plan.ports
            .iter()
            .map(|binding| (binding.inner, binding.wanted)),
    );
    for (part, field, mut ports) in [
        ("NetworkSettings", "Ports", open),
        ("HostConfig", "PortBindings", wanted),
    ] {
        if let Some(Value::Object(part)) = details.get_mut(part) {
            for (port, places) in entries(part.get(field).unwrap_or(&Value::Null)) {
                ports.entry(port).or_insert(places.clone());
            }
            part.insert(field.into(), ports.into());
        }
    }
}

pub async fn show_in_summary(session: &Session, summary: &mut Value) {
    let open = session.shared.published.of(summary).await;
    if let Value::Object(summary) = summary
        && !open.is_empty()
    {
        let shown = |(inner, outer)| json!({ "IP": Ipv4Addr::LOCALHOST, "PrivatePort": inner, "PublicPort": outer, "Type": "tcp" });
        summary.insert("Ports".into(), open.into_iter().map(shown).collect());
    }
}
