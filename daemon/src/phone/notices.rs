//! Which notifications are owed, and how their delivery goes. The web helper sends them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use warden_journal::signing::hash;
use warden_protocol::web::{Notice, Particulars, Target, ToWeb};
use warden_protocol::{Card, text};
use warden_sys::creds;

use crate::caller::Caller;
use crate::state::{Daemon, State};

/// Why the last notification to a target failed, by the target's label and the card's user.
#[derive(Default)]
pub struct Failures(BTreeMap<(String, u32), String>);

impl Failures {
    pub fn seen_by(&self, caller: &Caller) -> Vec<String> {
        let visible = self.0.iter().filter(|((_, uid), _)| caller.owns(*uid));
        visible
            .map(|((label, _), failure)| format!("{label}: {failure}"))
            .collect()
    }
}

#[derive(Clone)]
struct Owed {
    notice: Notice,
    label: String,
    uid: u32,
}

/// The notices that one helper has been given, by id.
#[derive(Default)]
pub struct Outbox(HashMap<String, Owed>);

fn owed(card: &Card, target: Target, label: String, details: bool) -> Owed {
    let brief = |text: &String| text::shortened(text.clone(), 400);
    let question = &card.question;
    let particulars = || Particulars {
        what: brief(&question.what),
        folder: brief(&question.folder),
        reason: brief(&question.reason),
    };
    let notice = Notice {
        id: hash(format!("{} {}", card.id, serde_json::json!(target))),
        target,
        card: card.id.clone(),
        run: card.run.clone(),
        user: String::new(),
        risk: question.risk,
        expires: card.expires,
        details: details.then(particulars),
    };
    Owed {
        notice,
        label,
        uid: card.uid,
    }
}

fn all_owed(state: &State) -> HashMap<String, Owed> {
    let phone = &state.phone;
    let mut all = HashMap::new();
    for (card, delivered) in state.cards_of(|_| true) {
        let recipients = phone.settings.recipients.iter();
        let named = recipients
            .filter(|to| to.uids.as_ref().is_none_or(|uids| uids.contains(&card.uid)))
            .map(|to| owed(&card, to.target.clone(), to.label.clone(), to.details));
        let pushed = phone.devices.of(card.uid).filter_map(|device| {
            let label = format!("Web Push to {}", device.describe());
            Some(owed(
                &card,
                Target::Push(device.push.clone()?),
                label,
                device.push_details,
            ))
        });
        let undelivered = named
            .chain(pushed)
            .filter(|owed| !delivered.contains(&owed.notice.id));
        all.extend(undelivered.map(|owed| (owed.notice.id.clone(), owed)));
    }
    all
}

impl Outbox {
    /// What to tell the helper, so that it is delivering just what is owed.
    pub fn changes(&mut self, daemon: &Daemon) -> Vec<ToWeb> {
        let now = all_owed(&daemon.lock());
        let recalled = self
            .0
            .keys()
            .filter(|id| !now.contains_key(*id))
            .map(|id| ToWeb::Recall { notice: id.clone() });
        let new = now
            .iter()
            .filter(|(id, _)| !self.0.contains_key(*id))
            .map(|(_, owed)| {
                ToWeb::Notify(Box::new(Notice {
                    user: creds::name_of(owed.uid),
                    ..owed.notice.clone()
                }))
            });
        let changes = recalled.chain(new).collect();
        self.0 = now;
        changes
    }

    pub fn report(&self, daemon: &Daemon, id: &str, error: Option<String>, is_gone: bool) {
        let Some(Owed { notice, label, uid }) = self.0.get(id).cloned() else {
            return;
        };
        let Some(error) = error else {
            daemon.lock().phone.failures.0.remove(&(label, uid));
            return daemon.note_notified(&notice.card, id);
        };
        let phone = &mut daemon.lock().phone;
        let failure = format!(
            "{} at {:.0}",
            text::shortened(text::visible(error), 300),
            Timestamp::now()
        );
        phone.failures.0.insert((label, uid), failure);
        if let (Target::Push(gone), true) = (&notice.target, is_gone) {
            let _ = phone.devices.change(|register| {
                register
                    .devices
                    .iter_mut()
                    .for_each(|device| drop(device.push.take_if(|push| push == gone)));
            });
        }
    }
}
