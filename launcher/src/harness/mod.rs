//! Agent harnesses: starting one under the guard, answering its hook, and putting that hook in its settings.

mod dialect;
mod hook;
mod input;
mod launch;
pub mod news;
mod plugin;
mod profile;
mod setup;
pub mod tools;

pub use self::hook::{BLOCK, hook};
pub use self::input::read_input;
pub use self::launch::adapt;
pub use self::profile::Harness;
pub use self::setup::setup;
