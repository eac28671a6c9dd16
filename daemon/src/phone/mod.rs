//! The daemon's side of approval from a phone. It trusts devices' signatures, and the web helper with nothing.

mod nonces;
mod notices;
mod offers;
mod pairing;
mod refusals;
mod relay;
mod requests;
mod settings;
mod view;
mod web_status;

pub use self::notices::Notices;
pub use self::offers::Offers;
pub use self::pairing::Pairing;
pub use self::refusals::RefusalLog;
pub use self::relay::Relay;
pub use self::requests::DeviceRequests;
pub use self::settings::{PhoneConfig, read as read_phone_settings};
pub use self::view::Views;
pub use self::web_status::WebStatus;
