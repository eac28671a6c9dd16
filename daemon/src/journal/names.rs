//! The names of accounts, kept for a while, since a directory can be slow and every entry needs one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warden_sys::creds;

use crate::util::Lock;

const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Names(Lock<HashMap<u32, (String, Instant)>>);

impl Names {
    pub fn of(&self, uid: u32) -> String {
        if let Some((name, found)) = self.0.lock().get(&uid)
            && found.elapsed() < LIFETIME
        {
            return name.clone();
        }
        let name = creds::name_of(uid);
        let mut known = self.0.lock();
        known.retain(|_, (_, found)| found.elapsed() < LIFETIME);
        known.insert(uid, (name.clone(), Instant::now()));
        name
    }
}
