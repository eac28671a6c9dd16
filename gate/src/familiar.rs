//! Remembers the installed programs that no rule is about, so that their next start needs no look
//! into `/proc`. That look is about a third of what the gate adds to a short program.
//!
//! The kernel reports the path that was given to `execve`. Where the run can change no step of that
//! path, the path alone says which file was loaded.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use bstr::BString;
use warden_host::{Machine, bytes_of};
use warden_policy::{Facts, Policy, paths};
use warden_sys::trace::Start;

use crate::program::Program;

/// How long it takes for a changed installation to be noticed.
const MEMORY: Duration = Duration::from_secs(1);
const MAX_LINKS: usize = 8;

/// Whether only root, outside the run, can change where `path` leads.
fn is_fixed(path: &[u8], policy: &Policy, machine: &Machine, links: usize) -> bool {
    let is_step_fixed = |(step, folder): (&[u8], &[u8])| {
        let folder = machine.resolve(folder);
        let is_roots = std::fs::metadata(machine.locate(&folder))
            .is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0);
        let leads_on = || match std::fs::read_link(machine.locate(step)) {
            Ok(target) => {
                links > 0
                    && is_fixed(
                        &paths::attach(&folder, &bytes_of(target)),
                        policy,
                        machine,
                        links - 1,
                    )
            }
            Err(error) => error.raw_os_error() == Some(libc::EINVAL),
        };
        let place = paths::join(&folder, paths::name(step));
        is_roots && place != "/proc" && !policy.may_be_runs_own(&place) && leads_on()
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
}

impl Familiar {
    pub fn new() -> Self {
        Self {
            known: HashMap::new(),
            since: Instant::now(),
        }
    }

    pub fn forget(&mut self) {
        *self = Self::new();
    }

    /// The file that has been loaded, if it is a familiar one.
    pub fn file(&mut self, start: &Start) -> Option<&BString> {
        if self.since.elapsed() > MEMORY {
            self.forget();
        }
        let (name, file) = self.known.get(&start.invoked)?;
        if start.arguments.first() == Some(name) {
            file.as_ref()
        } else {
            None
        }
    }

    /// Takes note of a program that no rule objected to.
    pub fn learn(&mut self, program: &Program, policy: &Policy, machine: &Machine) {
        let Program {
            invoked,
            file,
            arguments,
            ..
        } = program;
        let Some(name) = arguments.first() else {
            return;
        };
        self.known.entry(invoked.to_vec()).or_insert_with(|| {
            let is_familiar = [invoked, name, file]
                .into_iter()
                .all(|path| policy.ignores(paths::name(path)))
                && machine.resolve(invoked) == *file
                && is_fixed(invoked, policy, machine.owners(), MAX_LINKS);
            (name.to_vec(), is_familiar.then(|| file.clone()))
        });
    }
}
