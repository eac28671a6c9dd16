//! Recognises a process that goes through folders, such as `grep -r`.

use bstr::BString;
use warden_policy::{Facts, Policy, paths};
use warden_sys::Pid;
use warden_sys::procfs::{self, Stat};

use crate::run::Run;

/// How many processes are looked at: the caller, and a `find` or `xargs` just above it.
const NEARBY: usize = 3;

pub struct Search {
    pub process: Stat,
    /// What it was told to go through, if the path lies there.
    pub root: Option<BString>,
}

impl Search {
    fn by(process: Stat, path: &[u8], policy: &Policy, facts: &dyn Facts) -> Option<Self> {
        let words: Vec<BString> = procfs::strings(process.pid, "cmdline")
            .ok()?
            .into_iter()
            .map(Into::into)
            .collect();
        let (name, words) = words.split_first()?;
        let places = policy.searched(
            paths::name(name),
            words,
            &procfs::link(process.pid, "cwd").ok()?,
        )?;
        let root = places
            .iter()
            .map(|place| facts.resolve(place))
            .find(|place| paths::is_within(path, place));
        Some(Self { process, root })
    }

    /// The search that has come upon `path`. One that was told to read that very path has not.
    pub fn around(
        run: &Run,
        caller: Pid,
        path: &[u8],
        policy: &Policy,
        facts: &dyn Facts,
    ) -> Option<Self> {
        let nearby = run.lineage(caller).take(NEARBY);
        let search = nearby
            .filter_map(|process| Self::by(process, path, policy, facts))
            .last()?;
        if search.root.as_ref().is_some_and(|root| root == path) {
            None
        } else {
            Some(search)
        }
    }
}
