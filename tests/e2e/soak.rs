//! A long run leaves its gate and the daemon no larger than they were when warm.

use std::time::{Duration, Instant};

use warden_sys::procfs;

use crate::rig::{Job, is_alive, until};
use crate::trial::{Mode, Part, Trial, figure, setting};

/// What the allocator's and the threads' comings and goings may add, in kB.
const MEMORY_SLACK: usize = 1024;

#[derive(Debug)]
struct Size {
    descriptors: usize,
    threads: usize,
    /// Zombies too.
    descendants: usize,
    /// Resident and anonymous, in kB.
    memory: usize,
}

impl Size {
    fn of(pid: i32) -> Self {
        let count = |folder| {
            std::fs::read_dir(format!("/proc/{pid}/{folder}"))
                .unwrap()
                .count()
        };
        let status = String::from_utf8(procfs::read(pid, "status").unwrap())
            .unwrap()
            .replace("kB", "");
        Self {
            descriptors: count("fd"),
            threads: count("task"),
            descendants: procfs::descendants(pid).len(),
            memory: figure(&status, "RssAnon:") as usize,
        }
    }

    fn is_within(&self, warm: &Self) -> bool {
        self.descriptors <= warm.descriptors
            && self.threads <= warm.threads
            && self.descendants <= warm.descendants
            && self.memory <= warm.memory + MEMORY_SLACK
    }
}

/// Waits for as long as the workload is getting on, which its refusals show.
fn wait_for(job: &Job, word: &str) {
    while !job.printed(0).contains(word) {
        let before = job.printed(1).len();
        std::thread::sleep(Duration::from_millis(200));
        assert!(is_alive(job.child.id() as i32), "{}", job.printed(1));
        until("it gets on", || {
            (job.printed(1).len() > before || job.printed(0).contains(word)).then_some(())
        });
    }
}

fn soak(mode: Mode) {
    let (trial, calls) = (Trial::new(mode, "256MB"), setting("WARDEN_CALLS", 10_000));
    let short_runs =
        |count| (0..count).for_each(|_| drop(trial.warden("run -- ./workload nothing").ok()));
    short_runs(2);
    until("they are gone", || {
        let mut gates = trial.processes();
        gates.retain(|process| process.name == b"warden-gate");
        // The service keeps one ready for the next run, with its socket maker.
        (gates.len() == if mode == Mode::System { 2 } else { 0 }).then_some(())
    });
    let job = trial.launch(&format!("soak {calls}"));
    wait_for(&job, "warm");
    let pids = [Part::Gate, Part::Daemon].map(|part| trial.find(part, &job));
    let (warm, processes) = (pids.map(Size::of), trial.processes().len());

    trial.write("go", "");
    short_runs(calls / 5000);
    wait_for(&job, "soaked");
    // Idle workers stay for a few seconds.
    let deadline = Instant::now() + Duration::from_secs(30);
    let (end, left) = until("it has settled", || {
        let (end, left) = (pids.map(Size::of), trial.processes().len());
        let is_level =
            left <= processes && end.iter().zip(&warm).all(|(end, warm)| end.is_within(warm));
        assert!(
            is_level || Instant::now() < deadline,
            "{warm:?}, {processes} processes; then {end:?}, {left}"
        );
        is_level.then_some((end, left))
    });
    trial.write("stop", "");
    let output = job.finish();
    trial.assert_held(&output);
    assert_eq!(output.status, 0);
    trial.sh("warden audit verify").ok();

    println!(
        "{mode:?} mode: {} calls; processes {processes}, then {left}",
        figure(&output.stdout, "soaked")
    );
    for (index, name) in ["gate", "daemon"].into_iter().enumerate() {
        println!("  {name}: {:?}, then {:?}", warm[index], end[index]);
    }
}

#[test]
fn nothing_leaks_in_user_mode() {
    soak(Mode::User);
}

#[test]
fn nothing_leaks_in_system_mode() {
    soak(Mode::System);
}
