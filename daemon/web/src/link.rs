//! The helper's end of its channel to the daemon.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{mpsc, oneshot};
use warden_protocol::Channel;
use warden_protocol::phone::Signed;
use warden_protocol::web::{FromWeb, ToWeb};

/// The daemon's reply, and whether it is a refusal.
type Replied = (Signed, bool);

pub struct Link {
    outgoing: Channel,
    last_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Replied>>>,
}

impl Link {
    /// A thread of its own always reads, so that the two ends never wait to write to each other.
    pub fn start(mut channel: Channel) -> io::Result<(Arc<Self>, mpsc::UnboundedReceiver<ToWeb>)> {
        let (outgoing, (incoming, messages)) = (
            Channel::new(channel.stream().try_clone()?),
            mpsc::unbounded_channel(),
        );
        std::thread::Builder::new().spawn(move || {
            while channel
                .receive()
                .is_ok_and(|message| incoming.send(message).is_ok())
            {}
        })?;
        Ok((
            Arc::new(Self {
                outgoing,
                last_id: AtomicU64::new(0),
                waiting: Mutex::default(),
            }),
            messages,
        ))
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Replied>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If the daemon has gone, the reader ends the helper.
    pub fn send(&self, message: &FromWeb) {
        let _ = self.outgoing.send(message);
    }

    pub async fn ask(&self, peer: String, request: Signed) -> Option<Replied> {
        let (id, (sender, reply)) = (
            self.last_id.fetch_add(1, Ordering::Relaxed),
            oneshot::channel(),
        );
        self.waiting().insert(id, sender);
        self.send(&FromWeb::Request { id, peer, request });
        reply.await.ok()
    }

    pub fn deliver(&self, id: u64, reply: Signed, is_refusal: bool) {
        if let Some(sender) = self.waiting().remove(&id) {
            let _ = sender.send((reply, is_refusal));
        }
    }
}
