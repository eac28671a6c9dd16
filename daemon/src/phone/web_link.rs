//! The thread that keeps a web helper going while one is needed, and exchanges messages with it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use warden_protocol::web::{ChannelKey, Endpoint, FromWeb, Relay, Site, ToWeb, WebConfig};
use warden_protocol::{Channel, places, text};
use warden_sys::{Waker, poll, readable};

use super::ended_runs::EndedRuns;
use super::notices::{Notices, Outbox};
use super::offers::Offers;
use super::relay_health::RelayHealth;
use super::replies::Route;
use super::requests::{DeviceRequests, Pending};
use super::settings::PhoneConfig;
use super::view::host_name;
use super::web_status::{Report, WebStatus};
use crate::cards::History;
use crate::devices::Devices;
use crate::helpers;
use crate::runs::Runs;
use crate::storage::durable;
use crate::util::Notifier;

/// The longest message from the helper.
const MAX_MESSAGE: usize = 64 << 10;
/// How long after a helper has failed the next is started.
const RETRY: Duration = Duration::from_secs(2);
/// The same, when it could not serve the app. Its notifications go on meanwhile.
const SITE_RETRY: Duration = Duration::from_secs(30);
/// How often an open pairing is checked for its maker.
const OFFER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long the app stays up after a pairing or a revocation, so that a device can learn that it was turned away.
const LINGER_AFTER_PAIRING: Duration = Duration::from_secs(3);
const LINGER_AFTER_REVOCATION: Duration = Duration::from_secs(600);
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

pub struct WebLink {
    pub through_systemd: bool,
    /// Where the helper's certificate and keys are kept for it.
    pub memory_file: PathBuf,
    pub config: Arc<PhoneConfig>,
    pub devices: Arc<Devices>,
    pub offers: Arc<Offers>,
    pub history: Arc<History>,
    pub runs: Arc<Runs>,
    pub ended: Arc<EndedRuns>,
    pub web: Arc<WebStatus>,
    pub relay_health: Arc<RelayHealth>,
    pub requests: DeviceRequests,
    pub notices: Notices,
}

/// It exits when its channel closes.
struct WebHelper {
    channel: Channel,
    site: Option<Site>,
    relay: Option<Relay>,
    contact: Option<String>,
    /// Those that it has been told to listen for.
    channels: Vec<ChannelKey>,
    memory: Option<String>,
    outbox: Outbox,
}

#[derive(Default)]
struct State {
    helper: Option<WebHelper>,
    pending: Pending,
    /// The number of the latest pairing for which a helper has been started.
    pairing: u64,
    /// When a helper that has failed is replaced.
    retry: Option<Instant>,
}

impl State {
    fn end_helper(&mut self) {
        self.helper = None;
        self.pending.forget_helper();
    }
}

/// What a helper is needed for at the moment.
struct Need {
    site: Option<Site>,
    relay: Option<Relay>,
    channels: Vec<ChannelKey>,
    contact: Option<String>,
    has_recipients: bool,
    has_devices: bool,
    pairing: u64,
    /// When this may change with nothing to report it.
    until: Option<Instant>,
}

fn sanitize(endpoint: Endpoint) -> Endpoint {
    Endpoint {
        url: text::visible(endpoint.url),
        from: text::visible(endpoint.from),
        fingerprint: endpoint.fingerprint.map(text::visible),
        ..endpoint
    }
}

impl WebLink {
    /// `shown` report the changes to all else that devices show.
    pub fn start(self, shown: &[&Notifier]) -> io::Result<()> {
        let own = [
            &self.config.changes,
            &self.devices.changes,
            &self.offers.changes,
            &self.requests.errands.changes,
        ];
        let waker = Notifier::subscribe(&[shown, &own].concat())?;
        std::thread::Builder::new().spawn(move || {
            let mut state = State::default();
            loop {
                if let Err(error) = self.turn(&mut state, &waker) {
                    state.end_helper();
                    state.retry = Some(Instant::now() + RETRY);
                    self.web
                        .set_report(Report::Failed(format!("the web helper failed: {error:#}")));
                }
            }
        })?;
        Ok(())
    }

    /// Brings the helper up to date, and then waits for a message from it or for a change.
    fn turn(&self, state: &mut State, waker: &Waker) -> Result<()> {
        waker.reset();
        self.history.save_if_changed();
        self.offers.close_stale();
        let need = self.need();
        for run in self.runs.take_ended() {
            if need.has_recipients || self.devices.has_any_for(run.uid) {
                self.ended.add(&run);
            }
        }
        self.supervise(state, &need)?;
        if let Some(helper) = &mut state.helper {
            if helper.channels != need.channels {
                helper.channels.clone_from(&need.channels);
                helper
                    .channel
                    .send(&ToWeb::Channels(need.channels.clone()))?;
            }
            let replies = self.requests.due_messages(&mut state.pending);
            for message in replies
                .into_iter()
                .chain(self.notices.update(&mut helper.outbox))
            {
                helper.channel.send(&message)?;
            }
        }

        let due = [need.until, state.pending.next_due(), state.retry]
            .into_iter()
            .flatten()
            .min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        let channel = state
            .helper
            .as_ref()
            .and_then(|helper| readable(&helper.channel));
        let [from_helper, _] = poll([channel, readable(waker)], timeout)?;
        if from_helper.is_empty() {
            return Ok(());
        }
        self.receive(state)
    }

    fn need(&self) -> Need {
        let now = Instant::now();
        let settings = self.config.settings();
        // The offers come first, since a confirmed one is closed only after its device has been added.
        let pairings = self.offers.activity();
        let has_devices = self
            .devices
            .active()
            .iter()
            .any(|device| device.channel.is_none());
        let lately = Timestamp::now()
            .checked_sub(LINGER_AFTER_REVOCATION)
            .unwrap_or(Timestamp::MIN);
        let channels = [self.devices.channels(lately), pairings.channels].concat();
        let after_pairing = pairings.last_closed.map(|time| time + LINGER_AFTER_PAIRING);
        let after_revocation = self
            .devices
            .last_revocation()
            .map(|time| time + LINGER_AFTER_REVOCATION);
        let lingers_until = after_pairing.max(after_revocation).filter(|end| *end > now);
        let is_site_wanted = has_devices
            || pairings.has_direct_offers
            || after_pairing.is_some_and(|end| end > now)
            || (lingers_until.is_some() && settings.relay.is_none())
            || settings.site != Site::default();
        Need {
            // Settings that cannot be read might have narrowed where it listens, so then it does not.
            site: (settings.is_read && is_site_wanted).then(|| settings.site.clone()),
            relay: settings.relay.clone().filter(|_| !channels.is_empty()),
            channels,
            contact: settings.contact.clone(),
            has_recipients: !settings.recipients.is_empty(),
            has_devices,
            pairing: pairings.latest,
            until: if pairings.has_offers {
                Some(now + OFFER_POLL_INTERVAL)
            } else {
                lingers_until
            },
        }
    }

    /// Starts, replaces or ends the helper.
    fn supervise(&self, state: &mut State, need: &Need) -> Result<()> {
        let is_needed = need.site.is_some() || need.relay.is_some() || need.has_recipients;
        let is_pairing = need.pairing > state.pairing;
        let is_retry_due = state.retry.is_some_and(|retry| retry <= Instant::now());
        let is_as_needed = match &state.helper {
            Some(helper) => {
                is_needed
                    && helper.site == need.site
                    && helper.relay == need.relay
                    && helper.contact == need.contact
            }
            None if is_needed => state.retry.is_some(),
            None => state.retry.is_none(),
        };
        if is_as_needed && !is_pairing && !is_retry_due {
            return Ok(());
        }
        self.relay_health.reset();
        self.web.reset(need.pairing);
        state.end_helper();
        state.pairing = need.pairing;
        state.retry = None;
        if is_needed {
            state.helper = Some(self.start_helper(need, is_pairing)?);
        }
        Ok(())
    }

    fn start_helper(&self, need: &Need, is_pairing: bool) -> Result<WebHelper> {
        let mut channel = if self.through_systemd {
            Channel::connect(Path::new(places::WEB_SOCKET))
                .context("see `systemctl status wardend-web.socket`")?
        } else {
            helpers::spawn("warden-web", &VARIABLES)?
        };
        let memory: Option<String> = durable::load(&self.memory_file)?;
        channel.set_limit(MAX_MESSAGE);
        channel.send(&WebConfig {
            site: need.site.clone(),
            relay: need.relay.clone(),
            contact: need.contact.clone(),
            host: host_name(),
            memory: memory.clone(),
            is_pairing,
            has_devices: need.has_devices,
        })?;
        Ok(WebHelper {
            channel,
            site: need.site.clone(),
            relay: need.relay.clone(),
            contact: need.contact.clone(),
            channels: Vec::new(),
            memory,
            outbox: Outbox::default(),
        })
    }

    /// These messages are all that the web helper can send.
    fn receive(&self, state: &mut State) -> Result<()> {
        let helper = state.helper.as_mut().context("there is no helper")?;
        helper.channel.fill()?;
        while let Some(message) = helper.channel.buffered()? {
            match message {
                FromWeb::Ready {
                    endpoint,
                    push_key,
                    memory,
                } => {
                    if helper.memory.as_ref() != Some(&memory) {
                        durable::save(&self.memory_file, &memory)?;
                        helper.memory = Some(memory);
                    }
                    let endpoint = endpoint.map(sanitize);
                    self.web.set_report(Report::Ready { endpoint, push_key });
                }
                FromWeb::Failed(problem) => {
                    state.retry = Some(Instant::now() + SITE_RETRY);
                    self.web.set_report(Report::Failed(text::visible(problem)));
                }
                FromWeb::Request { id, peer, request } => {
                    let reply = self.requests.take(
                        &mut state.pending,
                        Route::Direct { id, peer },
                        &request,
                    );
                    reply
                        .iter()
                        .try_for_each(|reply| helper.channel.send(reply))?;
                }
                FromWeb::Relayed { channel, request } => {
                    let reply =
                        self.requests
                            .take(&mut state.pending, Route::Relay(channel), &request);
                    reply
                        .iter()
                        .try_for_each(|reply| helper.channel.send(reply))?;
                }
                FromWeb::Published => self.relay_health.count_message(),
                FromWeb::RelayTrouble(trouble) => {
                    self.relay_health.set_trouble(trouble);
                    self.web.changes.notify();
                }
                FromWeb::Notified {
                    notice,
                    error,
                    is_gone,
                } => {
                    self.notices.report(&helper.outbox, &notice, error, is_gone);
                }
            }
        }
        Ok(())
    }
}
