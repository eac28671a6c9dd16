//! Every yes that a run holds, whoever gave it and whatever it is to.

mod grant;
mod store;
#[cfg(test)]
mod tests;

pub use grant::{FileScope, Grant, Holder, ProcessId, Reason, Scope};
pub use store::{Clock, GrantChange, GrantLog, Grants, Lineage};
