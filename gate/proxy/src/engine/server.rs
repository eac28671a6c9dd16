//! The filter's process: it confines itself, and then serves the clients that its gate hands over.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, bail};
use hyper::service::service_fn;
use warden_protocol::Channel;
use warden_proxy_client::MAX_CONNECTIONS;
use warden_proxy_client::engine::{Handover, Settings};

use super::client::adopt;
use super::gate::Gate;
use super::session::{Call, Session, Shared};
use super::{routes, storage, upkeep};
use crate::server::{begin, confine_and_report};

async fn serve_client(session: Session, client: OwnedFd) -> Result<()> {
    // A task of its own, so that a client that leaves cannot cut a start short while the run is held for it.
    let service =
        service_fn(move |request| tokio::spawn(routes::serve(session.clone(), Call(request))));
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(adopt(client)?, service);
    Ok(connection.with_upgrades().await?)
}

/// Returns when the run has ended.
fn take_clients(
    mut channel: Channel,
    shared: &Arc<Shared>,
    runtime: &tokio::runtime::Handle,
) -> io::Result<()> {
    while let Handover::Client = channel.receive()? {
        if let Ok([client, gate]) = channel
            .next_descriptor()
            .and_then(|client| Ok([client, channel.next_descriptor()?]))
        {
            let session = Session {
                shared: Arc::clone(shared),
                gate: Gate::new(gate),
                version: String::new(),
            };
            runtime.spawn(serve_client(session, client));
        }
    }
    Ok(())
}

/// Serves the gate at the other end of standard input. The caller must have one thread.
pub fn serve() -> Result<()> {
    let (mut channel, settings): (_, Settings) = begin()?;
    confine_and_report(&channel, settings.landlock)?;
    let Handover::Upkeep = channel.receive()? else {
        bail!("the gate has sent no channel");
    };
    let shared = Arc::new(Shared::new(settings, Gate::new(channel.next_descriptor()?)));
    let session = Session::for_upkeep(&shared);
    // Each client may be waiting for a card.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(MAX_CONNECTIONS)
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    let looking = runtime.spawn(upkeep::keep_looking(session.clone()));
    let measuring = runtime.spawn(storage::keep_measuring(session.clone()));
    let taking = runtime.spawn_blocking(move || take_clients(channel, &shared, &handle));
    runtime.block_on(taking)??;
    looking.abort();
    measuring.abort();
    runtime.block_on(upkeep::end(&session));
    runtime.shutdown_background();
    Ok(())
}
