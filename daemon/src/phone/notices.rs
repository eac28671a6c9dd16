//! Which notifications are due, and how their delivery goes. The web helper sends them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use warden_journal::signing::hash;
use warden_protocol::web::{Notice, NoticeDetails, Target, ToWeb};
use warden_protocol::{Card, text};
use warden_sys::creds;

use super::settings::{PhoneConfig, Recipient};
use super::web_status::WebStatus;
use crate::cards::CardStore;
use crate::devices::Devices;

/// The most bytes of each of a card's texts in a notification.
const MAX_DETAIL: usize = 400;
const MAX_ERROR: usize = 300;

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
    pub config: Arc<PhoneConfig>,
    pub devices: Arc<Devices>,
    pub web: Arc<WebStatus>,
}

fn notice_of(card: &Card, recipient: &Recipient) -> Notice {
    let brief = |text: &String| text::shortened(text.clone(), MAX_DETAIL);
    let question = &card.question;
    Notice {
        id: hash(format!(
            "{} {}",
            card.id,
            serde_json::json!(recipient.target)
        )),
        target: recipient.target.clone(),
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
                });
            }
        }
        recipients
    }

    fn undelivered(&self) -> HashMap<String, Pending> {
        let recipients = self.recipients();
        let mut all = HashMap::new();
        for open in self.cards.list(|open| open.is_unanswered()) {
            let uid = open.card.uid;
            for recipient in &recipients {
                if recipient
                    .uids
                    .as_ref()
                    .is_some_and(|uids| !uids.contains(&uid))
                {
                    continue;
                }
                let notice = notice_of(&open.card, recipient);
                if !open.notified.contains(&notice.id) {
                    let label = recipient.label.clone();
                    all.insert(notice.id.clone(), Pending { notice, label, uid });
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
            if let Some(mut open) = self.cards.lock(|open| open.card.id == notice.card) {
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
