//! The sockets that the `[network]` tables list.

use crate::format::{Error, Network, Text};
use crate::lists::{Lists, Reading};

#[derive(Default)]
pub struct SocketRules {
    pub(crate) granted: Lists,
    pub(super) denied: Lists,
    pub(super) muted: Lists,
}

/// `deny` and `mute` list both sockets and hosts.
pub(crate) fn is_socket(written: &&Text) -> bool {
    let written = written.get_ref().trim_start_matches('!');
    written.starts_with(['/', '~', '$', '@']) || written.starts_with("**/")
}

impl SocketRules {
    pub fn add(&mut self, network: &Network, reading: &Reading<'_>) -> Result<(), Error> {
        self.granted.add(&network.sockets, reading, true)?;
        self.denied
            .add(network.deny.iter().filter(is_socket), reading, false)?;
        self.muted
            .add(network.mute.iter().filter(is_socket), reading, false)
    }
}
