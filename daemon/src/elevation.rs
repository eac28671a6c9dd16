//! Listed actions as root. The daemon raises one card for each, and after a yes has `warden-elevate` run it.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warden_actions::{Action, Catalogue};
use warden_protocol::elevation::{ApprovedAction, Effect, Elevated, Elevation};
use warden_protocol::{
    Answer, Briefing, Channel, Details, Event, EventName, Kind, Mode, NO_RUN, Outcome, Question,
    Status, Undo, places, text,
};

use crate::cards::Questions;
use crate::helpers;
use crate::journal::Recorder;
use crate::util::random_hex;

/// How many characters of each description a card shows.
const MAX_DESCRIPTION: usize = 500;
const KEY_BYTES: usize = 16;

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// The yes to one command. Only the end of that command's card makes one, and only one reaches `warden-elevate`.
#[must_use]
struct Approval(ApprovedAction);

enum Decision {
    Approved(Approval),
    NotApproved(Effect),
}

impl Decision {
    fn of(outcome: Outcome, uid: u32, request: &Elevation) -> Result<Self> {
        Ok(match outcome {
            Outcome::Answered(Answer::Deny)
            | Outcome::Declined { .. }
            | Outcome::TimedOut
            | Outcome::Unanswered { .. } => Self::NotApproved(Effect::Declined),
            Outcome::Answered(_) => Self::Approved(Approval(ApprovedAction {
                uid,
                request: request.clone(),
            })),
            Outcome::Unattended { .. } => Self::NotApproved(Effect::NobodyAtHand),
            Outcome::Failed(why) => bail!(why),
        })
    }
}

/// Has `warden-elevate` check the action again and run it. An error means that nothing was run.
fn execute(Approval(approved): Approval, is_unit: bool) -> Result<Elevated> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut helper = if is_unit {
        Channel::connect(Path::new(places::ELEVATE_SOCKET))
            .context("see `systemctl status wardend-elevate.socket`")?
    } else {
        helpers::spawn("warden-elevate", &[])?
    };
    helper.send(&approved)?;
    Ok(helper.receive().unwrap_or_else(|error| Elevated {
        result: Effect::CouldNotTell,
        output: format!("warden-elevate gave no result: {error}; see `journalctl -u 'wardend*'`"),
    }))
}

fn question(key: &str, action: &Action, request: &Elevation) -> Question {
    let describe = |words: &str| text::shortened(text::visible(words), MAX_DESCRIPTION);
    let test = match &action.test {
        Some(test) => &test.says,
        None => "the symptom, if there is one, is gone",
    };
    Question {
        key: key.into(),
        kind: Kind::Action,
        what: text::command_line(&request.argv),
        program: request.argv.first().map(text::visible).unwrap_or_default(),
        folder: "/".into(),
        rule: text::visible(&action.id),
        reason: format!(
            "as root, it {}. Chosen by {}: {}",
            describe(&action.effect),
            describe(&request.chooser),
            describe(&request.reason)
        ),
        risk: action.risk,
        parents: Vec::new(),
        environment: Vec::new(),
        grants: format!("one run as root; it has worked if {}", describe(test)),
        always: None,
        wider: None,
        approvers: request.approvers.clone(),
        approver_lists: Vec::new(),
        project: None,
        follows: None,
        binding: None,
        briefing: Briefing {
            undo: Some(Undo::Impossible),
            ..Briefing::default()
        },
    }
}

/// The journal's entry for an action that has run.
fn entry(run: &str, uid: u32, action: &Action, request: &Elevation, result: Effect) -> Event {
    let details = Details {
        what: Some(text::command_line(&request.argv)),
        rule: Some(action.id.clone()),
        reason: Some(text::name_of(&result)),
        ..Details::default()
    };
    let status = match result {
        Effect::DidNotWork => Status::Failed,
        _ => Status::Ok,
    };
    Event {
        uid: Some(uid),
        run: (run != NO_RUN).then(|| run.into()),
        ..Event::now(EventName::Action, status, details)
    }
}

pub struct Elevator {
    pub mode: Mode,
    pub is_unit: bool,
    pub questions: Arc<Questions>,
    pub journal: Arc<Recorder>,
}

impl Elevator {
    fn try_elevate(
        &self,
        run: &str,
        uid: u32,
        request: &Elevation,
        end: BorrowedFd<'_>,
    ) -> Result<Elevated> {
        // `warden-elevate` makes these checks too. Here they spare the owner a card that could lead to nothing.
        let catalogue = Catalogue::load()?;
        let action = catalogue.find_exact(request)?;
        ensure!(
            self.mode == Mode::System,
            "an action needs root, and so the system service; this is user mode"
        );
        warden_actions::ensure_may_ask(uid)?;

        // No other card has this key, so no yes to another can count for it.
        let key = random_hex(KEY_BYTES)?;
        let question = question(&key, action, request);
        let outcome = self
            .questions
            .ask_and_wait(run, uid, question, Duration::MAX, end);
        self.questions.close(&key);
        let approval = match Decision::of(outcome?, uid, request)? {
            Decision::Approved(approval) => approval,
            Decision::NotApproved(result) => {
                let output = String::new();
                return Ok(Elevated { result, output });
            }
        };

        let elevated = execute(approval, self.is_unit)?;
        if elevated.result != Effect::Refused {
            // Its yes is on disk already.
            self.journal
                .record_or_queue(vec![entry(run, uid, action, request, elevated.result)]);
        }
        Ok(elevated)
    }

    /// The card closes when `end` is readable.
    pub fn elevate(
        &self,
        run: &str,
        uid: u32,
        request: &Elevation,
        end: BorrowedFd<'_>,
    ) -> Elevated {
        self.try_elevate(run, uid, request, end)
            .unwrap_or_else(|error| Elevated::refused(&error))
    }
}
