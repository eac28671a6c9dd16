//! Turns a request for a new container into one that is no way out.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use warden_policy::containers::{Reach, Thing};
use warden_proxy_client::engine::{Answer, Question};

use super::client::Reply;
use super::failure::{Failure, Outcome, if_found};
use super::gate::unexpected;
use super::mounts::Mounts;
use super::names::{missing, random_name};
use super::networks::{self, Endpoint};
use super::plan::{Binding, PLAN_LABEL, Plan};
use super::ports;
use super::privileges::{Privileges, RAW_SOCKETS, namespace};
use super::session::{Call, Session, entries, items, text};
use super::{images, shapes, volumes};

/// Where a container finds the certificates to trust, and the variables that lead its programs there.
const AUTHORITIES: &str = "/etc/warden-authorities.pem";
const TRUST_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Networking {
    endpoints_config: BTreeMap<String, Option<Endpoint>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    image: String,
    env: Vec<String>,
    labels: Map<String, Value>,
    volumes: Map<String, Value>,
    exposed_ports: Map<String, Value>,
    networking_config: Networking,
    host_config: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A part of a `HostConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Host {
    network_mode: String,
    pid_mode: String,
    ipc_mode: String,
    cap_drop: Vec<String>,
    sysctls: BTreeMap<String, String>,
    memory: i64,
    pids_limit: i64,
}

/// Podman fills a variable that has no value from its own environment.
pub fn keep_assignments(variables: &mut Vec<String>) {
    variables.retain(|variable| variable.contains('='));
}

struct Creation<'a> {
    session: &'a Session,
    /// As the run has it.
    name: String,
    config: Config,
    host: Host,
    reaches: Vec<Reach>,
    /// The first of the run's networks that it joins.
    own_network: Option<String>,
}

impl Creation<'_> {
    fn part<T: DeserializeOwned>(&self) -> Outcome<T> {
        T::deserialize(&self.config.host_config)
            .map_err(|error| Failure::Unfit(format!("its HostConfig cannot be read: {error}")))
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.config.host_config.insert(field.into(), value.into());
    }

    /// A namespace's mode, with any container in it by its id.
    async fn share(&mut self, kind: &str, mode: &str) -> Outcome<String> {
        let Some(name) = mode.strip_prefix("container:") else {
            self.reaches.extend(namespace(kind, mode));
            return Ok(mode.into());
        };
        let found = self
            .session
            .find(Thing::Container, name)
            .await?
            .ok_or_else(|| missing(Thing::Container, name))?;
        self.reaches.extend(found.reach());
        Ok(format!("container:{}", found.id()))
    }

    async fn join_networks(&mut self) -> Outcome<()> {
        let mode = self.host.network_mode.clone();
        let mut wanted = std::mem::take(&mut self.config.networking_config.endpoints_config);
        if ["host", "none"].contains(&mode.as_str()) || mode.starts_with("container:") {
            let mode = self.share("network", &mode).await?;
            self.set("NetworkMode", mode);
            return Ok(());
        }
        let first = (mode.clone(), wanted.remove(&mode).flatten());
        for (index, (name, endpoint)) in [first].into_iter().chain(wanted).enumerate() {
            let network = networks::find(self.session, &name).await?;
            self.reaches.extend(network.reach);
            if network.is_own {
                self.own_network.get_or_insert(network.name.clone());
            }
            if index == 0 {
                self.set("NetworkMode", network.name.clone());
            }
            let endpoints = &mut self.config.networking_config.endpoints_config;
            let known = endpoints.remove(&network.name).flatten();
            endpoints.insert(
                network.name,
                Some(endpoint.or(known).unwrap_or_default().known_as(&self.name)),
            );
        }
        Ok(())
    }

    /// Leaves the router as its only way to other hosts.
    async fn route(&mut self, network: &str, mounts: &mut Mounts) -> Outcome<()> {
        let router = networks::router_on(self.session, network).await?;
        self.set("Dns", json!([router]));
        if items(
            self.config
                .host_config
                .get("DnsSearch")
                .unwrap_or(&Value::Null),
        )
        .is_empty()
        {
            self.set("DnsSearch", json!(["."]));
        }
        // Docker does this itself. The machine's end of a bridge has a link-local address.
        if self.session.traits().await?.is_podman {
            self.host
                .sysctls
                .entry("net.ipv6.conf.all.disable_ipv6".into())
                .or_insert("1".into());
            self.set("Sysctls", json!(self.host.sysctls));
        }
        mounts.bind(
            &self.session.shared.settings.authorities,
            AUTHORITIES,
            true,
            Some("z"),
        );
        for name in TRUST_VARIABLES {
            if !self
                .config
                .env
                .iter()
                .any(|variable| variable.starts_with(&format!("{name}=")))
            {
                self.config.env.push(format!("{name}={AUTHORITIES}"));
            }
        }
        Ok(())
    }

    async fn limit(&mut self) -> Outcome<()> {
        let Answer::Limits(limits) = self.session.gate.ask(Question::Limits).await? else {
            return unexpected();
        };
        let traits = self.session.traits().await?;
        for (field, is_possible, wanted, most) in [
            (
                "Memory",
                traits.limits_memory,
                self.host.memory,
                limits.memory,
            ),
            (
                "PidsLimit",
                traits.limits_processes,
                self.host.pids_limit,
                limits.processes,
            ),
        ] {
            if let Ok(most) = i64::try_from(most)
                && is_possible
                && !(1..=most).contains(&wanted)
            {
                self.set(field, most);
            }
        }
        Ok(())
    }

    /// It must not come back with the machine, nor have a real path mounted again with nobody looking.
    fn restrict_restarts(&mut self, plan: &Plan) {
        let wanted = self
            .config
            .host_config
            .remove("RestartPolicy")
            .unwrap_or_default();
        if plan.sources.is_empty() && !["", "no"].contains(&text(&wanted["Name"])) {
            let count = wanted["MaximumRetryCount"].as_u64().unwrap_or(0);
            self.set(
                "RestartPolicy",
                json!({ "Name": "on-failure", "MaximumRetryCount": count }),
            );
        }
    }

    async fn take_ports(&mut self) -> Outcome<Vec<Binding>> {
        let written: ports::Written = self.part()?;
        let mut exposed = Vec::new();
        if written.publish_all_ports {
            let image = self
                .session
                .get(&format!("/images/{}/json", self.config.image))
                .await?;
            exposed.extend(entries(&image["Config"]["ExposedPorts"]).map(|(port, _)| port.clone()));
            exposed.extend(self.config.exposed_ports.keys().cloned());
        }
        written.bindings(&exposed)
    }
}

pub async fn create(session: &Session, mut call: Call) -> Outcome<Reply> {
    let (query, config): (_, Config) = call.json("name platform", &shapes::CONTAINER).await?;
    images::checked(&config.image)?;
    let name = query
        .get("name")
        .map_or_else(random_name, |name| name.trim_start_matches('/').into());
    let query = query.clone().with("name", session.own_name(&name)?);
    let mut new = Creation {
        session,
        name,
        config,
        host: Host::default(),
        reaches: Vec::new(),
        own_network: None,
    };
    new.host = new.part()?;
    keep_assignments(&mut new.config.env);

    let privileges: Privileges = new.part()?;
    new.reaches = privileges.reaches();
    for (field, kind, mode) in [
        ("PidMode", "pid", new.host.pid_mode.clone()),
        ("IpcMode", "ipc", new.host.ipc_mode.clone()),
    ] {
        let mode = new.share(kind, &mode).await?;
        new.set(field, mode);
    }
    new.join_networks().await?;
    let ports = new.take_ports().await?;
    let mut mounts = Mounts::of(session, new.part()?, new.config.volumes.keys()).await?;
    new.reaches.append(&mut mounts.reaches);
    if !new.reaches.is_empty() {
        // The client pulls a missing image and tries again, which would ask twice.
        let image = if_found(
            session
                .get(&format!("/images/{}/json", new.config.image))
                .await,
        )?;
        image.ok_or_else(|| missing(Thing::Image, &new.config.image))?;
        session.gate.permit(new.reaches.clone()).await?;
    }

    if let Some(network) = new.own_network.clone() {
        new.route(&network, &mut mounts).await?;
    }
    new.limit().await?;
    if !privileges.wants_raw_sockets()
        && !new
            .host
            .cap_drop
            .iter()
            .any(|name| name.eq_ignore_ascii_case("all"))
    {
        new.host.cap_drop.push(RAW_SOCKETS.into());
        new.set("CapDrop", new.host.cap_drop.clone());
    }
    for volume in mounts.missing {
        volume.make(session).await?;
    }
    let has_owners_data =
        !new.reaches.is_empty() || session.has_driven_volume(&mounts.existing).await?;
    let plan = Plan {
        ports,
        sources: mounts.real,
        has_owners_data,
    };
    new.restrict_restarts(&plan);
    for field in ["Mounts", "PortBindings", "PublishAllPorts"] {
        new.config.host_config.remove(field);
    }
    new.set("Binds", mounts.binds);
    new.set("Tmpfs", json!(mounts.tmpfs));
    new.config.volumes = mounts.unnamed;
    session.mark(&mut new.config.labels);
    new.config
        .labels
        .insert(PLAN_LABEL.into(), serde_json::to_string(&plan)?.into());

    let made = session
        .post(
            &format!("/containers/create{query}"),
            &serde_json::to_value(&new.config)?,
        )
        .await?;
    session
        .gate
        .ask(Question::MadeContainer {
            name: new.name,
            image: new.config.image,
        })
        .await?;
    // The engine has made a volume for each place that the request or the image wants one in.
    let details = session
        .get(&format!("/containers/{}/json", text(&made["Id"])))
        .await?;
    let names = items(&details["Mounts"])
        .iter()
        .filter(|mount| mount["Type"] == "volume")
        .map(|mount| text(&mount["Name"]).to_owned());
    volumes::note(
        session,
        names
            .filter(|name| !mounts.existing.contains(name) && !session.is_own(Thing::Volume, name))
            .collect(),
    )
    .await?;
    session.reply(StatusCode::CREATED, &made)
}
