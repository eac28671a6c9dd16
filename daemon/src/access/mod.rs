//! Who may send which request. The table is in `table.rs`, and `check.rs` applies it.

mod check;
mod facts;
mod table;
#[cfg(test)]
mod tests;

pub use self::check::{
    Authorized, admit, authorize, authorize_device, ensure_outside_runs, is_administrator,
    no_such_run,
};
pub use self::facts::LiveFacts;
pub use self::table::polkit_action;
