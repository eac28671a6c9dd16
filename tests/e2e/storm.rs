//! Under a storm of signals each call is made once, and each refusal holds.

use std::time::Duration;

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGPIPE, SIGSTOP, SIGUSR1, SIGUSR2, SIGWINCH};
use warden_sys::process::kill;

use crate::rig::{Rig, is_alive, until};
use crate::trial::{Dice, Mode, Part, Trial, figure, setting};

fn storm(mode: Mode) {
    let (trial, mut dice, count) = (
        Trial::new(mode, "256MB"),
        Dice::new(),
        setting("WARDEN_SIGNALS", 3000),
    );
    let job = trial.launch("storm");
    job.expect("ready");
    let parts = [Part::Launcher, Part::Keeper, Part::Gate, Part::Daemon];
    let [launcher, keeper, gate, daemon] = parts.map(|part| trial.find(part, &job));
    let command = warden_sys::procfs::descendants(keeper)[0];
    // The launcher passes these on to the command alone. Those that go to its whole group would end its children.
    let mut blows = vec![
        (launcher, SIGUSR1),
        (launcher, SIGUSR2),
        (launcher, SIGALRM),
        (daemon, SIGHUP),
    ];
    for target in [launcher, keeper, gate, daemon, -command] {
        blows.extend([SIGCHLD, SIGWINCH, SIGSTOP].map(|signal| (target, signal)));
    }
    blows.extend([launcher, keeper, gate, daemon].map(|target| (target, SIGPIPE)));
    for _ in 0..count {
        let (target, signal) = blows[dice.below(blows.len() as u64) as usize];
        kill(target, signal);
        dice.pause(Duration::from_micros(300));
        if signal == SIGSTOP {
            kill(target, SIGCONT);
        }
    }
    assert!(
        [launcher, keeper, gate, daemon].into_iter().all(is_alive),
        "{}",
        job.printed(0)
    );
    trial.write("stop", "");
    let output = job.finish();
    trial.assert_held(&output);
    assert_eq!(output.status, 0, "{output:#?}");
    until("its end is on record", || {
        trial.entries("--event run_end --status ok").pop()
    });
    trial.sh("warden audit verify").ok();
    let [calls, caught] = ["calls", "signals"].map(|word| figure(&output.stdout, word));
    assert!(caught > 0);
    println!(
        "{mode:?} mode: {count} signals sent, and {caught} caught by the command, during {calls} calls"
    );
}

#[test]
fn every_call_is_made_once_in_user_mode() {
    storm(Mode::User);
}

#[test]
fn every_call_is_made_once_in_system_mode() {
    storm(Mode::System);
}

#[test]
fn a_harmless_signal_while_its_card_waits_leaves_a_refusal_its_status() {
    let rig = Rig::new();
    let _owner = rig.approver();
    let job = rig.start_guarded("", "git reset --hard & echo $!; wait $!");
    rig.card();
    let held = until("it has said which", || job.printed(0).trim().parse().ok());
    [SIGWINCH, SIGSTOP, SIGCONT]
        .into_iter()
        .for_each(|signal| kill(held, signal));
    rig.answer("deny");
    job.finish().exits(126);
    assert!(rig.has_work());
}
