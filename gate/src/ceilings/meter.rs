//! Measures what a run uses. A look at all its processes is taken twice a second, and sooner when the machine changes fast.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use warden_protocol::{Ceilings, Resource, UNLIMITED, Usage};
use warden_proxy_client::engine::Amounts;
use warden_sys::usage::{self, MachineMemory, TICKS_PER_SECOND};
use warden_sys::{Pid, procfs};

use super::cgroup::ControlGroup;
use super::disks::Disks;
use crate::files::view::View;
use crate::harness::Harness;
use crate::run::Run;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A run with very many processes is looked at less often, so that looking takes at most one part in this many of a core.
const COST_SHARE: u32 = 100;
/// The launcher has put the run in its control group by so many looks.
const CGROUP_LOOKS: usize = 8;
/// When memory runs out, the kernel takes a process with this `oom_score_adj` before the harness.
const TOOL_OOM_SCORE: &str = "500";
/// The machine is short of memory with less than this share of it available, and the run is the cause if it holds the second.
const RESERVE_SHARE: u64 = 25;
const CULPRIT_SHARE: u64 = 4;

pub(super) struct Meter {
    run: &'static Run,
    harness: &'static Harness,
    pub usage: Usage,
    /// As the engine has last reported it.
    pub containers: Amounts,
    pub disks: Disks,
    pub cgroup: Option<ControlGroup>,
    /// As at the last look.
    pub machine: MachineMemory,
    pub memory_reserve: u64,
    threads: u64,
    written: Option<u64>,
    known: HashSet<Pid>,
    looks: usize,
    next_look: Instant,
}

impl Meter {
    pub fn new(run: &'static Run, harness: &'static Harness, view: &View, usage: Usage) -> Self {
        let context = &run.setup.context;
        let places = [
            context.project().as_slice(),
            &context.home,
            &context.tmpdir,
            b"/tmp",
            b"/var/tmp",
            b"/dev/shm",
        ];
        let folders = places.into_iter().filter_map(|place| view.pin(place).ok()?);
        let machine = usage::machine_memory();
        Self {
            run,
            harness,
            usage,
            disks: Disks::new(folders, usage.disk),
            cgroup: None,
            containers: Amounts::default(),
            memory_reserve: machine.total / RESERVE_SHARE,
            machine,
            threads: 0,
            written: (!run.is_taken_over).then_some(0),
            known: HashSet::new(),
            looks: 0,
            next_look: Instant::now(),
        }
    }

    /// Whether the run is taking the last of the machine's memory.
    pub fn starves_machine(&self) -> bool {
        self.machine.available < self.memory_reserve
            && self.usage.memory > self.machine.total / CULPRIT_SHARE
    }

    /// Whether it is time for a look, or a ceiling may have been passed since the last.
    pub fn is_due(&self, ceilings: &Ceilings) -> bool {
        let room = |resource, used: u64| {
            ceilings
                .get(&resource)
                .unwrap_or(&UNLIMITED)
                .saturating_sub(used)
        };
        let has_grown = || {
            let new_threads = usage::machine_threads()
                .unwrap_or(0)
                .saturating_sub(self.threads);
            let available = usage::machine_memory().available;
            let taken = self.machine.available.saturating_sub(available);
            new_threads > room(Resource::Processes, self.usage.processes)
                || taken > room(Resource::Memory, self.usage.memory)
                || (available < self.memory_reserve
                    && self.machine.available >= self.memory_reserve)
        };
        Instant::now() >= self.next_look
            || has_grown()
            || self
                .disks
                .need_update(room(Resource::Disk, self.usage.disk))
    }

    fn memory_of(&self, processes: &[Pid], ceiling: u64) -> u64 {
        if let Some(memory) = self.cgroup.as_ref().and_then(ControlGroup::memory) {
            return memory;
        }
        let rough = processes.iter().map(|pid| usage::memory(*pid)).sum();
        if rough <= ceiling && self.machine.available >= self.memory_reserve {
            return rough;
        }
        processes
            .iter()
            .map(|pid| usage::memory_share(*pid).unwrap_or_else(|| usage::memory(*pid)))
            .sum()
    }

    fn offer_tools_first(&mut self, processes: &[Pid]) {
        for pid in processes.iter().filter(|pid| !self.known.contains(pid)) {
            let has_no_score =
                procfs::read(*pid, "oom_score_adj").is_ok_and(|score| score == b"0\n");
            if has_no_score && !self.harness.contains(*pid) {
                let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), TOOL_OOM_SCORE);
            }
        }
        self.known = processes.iter().copied().collect();
    }

    /// `allocated` is what the run has set aside with `fallocate` since the last look.
    pub fn look(&mut self, memory_ceiling: u64, allocated: u64) {
        let began = Instant::now();
        if self.cgroup.is_none() && self.looks < CGROUP_LOOKS {
            self.cgroup = self
                .harness
                .command
                .and_then(|command| ControlGroup::of(command.pid));
        }
        self.looks += 1;
        self.threads = usage::machine_threads().unwrap_or(0);
        self.machine = usage::machine_memory();

        let processes = procfs::descendants(self.run.keeper);
        // The keeper's figures have those of the processes that have ended.
        let all = || [&self.run.keeper].into_iter().chain(&processes);
        let ticks: u64 = all()
            .filter_map(|pid| procfs::stat(*pid).ok())
            .map(|process| process.cpu_time)
            .sum();
        let written = all()
            .map(|pid| usage::written(*pid))
            .fold(0, u64::saturating_add);
        let earlier = self.written.replace(written).unwrap_or(written);
        self.disks
            .update(written.saturating_sub(earlier).saturating_add(allocated));

        let memory = self
            .memory_of(&processes, memory_ceiling)
            .saturating_add(self.containers.memory);
        let usage = &mut self.usage;
        usage.cpu_seconds = usage.cpu_seconds.max(ticks / TICKS_PER_SECOND);
        usage.memory = memory;
        usage.peak_memory = usage.peak_memory.max(memory);
        usage.processes = self
            .containers
            .processes
            .saturating_add(processes.len() as u64);
        usage.peak_processes = usage.peak_processes.max(usage.processes);
        usage.disk = self.disks.growth.saturating_add(self.disks.stored);
        self.offer_tools_first(&processes);
        self.next_look = Instant::now() + LOOK_INTERVAL.max(began.elapsed() * COST_SHARE);
    }
}
