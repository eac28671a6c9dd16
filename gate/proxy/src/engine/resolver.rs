//! Answers the queries of the run's containers. Every other host is at the router, so no query leaves the machine.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde_json::Value;
use tokio::net::UdpSocket;

use super::failure::{Outcome, if_found};
use super::inventory;
use super::session::{Session, Shared, entries, items, text};
use crate::dns;

const MAX_QUERY: usize = 1500;

fn endpoints(container: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entries(&container["NetworkSettings"]["Networks"])
}

/// The container that goes by `name` on one of the asker's networks.
async fn neighbour(session: &Session, asker: Ipv4Addr, name: &str) -> Outcome<Option<Ipv4Addr>> {
    let running = inventory::running(session).await?;
    let is_asker = |container: &&Value| {
        endpoints(container).any(|(_, endpoint)| endpoint["IPAddress"] == asker.to_string())
    };
    let Some(asker) = running.iter().find(is_asker) else {
        return Ok(None);
    };
    for container in &running {
        // A list has no aliases.
        let details = if_found(
            session
                .get(&format!("/containers/{}/json", text(&container["Id"])))
                .await,
        )?
        .unwrap_or_default();
        for (network, endpoint) in endpoints(&details) {
            let mut names = items(&endpoint["Aliases"])
                .iter()
                .chain([&details["Config"]["Hostname"]]);
            if names.any(|known| text(known).eq_ignore_ascii_case(name))
                && endpoints(asker).any(|(own, _)| own == network)
            {
                return Ok(text(&endpoint["IPAddress"]).parse().ok());
            }
        }
    }
    Ok(None)
}

async fn look_up(session: &Session, asker: Ipv4Addr, name: &str) -> Outcome<Option<Ipv4Addr>> {
    // Docker answers for its containers before it asks here.
    if session.traits().await?.is_podman
        && let Some(address) = neighbour(session, asker, name).await?
    {
        return Ok(Some(address));
    }
    // A name with no dot is that of a container that has yet to start.
    Ok(session
        .shared
        .networks
        .router_for(asker)
        .await
        .filter(|_| name.contains('.')))
}

async fn serve(session: Session, socket: UdpSocket) {
    let mut buffer = [0; MAX_QUERY];
    while let Ok((length, SocketAddr::V4(asker))) = socket.recv_from(&mut buffer).await {
        let query = &buffer[..length];
        let found = match dns::name_in(query) {
            Some(name) => look_up(&session, *asker.ip(), &name).await,
            None => Ok(None),
        };
        if let Some(reply) = found
            .ok()
            .and_then(|address| dns::reply_in_ipv4(query, address))
        {
            let _ = socket.send_to(&reply, asker).await;
        }
    }
}

pub fn start(shared: &Arc<Shared>, socket: OwnedFd) -> Outcome<()> {
    let socket = std::net::UdpSocket::from(socket);
    socket.set_nonblocking(true)?;
    tokio::spawn(serve(
        Session::for_upkeep(shared),
        UdpSocket::from_std(socket)?,
    ));
    Ok(())
}
