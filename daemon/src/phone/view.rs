//! What one device is shown.

use ed25519_dalek::SigningKey;
use warden_journal::signing::signed;
use warden_policy::edit;
use warden_protocol::mask::masked;
use warden_protocol::phone::{self, Signed, View};
use warden_protocol::{Always, Card, Question, Way, text};

use super::devices::Paired;
use super::history;
use crate::runs::Live;
use crate::state::State;

const MAX_CARDS: usize = 40;
const MAX_RUNS: usize = 100;

impl State {
    /// The same card gives the same text, so an answer's hash is checked by making it again.
    pub(super) fn signed_card(
        &self,
        key: &SigningKey,
        device: &Paired,
        card: Card,
    ) -> serde_json::Result<Signed> {
        let may_approve = self.approvers_of(&card).allow(Way::Device);
        let Card {
            id,
            run,
            uid,
            created,
            expires,
            waiting,
            run_active,
            question,
        } = card;
        let Question {
            key: question,
            kind,
            what,
            program,
            folder,
            rule,
            reason,
            risk,
            parents,
            environment,
            grants,
            always,
            wider,
            ..
        } = question;
        let describe =
            |always: Always| format!("{} {}", edit::describe(&always.grant), always.scope());
        let (wider, wider_always) = wider
            .map(|wider| (wider.folder, wider.always.map(describe)))
            .unzip();
        let user = device.user(uid).cloned().unwrap_or_default();
        let shown = phone::Card {
            id,
            run,
            uid,
            user,
            created,
            expires,
            waiting,
            run_active,
            question,
            kind,
            what,
            program,
            folder,
            rule,
            reason,
            risk,
            parents,
            environment,
            grants,
            always: always.map(describe),
            wider,
            wider_always: wider_always.flatten(),
            may_approve,
        };
        Ok(signed(key, phone::CARD, serde_json::to_string(&shown)?))
    }

    pub(super) fn view(
        &self,
        key: &SigningKey,
        device: &Paired,
        alerts: Vec<String>,
    ) -> serde_json::Result<View> {
        let is_its = |uid: u32| device.uids.contains(&uid);
        let mut cards: Vec<_> = self.cards_of(is_its).map(|(card, _)| card).collect();
        // What ended runs have left must not crowd out a card for which a call waits.
        if cards.len() > MAX_CARDS {
            cards.sort_by_key(|card| (!card.waiting, !card.run_active));
        }
        let mut cards = cards.into_iter();
        let run = |live: &Live| {
            let run = &live.record.run;
            Some(phone::Run {
                id: run.id.clone(),
                user: device.user(run.uid)?.clone(),
                command: text::shortened(masked(&run.launch.command), 300),
                folder: text::shortened(run.launch.folder.clone(), 300),
                started: run.started,
            })
        };
        let mut runs: Vec<_> = self
            .runs
            .values()
            .filter(|live| live.is_active())
            .filter_map(run)
            .collect();
        runs.sort_by_key(|run| run.started);
        runs.truncate(MAX_RUNS);
        let endings = self
            .phone
            .history
            .endings
            .iter()
            .filter(|ending| is_its(ending.uid));
        Ok(View {
            host: super::host(),
            device: device.listed(),
            cards: cards
                .by_ref()
                .take(MAX_CARDS)
                .map(|card| self.signed_card(key, device, card))
                .collect::<Result<_, _>>()?,
            more_cards: cards.count(),
            runs,
            history: endings.take(history::LENGTH).cloned().collect(),
            alerts,
            push_key: self.phone.serving().map(|serving| serving.push_key.clone()),
        })
    }
}
