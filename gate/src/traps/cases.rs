//! How one call is filtered.

use warden_sys::filter::Action::{self, Allow, Notify};
use warden_sys::filter::When::{self, Always};

/// The first case that matches decides.
pub type Cases = Vec<(When, Action)>;

pub fn always(action: Action) -> Cases {
    vec![(Always, action)]
}

/// Traps the call if `when` holds, and allows it otherwise.
pub fn trap_only(when: When) -> Cases {
    vec![(when, Notify), (Always, Allow)]
}

/// Allows the call if `when` holds, and traps it otherwise.
pub fn trap_unless(when: When) -> Cases {
    vec![(when, Allow), (Always, Notify)]
}
