//! What all of a run's connections share: its credentials, and what it has been told about hosts.

use super::logins::Logins;
use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use warden_policy::Verdict;
use warden_policy::grants::{Grant, Holder, ProcessId};
use warden_policy::hosts::{Endpoint, HostPattern, LOCALHOST};
use warden_protocol::Credential;
use warden_sys::Pid;

use crate::approvals::Approvals;
use crate::notes::{Note, Notes};
use crate::reporter::Reporter;
use crate::run::is_alive;
use crate::support::lock;

const HTTPS_PORT: u16 = 443;
const MAX_REDIRECTS: usize = 1024;

/// The owner's no to one process. It is kept because programs retry.
#[derive(Serialize, Deserialize)]
struct Declined {
    /// What a yes would have been.
    grant: Grant,
    line: String,
}

impl Note for Declined {
    const TOPIC: &str = "declined";
}

pub struct Hosts {
    reporter: &'static Reporter,
    notes: &'static Notes,
    credentials: Vec<(HostPattern, Credential)>,
    declined: Mutex<Vec<Declined>>,
    last_told: Mutex<String>,
    pub logins: Logins,
    /// The latest downloads that a registry has sent a client on to, by host and path.
    redirects: Mutex<VecDeque<(Endpoint, String)>>,
    /// The hosts whose clients do not trust the run's certificates.
    unwatchable: Mutex<Vec<Endpoint>>,
}

impl Hosts {
    pub fn new(approvals: &Approvals, notes: &'static Notes) -> io::Result<Self> {
        let bind = |credential: &Credential| {
            Some((
                HostPattern::parse(&credential.host).ok()?,
                credential.clone(),
            ))
        };
        Ok(Self {
            reporter: approvals.reporter,
            notes,
            credentials: approvals
                .run
                .setup
                .network
                .credentials
                .iter()
                .filter_map(bind)
                .collect(),
            declined: notes.read()?.into(),
            last_told: Mutex::default(),
            logins: Logins::default(),
            redirects: Mutex::default(),
            unwatchable: Mutex::default(),
        })
    }

    pub fn has_credential(&self, to: &Endpoint) -> bool {
        self.credentials.iter().any(|(host, _)| host.matches(to))
    }

    /// The credentials that go with a request. A run must not get one sent in the clear by leaving out an `s`.
    pub fn credentials(&self, to: &Endpoint, is_secure: bool) -> Vec<Credential> {
        let mut found = Vec::new();
        for (host, credential) in &self.credentials {
            let is_meant_for_plain_port = host.port.is_some() && to.port != HTTPS_PORT;
            if host.matches(to) && (is_secure || is_meant_for_plain_port || to.host == LOCALHOST) {
                found.push(credential.clone());
            }
        }
        found
    }

    pub fn note_redirect(&self, to: Endpoint, path: String) {
        let mut redirects = lock(&self.redirects);
        redirects.truncate(MAX_REDIRECTS);
        redirects.push_front((to, path));
    }

    /// Whether a registry has sent a client on to this path of the host, or else to any.
    pub fn is_redirect(&self, to: &Endpoint, path: Option<&str>) -> bool {
        lock(&self.redirects)
            .iter()
            .any(|(host, known)| host == to && path.is_none_or(|path| path == known))
    }

    pub fn note_unwatchable(&self, to: &Endpoint) {
        lock(&self.unwatchable).push(to.clone());
    }

    pub fn is_watchable(&self, to: &Endpoint) -> bool {
        !lock(&self.unwatchable).contains(to)
    }

    pub fn note_declined(&self, grant: Grant, line: String) {
        let declined = Declined { grant, line };
        // A successor that lacks it only asks again.
        let _ = self.notes.add(&declined);
        let mut all = lock(&self.declined);
        all.retain(
            |earlier| matches!(earlier.grant.holder, Holder::Tree(process) if is_alive(process)),
        );
        all.push(declined);
    }

    /// What this very process was told, if the owner has already said no to this.
    pub fn earlier_refusal(
        &self,
        process: ProcessId,
        to: &Endpoint,
        verdict: &Verdict,
    ) -> Option<String> {
        let is_same = |earlier: &&Declined| {
            earlier.grant.holder == Holder::Tree(process) && earlier.grant.covers_host(to, verdict)
        };
        lock(&self.declined)
            .iter()
            .find(is_same)
            .map(|earlier| earlier.line.clone())
    }

    /// Tells a process of a problem, unless that has just been said. Returns whether it did.
    pub fn tell_once(&self, pid: Pid, line: String) -> bool {
        let previous = std::mem::replace(&mut *lock(&self.last_told), line.clone());
        if previous == line {
            return false;
        }
        self.reporter.tell(pid, line);
        true
    }
}
