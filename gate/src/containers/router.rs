//! The gate's side of the router, which makes sockets on the networks of the run's containers.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use warden_protocol::{Channel, REPLY_TIMEOUT};
use warden_proxy_client::Listening;
use warden_proxy_client::engine::{Port, WEB_PORTS};
use warden_sys::{Pid, poll, readable};

use crate::net::{Net, Published};
use crate::support::lock;

/// How many ports all of a run's containers may publish.
const MAX_PORTS: usize = 512;

struct Connected {
    channel: Arc<Mutex<Channel>>,
    _listeners: Vec<Listening>,
}

pub struct Router {
    net: &'static Net,
    listener: UnixListener,
    /// The process in whose name the containers' connections are judged.
    filter: Pid,
    connected: Mutex<Option<Connected>>,
    published: Mutex<HashMap<Port, Published>>,
}

fn make_socket(channel: &Mutex<Channel>) -> io::Result<OwnedFd> {
    let mut channel = lock(channel);
    channel.send(&())?;
    channel.receive_within::<()>(REPLY_TIMEOUT)?;
    channel.descriptors().map(|[socket]| socket)
}

impl Router {
    pub fn new(net: &'static Net, listener: UnixListener, filter: Pid) -> Self {
        Self {
            net,
            listener,
            filter,
            connected: Mutex::default(),
            published: Mutex::default(),
        }
    }

    /// Waits for a router that has just been started, and gives the socket on which its queries arrive.
    pub fn accept(&self) -> io::Result<OwnedFd> {
        if poll([readable(&self.listener)], Some(REPLY_TIMEOUT))?[0].is_empty() {
            return Err(io::Error::other(
                "it did not call back; the engine must run on this machine's own kernel",
            ));
        }
        let mut channel = Channel::new(self.listener.accept()?.0);
        channel.receive_within::<()>(REPLY_TIMEOUT)?;
        let [queries, http, https] = channel.descriptors()?;
        let mut listeners = Vec::new();
        for (listener, port) in [http, https].into_iter().zip(WEB_PORTS) {
            listeners.push(
                self.net
                    .serve_containers(listener.into(), port, self.filter)?,
            );
        }
        *lock(&self.connected) = Some(Connected {
            channel: Arc::new(channel.into()),
            _listeners: listeners,
        });
        Ok(queries)
    }

    fn open(&self, port: &Port) -> io::Result<Published> {
        let channel = Arc::clone(
            &lock(&self.connected)
                .as_ref()
                .ok_or(io::ErrorKind::NotConnected)?
                .channel,
        );
        self.net.publish(port, move || make_socket(&channel))
    }

    /// Has these open, and no others.
    pub fn publish(&self, ports: &[Port]) -> Vec<Result<u16, String>> {
        let mut published = lock(&self.published);
        published.retain(|port, _| ports.contains(port));
        let mut place_of = |port: &Port| {
            if let Some(open) = published.get(port) {
                return Ok(open.port);
            }
            if published.len() >= MAX_PORTS {
                return Err(format!(
                    "the run's containers can publish {MAX_PORTS} ports"
                ));
            }
            let open = self
                .open(port)
                .map_err(|error| format!("cannot publish port {}: {error}", port.wanted))?;
            Ok(published.entry(port.clone()).or_insert(open).port)
        };
        ports.iter().map(&mut place_of).collect()
    }

    pub fn close_ports(&self) {
        lock(&self.published).clear();
    }
}
