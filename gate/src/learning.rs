//! Learn mode: what the policy objects to is noted for the launcher, and goes ahead.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::Mutex;

use warden_host::as_path;
use warden_policy::Verdict;
use warden_policy::draft::{Lesson, Need};
use warden_policy::hosts::{Endpoint, HostPattern};
use warden_protocol::{Details, Event, Kind, Learning, Status};
use warden_sys::notify::Call;

use crate::link::Link;
use crate::rules::Rules;
use crate::support::lock;

/// Beyond this many different needs, new ones go ahead unnoted.
const MAX_NEEDS: usize = 2_000_000;
/// The journal is told of this many files. The launcher hears of all.
const MAX_JOURNALLED: usize = 1000;

#[derive(Default)]
struct Seen {
    /// By each need's hash: the last call that had it. A call may be judged more than once.
    last_calls: HashMap<u64, Option<u64>>,
    /// How often each has come again since the launcher was told.
    repeats: HashMap<Need, u64>,
}

pub struct Learner {
    rules: &'static Rules,
    link: &'static Link,
    file: File,
    hasher: RandomState,
    seen: Mutex<Seen>,
    /// The hosts whose connections pass unread.
    spliced: Mutex<Vec<HostPattern>>,
    /// The hosts whose TLS the proxy has tried.
    probed: Mutex<HashSet<Endpoint>>,
}

impl Learner {
    pub fn new(
        Learning { lessons, spliced }: &Learning,
        rules: &'static Rules,
        link: &'static Link,
    ) -> io::Result<Self> {
        Ok(Self {
            rules,
            link,
            file: File::options().append(true).open(as_path(lessons))?,
            hasher: RandomState::new(),
            seen: Mutex::default(),
            spliced: Mutex::new(
                spliced
                    .iter()
                    .filter_map(|host| HostPattern::parse(host).ok())
                    .collect(),
            ),
            probed: Mutex::default(),
        })
    }

    /// A line that a full disk or a crash has torn is skipped by its reader.
    fn write(&self, need: Need, count: u64) {
        if let Ok(line) = serde_json::to_vec(&Lesson { need, count }) {
            let _ = (&self.file).write_all(&[b"\n", &line[..], b"\n"].concat());
        }
    }

    /// Gives how many different needs came before it, if it is a new one.
    pub fn note(&self, need: Need, call: Option<&Call>) -> Option<usize> {
        let hash = self.hasher.hash_one(&need);
        let call = call.map(Call::id);
        let mut seen = lock(&self.seen);
        let before = seen.last_calls.len();
        if before >= MAX_NEEDS && !seen.last_calls.contains_key(&hash) {
            return None;
        }
        match seen.last_calls.insert(hash, call) {
            None => self.write(need, 1),
            Some(last) if call.is_none() || last != call => {
                *seen.repeats.entry(need).or_default() += 1
            }
            Some(_) => {}
        }
        (seen.last_calls.len() > before).then_some(before)
    }

    pub fn flush(&self) {
        for (need, count) in lock(&self.seen).repeats.drain() {
            self.write(need, count);
        }
    }

    pub fn splices(&self, to: &Endpoint) -> bool {
        lock(&self.spliced).iter().any(|host| host.matches(to))
    }

    pub fn splice(&self, to: &Endpoint) {
        // A name with a wildcard would stand for other hosts.
        if !to.host.contains('*')
            && let Ok(host) = HostPattern::parse(&to.with_port())
        {
            lock(&self.spliced).push(host);
        }
    }

    /// Whether this is the first time that it is asked for this host.
    pub fn may_probe(&self, to: &Endpoint) -> bool {
        lock(&self.probed).insert(to.clone())
    }

    /// Notes what `verdict` objects to, and says whether it goes ahead.
    pub fn lets_through(
        &self,
        verdict: &Verdict,
        call: Option<&Call>,
        need: impl FnOnce() -> Need,
    ) -> bool {
        let is_waived = self.rules.policy().waives(verdict);
        if verdict.muted && verdict.kind() == Kind::Socket && !is_waived {
            return false;
        }
        let earlier_needs = self.note(need(), call);
        if is_waived
            && earlier_needs
                .is_some_and(|count| count < MAX_JOURNALLED || verdict.kind() != Kind::File)
        {
            let details = Details {
                what: Some(verdict.subject.to_string()),
                rule: Some(verdict.rule.to_string()),
                reason: Some(verdict.reason.clone()),
                by: Some("learn mode".into()),
                ..Details::default()
            };
            self.link
                .record(Event::now(verdict.kind().into(), Status::Allowed, details));
        }
        is_waived
    }
}
