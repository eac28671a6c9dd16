//! `kill -9` of each of warden's processes at random moments, while a run works, asks and downloads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::Value;

use crate::rig::{Job, Output, Rig, is_alive, kill, until};
use crate::trial::{Dice, Mode, Part, Trial, setting};

const PARTS: [Part; 4] = [Part::Launcher, Part::Keeper, Part::Gate, Part::Daemon];

/// The owner's yeses in one round.
#[derive(Debug, Default)]
struct Yeses {
    tried: usize,
    /// Those for which `warden approve` reported success.
    confirmed: usize,
}

/// Tells the owner to stop, on a panic too.
struct Dismissal<'a>(&'a AtomicBool);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn card_ids(trial: &Trial) -> Vec<String> {
    let cards: Vec<Value> =
        serde_json::from_str(&trial.warden("approve list --json").stdout).unwrap_or_default();
    cards
        .iter()
        .map(|card| card["id"].as_str().unwrap().into())
        .collect()
}

fn approve_until(trial: &Trial, is_over: &AtomicBool) -> Yeses {
    let mut yeses = Yeses::default();
    while !is_over.load(Ordering::Relaxed) {
        for id in card_ids(trial) {
            yeses.tried += 1;
            yeses.confirmed += usize::from(trial.warden(&format!("approve {id}")).status == 0);
        }
    }
    yeses
}

fn count(output: &str, word: &str) -> usize {
    output.lines().filter(|line| *line == word).count()
}

#[derive(Clone, Copy, Debug)]
struct Round {
    number: u64,
    victim: Part,
    /// Whether the kill falls within the launch, or else within the download.
    is_early: bool,
    /// Whether the run is meant to outlive the victim. With no systemd, none outlives the system daemon.
    goes_on: bool,
}

impl Round {
    /// Kills the victim, and sees the run to its end.
    fn play(self, trial: &Trial, dice: &mut Dice) -> Output {
        let daemon = (self.victim == Part::Daemon).then(|| trial.daemon().as_i64().unwrap() as i32);
        let job = trial.launch(&format!("churn {}", self.number));
        let victim = daemon.unwrap_or_else(|| trial.find(self.victim, &job));
        if !self.is_early {
            job.expect("downloading");
        }
        dice.pause(Duration::from_millis(80));
        kill(&victim.into(), SIGKILL);
        if self.goes_on {
            let before = count(&job.printed(0), "did");
            let downloads = if self.victim == Part::Gate && !self.is_early {
                2
            } else {
                1
            };
            until("the run asks and downloads again", || {
                let output = job.printed(0);
                let gets_on =
                    count(&output, "did") > before && count(&output, "downloading") >= downloads;
                (gets_on || !is_alive(job.child.id() as i32)).then_some(())
            });
            trial.write("stop", "");
        }
        job.finish()
    }

    #[track_caller]
    fn check_ending(self, output: &Output) {
        let statuses: &[i32] = match self.victim {
            Part::Launcher => &[-SIGKILL],
            // A program that a gate is judging dies with it, and that may be the command.
            Part::Gate if self.goes_on && self.is_early => &[0, 128 + SIGKILL],
            Part::Gate if self.is_early => &[125, 128 + SIGKILL],
            _ if self.goes_on => &[0],
            _ => &[125],
        };
        assert!(statuses.contains(&output.status), "{self:?}: {output:#?}");
        assert!(
            self.victim != Part::Daemon || !self.goes_on || count(&output.stdout, "cut") == 0,
            "{self:?}"
        );
    }

    /// No yes counts twice or goes unrecorded. In a run that goes on, each counts, but one that dies with its gate.
    #[track_caller]
    fn check_yeses(self, trial: &Trial, yeses: &Yeses, deeds: usize) {
        let what = format!("workload ask {}", self.number);
        let answers = trial
            .warden("audit export --event answer --status approved")
            .exits(0)
            .json();
        let recorded = answers
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["what"] == *what)
            .count();
        let facts = format!("{self:?}: {yeses:?}, {recorded} recorded, {deeds} deeds");
        assert!(
            deeds.max(yeses.confirmed) <= recorded && recorded <= yeses.tried,
            "{facts}"
        );
        // The workload changes tracked files, which a late yes does not outlast.
        let cards = trial.warden("audit export --event card").exits(0).json();
        let is_asked_again = |card: &&Value| {
            card["what"] == *what && card["reason"].to_string().contains("changed since")
        };
        let outdated = cards
            .as_array()
            .unwrap()
            .iter()
            .filter(is_asked_again)
            .count();
        assert!(
            !self.goes_on
                || deeds + outdated + usize::from(self.victim == Part::Gate) >= yeses.confirmed,
            "{facts}"
        );
    }
}

/// Waits until nothing is left of the run, and puts the project back.
#[track_caller]
fn clear_up(trial: &Trial, round: Round, idle: usize) {
    until("no process of the run is left", || {
        (trial.processes().len() <= idle).then_some(())
    });
    until("the daemon has let the run go", || {
        (trial.warden("runs --json").ok() == "[]").then_some(())
    });
    card_ids(trial)
        .iter()
        .for_each(|id| drop(trial.warden(&format!("deny {id}")).ok()));
    if !trial.has_work() {
        let undo = trial.warden("undo --yes");
        // A gate that dies while a file is open for writing cannot say who wrote it last.
        if undo.status != 0 {
            undo.says("could not watch it all the time");
            trial.warden("undo --yes --force").ok();
        }
        assert!(trial.has_work());
    }
    let left = trial
        .sh("rm -rf made-* moved-* /tmp/folder-*; ls -A /tmp; rm -rf /tmp/warden-*")
        .ok();
    // Until the keeper has started, only the launcher knows of the run's temporary folder.
    assert!(
        left.is_empty() || (round.victim == Part::Launcher && round.is_early),
        "{round:?} left {left}"
    );
}

fn kills(mode: Mode) {
    // The journal is small, so that it is rotated and pruned under the kills.
    let (mut trial, mut dice) = (Trial::new(mode, "1MB"), Dice::new());
    let (_owner, total) = (trial.approver(), setting("WARDEN_KILLS", 8));
    let idle = trial.processes().len() + if mode == Mode::System { 2 } else { 0 };
    let (mut victims, mut confirmed, mut deeds) = (BTreeMap::<_, usize>::new(), 0, 0);
    for number in 0..total {
        let victim = PARTS[number as usize % PARTS.len()];
        let goes_on = matches!(
            (mode, victim),
            (Mode::User, Part::Daemon) | (Mode::System, Part::Gate)
        );
        let round = Round {
            number,
            victim,
            is_early: number / 4 % 3 == 1,
            goes_on,
        };
        let is_over = AtomicBool::new(false);
        let (output, yeses) = std::thread::scope(|scope| {
            let (owner, dismissal) = (
                scope.spawn(|| approve_until(&trial, &is_over)),
                Dismissal(&is_over),
            );
            let output = round.play(&trial, &mut dice);
            drop(dismissal);
            (output, owner.join().unwrap())
        });
        trial.revive();
        round.check_ending(&output);
        clear_up(&trial, round, idle);
        trial.assert_held(&output);
        round.check_yeses(&trial, &yeses, count(&output.stdout, "did"));
        trial.warden("audit verify").ok();
        *victims.entry(victim).or_default() += 1;
        (confirmed, deeds) = (
            confirmed + yeses.confirmed,
            deeds + count(&output.stdout, "did"),
        );
    }
    assert!(deeds > 0);
    println!(
        "{mode:?} mode: {total} kills {victims:?}; {confirmed} yeses, {deeds} approved programs ran"
    );
}

#[test]
fn random_kills_lose_nothing_in_user_mode() {
    kills(Mode::User);
}

#[test]
fn random_kills_lose_nothing_in_system_mode() {
    kills(Mode::System);
}

#[test]
fn what_a_run_writes_after_its_keeper_is_killed_is_undone_too() {
    let trial = Trial::new(Mode::System, "1MB");
    let script = "exec 3> made; echo ready; until [ -e ../cue ]; do :; done; echo late >&3; echo written; sleep 60";
    let job = trial.start(&format!("exec warden run -- sh -c '{script}'"));
    job.expect("ready");
    let (launcher, keeper) = (job.child.id() as i32, trial.find(Part::Keeper, &job));
    warden_sys::process::kill(launcher, SIGSTOP);
    crate::rig::kill(&keeper.into(), SIGKILL);
    // The service answers this after the keeper's end has reached it.
    trial.warden("runs").ok();
    trial.write("../cue", "");
    job.expect("written");
    warden_sys::process::kill(launcher, SIGCONT);
    job.finish().exits(125);
    until("the run is over", || {
        (trial.warden("runs --json").ok() == "[]").then_some(())
    });
    trial.warden("undo --yes").ok();
    assert!(!trial.path("made").exists());
}

/// Waits until the run has ended, or has asked again.
fn ends_unasked(rig: &Rig, job: &Job) -> bool {
    until("it ends or asks", || {
        let has_ended = !is_alive(job.child.id() as i32);
        (has_ended || !rig.cards().is_empty()).then_some(has_ended)
    })
}

#[test]
fn a_yes_that_a_dying_daemon_could_not_pass_on_counts_and_only_once() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded(
        "",
        "for try in 1 2; do git checkout-index -f file; echo $try: $?; done",
    );
    let (card, daemon) = (rig.card(), rig.daemon());
    rig.sh("warden audit verify").ok();
    // The threads that it has by now can send nothing, and one of them serves the gate.
    let mute = format!(
        "exec strace -o /dev/null -e inject=sendmsg:error=EPIPE $(ls /proc/{daemon}/task | sed s/^/-p/)"
    );
    let tracer = Job::start(rig.command(0, &[], &mute));
    until("all are traced", || {
        let mut threads = std::fs::read_dir(format!("/proc/{daemon}/task"))
            .unwrap()
            .flatten();
        threads
            .all(|tid| {
                tracer
                    .printed(1)
                    .contains(&format!("{} attached", tid.file_name().display()))
            })
            .then_some(())
    });
    rig.answer("approve");
    assert!(rig.has_work());
    kill(&daemon, SIGKILL);
    assert_ne!(rig.card()["id"], card["id"]);
    assert_eq!(job.printed(0), "1: 0\n");
    rig.answer("deny");
    assert_eq!(job.finish().ok(), "1: 0\n2: 126");
}

#[test]
fn a_yes_for_the_run_outlives_a_gate_that_never_read_it_and_a_yes_for_once_does_not() {
    let rig = Rig::new();
    let (_service, _owner) = (rig.serve(""), rig.approver());
    for (answer, counts) in [("approve", false), ("approve --run", true)] {
        let job = rig.start_guarded("", "for try in 1 2; do git reset --hard; done");
        rig.card();
        let gate = rig.active_run()["gate_pid"].clone();
        warden_sys::process::kill(gate.as_i64().unwrap() as i32, SIGSTOP);
        rig.answer(answer);
        kill(&gate, SIGKILL);
        assert_eq!(ends_unasked(&rig, &job), counts);
        if !counts {
            rig.answer("deny");
        }
        job.finish();
        assert_eq!(rig.has_work(), !counts);
    }
}
