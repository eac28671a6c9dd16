//! Remembers the installed programs that no rule is about, so that their next start needs no look
//! into `/proc`. That look is about a third of what the gate adds to a short program.
//!
//! The kernel reports the path that was given to `execve`. Where the run can change no step of that
//! path, the path alone says which file was loaded.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use bstr::BString;
use warden_host::{as_path, bytes_of};
use warden_policy::{Facts, Policy, paths};
use warden_sys::trace::Start;

/// How long it takes for a changed installation to be noticed.
const MEMORY: Duration = Duration::from_secs(1);
const MAX_LINKS: usize = 8;

/// Whether only root, outside the run, can change where `path` leads.
fn is_fixed(path: &[u8], policy: &Policy, facts: &dyn Facts, links: usize) -> bool {
    let is_step_fixed = |(step, folder): (&[u8], &[u8])| {
        let folder = facts.resolve(folder);
        let is_roots = std::fs::metadata(as_path(&folder))
            .is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0);
        let leads_on = || match std::fs::read_link(as_path(step)) {
            Ok(target) => {
                links > 0
                    && is_fixed(
                        &paths::attach(&folder, &bytes_of(target)),
                        policy,
                        facts,
                        links - 1,
                    )
            }
            Err(error) => error.raw_os_error() == Some(libc::EINVAL),
        };
        let place = paths::join(&folder, paths::name(step));
        is_roots && place != "/proc" && !policy.is_open_to_change(&place) && leads_on()
    };
    path.starts_with(b"/")
        && paths::ancestors(path)
            .zip(paths::ancestors(path).skip(1))
            .all(is_step_fixed)
}

pub struct Familiar {
    /// For each path given to `execve`: the name that it was called by, and the file, if it is familiar.
    known: HashMap<Vec<u8>, (Vec<u8>, Option<BString>)>,
    since: Instant,
    /// Whether a path means the same to every process of the run as to the gate.
    pub has_one_root: bool,
}

impl Familiar {
    pub fn new() -> Self {
        Self {
            known: HashMap::new(),
            since: Instant::now(),
            has_one_root: true,
        }
    }

    pub fn forget(&mut self) {
        (self.known, self.since) = (HashMap::new(), Instant::now());
    }

    /// The file that has been loaded, if it is a familiar one.
    pub fn file(&mut self, start: &Start) -> Option<&BString> {
        if self.since.elapsed() > MEMORY {
            self.forget();
        }
        let (name, file) = self
            .known
            .get(&start.invoked)
            .filter(|_| self.has_one_root)?;
        file.as_ref()
            .filter(|_| start.arguments.first() == Some(name))
    }

    /// Notes that `file` was loaded for `invoked`, and was called `name`.
    pub fn learn(
        &mut self,
        invoked: &[u8],
        name: &[u8],
        file: &[u8],
        policy: &Policy,
        facts: &dyn Facts,
    ) {
        self.known.entry(invoked.into()).or_insert_with(|| {
            let is_familiar = [invoked, name, file]
                .into_iter()
                .all(|path| policy.ignores(paths::name(path)))
                && facts.resolve(invoked) == file
                && is_fixed(invoked, policy, facts, MAX_LINKS);
            (name.into(), is_familiar.then(|| file.into()))
        });
    }
}
