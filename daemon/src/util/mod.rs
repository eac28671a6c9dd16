//! Small tools that know nothing of warden.

mod lock;
mod log;
mod notifier;
mod random;
mod reloadable;

pub use self::lock::Lock;
pub use self::log::log;
pub use self::notifier::Notifier;
pub use self::random::{new_id, random_hex};
pub use self::reloadable::Reloadable;
