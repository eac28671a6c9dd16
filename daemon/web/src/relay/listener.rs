//! Takes the devices' requests from the relay. What does not open with a channel's key is dropped without a word.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use warden_protocol::web::FromWeb;

use super::envelope::Channel;
use super::ntfy::{Direction, Ntfy};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// In bytes. A message has at most 4,096.
const MAX_LINE: usize = 16 << 10;
/// So many requests are known again if they are repeated. The daemon refuses an older one.
const REMEMBERED: usize = 4096;

#[derive(Deserialize)]
struct Line {
    topic: String,
    message: String,
}

pub struct Listener {
    ntfy: Arc<Ntfy>,
    channels: Vec<Channel>,
    /// The signatures of the latest requests.
    seen: VecDeque<String>,
}

impl Listener {
    pub fn new(ntfy: Arc<Ntfy>, channels: Vec<Channel>) -> Self {
        Self {
            ntfy,
            channels,
            seen: VecDeque::new(),
        }
    }

    fn take(&mut self, line: &[u8]) -> Option<()> {
        let Line { topic, message } = serde_json::from_slice(line).ok()?;
        let channel = self
            .channels
            .iter()
            .find(|channel| channel.inbound == topic)?;
        let request = channel
            .open(&message)
            .filter(|request| !self.seen.contains(&request.signature))?;
        self.seen.truncate(REMEMBERED);
        self.seen.push_front(request.signature.clone());
        self.ntfy.link.send(&FromWeb::Relayed {
            channel: channel.key.clone(),
            request,
        });
        Some(())
    }

    /// It ends only with an error.
    async fn listen(&mut self) -> Result<()> {
        let topics: Vec<&str> = self
            .channels
            .iter()
            .map(|channel| channel.inbound.as_str())
            .collect();
        let mut response = self.ntfy.subscribe(&topics).await?;
        self.ntfy.report(Direction::Listening, None);
        let mut unread = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        {
            unread.extend_from_slice(&chunk);
            let end = unread
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |at| at + 1);
            for line in unread[..end].split(|byte| *byte == b'\n') {
                self.take(line);
            }
            unread.drain(..end);
            ensure!(
                unread.len() < MAX_LINE,
                "it sent something other than ntfy's lines"
            );
        }
        bail!("it closed the connection")
    }

    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let result = self.listen().await;
            self.ntfy
                .report(Direction::Listening, result.as_ref().err());
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
