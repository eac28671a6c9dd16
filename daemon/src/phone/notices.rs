//! Which notifications are due, and how their delivery goes. The web helper sends them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use warden_journal::signing::hash;
use warden_protocol::phone::Run;
use warden_protocol::web::{Notice, NoticeDetails, Occasion, Target, ToWeb};
use warden_protocol::{Card, Kind, Risk, text};
use warden_sys::creds;

use super::ended_runs::EndedRuns;
use super::settings::{PhoneConfig, Recipient};
use super::web_status::WebStatus;
use crate::cards::{Audience, CardStore};
use crate::devices::Devices;

/// The most bytes of each of a card's texts in a notification.
const MAX_DETAIL: usize = 400;
const MAX_ERROR: usize = 300;
/// For how long the end of a run is worth a notification.
const NEWS_OF_END: SignedDuration = SignedDuration::from_mins(30);

#[derive(Clone)]
struct Pending {
    notice: Notice,
    label: String,
    uid: u32,
}

/// The notices that one helper has been given, by id.
#[derive(Default)]
pub struct Outbox(HashMap<String, Pending>);

pub struct Notices {
    pub cards: Arc<CardStore>,
    pub audience: Arc<Audience>,
    pub ended: Arc<EndedRuns>,
    pub config: Arc<PhoneConfig>,
    pub devices: Arc<Devices>,
    pub web: Arc<WebStatus>,
}

fn id_of(subject: &str, recipient: &Recipient) -> String {
    hash(format!("{subject} {}", serde_json::json!(recipient.target)))
}

/// `None` once it is stale.
fn notice_of_end(run: &Run, recipient: &Recipient) -> Option<Notice> {
    let expires = run
        .ended?
        .checked_add(NEWS_OF_END)
        .ok()
        .filter(|end| *end > Timestamp::now())?;
    Some(Notice {
        id: id_of(&format!("end of {}", run.id), recipient),
        target: recipient.target.clone(),
        occasion: Occasion::RunEnd {
            exit_status: run.exit_status,
        },
        card: String::new(),
        run: run.id.clone(),
        user: String::new(),
        risk: Risk::Low,
        expires,
        details: recipient.details.then(|| NoticeDetails {
            what: run.command.clone(),
            folder: run.folder.clone(),
            reason: String::new(),
        }),
    })
}

fn notice_of(card: &Card, recipient: &Recipient) -> Notice {
    let brief = |text: &String| text::shortened(text.clone(), MAX_DETAIL);
    let question = &card.question;
    Notice {
        id: id_of(&card.id, recipient),
        target: recipient.target.clone(),
        occasion: if question.kind == Kind::Ceiling {
            Occasion::Ceiling
        } else {
            Occasion::Card
        },
        card: card.id.clone(),
        run: card.run.clone(),
        user: String::new(),
        risk: question.risk,
        expires: card.expires,
        details: recipient.details.then(|| NoticeDetails {
            what: brief(&question.what),
            folder: brief(&question.folder),
            reason: brief(&question.reason),
        }),
    }
}

impl Notices {
    /// Those in the settings, and each device that has subscribed to Web Push.
    fn recipients(&self) -> Vec<Recipient> {
        let mut recipients = self.config.settings().recipients.clone();
        for device in self.devices.active() {
            if let Some(subscription) = &device.push {
                recipients.push(Recipient {
                    target: Target::Push(subscription.clone()),
                    label: format!("Web Push to {}", device.describe()),
                    uids: Some(device.uids),
                    details: device.push_details,
                    run_ends: true,
                });
            }
        }
        recipients
    }

    fn undelivered(&self) -> HashMap<String, Pending> {
        let recipients = self.recipients();
        let mut all = HashMap::new();
        let (cards, ended) = (
            self.cards.list(|open| open.is_unanswered()),
            self.ended.all(),
        );
        for recipient in &recipients {
            let mut add = |notice: Notice, uid: u32, delivered: &[String]| {
                if !delivered.contains(&notice.id) {
                    let label = recipient.label.clone();
                    all.insert(notice.id.clone(), Pending { notice, label, uid });
                }
            };
            let users = recipient.uids.as_deref();
            for open in cards
                .iter()
                .filter(|open| users.is_none_or(|users| self.audience.reaches(users, &open.card)))
            {
                add(
                    notice_of(&open.card, recipient),
                    open.card.uid,
                    &open.notified,
                );
            }
            for ended in ended.iter().filter(|ended| {
                ended.is_news
                    && recipient.run_ends
                    && users.is_none_or(|users| users.contains(&ended.run.uid))
            }) {
                if let Some(notice) = notice_of_end(&ended.run, recipient) {
                    add(notice, ended.run.uid, &ended.notified);
                }
            }
        }
        all
    }

    /// What to tell the helper, so that it is delivering just what is due.
    pub fn update(&self, outbox: &mut Outbox) -> Vec<ToWeb> {
        let due = self.undelivered();
        let mut messages = Vec::new();
        for id in outbox.0.keys().filter(|id| !due.contains_key(*id)) {
            messages.push(ToWeb::Cancel { notice: id.clone() });
        }
        for pending in due
            .values()
            .filter(|pending| !outbox.0.contains_key(&pending.notice.id))
        {
            messages.push(ToWeb::Notify(Box::new(Notice {
                user: creds::name_of(pending.uid),
                ..pending.notice.clone()
            })));
        }
        outbox.0 = due;
        messages
    }

    /// Takes the result of one attempt. `is_gone` says that the push service has dropped the subscription.
    pub fn report(&self, outbox: &Outbox, id: &str, error: Option<String>, is_gone: bool) {
        let Some(Pending { notice, label, uid }) = outbox.0.get(id).cloned() else {
            return;
        };
        let Some(error) = error else {
            self.web.set_notification_error(label, uid, None);
            if matches!(notice.occasion, Occasion::RunEnd { .. }) {
                self.ended.note_delivered(&notice.run, notice.id);
            } else if let Some(mut open) = self.cards.lock(|open| open.card.id == notice.card) {
                open.notified.push(notice.id);
                // Unsaved, it is at worst sent again after a restart.
                let _ = open.save();
                open.commit();
            }
            return;
        };
        let error = text::shortened(text::visible(error), MAX_ERROR);
        self.web.set_notification_error(
            label,
            uid,
            Some(format!("{error} at {:.0}", Timestamp::now())),
        );
        if is_gone && let Target::Push(subscription) = &notice.target {
            let _ = self.devices.drop_push(subscription);
        }
    }
}
