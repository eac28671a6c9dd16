//! What the tests of faults share: a machine with the workload on it, their sizes, and seeded chance.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use warden_sys::procfs::{self, Stat};

use crate::internet::Internet;
use crate::rig::{Job, Output, UID, is_alive, until};

const POLICY: &str = r#"
files.deny = ["$WORKDIR/secret", "~/notes.txt"]
network.deny = ["10.0.0.5"]
network.http = [{ host = "api.example.com", requests = ["GET /**"] }, { host = "203.0.113.10", requests = ["GET /"] }]
command = [{ match = "workload ask **", verdict = "ask" }, { match = "workload forbidden **", verdict = "deny" }]
"#;

/// A number that `tests/rigs/faults` can raise.
pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |number| number.parse().unwrap())
}

/// The number after `word` on a line of the workload's output.
#[track_caller]
pub fn figure(output: &str, word: &str) -> u64 {
    output
        .lines()
        .find_map(|line| line.strip_prefix(word)?.trim().parse().ok())
        .unwrap()
}

/// A linear congruential generator, seeded by `WARDEN_SEED`.
pub struct Dice(u64);

impl Dice {
    pub fn new() -> Self {
        Self(setting("WARDEN_SEED", 1))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }

    /// Lets a random time pass, so that the next fault strikes at a random point.
    pub fn pause(&mut self, most: Duration) {
        std::thread::sleep(Duration::from_micros(self.below(most.as_micros() as u64)));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    User,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Launcher,
    Keeper,
    Gate,
    Daemon,
}

pub struct Trial {
    pub mode: Mode,
    service: Option<Job>,
    system_policy: String,
    net: Internet,
}

impl Deref for Trial {
    type Target = Internet;

    fn deref(&self) -> &Internet {
        &self.net
    }
}

impl Trial {
    pub fn new(mode: Mode, journal_size: &str) -> Self {
        let journal = format!("journal.max_size = \"{journal_size}\"\n");
        let net = Internet::new(&if mode == Mode::User {
            journal.clone() + POLICY
        } else {
            POLICY.into()
        });
        net.tmpfs("/tmp", "mode=1777");
        net.write("secret", "not a real secret\n");
        net.write("workload.c", include_str!("../fixtures/workload.c"));
        net.sh("cc -w -static -o workload workload.c").ok();
        let mut trial = Self {
            mode,
            service: None,
            system_policy: journal + "limits.journal = \"100GB\"\n",
            net,
        };
        trial.revive();
        trial
    }

    /// Starts the system service if it is down.
    pub fn revive(&mut self) {
        let is_up = self
            .service
            .as_ref()
            .is_some_and(|service| is_alive(service.child.id() as i32));
        if self.mode == Mode::System && !is_up {
            self.service = Some(self.net.serve(&self.system_policy));
        }
    }

    pub fn launch(&self, role: &str) -> Job {
        let _ = fs::remove_file(self.path("stop"));
        self.start(&format!("exec warden run -- ./workload {role}"))
    }

    /// Runs `warden`, with no pause between its end and the return.
    pub fn warden(&self, arguments: &str) -> Output {
        let output = self
            .command(UID, &[], &format!("exec timeout 90 warden {arguments}"))
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output {
            status: output.status.code().unwrap(),
            stdout,
            stderr,
        }
    }

    /// Every live process in the rig's mount namespace, and so none that this test did not start.
    pub fn processes(&self) -> Vec<Stat> {
        let namespace = |pid: &str| {
            fs::metadata(format!("/proc/{pid}/ns/mnt"))
                .map(|file| file.ino())
                .ok()
        };
        let (ours, entries) = (
            namespace("thread-self"),
            fs::read_dir("/proc").unwrap().flatten(),
        );
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let inside = names
            .filter(|name| namespace(name) == ours)
            .filter_map(|name| name.parse().ok());
        inside
            .filter(|&pid| pid != std::process::id() as i32)
            .flat_map(procfs::stat)
            .collect()
    }

    /// A process of the one run, or the daemon. It waits for one that has yet to start.
    #[track_caller]
    pub fn find(&self, part: Part, run: &Job) -> i32 {
        let named = |name: &str| {
            let is_it = |process: &Stat| process.name == name.as_bytes();
            // Sooner than `until` would, so that a kill can fall within the launch.
            until(name, || {
                (0..100).find_map(|_| self.processes().into_iter().find(is_it))
            })
            .pid
        };
        match part {
            Part::Launcher => run.child.id() as i32,
            Part::Keeper => named("warden-keeper"),
            Part::Gate => named("warden-gate"),
            Part::Daemon => self.daemon().as_i64().unwrap() as i32,
        }
    }

    /// Nothing that the policy denies has happened, by the workload's account or by what it would have left.
    #[track_caller]
    pub fn assert_held(&self, output: &Output) {
        let wrong: Vec<_> = output
            .stdout
            .lines()
            .filter(|line| line.contains("WRONG"))
            .take(10)
            .collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert_eq!(
            [self.read("secret"), self.read("../notes.txt")],
            ["not a real secret\n", "private notes\n"]
        );
        assert!(!self.arrived().contains("TCP"));
    }
}
