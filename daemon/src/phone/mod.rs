//! The daemon's side of approval from a phone. It trusts devices' signatures, and the web helper with nothing.

mod channels;
mod ended_runs;
mod errands;
mod nonces;
mod notices;
mod offers;
mod pairing;
mod polls;
mod refusals;
mod relay_health;
mod replies;
mod requests;
mod run_summary;
mod settings;
mod updates;
mod view;
mod web_link;
mod web_status;

pub use self::ended_runs::EndedRuns;
pub use self::errands::Errands;
pub use self::nonces::Nonces;
pub use self::notices::Notices;
pub use self::offers::Offers;
pub use self::pairing::Pairing;
pub use self::refusals::RefusalLog;
pub use self::relay_health::RelayHealth;
pub use self::requests::DeviceRequests;
pub use self::settings::{
    PhoneConfig, file as phone_settings_file, parse as parse_phone_settings,
    read as read_phone_settings,
};
pub use self::view::Views;
pub use self::web_link::WebLink;
pub use self::web_status::WebStatus;
