//! The program `warden-elevate`, which alone starts commands as root.
//!
//! It takes one request from the daemon, and believes as little of it as it can: it reads the list of actions itself,
//! builds the command itself, and looks up whether the account may ask. Only the yes is taken on the daemon's word.

mod command;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use warden_actions::{Catalogue, Test};
use warden_protocol::elevation::{ApprovedAction, Effect, Elevated};
use warden_protocol::{Channel, REPLY_TIMEOUT};
use warden_sys::signals::Mask;
use warden_sys::socket;

use crate::command::User;

/// In bytes.
const MAX_REQUEST: usize = 64 << 10;
const ACTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const TEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each try of a test, since a service that fails at once is active for a moment.
const TEST_INTERVAL: Duration = Duration::from_secs(2);
/// How long a failing test is tried again, if the action itself succeeded.
const TEST_RETRY_PERIOD: Duration = Duration::from_secs(12);

/// Runs an action's test, whose command is `argv`, until it passes or its time is up.
fn verify(test: &Test, argv: &[String], action_succeeded: bool) -> Effect {
    let deadline = Instant::now() + TEST_RETRY_PERIOD;
    loop {
        std::thread::sleep(TEST_INTERVAL);
        let Ok(finished) = command::run(argv, User::Nobody, TEST_TIMEOUT) else {
            return Effect::CouldNotTell;
        };
        let output_matches = match &test.prints {
            Some(expected) => *expected == finished.output,
            None => true,
        };
        if finished.succeeded && output_matches {
            return Effect::Worked;
        }
        if !action_succeeded || Instant::now() >= deadline {
            return Effect::DidNotWork;
        }
    }
}

/// An error means that nothing was run.
fn perform(approved: &ApprovedAction) -> Result<Elevated> {
    let catalogue = Catalogue::load()?;
    let action = catalogue.find_exact(&approved.request)?;
    warden_actions::ensure_may_ask(approved.uid)?;
    let parameters = &approved.request.parameters;
    let argv = action.render(&action.argv, parameters)?;
    let test = match &action.test {
        Some(test) => Some((test, action.render(&test.argv, parameters)?)),
        None => None,
    };

    let finished = command::run(&argv, User::Root, ACTION_TIMEOUT)?;
    let result = match test {
        Some((test, argv)) => verify(test, &argv, finished.succeeded),
        None if finished.succeeded => Effect::CouldNotTell,
        None => Effect::DidNotWork,
    };
    Ok(Elevated {
        result,
        output: finished.output,
    })
}

/// Answers one request on standard input, which must be a connection from root.
pub fn serve() -> Result<()> {
    // As a child of the daemon it inherits blocked signals, which its commands must not.
    Mask::empty().restore()?;
    let mut daemon = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let peer = socket::peer(&daemon).context("only the wardend service starts this program")?;
    ensure!(peer.uid == 0, "only root may send an action");
    daemon.set_limit(MAX_REQUEST);
    let approved: ApprovedAction = daemon.receive_within(REPLY_TIMEOUT)?;
    let elevated = perform(&approved).unwrap_or_else(|error| Elevated::refused(&error));
    Ok(daemon.send(&elevated)?)
}
