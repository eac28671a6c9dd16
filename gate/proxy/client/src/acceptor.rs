//! One thread that accepts the connections of any number of listening sockets.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::Shutdown;

use crate::sync::lock;

/// How long to wait after a failure, such as a lack of descriptors.
const RETRY_DELAY: Duration = Duration::from_millis(50);
const EVENTS_AT_ONCE: usize = 16;

struct Listener {
    socket: TcpListener,
    /// Takes each connection, with its source.
    handler: Box<dyn Fn(TcpStream, SocketAddr) + Send + Sync>,
}

pub struct Acceptor {
    epoll: OwnedFd,
    listeners: Mutex<HashMap<u64, Arc<Listener>>>,
    next_key: AtomicU64,
}

/// A socket whose connections are being accepted. Dropping this gives its port back at once.
#[must_use]
pub struct Listening {
    acceptor: Arc<Acceptor>,
    key: u64,
}

impl Acceptor {
    pub fn start() -> io::Result<Arc<Self>> {
        let acceptor = Arc::new(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            listeners: Mutex::default(),
            next_key: AtomicU64::default(),
        });
        let shared = Arc::clone(&acceptor);
        std::thread::Builder::new().spawn(move || shared.run())?;
        Ok(acceptor)
    }

    pub fn add(
        self: &Arc<Self>,
        socket: TcpListener,
        handler: impl Fn(TcpStream, SocketAddr) + Send + Sync + 'static,
    ) -> io::Result<Listening> {
        socket.set_nonblocking(true)?;
        let key = self.next_key.fetch_add(1, Ordering::Relaxed);
        let mut listeners = lock(&self.listeners);
        epoll::add(
            &self.epoll,
            &socket,
            EventData::new_u64(key),
            EventFlags::IN,
        )?;
        let handler = Box::new(handler);
        listeners.insert(key, Arc::new(Listener { socket, handler }));
        Ok(Listening {
            acceptor: Arc::clone(self),
            key,
        })
    }

    fn run(&self) {
        let mut events = [MaybeUninit::uninit(); EVENTS_AT_ONCE];
        loop {
            let Ok((ready, _)) = epoll::wait(&self.epoll, &mut events, None) else {
                std::thread::sleep(RETRY_DELAY);
                continue;
            };
            for event in ready {
                self.accept(event.data.u64());
            }
        }
    }

    fn accept(&self, key: u64) {
        let Some(listener) = lock(&self.listeners).get(&key).cloned() else {
            return;
        };
        match listener.socket.accept() {
            Ok((stream, source)) => (listener.handler)(stream, source),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(RETRY_DELAY),
        }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let Some(listener) = lock(&self.acceptor.listeners).remove(&self.key) else {
            return;
        };
        let _ = epoll::delete(&self.acceptor.epoll, &listener.socket);
        // The accepting thread may still hold the socket.
        let _ = rustix::net::shutdown(&listener.socket, Shutdown::Both);
    }
}
