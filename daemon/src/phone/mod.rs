//! The daemon's side of approval from a phone. It trusts devices' signatures, and the web helper with nothing.

mod devices;
mod history;
mod notices;
mod pairing;
mod refusals;
mod relay;
mod requests;
mod settings;
mod stored;
mod view;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warden_protocol::web::Reach;
use warden_protocol::{Mode, text};

use self::devices::Devices;
pub use self::devices::tidy_name;
use self::history::History;
use self::notices::Failures;
use self::pairing::Offers;
pub use self::relay::start;
use self::settings::Settings;

pub const DEVICES_FILE: &str = "phone/devices.json";
/// How long after a device's request a daemon that was started on demand counts as in use.
const VISIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Phone {
    pub devices: Devices,
    pub history: History,
    pub failures: Failures,
    offers: Offers,
    settings: Settings,
    /// Why the last good settings are in force.
    settings_error: Option<String>,
    /// Where the web helper's memory is kept.
    memory: PathBuf,
    /// What the web helper has reported since it was started.
    serving: Option<Result<Serving, String>>,
    /// Set to have the helper started afresh, for a pairing.
    is_pairing_due: bool,
    /// The app stays up until then, so that a device can learn that it was turned away.
    lingers: Option<Instant>,
    last_visit: Option<Instant>,
}

struct Serving {
    reach: Option<Reach>,
    push_key: String,
}

fn host() -> String {
    text::visible(rustix::system::uname().nodename().to_bytes())
}

impl Phone {
    /// Nothing that goes wrong here keeps runs from working. It shows in the status.
    pub fn open(mode: Mode, state: &Path) -> Self {
        let file = state.join(DEVICES_FILE);
        let mut phone = Self {
            history: History::open(file.with_file_name("history.json")),
            memory: file.with_file_name("web.json"),
            offers: Offers::open(file.with_file_name("offers.json")),
            devices: Devices::open(file),
            ..Self::default()
        };
        let _ = phone.reload(mode);
        phone
    }

    pub fn reload(&mut self, mode: Mode) -> Result<(), String> {
        let read = settings::read(mode).map(|settings| self.settings = settings);
        self.settings_error = read.err().map(|error| format!("{error:#}"));
        self.settings_error.clone().map_or(Ok(()), Err)
    }

    fn serving(&self) -> Option<&Serving> {
        self.serving.as_ref()?.as_ref().ok()
    }

    pub fn reach(&self) -> Option<&Reach> {
        self.serving()?.reach.as_ref()
    }

    pub fn error(&self) -> Option<String> {
        let of_helper = self
            .serving
            .as_ref()
            .and_then(|serving| serving.as_ref().err());
        self.devices
            .error
            .as_ref()
            .or(self.settings_error.as_ref())
            .or(of_helper)
            .cloned()
    }

    pub fn is_in_use(&self) -> bool {
        !self.offers.is_empty() || self.last_visit.is_some_and(|visit| visit.elapsed() < VISIT)
    }

    fn linger(&mut self, time: Duration) {
        self.lingers = self.lingers.max(Some(Instant::now() + time));
    }

    /// Settings that cannot be read might have narrowed where it listens, so then it does not.
    fn wants_site(&self) -> bool {
        let is_needed = self.devices.active().next().is_some()
            || !self.offers.is_empty()
            || self.lingers.is_some();
        self.settings.is_read && (is_needed || self.settings.site != Default::default())
    }
}
