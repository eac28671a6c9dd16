//! Serves `connect`, for whichever kind of socket.

use std::io;
use std::os::fd::AsFd;

use warden_policy::paths;
use warden_protocol::places;
use warden_sys::address::{parse_internet, unix_name};
use warden_sys::notify::Call;

use crate::addresses::{connect_copy, is_unix, read_address};
use crate::containers::Containers;
use crate::databases::Postponed;
use crate::inside::Inside;
use crate::net::{Net, is_tcp};
use crate::signals::waits::Waits;
use crate::sockets::UnixSockets;

pub struct Connector {
    pub unix: &'static UnixSockets,
    pub net: &'static Net,
    pub containers: &'static Containers,
    pub inside: &'static Inside,
    pub databases: &'static Postponed,
    pub waits: &'static Waits,
    /// Whether Landlock and the run's network cover all sockets. A swapped address or descriptor then gains nothing.
    pub floor_covers_sockets: bool,
}

impl Connector {
    /// Gives `None` where the kernel may make the call itself.
    fn try_connect(&self, call: &Call, address: Vec<u8>) -> io::Result<Option<i64>> {
        let socket = call.descriptor(call.args[0] as i32)?;
        if !is_unix(socket.as_fd())? {
            if let Some(wanted) = parse_internet(&address)
                && is_tcp(socket.as_fd()).unwrap_or(false)
            {
                self.databases.before_tcp(call, wanted)?;
            }
            return self
                .net
                .connect(call, socket.as_fd(), &address, self.floor_covers_sockets);
        }
        if unix_name(&address).is_some_and(|name| self.containers.is_filtered(call, name)) {
            return self.containers.connect(call, socket.as_fd()).map(Some);
        }
        let destination = self.unix.destination(call, address.clone())?;
        self.databases.before_unix(call, &address, &destination)?;
        if self.floor_covers_sockets && destination.is_within_floor {
            return Ok(None);
        }
        connect_copy(call, socket.as_fd(), &destination.address, true).map(Some)
    }

    pub fn connect(&self, call: Call) {
        let address = match read_address(&call, call.args[1], call.args[2]) {
            Ok(address) => address,
            Err(error) => return self.waits.finish(call, Err(error)),
        };
        if unix_name(&address).map(paths::name) == Some(places::SOCKET_NAME.as_bytes()) {
            return self.inside.serve(call);
        }
        match self.try_connect(&call, address).transpose() {
            Some(result) => self.waits.finish(call, result),
            None => self.waits.let_connect(call),
        }
    }
}
