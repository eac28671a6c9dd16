//! The waiting cards, kept up to date from the daemon, across its restarts too.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::PollFlags;
use warden_protocol::{Card, Client, REPLY_TIMEOUT, Reply, Request};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

pub struct Feed {
    pub cards: Vec<Card>,
    run: Option<String>,
    client: Option<Client>,
    last_try: Instant,
}

impl Feed {
    /// Follows the cards of one run, or all of the caller's.
    pub fn new(run: Option<String>) -> Self {
        let mut feed = Self {
            cards: Vec::new(),
            run,
            client: None,
            last_try: Instant::now(),
        };
        feed.connect();
        feed
    }

    fn connect(&mut self) {
        let watch = Request::Watch {
            run: self.run.clone(),
        };
        self.client = Client::find()
            .ok()
            .flatten()
            .filter(|client| client.channel.send(&watch).is_ok());
        self.last_try = Instant::now();
    }

    /// Returns once the daemon counts the caller as an approver.
    pub fn wait_until_registered(&mut self) -> Result<()> {
        match self
            .client
            .as_mut()
            .context("wardend has gone")?
            .channel
            .receive_within(REPLY_TIMEOUT)?
        {
            Reply::Cards(cards) => self.cards = cards,
            Reply::Error(problem) => anyhow::bail!(problem),
            _ => return Err(warden_protocol::unexpected().into()),
        }
        self.update(false);
        Ok(())
    }

    /// The card to show: the oldest for which a call waits, or else the oldest.
    pub fn next_card(&self) -> Option<&Card> {
        self.cards.iter().min_by_key(|card| !card.waiting)
    }

    pub fn pollable(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        warden_sys::readable(&self.client.as_ref()?.channel)
    }

    /// How long the caller may wait before it calls `update` again.
    pub fn timeout(&self) -> Option<Duration> {
        self.client.is_none().then_some(RECONNECT_INTERVAL)
    }

    pub fn update(&mut self, is_readable: bool) {
        let Some(client) = &mut self.client else {
            if self.last_try.elapsed() >= RECONNECT_INTERVAL {
                self.connect();
            }
            return;
        };
        let mut read = || {
            if is_readable {
                client.channel.fill()?;
            }
            while let Some(Reply::Cards(cards)) = client.channel.buffered()? {
                self.cards = cards;
            }
            std::io::Result::Ok(())
        };
        if read().is_err() {
            self.client = None;
            self.cards.clear();
        }
    }
}
