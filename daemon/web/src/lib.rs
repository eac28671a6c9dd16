//! The web helper: serves the phone app, passes on signed requests from it and from the relay, and sends notifications.
//!
//! It is the one part of warden that faces the network, so it has no privilege and can write no file.

mod assets;
mod certificate;
mod confine;
mod export;
mod limits;
mod link;
mod memory;
mod notify;
mod push;
mod relay;
mod server;
mod site;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::JoinHandle;
use warden_protocol::Channel;
use warden_protocol::web::{FromWeb, ToWeb, WebConfig};

use crate::link::Link;
use crate::memory::Memory;
use crate::notify::Notifier;
use crate::relay::RelayClient;
use crate::site::Opened;

pub use crate::export::export;

async fn work(
    channel: Channel,
    config: WebConfig,
    memory: Memory,
    site: Result<Option<Opened>>,
) -> Result<()> {
    let ((link, mut messages), push_key) = (Link::start(channel)?, memory.push_key()?);
    let endpoint = site
        .as_ref()
        .ok()
        .and_then(|site| Some(site.as_ref()?.endpoint.clone()));
    let exported = config.relay.as_ref().map(|relay| relay.app.clone());
    let url = exported.or(endpoint.as_ref().map(|endpoint| endpoint.url.clone()));
    match site {
        Ok(site) => {
            link.send(&FromWeb::Ready {
                endpoint,
                push_key: push_key.public(),
                memory: serde_json::to_string(&memory)?,
            });
            site.map(|site| server::start(site, Arc::clone(&link)))
                .transpose()?;
        }
        Err(error) => link.send(&FromWeb::Failed(format!(
            "the app cannot be served: {error:#}"
        ))),
    }

    let notifier = Arc::new(Notifier {
        host: config.host,
        contact: config
            .contact
            .unwrap_or_else(|| push::contact_for(url.as_deref())),
        url,
        push_key,
        tokens: Default::default(),
        link: Arc::clone(&link),
    });
    let mut relay = config
        .relay
        .map(|relay| RelayClient::start(relay, Arc::clone(&link)))
        .transpose()?;
    let mut deliveries: HashMap<String, JoinHandle<()>> = HashMap::new();
    while let Some(message) = messages.recv().await {
        match message {
            ToWeb::Reply {
                id,
                reply,
                is_refusal,
            } => link.deliver(id, reply, is_refusal),
            ToWeb::Notify(notice) => {
                _ = deliveries.insert(
                    notice.id.clone(),
                    tokio::spawn(Arc::clone(&notifier).deliver(*notice)),
                )
            }
            ToWeb::Cancel { notice } => deliveries
                .remove(&notice)
                .iter()
                .for_each(JoinHandle::abort),
            ToWeb::Channels(keys) => {
                if let Some(relay) = &mut relay {
                    relay.listen(keys);
                }
            }
            ToWeb::Publish {
                channel,
                message,
                purpose,
            } => {
                if let Some(relay) = &relay {
                    relay.publish(channel, &message, purpose);
                }
            }
        }
    }
    Ok(())
}

/// Takes its configuration from standard input, and works until that closes.
pub fn serve() -> Result<()> {
    let mut channel = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let config: WebConfig = channel
        .receive()
        .context("only wardend starts its web helper")?;
    let mut memory = Memory::recall(config.memory.as_deref())?;
    // A port below 1024 needs the privilege that is given up next.
    let listener = config
        .site
        .as_ref()
        .map(|site| site::listen(site, &config, &mut memory))
        .transpose();
    confine::ourselves().context("the web helper cannot confine itself")?;
    let _ = warden_proxy::tls::crypto().install_default();
    let site = listener.and_then(|listener| {
        listener
            .zip(config.site.as_ref())
            .map(|(listener, site)| site::open(listener, site, &config, &mut memory))
            .transpose()
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work(channel, config, memory, site));
    // A name look-up that hangs must not keep the port.
    runtime.shutdown_background();
    result
}
