//! The thread that keeps a web helper going while one is needed, and converses with it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_protocol::web::{FromWeb, Orders, Site};
use warden_protocol::{Channel, places, text};
use warden_sys::{poll, readable};

use super::notices::Outbox;
use super::requests::Desk;
use super::{Serving, stored};
use crate::recruits;
use crate::state::Daemon;

/// The longest message from the helper.
const MAX_MESSAGE: usize = 64 << 10;
/// How long after a helper has failed the next is started.
const RETRY: Duration = Duration::from_secs(2);
/// The same, when it could not serve the app. Its notifications go on meanwhile.
const SITE_RETRY: Duration = Duration::from_secs(30);
/// How often an open pairing is checked for its maker.
const PATROL: Duration = Duration::from_secs(1);
/// What a helper needs to reach push services from this network.
const VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// It exits when its channel closes.
struct Helper {
    channel: Channel,
    site: Option<Site>,
    memory: Option<String>,
    outbox: Outbox,
}

struct Relay {
    daemon: Arc<Daemon>,
    desk: Desk,
    helper: Option<Helper>,
    /// When a helper that has failed is replaced.
    retry: Option<Instant>,
}

impl Relay {
    fn report(&self, serving: Option<Result<Serving, String>>) {
        self.daemon.lock().phone.serving = serving;
        self.daemon.changed.notify_all();
        self.daemon.alarm.wake();
    }

    fn dismiss(&mut self) {
        self.helper = None;
        self.desk.drop_polls();
    }

    /// Starts, replaces or dismisses the helper. Returns when to look again.
    fn staff(&mut self) -> Result<Option<Instant>> {
        let (daemon, now) = (Arc::clone(&self.daemon), Instant::now());
        let mut state = daemon.lock();
        let phone = &mut state.phone;
        phone.drop_offers(None);
        phone.lingers.take_if(|end| *end <= now);
        let due = if phone.offers.is_empty() {
            phone.lingers
        } else {
            Some(now + PATROL)
        };
        let site = phone.wants_site().then(|| phone.settings.site.clone());
        let is_needed = site.is_some() || !phone.settings.recipients.is_empty();
        let is_pairing = std::mem::take(&mut phone.is_pairing_due);
        let is_retry = self.retry.take_if(|retry| *retry <= now).is_some();
        let is_as_wanted = match &self.helper {
            Some(helper) => is_needed && helper.site == site,
            None => is_needed == self.retry.is_some(),
        };
        if is_as_wanted && !is_pairing && !is_retry {
            return Ok(due);
        }
        let (file, has_devices) = (
            phone.memory.clone(),
            phone.devices.active().next().is_some(),
        );
        phone.serving = None;
        drop(state);
        self.dismiss();
        self.retry = None;
        if is_needed {
            let mut channel = match daemon.is_unit {
                true => Channel::connect(Path::new(places::WEB_SOCKET))
                    .context("see `systemctl status wardend-web.socket`")?,
                false => recruits::spawn("warden-web", &VARIABLES)?,
            };
            let memory: Option<String> = stored::load(&file)?;
            channel.set_limit(MAX_MESSAGE);
            channel.send(&Orders {
                site: site.clone(),
                host: super::host(),
                memory: memory.clone(),
                is_pairing,
                has_devices,
            })?;
            self.helper = Some(Helper {
                channel,
                site,
                memory,
                outbox: Outbox::default(),
            });
        }
        Ok(due)
    }

    fn hear(&mut self, message: FromWeb) -> Result<()> {
        let (daemon, helper) = (
            &*self.daemon,
            self.helper.as_mut().context("there is no helper")?,
        );
        match message {
            FromWeb::Ready {
                mut reach,
                push_key,
                memory,
            } => {
                if helper.memory.as_ref() != Some(&memory) {
                    let file = daemon.lock().phone.memory.clone();
                    stored::save(&file, helper.memory.insert(memory))?;
                }
                for reach in reach.iter_mut() {
                    [&mut reach.url, &mut reach.from]
                        .into_iter()
                        .chain(&mut reach.fingerprint)
                        .for_each(|claim| *claim = text::visible(&claim));
                }
                self.report(Some(Ok(Serving { reach, push_key })));
            }
            FromWeb::Failed(problem) => {
                self.retry = Some(Instant::now() + SITE_RETRY);
                self.report(Some(Err(text::visible(problem))));
            }
            FromWeb::Request { id, peer, request } => {
                self.desk
                    .take(daemon, id, &peer, &request)
                    .iter()
                    .try_for_each(|reply| helper.channel.send(reply))?;
            }
            FromWeb::Notified {
                notice,
                error,
                is_gone,
            } => helper.outbox.report(daemon, &notice, error, is_gone),
        }
        Ok(())
    }

    fn round(&mut self) -> Result<()> {
        self.daemon.relay_bell.reset();
        let due = self.staff()?;
        if let Some(Helper {
            channel, outbox, ..
        }) = &mut self.helper
        {
            let mut news = self
                .desk
                .ripe(&self.daemon)
                .into_iter()
                .chain(outbox.changes(&self.daemon));
            news.try_for_each(|message| channel.send(&message))?;
        }
        let due = [due, self.desk.due(), self.retry]
            .into_iter()
            .flatten()
            .min();
        let wanted = [
            self.helper
                .as_ref()
                .and_then(|helper| readable(&helper.channel)),
            readable(&*self.daemon.relay_bell),
        ];
        let [words, _] = poll(
            wanted,
            due.map(|due| due.saturating_duration_since(Instant::now())),
        )?;
        if let Some(helper) = self.helper.as_mut().filter(|_| !words.is_empty()) {
            helper.channel.fill()?;
            let messages: Vec<_> = std::iter::from_fn(|| helper.channel.buffered().transpose())
                .collect::<Result<_, _>>()?;
            messages
                .into_iter()
                .try_for_each(|message| self.hear(message))?;
        }
        Ok(())
    }
}

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    daemon.lock().cards.watchers.follow(&daemon.relay_bell);
    let mut relay = Relay {
        daemon: Arc::clone(daemon),
        desk: Desk::default(),
        helper: None,
        retry: None,
    };
    std::thread::Builder::new().spawn(move || {
        loop {
            if let Err(error) = relay.round() {
                relay.dismiss();
                relay.retry = Some(Instant::now() + RETRY);
                relay.report(Some(Err(format!("the web helper failed: {error:#}"))));
            }
        }
    })?;
    Ok(())
}
