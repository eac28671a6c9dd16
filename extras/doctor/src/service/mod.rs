//! systemd's services: how each stands, what it has logged, and what keeps it from starting.

mod log;
mod obstacle;
mod unit;

pub use self::log::{findings, last_error};
pub use self::obstacle::{History, blocking_dependency, obstacle};
pub use self::unit::{Fault, Mask, Unit, installed_names};
