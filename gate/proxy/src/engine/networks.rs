//! The run's networks. The machine has no address on any of them, and routes nothing for them. Their one way out is
//! the router, a container of warden's that joins each.

use std::net::Ipv4Addr;

use anyhow::{Context, anyhow};
use hyper::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use warden_policy::containers::{Reach, Thing};
use warden_proxy_client::engine::{Question, ROUTER, ROUTER_SOCKET};

use super::client::{self, Reply, whole};
use super::failure::{Failure, Outcome, if_found, unfit};
use super::session::{Call, Session, entries, items, text};
use super::wiring::Leg;
use super::{inventory, resolver, shapes};

/// What clients call the network that a container joins unless told otherwise.
const DEFAULT_NAMES: [&str; 4] = ["bridge", "", "default", "podman"];
/// It holds nothing. The router's program and libraries are mounted.
const ROUTER_IMAGE: &str = "localhost/warden-router:empty";
/// No run may give an image this name, or later runs would start it as their router.
pub const ROUTER_REPOSITORY: &str = "warden-router";
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Endpoint {
    aliases: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Endpoint {
    /// Others find a container by the name that the run gave it.
    pub fn known_as(mut self, name: &str) -> Self {
        if !self.aliases.iter().any(|alias| alias == name) {
            self.aliases.push(name.into());
        }
        self
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NewNetwork {
    name: String,
    driver: String,
    labels: Map<String, Value>,
    #[serde(rename = "IPAM")]
    addresses: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Membership {
    container: String,
    force: bool,
    endpoint_config: Endpoint,
}

pub struct Network {
    /// The engine's.
    pub name: String,
    pub is_own: bool,
    pub reach: Option<Reach>,
}

pub fn default_name(session: &Session) -> String {
    session.prefix() + DEFAULT_NAMES[0]
}

/// Gives its id.
async fn make(session: &Session, mut new: NewNetwork) -> Outcome<Value> {
    let name = session.own_name(&new.name)?;
    session.mark(&mut new.labels);
    if !session.traits().await?.is_podman {
        let options = json!({ "com.docker.network.bridge.inhibit_ipv4": "true" });
        let body = json!({
            "Name": name, "CheckDuplicate": true, "Driver": "bridge", "Internal": true, "EnableIPv6": false,
            "Options": options, "IPAM": new.addresses, "Labels": new.labels,
        });
        return Ok(session.post("/networks/create", &body).await?["Id"].clone());
    }
    // Podman gives the machine an address on a network for which it serves names, and only its own API turns that off.
    let pools = items(new.addresses.get("Config").unwrap_or(&Value::Null)).iter();
    let subnets: Vec<_> = pools
        .map(|pool| json!({ "subnet": pool["Subnet"] }))
        .collect();
    let body = json!({ "name": name, "driver": "bridge", "internal": true, "dns_enabled": false, "subnets": subnets, "labels": new.labels });
    let native = Session {
        version: "/v4.0.0/libpod".into(),
        ..session.clone()
    };
    Ok(native.post("/networks/create", &body).await?["id"].clone())
}

async fn ensure_default(session: &Session) -> Outcome<String> {
    let make_default = || async {
        if if_found(
            session
                .get(&format!("/networks/{}", default_name(session)))
                .await,
        )?
        .is_none()
        {
            make(
                session,
                NewNetwork {
                    name: DEFAULT_NAMES[0].into(),
                    ..NewNetwork::default()
                },
            )
            .await?;
        }
        Outcome::Ok(())
    };
    session
        .shared
        .networks
        .default
        .get_or_try_init(make_default)
        .await?;
    Ok(default_name(session))
}

pub async fn find(session: &Session, name: &str) -> Outcome<Network> {
    if DEFAULT_NAMES.contains(&name) {
        return Ok(Network {
            name: ensure_default(session).await?,
            is_own: true,
            reach: None,
        });
    }
    // A client that makes a container takes the status 404 to mean that its image is missing.
    let found = session.find(Thing::Network, name).await?.ok_or_else(|| {
        Failure::Engine(StatusCode::BAD_REQUEST, format!("network {name} not found"))
    })?;
    Ok(Network {
        name: found.name().into(),
        is_own: found.is_own,
        reach: found.reach(),
    })
}

async fn ensure_router_image(session: &Session) -> Outcome<()> {
    if if_found(session.get(&format!("/images/{ROUTER_IMAGE}/json")).await)?.is_none() {
        let head = session.head(
            Method::POST,
            &format!("/images/create?fromSrc=-&repo={ROUTER_IMAGE}"),
        );
        client::read(
            session
                .send(client::with_archive(head, whole(&EMPTY_ARCHIVE[..]))?)
                .await?,
        )
        .await?;
    }
    Ok(())
}

async fn start_router(session: &Session) -> Outcome<()> {
    let (settings, name) = (&session.shared.settings, session.router_name());
    ensure_router_image(session).await?;
    // One of an earlier gate's may still be on its way out.
    let _ = session.delete(&format!("/containers/{name}?force=1")).await;
    let mut binds = vec![
        format!("{}:/warden-proxy:ro", settings.program),
        format!("{}:{ROUTER_SOCKET}", settings.router_socket),
    ];
    binds.extend(
        settings
            .libraries
            .iter()
            .map(|folder| format!("{folder}:{folder}:ro")),
    );
    let body = json!({
        "Image": ROUTER_IMAGE,
        "Entrypoint": ["/warden-proxy", ROUTER],
        "HostConfig": {
            "AutoRemove": true, "Binds": binds, "CapDrop": ["ALL"], "CapAdd": ["NET_BIND_SERVICE"],
            "NetworkMode": ensure_default(session).await?, "SecurityOpt": ["no-new-privileges", "label=disable"],
        },
    });
    session
        .post(&format!("/containers/create?name={name}"), &body)
        .await?;
    session.order(&format!("/containers/{name}/start")).await?;
    resolver::start(
        &session.shared,
        session.gate.socket(Question::Router).await?,
    )
}

/// The router's address on one of the run's networks, which it joins if it has not.
pub async fn router_on(session: &Session, network: &str) -> Outcome<Ipv4Addr> {
    let (networks, name) = (&session.shared.networks, session.router_name());
    if let Err(failure) = networks
        .router
        .get_or_try_init(|| start_router(session))
        .await
    {
        return Err(anyhow!(
            "the router of the run's containers cannot start: {}",
            failure.into_parts().1
        )
        .into());
    }
    let mut legs = networks.legs.lock().await;
    if let Some(leg) = legs.get(network) {
        return Ok(leg.address);
    }
    if network != default_name(session) {
        session
            .post(
                &format!("/networks/{network}/connect"),
                &json!({ "Container": name }),
            )
            .await?;
    }
    let details = session.get(&format!("/containers/{name}/json")).await?;
    let endpoint = &details["NetworkSettings"]["Networks"][network];
    let leg = Leg {
        address: text(&endpoint["IPAddress"])
            .parse()
            .context("the router has no address")?,
        prefix_length: serde_json::from_value(endpoint["IPPrefixLen"].clone())?,
    };
    legs.insert(network.into(), leg);
    Ok(leg.address)
}

pub fn hide_router(session: &Session, network: &mut Value) {
    if let Some(Value::Object(members)) = network.get_mut("Containers") {
        members.retain(|_, member| session.is_own(Thing::Container, text(&member["Name"])));
    }
}

pub async fn inspect(session: &Session, call: &Call, name: &str) -> Outcome<Reply> {
    call.query("verbose scope")?;
    let name = if DEFAULT_NAMES.contains(&name) {
        ensure_default(session).await?
    } else {
        name.into()
    };
    let mut network = session.own(Thing::Network, &name).await?.details;
    hide_router(session, &mut network);
    session.show(&network)
}

pub async fn create(session: &Session, mut call: Call) -> Outcome<Reply> {
    let (_, new): (_, NewNetwork) = call.json("", &shapes::NETWORK).await?;
    let manager = text(new.addresses.get("Driver").unwrap_or(&Value::Null));
    if !["", "bridge"].contains(&new.driver.as_str()) || !["", "default"].contains(&manager) {
        return unfit(
            "a run's networks are plain bridges, since another driver would lead past the network rules",
        );
    }
    if DEFAULT_NAMES.contains(&new.name.as_str()) {
        return Err(Failure::Engine(
            StatusCode::CONFLICT,
            format!("network with name {} already exists", new.name),
        ));
    }
    session.reply(
        StatusCode::CREATED,
        &json!({ "Id": make(session, new).await?, "Warning": "" }),
    )
}

/// `name` is the engine's.
pub async fn remove(session: &Session, name: &str) -> Outcome<()> {
    let is_member = |container: &Value| {
        entries(&container["NetworkSettings"]["Networks"]).any(|(network, _)| network == name)
    };
    if name == default_name(session) || inventory::running(session).await?.iter().any(is_member) {
        return Err(Failure::Engine(
            StatusCode::FORBIDDEN,
            format!("network {name} has active endpoints"),
        ));
    }
    if session
        .shared
        .networks
        .legs
        .lock()
        .await
        .remove(name)
        .is_some()
    {
        session
            .post(
                &format!("/networks/{name}/disconnect"),
                &json!({ "Container": session.router_name() }),
            )
            .await?;
    }
    session.delete(&format!("/networks/{name}")).await
}

/// `action` is `connect` or `disconnect`.
pub async fn change_membership(
    session: &Session,
    mut call: Call,
    name: &str,
    action: &str,
) -> Outcome<Reply> {
    let (_, wanted): (_, Membership) = call.json("", &shapes::MEMBERSHIP).await?;
    let network = find(session, name).await?;
    session.gate.permit(network.reach).await?;
    let container = session.obtain(Thing::Container, &wanted.container).await?;
    if network.is_own {
        router_on(session, &network.name).await?;
    }
    let endpoint = wanted
        .endpoint_config
        .known_as(&session.shown(container.name()));
    let body =
        json!({ "Container": container.id(), "Force": wanted.force, "EndpointConfig": endpoint });
    session
        .post(&format!("/networks/{}/{action}", network.name), &body)
        .await?;
    Ok(Reply::new(whole("")))
}
