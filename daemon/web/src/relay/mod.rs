//! The machine's end of the relay. It only dials out, to one ntfy server.

mod envelope;
mod listener;
mod ntfy;
mod sender;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;
use warden_protocol::phone::Signed;
use warden_protocol::web::{ChannelKey, Purpose, Relay};

use self::envelope::Channel;
use self::listener::Listener;
use self::ntfy::{Direction, Ntfy};
use self::sender::{Outgoing, Sender};
use crate::link::Link;

pub struct RelayClient {
    ntfy: Arc<Ntfy>,
    outgoing: UnboundedSender<Outgoing>,
    listener: Option<JoinHandle<()>>,
}

impl RelayClient {
    pub fn start(relay: Relay, link: Arc<Link>) -> Result<Self> {
        let ntfy = Arc::new(Ntfy::new(relay, link)?);
        let (outgoing, messages) = mpsc::unbounded_channel();
        tokio::spawn(Sender::new(Arc::clone(&ntfy)).run(messages));
        Ok(Self {
            ntfy,
            outgoing,
            listener: None,
        })
    }

    /// All channels share one connection.
    pub fn listen(&mut self, keys: Vec<ChannelKey>) {
        let listener = Listener::new(
            Arc::clone(&self.ntfy),
            keys.into_iter().flat_map(Channel::new).collect(),
        );
        if let Some(earlier) = self.listener.replace(tokio::spawn(listener.run())) {
            earlier.abort();
        }
    }

    pub fn publish(&self, key: ChannelKey, message: &Signed, purpose: Purpose) {
        match Channel::new(key).and_then(|channel| Outgoing::new(&channel, message, purpose)) {
            // The sender lasts as long as this does.
            Ok(outgoing) => _ = self.outgoing.send(outgoing),
            Err(error) => self.ntfy.report(Direction::Sending, Some(&error)),
        }
    }
}
