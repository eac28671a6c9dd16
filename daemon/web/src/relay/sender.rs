//! Sends the daemon's messages at a rate that the public server takes, cards first, and until they have arrived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;
use warden_protocol::phone::Signed;
use warden_protocol::web::Purpose;

use super::envelope::Channel;
use super::ntfy::{Direction, Ntfy};

/// The server takes 60 requests at once, and then one in each interval. Subscribing counts too.
const BURST: u32 = 50;
const INTERVAL: Duration = Duration::from_secs(5);
/// A status or a review leaves so many of the burst to cards and answers.
const RESERVE: u32 = 10;
/// By then the device has stopped waiting for a reply.
const REPLY_LIFETIME: Duration = Duration::from_secs(120);
const MAX_QUEUED: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Outgoing {
    topic: String,
    pieces: VecDeque<String>,
    purpose: Purpose,
    queued: Instant,
}

impl Outgoing {
    pub fn new(channel: &Channel, message: &Signed, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            topic: channel.outbound.clone(),
            pieces: channel.seal(message)?.into(),
            purpose,
            queued: Instant::now(),
        })
    }
}

pub struct Sender {
    ntfy: Arc<Ntfy>,
    queue: Vec<Outgoing>,
    /// When the whole burst is at hand again.
    full_at: Instant,
    /// After a failure, when to try again, and how long to wait after the next.
    retry_at: Instant,
    pause: Duration,
}

impl Sender {
    pub fn new(ntfy: Arc<Ntfy>) -> Self {
        Self {
            ntfy,
            queue: Vec::new(),
            full_at: Instant::now(),
            retry_at: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    fn add(&mut self, new: Outgoing) {
        if new.purpose == Purpose::Cards {
            self.queue
                .retain(|old| old.purpose != Purpose::Cards || old.topic != new.topic);
        } else if self.queue.len() >= MAX_QUEUED {
            return;
        }
        self.queue.push(new);
        self.queue
            .sort_by_key(|message| message.purpose == Purpose::Report);
    }

    /// When the next piece may go, if there is one.
    fn next_turn(&mut self) -> Option<Instant> {
        self.queue.retain(|message| {
            !message.pieces.is_empty()
                && (message.purpose == Purpose::Cards || message.queued.elapsed() < REPLY_LIFETIME)
        });
        let burst = if self.queue.first()?.purpose == Purpose::Report {
            BURST - RESERVE
        } else {
            BURST
        };
        let allowed_at = self.full_at.checked_sub(INTERVAL * (burst - 1));
        Some(allowed_at.map_or(self.retry_at, |allowed_at| allowed_at.max(self.retry_at)))
    }

    async fn send_piece(&mut self) {
        let Some(Outgoing { topic, pieces, .. }) = self.queue.first_mut() else {
            return;
        };
        let Some(piece) = pieces.front() else { return };
        self.full_at = self.full_at.max(Instant::now()) + INTERVAL;
        let result = self.ntfy.publish(topic, piece).await;
        self.ntfy.report(Direction::Sending, result.as_ref().err());
        if result.is_ok() {
            pieces.pop_front();
            self.pause = FIRST_PAUSE;
        } else {
            self.retry_at = Instant::now() + self.pause;
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
    }

    pub async fn run(mut self, mut messages: UnboundedReceiver<Outgoing>) {
        loop {
            let turn = self.next_turn();
            tokio::select! {
                biased;
                message = messages.recv() => match message {
                    Some(message) => self.add(message),
                    None => return,
                },
                () = tokio::time::sleep_until(turn.unwrap_or(self.retry_at)), if turn.is_some() => self.send_piece().await,
            }
        }
    }
}
