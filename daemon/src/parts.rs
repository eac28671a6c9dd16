//! Builds the parts of the daemon, and hands each the others that it uses.
//!
//! Each part owns its state behind locks of its own. [`Parts`] has no state and decides nothing. Only the code
//! that serves clients takes it whole.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use warden_protocol::{Mode, places};

use crate::access::LiveFacts;
use crate::cards::{Answers, Audience, CardStore, Expiry, History, Listing, Questions};
use crate::config::{Config, Settings};
use crate::devices::Devices;
use crate::elevation::Elevator;
use crate::helpers::Helpers;
use crate::housekeeping::Housekeeping;
use crate::journal::{Journald, Monitor, Recorder};
use crate::phone::{
    DeviceRequests, EndedRuns, Errands, Nonces, Notices, Offers, Pairing, PhoneConfig, RefusalLog,
    RelayHealth, Views, WebLink, WebStatus, read_phone_settings,
};
use crate::runs::{Halt, Lifecycle, Runs};
use crate::slots::Slots;
use crate::storage::{RecordFolder, ownership};
use crate::util::log;

const DEVICES_FILE: &str = "phone/devices.json";
const ENDED_RUNS_FILE: &str = "phone/runs.json";
const HALT_FILE: &str = "halt.json";
const HISTORY_FILE: &str = "phone/history.json";
const MESSAGE_COUNT_FILE: &str = "phone/messages.json";
const NONCES_FILE: &str = "phone/nonces.json";
const OFFERS_FILE: &str = "phone/offers.json";
const WEB_MEMORY_FILE: &str = "phone/web.json";

pub struct Parts {
    pub mode: Mode,
    /// Whether systemd runs the daemon, and so keeps its socket and its runs from one process to the next.
    pub is_unit: bool,
    pub started: Timestamp,
    state_folder: PathBuf,

    pub config: Arc<Config>,
    pub facts: Arc<LiveFacts>,
    pub slots: Arc<Slots>,
    pub helpers: Arc<Helpers>,
    pub elevator: Elevator,

    pub journal: Arc<Recorder>,
    pub monitor: Arc<Monitor>,

    pub runs: Arc<Runs>,
    pub lifecycle: Arc<Lifecycle>,

    pub cards: Arc<CardStore>,
    pub listing: Arc<Listing>,
    pub questions: Arc<Questions>,
    pub answers: Arc<Answers>,
    pub history: Arc<History>,
    audience: Arc<Audience>,
    expiry: Arc<Expiry>,

    pub devices: Arc<Devices>,
    pub offers: Arc<Offers>,
    pub pairing: Pairing,
    pub phone_config: Arc<PhoneConfig>,
    pub web: Arc<WebStatus>,
    pub relay_health: Arc<RelayHealth>,
}

fn ensure_private_state() -> Result<()> {
    let state = Path::new(places::SYSTEM_STATE);
    ownership::ensure_private_journal(&state.join(places::JOURNAL_FILE))?;
    ownership::ensure_secret(&state.join(DEVICES_FILE))
}

/// Fails if the system service would not start with its policy and its keys as they are.
pub fn check_system_files() -> Result<()> {
    ensure_private_state()?;
    Settings::read(Mode::System)?;
    Ok(())
}

fn open_config(mode: Mode) -> Result<Config> {
    let config = Config::default();
    match mode {
        Mode::System => {
            ensure_private_state()?;
            config.reload(Settings::read(mode))?;
        }
        // A user's launcher reports a bad policy itself, and the user's cards and journal stay in reach.
        Mode::User => drop(config.reload(Settings::read(mode))),
    }
    Ok(config)
}

fn start_journald() -> Option<Journald> {
    Journald::start()
        .inspect_err(|error| log(format_args!("entries will not reach journald: {error}")))
        .ok()
}

impl Parts {
    /// Takes over from the daemon before. `stored` are the runs' descriptors, if systemd runs the daemon.
    pub fn open(
        mode: Mode,
        state: &Path,
        runtime: &Path,
        stored: Option<Vec<(String, OwnedFd)>>,
    ) -> Result<Self> {
        let is_unit = stored.is_some();
        let config = Arc::new(open_config(mode)?);
        let helpers = Arc::new(Helpers::new(is_unit));
        let journald = if is_unit { start_journald() } else { None };
        let (monitor, journal) = Monitor::open(state, || {
            Recorder::open(
                &state.join(places::JOURNAL_FILE),
                &config.settings(),
                journald,
            )
        })?;

        let runs = Arc::new(Runs::default());
        let lifecycle = Arc::new(Lifecycle {
            mode,
            is_unit,
            config: config.clone(),
            runs: runs.clone(),
            records: RecordFolder::open(runtime.join("runs"))?,
            journal: journal.clone(),
            helpers: helpers.clone(),
            exit_barrier: Default::default(),
            halt: Halt::open(state.join(HALT_FILE)),
        });
        lifecycle.restore(stored.unwrap_or_default())?;

        let devices = Arc::new(Devices::open(state.join(DEVICES_FILE), journal.clone()));
        let offers = Arc::new(Offers::open(state.join(OFFERS_FILE)));
        let phone_config = Arc::new(PhoneConfig::default());
        // An error shows in the status, and keeps no run from working.
        let _ = phone_config.reload(read_phone_settings(mode));
        let web = Arc::new(WebStatus::default());
        let relay_health = Arc::new(RelayHealth::open(state.join(MESSAGE_COUNT_FILE)));

        let card_records = RecordFolder::open(state.join(places::CARDS_FOLDER))?;
        // The service of release 0.1.0 kept its cards where a reboot took them.
        if mode == Mode::System {
            card_records.move_in(&runtime.join(places::CARDS_FOLDER))?;
        }
        let cards = Arc::new(CardStore::open(card_records)?);
        let history = Arc::new(History::open(state.join(HISTORY_FILE), devices.clone()));
        let audience = Arc::new(Audience::new(
            mode,
            config.clone(),
            runs.clone(),
            devices.clone(),
        ));
        let listing = Arc::new(Listing {
            store: cards.clone(),
            runs: runs.clone(),
            audience: audience.clone(),
            config: config.clone(),
        });
        let expiry = Arc::new(Expiry {
            store: cards.clone(),
            runs: runs.clone(),
            audience: audience.clone(),
            history: history.clone(),
            journal: journal.clone(),
        });
        let questions = Arc::new(Questions {
            store: cards.clone(),
            runs: runs.clone(),
            audience: audience.clone(),
            expiry: expiry.clone(),
            config: config.clone(),
            journal: journal.clone(),
        });
        let answers = Arc::new(Answers {
            mode,
            store: cards.clone(),
            runs: runs.clone(),
            audience: audience.clone(),
            history: history.clone(),
            journal: journal.clone(),
            helpers: helpers.clone(),
        });

        Ok(Self {
            mode,
            is_unit,
            started: Timestamp::now(),
            state_folder: state.into(),
            facts: Arc::new(LiveFacts {
                mode,
                runs: runs.clone(),
                listing: listing.clone(),
                audience: audience.clone(),
            }),
            slots: Arc::new(Slots::new(config.clone())),
            elevator: Elevator {
                mode,
                is_unit,
                questions: questions.clone(),
                journal: journal.clone(),
            },
            pairing: Pairing {
                mode,
                config: phone_config.clone(),
                offers: offers.clone(),
                devices: devices.clone(),
                web: web.clone(),
                relay_health: relay_health.clone(),
            },
            monitor: Arc::new(monitor),
            config,
            helpers,
            journal,
            runs,
            lifecycle,
            cards,
            listing,
            questions,
            answers,
            history,
            audience,
            expiry,
            devices,
            offers,
            phone_config,
            web,
            relay_health,
        })
    }

    /// Starts the four background threads. A fork would lose them, so this comes after the daemon has detached.
    pub fn start_threads(&self) -> Result<()> {
        self.journal.start()?;
        self.monitor.start(&self.slots.changes)?;
        let housekeeping = Housekeeping {
            mode: self.mode,
            runs: self.runs.clone(),
            lifecycle: self.lifecycle.clone(),
            expiry: self.expiry.clone(),
            helpers: self.helpers.clone(),
        };
        housekeeping.start(&self.cards, &self.slots)?;
        self.web_link().start(&[
            &self.runs.changes,
            &self.cards.changes,
            &self.config.changes,
            &self.monitor.changes,
        ])?;
        Ok(())
    }

    fn web_link(&self) -> WebLink {
        let ended = Arc::new(EndedRuns::open(self.state_folder.join(ENDED_RUNS_FILE)));
        let views = Views {
            ended: ended.clone(),
            devices: self.devices.clone(),
            runs: self.runs.clone(),
            listing: self.listing.clone(),
            audience: self.audience.clone(),
            history: self.history.clone(),
            monitor: self.monitor.clone(),
            web: self.web.clone(),
        };
        let refusals = RefusalLog {
            devices: self.devices.clone(),
            listing: self.listing.clone(),
            history: self.history.clone(),
            journal: self.journal.clone(),
            allowances: Default::default(),
        };
        let requests = DeviceRequests {
            facts: self.facts.clone(),
            devices: self.devices.clone(),
            offers: self.offers.clone(),
            answers: self.answers.clone(),
            audience: self.audience.clone(),
            runs: self.runs.clone(),
            lifecycle: self.lifecycle.clone(),
            journal: self.journal.clone(),
            config: self.phone_config.clone(),
            relay_health: self.relay_health.clone(),
            nonces: Nonces::open(self.state_folder.join(NONCES_FILE)),
            errands: Arc::new(Errands::new(
                self.mode,
                self.runs.clone(),
                ended.clone(),
                self.helpers.clone(),
            )),
            views,
            refusals,
        };
        let notices = Notices {
            audience: self.audience.clone(),
            cards: self.cards.clone(),
            ended: ended.clone(),
            config: self.phone_config.clone(),
            devices: self.devices.clone(),
            web: self.web.clone(),
        };
        WebLink {
            runs: self.runs.clone(),
            ended,
            relay_health: self.relay_health.clone(),
            through_systemd: self.is_unit,
            memory_file: self.state_folder.join(WEB_MEMORY_FILE),
            config: self.phone_config.clone(),
            devices: self.devices.clone(),
            offers: self.offers.clone(),
            history: self.history.clone(),
            web: self.web.clone(),
            requests,
            notices,
        }
    }

    /// Lets each change that is under way end and no other begin, so that the process can exit without tearing one.
    /// A change to a part may need the parts that come after it here.
    pub fn close(&self) -> Result<()> {
        self.monitor.inspect();
        self.devices.freeze();
        self.cards.freeze();
        self.history.save_if_changed();
        self.lifecycle.freeze();
        self.journal.close()
    }
}
