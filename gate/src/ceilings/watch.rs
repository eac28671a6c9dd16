//! The thread that compares a run's usage with its ceilings, and what it does when one is reached.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use warden_policy::builtin;
use warden_policy::resources::{amount, describe};
use warden_protocol::{
    Answer, Briefing, Ceilings, Details, Event, EventName, KeeperMail, Kind, Outcome, Question,
    Resource, Risk, Status, UNLIMITED, Usage, exit, text,
};
use warden_proxy_client::engine::{Amounts, Order};
use warden_sys::notify::Call;
use warden_sys::{process, procfs, usage};

use super::cgroup::{memory_limit, thread_limit};
use super::meter::Meter;
use crate::approvals::Approvals;
use crate::keeper;
use crate::notes::{Note, Notes};
use crate::pause::Pauser;
use crate::support::lock;

const TICK: Duration = Duration::from_millis(100);
/// How often a gate leaves its figures for a successor.
const NOTE_INTERVAL: Duration = Duration::from_secs(30);
/// A paused run asks again after this long.
const ASK_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const RETRY: Duration = Duration::from_secs(5);
const REAPING_TIME: Duration = Duration::from_secs(1);

/// What has been used, and the ceilings as the owner has raised them. The last such note counts.
#[derive(Default, Serialize, Deserialize)]
struct Figures {
    usage: Usage,
    raised: Ceilings,
}

impl Note for Figures {
    const TOPIC: &str = "usage";
}

/// Why the run cannot go on as it is.
#[derive(Clone, Copy)]
enum Breach {
    Ceiling(Resource, u64),
    /// The machine has only so much of this left.
    Shortage(Resource, u64),
}

impl Breach {
    fn resource(self) -> Resource {
        let (Self::Ceiling(resource, _) | Self::Shortage(resource, _)) = self;
        resource
    }

    fn describe(self) -> String {
        match self {
            Self::Ceiling(resource, ceiling) => format!(
                "it has reached its ceiling of {}",
                describe(resource, ceiling)
            ),
            Self::Shortage(Resource::Disk, left) => format!(
                "it is filling a disk that has only {} left",
                amount(Resource::Disk, left)
            ),
            Self::Shortage(resource, left) => {
                format!("it has left the machine only {}", describe(resource, left))
            }
        }
    }
}

struct State {
    meter: Meter,
    raised: Ceilings,
    reached: Option<Resource>,
    /// Whether a request waits because there have been too many.
    is_request_held: bool,
    /// Whether the run's commands have been killed, and its containers have yet to be.
    are_containers_doomed: bool,
}

pub struct Watch {
    approvals: &'static Approvals,
    pauser: &'static Pauser,
    notes: &'static Notes,
    state: Mutex<State>,
    /// Reports a ceiling that has been raised.
    room: Condvar,
    /// When this gate began, and how many seconds the run had had by then.
    began: (Instant, u64),
    /// Bytes that have been set aside with `fallocate`, which the kernel does not count as written.
    allocated: AtomicU64,
}

impl Watch {
    pub fn new(
        approvals: &'static Approvals,
        pauser: &'static Pauser,
        notes: &'static Notes,
    ) -> io::Result<Self> {
        let Figures { usage, raised } = notes.read()?.pop().unwrap_or_default();
        let state = State {
            meter: Meter::new(approvals.run, approvals.harness, approvals.view, usage),
            raised,
            reached: None,
            is_request_held: false,
            are_containers_doomed: false,
        };
        Ok(Self {
            approvals,
            pauser,
            notes,
            state: state.into(),
            room: Condvar::new(),
            began: (Instant::now(), usage.seconds),
            allocated: AtomicU64::new(0),
        })
    }

    pub fn start(&'static self) -> io::Result<()> {
        thread::Builder::new()
            .spawn(|| self.keep_watching())
            .map(drop)
    }

    /// As the command line or the policy has it.
    fn given(&self, state: &State, resource: Resource) -> u64 {
        let policy = self.approvals.rules.policy();
        policy.resources.ceiling(
            resource,
            &self.approvals.run.setup.ceilings,
            state.meter.machine.total,
        )
    }

    fn most(&self, resource: Resource) -> u64 {
        self.approvals.rules.policy().resources.most(resource)
    }

    fn ceiling(&self, state: &State, resource: Resource) -> u64 {
        let raised = state.raised.get(&resource).copied().unwrap_or(0);
        self.given(state, resource)
            .max(raised)
            .min(self.most(resource))
    }

    fn ceilings(&self, state: &State) -> Ceilings {
        let all = Resource::ALL
            .into_iter()
            .map(|resource| (resource, self.ceiling(state, resource)));
        all.filter(|(_, ceiling)| *ceiling != UNLIMITED).collect()
    }

    fn count_time(&self, state: &mut State) {
        let (began, earlier) = self.began;
        state.meter.usage.seconds = earlier
            + began
                .elapsed()
                .saturating_sub(self.pauser.total())
                .as_secs();
    }

    fn look(&self, state: &mut State) {
        let memory = self.ceiling(state, Resource::Memory);
        let processes = self.ceiling(state, Resource::Processes);
        state
            .meter
            .look(memory, self.allocated.swap(0, Ordering::Relaxed));
        if let Some(cgroup) = &mut state.meter.cgroup {
            cgroup.follow(memory, processes);
        }
    }

    /// As it is now.
    pub fn usage(&self) -> Usage {
        let mut state = lock(&self.state);
        self.count_time(&mut state);
        self.look(&mut state);
        state.meter.usage
    }

    /// The ceilings in force, the one at which the run is paused, and whether it has a control group.
    pub fn standing(&self) -> (Ceilings, Option<Resource>, bool) {
        let state = lock(&self.state);
        (
            self.ceilings(&state),
            state.reached,
            state.meter.cgroup.is_some(),
        )
    }

    /// Counts a request, or a connection whose requests are not read. At the ceiling it waits until that is raised.
    pub fn count_request(&self) {
        let mut state = lock(&self.state);
        while state.meter.usage.requests >= self.ceiling(&state, Resource::Requests) {
            state.is_request_held = true;
            state = self
                .room
                .wait_timeout(state, RETRY)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        state.is_request_held = false;
        state.meter.usage.requests += 1;
    }

    /// What the kernel lets one container have.
    pub fn container_limits(&self) -> Amounts {
        let state = lock(&self.state);
        Amounts {
            memory: memory_limit(self.ceiling(&state, Resource::Memory)),
            processes: thread_limit(self.ceiling(&state, Resource::Processes)),
        }
    }

    /// Adds what the run's containers use to its own figures, and says what they must do.
    pub fn count_containers(&self, amounts: Amounts) -> Order {
        let mut state = lock(&self.state);
        if std::mem::take(&mut state.are_containers_doomed) {
            return Order::Die;
        }
        state.meter.containers = amounts;
        if state.reached.is_some() {
            Order::Pause
        } else {
            Order::Run
        }
    }

    /// Takes the size of the run's containers and volumes.
    pub fn count_stored(&self, bytes: u64) {
        lock(&self.state).meter.disks.update_stored(bytes);
    }

    /// Serves `fallocate`, whose length is in a register.
    pub fn count_allocation(&self, call: Call) {
        let length = call.args[3];
        let _ = self
            .allocated
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |sum| {
                Some(sum.saturating_add(length))
            });
        call.proceed();
    }

    fn find_breach(&self) -> Option<Breach> {
        let mut state = lock(&self.state);
        let ceilings = self.ceilings(&state);
        self.count_time(&mut state);
        if state.meter.is_due(&ceilings) {
            self.look(&mut state);
        }
        let usage = state.meter.usage;
        for (resource, ceiling) in ceilings {
            let is_reached = match resource {
                Resource::Time => usage.seconds >= ceiling,
                Resource::Memory => usage.memory > ceiling,
                Resource::Processes => usage.processes > ceiling,
                Resource::Disk => usage.disk > ceiling,
                Resource::Requests => state.is_request_held && usage.requests >= ceiling,
            };
            if is_reached {
                return Some(Breach::Ceiling(resource, ceiling));
            }
        }
        if state.meter.starves_machine() {
            return Some(Breach::Shortage(
                Resource::Memory,
                state.meter.machine.available,
            ));
        }
        Some(Breach::Shortage(
            Resource::Disk,
            state.meter.disks.nearly_full?,
        ))
    }

    fn leave_figures(&self) {
        let state = lock(&self.state);
        // The notes are in memory, so this fails only when the machine has none left.
        let _ = self.notes.add(&Figures {
            // A successor asks the engine again for the containers' part.
            usage: Usage {
                disk: state.meter.disks.growth,
                ..state.meter.usage
            },
            raised: state.raised.clone(),
        });
    }

    fn keep_watching(&self) {
        let mut noted = Instant::now();
        loop {
            thread::sleep(TICK);
            if let Some(breach) = self.find_breach()
                && !self.resolve(breach)
            {
                return;
            }
            if noted.elapsed() > NOTE_INTERVAL {
                noted = Instant::now();
                self.leave_figures();
            }
        }
    }

    /// The ceiling that a yes gives: as much again as was given at first, on top of what is in use.
    fn raised(&self, resource: Resource, ceiling: u64) -> u64 {
        let state = lock(&self.state);
        let used = match resource {
            Resource::Memory => state.meter.usage.memory,
            Resource::Processes => state.meter.usage.processes,
            Resource::Disk => state.meter.usage.disk,
            Resource::Time | Resource::Requests => ceiling,
        };
        used.max(ceiling)
            .saturating_add(self.given(&state, resource))
            .min(self.most(resource))
    }

    fn spares_harness(&self, resource: Resource) -> bool {
        self.approvals.harness.is_known()
            && matches!(resource, Resource::Memory | Resource::Processes)
    }

    fn question(&self, breach: Breach, raised: u64) -> Question {
        let Approvals { run, rules, .. } = *self.approvals;
        let resource = breach.resource();
        let name = text::name_of(&resource);
        let what = match breach {
            Breach::Ceiling(..) => format!(
                "letting the paused run use up to {}",
                describe(resource, raised)
            ),
            Breach::Shortage(..) => "letting the paused run take half of what is left".into(),
        };
        let after_no = if self.spares_harness(resource) {
            "the agent's commands"
        } else {
            "the run"
        };
        let project = text::visible(run.setup.context.project());
        Question {
            key: format!("{} {name} {raised}", run.id),
            kind: Kind::Ceiling,
            what,
            program: run
                .setup
                .context
                .command
                .first()
                .map(text::visible)
                .unwrap_or_default(),
            folder: project.clone(),
            rule: format!("[resources] {name}"),
            reason: format!("the run is paused, since {}", breach.describe()),
            risk: Risk::Medium,
            parents: Vec::new(),
            environment: Vec::new(),
            grants: format!("that much; \"this run\" lifts the ceiling, and a no ends {after_no}"),
            always: None,
            wider: None,
            approvers: rules.policy().approvers.clone(),
            approver_lists: Vec::new(),
            project: Some(project),
            follows: None,
            binding: None,
            briefing: Briefing {
                agent: builtin::agent_of(&run.setup.context),
                ..Briefing::default()
            },
        }
    }

    /// Waits for as long as the owner takes.
    fn ask(&self, question: &Question) -> Answer {
        loop {
            if let Some(Outcome::Answered(answer)) =
                self.approvals
                    .link
                    .ask(question.clone(), ASK_TIMEOUT, &|| true)
            {
                return answer;
            }
            thread::sleep(RETRY);
        }
    }

    fn make_room(&self, breach: Breach, raised: u64, is_for_good: bool) {
        let mut state = lock(&self.state);
        match breach {
            Breach::Ceiling(resource, _) => {
                _ = state
                    .raised
                    .insert(resource, if is_for_good { UNLIMITED } else { raised })
            }
            Breach::Shortage(Resource::Disk, _) => state.meter.disks.lower_reserves(is_for_good),
            Breach::Shortage(_, left) => {
                state.meter.memory_reserve = if is_for_good { 0 } else { left / 2 }
            }
        }
        self.look(&mut state);
        self.room.notify_all();
    }

    /// Kills every process but the harness. Returns whether that is within the ceiling by itself.
    fn kill_tools(&self, breach: Breach) -> bool {
        let Approvals { run, harness, .. } = *self.approvals;
        let (spared, tools): (Vec<_>, Vec<_>) = procfs::descendants(run.keeper)
            .into_iter()
            .partition(|pid| harness.contains(*pid));
        for pid in &tools {
            process::kill(*pid, libc::SIGKILL);
        }
        let has_containers = {
            let mut state = lock(&self.state);
            state.are_containers_doomed = std::mem::take(&mut state.meter.containers).processes > 0;
            state.are_containers_doomed
        };
        match breach {
            _ if tools.is_empty() && !has_containers => false,
            Breach::Ceiling(Resource::Memory, ceiling) => {
                spared.iter().map(|pid| usage::memory(*pid)).sum::<u64>() <= ceiling
            }
            _ => true,
        }
    }

    fn record(&self, breach: Breach, status: Status, result: &str) {
        let details = Details {
            what: Some(result.into()),
            reason: Some(breach.describe()),
            rule: Some(format!("[resources] {}", text::name_of(&breach.resource()))),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Ceiling, status, details));
    }

    /// Pauses the run until the breach has been dealt with. Returns whether the run goes on.
    fn resolve(&self, breach: Breach) -> bool {
        let run = self.approvals.run;
        let resource = breach.resource();
        // If that fails, the run is ending already.
        let Ok(pause) = self.pauser.hold() else {
            return true;
        };
        // A fork bomb or a leak has gone on until now.
        self.usage();
        let (raised, may_raise) = match breach {
            Breach::Ceiling(_, ceiling) => (
                self.raised(resource, ceiling),
                ceiling < self.most(resource),
            ),
            Breach::Shortage(_, left) => (left, true),
        };
        if run.setup.interactive && may_raise {
            lock(&self.state).reached = Some(resource);
            let answer = self.ask(&self.question(breach, raised));
            lock(&self.state).reached = None;
            if answer != Answer::Deny {
                self.make_room(breach, raised, answer != Answer::Once);
                self.leave_figures();
                self.record(
                    breach,
                    Status::Approved,
                    "the run was paused and then let go on",
                );
                return true;
            }
        }
        // While they are stopped, since they would go on growing for as long as they are given to end.
        let has_room =
            matches!(resource, Resource::Memory | Resource::Processes) && self.kill_tools(breach);
        if has_room && run.setup.interactive && self.spares_harness(resource) {
            self.record(breach, Status::Failed, "the agent's commands were killed");
            let news = format!(
                "Your commands were killed, since the run took too much: {}. Do not repeat that.",
                breach.describe()
            );
            self.approvals.inbox.add(news, true);
            drop(pause);
            // Until they have been reaped and their memory is free, they would count again.
            thread::sleep(REAPING_TIME);
            self.usage();
            return true;
        }
        self.record(breach, Status::Failed, "the run was ended");
        let status = if resource == Resource::Time {
            exit::OUT_OF_TIME
        } else {
            exit::OVER_CEILING
        };
        let reason = breach.describe();
        if keeper::post(run.keeper, &KeeperMail::End { status, reason }, &[]).is_err() {
            run.stop();
        }
        false
    }
}
