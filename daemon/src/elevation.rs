//! Listed actions as root: one card each, four gates, and a transient unit, so that the daemon keeps its hardening.

use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warden_actions::{Action, Catalogue};
use warden_protocol::elevation::{Effect, Elevated, Elevation};
use warden_protocol::{
    Answer, Details, Event, EventName, Kind, Mode, NO_RUN, Outcome, Question, Status, text,
};
use warden_sys::{creds, process};

use crate::state::{Daemon, random};

/// Their members may ask. Anyone else could become root by answering their own card.
const GROUPS: [&str; 4] = ["sudo", "wheel", "admin", "warden-elevate"];
/// A service that fails at once is active for a moment.
const SETTLE: Duration = Duration::from_secs(2);
const TEST_LIMIT: Duration = Duration::from_secs(12);
const MAX_OUTPUT: usize = 2000;

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Reaps the daemon's children, unless an action is waiting for the status of one.
pub fn reap_others() {
    if let Ok(_turn) = ONE_AT_A_TIME.try_lock() {
        while let Ok(Some(_)) = process::next_change() {}
    }
}

/// The yes to one command. Only the end of that command's card makes one.
struct Approval(Vec<String>);

impl Approval {
    fn of(outcome: Outcome, argv: Vec<String>) -> Result<Result<Self, Effect>> {
        Ok(match outcome {
            Outcome::Answered(Answer::Deny) | Outcome::TimedOut => Err(Effect::Declined),
            Outcome::Answered(_) => Ok(Self(argv)),
            Outcome::Unattended { .. } => Err(Effect::NobodyAtHand),
            Outcome::Failed(why) => anyhow::bail!(why),
        })
    }
}

/// Gives whether it exited 0, and what it printed.
fn run_as(user: &str, seconds: u64, argv: &[String]) -> Result<(bool, String)> {
    let (mut printed, writer) = std::io::pipe()?;
    let mut unit = Command::new("systemd-run")
        .args([
            "--quiet",
            "--wait",
            "--pipe",
            "--collect",
            "--description=An action of warden's",
            "--setenv=DEBIAN_FRONTEND=noninteractive",
        ])
        .args([
            format!("--uid={user}"),
            format!("--property=RuntimeMaxSec={seconds}"),
            "--".into(),
        ])
        .args(argv.iter().map(|word| word.replace('$', "$$")))
        .env_clear()
        .env("PATH", warden_actions::SEARCH_PATH)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let (mut tail, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = std::io::Read::read(&mut printed, &mut chunk) {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(MAX_OUTPUT));
    }
    Ok((
        unit.wait()?.success(),
        String::from_utf8_lossy(&tail).trim().into(),
    ))
}

fn verify(action: &Action, wish: &Elevation, has_succeeded: bool) -> Result<Effect> {
    let Some(test) = &action.test else {
        return Ok(if has_succeeded {
            Effect::CouldNotTell
        } else {
            Effect::DidNotWork
        });
    };
    let (argv, end) = (
        action.render(&test.argv, &wish.parameters)?,
        Instant::now() + TEST_LIMIT,
    );
    loop {
        std::thread::sleep(SETTLE);
        match run_as("nobody", 10, &argv) {
            Ok((true, printed)) if test.prints.as_ref().is_none_or(|wanted| *wanted == printed) => {
                return Ok(Effect::Worked);
            }
            Ok(_) if Instant::now() < end && has_succeeded => {}
            Ok(_) => return Ok(Effect::DidNotWork),
            Err(_) => return Ok(Effect::CouldNotTell),
        }
    }
}

impl Daemon {
    /// All gates but the approval. They are passed before the card, and again after it.
    fn admit(&self, uid: u32, wish: &Elevation) -> Result<Action> {
        let action = Catalogue::load()?.find(&wish.action)?.clone();
        ensure!(
            action.render(&action.argv, &wish.parameters)? == wish.argv,
            "the service's own list gives another command for {}",
            action.id
        );
        ensure!(
            self.mode == Mode::System,
            "an action needs root, and so the system service; this is user mode"
        );
        let groups = creds::groups_of(uid);
        let is_entitled = uid == 0
            || GROUPS
                .into_iter()
                .filter_map(creds::group_named)
                .any(|group| groups.contains(&group));
        ensure!(
            is_entitled,
            "only root and members of these groups may ask for an action: {}",
            GROUPS.join(", ")
        );
        Ok(action)
    }

    fn execute(
        &self,
        Approval(argv): Approval,
        run: &str,
        uid: u32,
        wish: &Elevation,
    ) -> Result<Elevated> {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let action = self.admit(uid, wish)?;
        let (has_succeeded, output) = run_as("root", 900, &argv)?;
        let result = verify(&action, wish, has_succeeded).unwrap_or(Effect::CouldNotTell);
        let details = Details {
            what: Some(text::command_line(&argv)),
            rule: Some(action.id),
            reason: Some(text::name_of(&result)),
            ..Details::default()
        };
        let event = Event::now(
            EventName::Action,
            if result == Effect::DidNotWork {
                Status::Failed
            } else {
                Status::Ok
            },
            details,
        );
        // Its yes is on disk already.
        self.record_fact(vec![Event {
            uid: Some(uid),
            run: (run != NO_RUN).then(|| run.into()),
            ..event
        }]);
        Ok(Elevated { result, output })
    }

    /// The card closes when `end` is readable.
    pub fn elevate(&self, run: &str, uid: u32, wish: &Elevation, end: BorrowedFd<'_>) -> Elevated {
        let attempt = || {
            let (action, key) = (self.admit(uid, wish)?, hex::encode(random::<16>()?));
            let claim = |words: &str| text::shortened(text::visible(words), 500);
            let test = action
                .test
                .as_ref()
                .map_or("the symptom, if there is one, is gone", |test| &test.says);
            let question = Question {
                // No other card has this key, so no yes to another can count for it.
                key: key.clone(),
                kind: Kind::Action,
                what: text::command_line(&wish.argv),
                program: text::visible(&wish.argv[0]),
                folder: "/".into(),
                rule: text::visible(&action.id),
                reason: format!(
                    "as root, it {}. Chosen by {}: {}",
                    claim(&action.effect),
                    claim(&wish.chooser),
                    claim(&wish.reason)
                ),
                risk: action.risk,
                parents: Vec::new(),
                environment: Vec::new(),
                grants: format!("one run as root; it has worked if {}", claim(test)),
                always: None,
                wider: None,
                approvers: wish.approvers.clone(),
                project: None,
                follows: None,
            };
            let outcome = self.await_card(run, uid, question, Duration::MAX, end);
            self.close_card(&key);
            match Approval::of(outcome?, wish.argv.clone())? {
                Ok(approval) => self
                    .execute(approval, run, uid, wish)
                    .inspect(|_| reap_others()),
                Err(result) => Ok(Elevated {
                    result,
                    output: String::new(),
                }),
            }
        };
        attempt().unwrap_or_else(|error| Elevated {
            result: Effect::Refused,
            output: format!("{error:#}"),
        })
    }
}
