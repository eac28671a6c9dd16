//! How much each address may take of the server.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_EACH: usize = 48;
const MAX_ADDRESSES: usize = 4096;
/// Requests and connections: this many at once, and then one for each `PACE`.
const BURST: u32 = 200;
const PACE: Duration = Duration::from_millis(50);

struct Use {
    connections: usize,
    /// When its allowance will be whole again.
    whole: Instant,
}

#[derive(Clone, Default)]
pub struct Limits(Arc<Mutex<HashMap<IpAddr, Use>>>);

/// One connection, counted until dropped.
pub struct Admitted {
    limits: Limits,
    address: IpAddr,
    /// The first request is paid for with the connection. Otherwise a client that retries quickly would spend
    /// all of its allowance on connecting.
    has_made_request: AtomicBool,
}

impl Use {
    fn spend(&mut self, now: Instant) -> bool {
        let has_room = self.whole < now + PACE * BURST;
        if has_room {
            self.whole = self.whole.max(now) + PACE;
        }
        has_room
    }
}

impl Limits {
    fn lock(&self) -> MutexGuard<'_, HashMap<IpAddr, Use>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admit(&self, address: IpAddr) -> Option<Admitted> {
        // One machine can have a whole IPv6 network.
        let address = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let (mut uses, now) = (self.lock(), Instant::now());
        uses.retain(|_, used| used.connections > 0 || used.whole > now);
        if uses.len() >= MAX_ADDRESSES
            || uses.values().map(|used| used.connections).sum::<usize>() >= MAX_CONNECTIONS
        {
            return None;
        }
        let used = uses.entry(address).or_insert(Use {
            connections: 0,
            whole: now,
        });
        (used.connections < MAX_CONNECTIONS_EACH && used.spend(now)).then(|| {
            used.connections += 1;
            Admitted {
                limits: self.clone(),
                address,
                has_made_request: AtomicBool::new(false),
            }
        })
    }
}

impl Admitted {
    pub fn may_request(&self) -> bool {
        if !self.has_made_request.swap(true, Ordering::Relaxed) {
            return true;
        }
        self.limits
            .lock()
            .get_mut(&self.address)
            .is_some_and(|used| used.spend(Instant::now()))
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.limits
            .lock()
            .entry(self.address)
            .and_modify(|used| used.connections -= 1);
    }
}
