//! Checks that an answer from a device is the one that the device signed.

use std::collections::HashSet;

use warden_protocol::phone::{self, Card, Operation, Proof, Request};
use warden_protocol::{Answer, Event, EventName, NO_RUN, Signer, Status};

use crate::signing::{hash, is_authentic};

#[derive(Default)]
pub struct Proofs {
    revoked: HashSet<String>,
    pub signers: Vec<Signer>,
}

/// Whether a device signed this very answer to this very card.
fn proves(proof: &Proof, event: &Event) -> bool {
    if !is_authentic(&proof.request, phone::REQUEST) || !is_authentic(&proof.card, phone::CARD) {
        return false;
    }
    let Ok(card) = serde_json::from_str::<Card>(&proof.card.text) else {
        return false;
    };
    let Ok(request) = serde_json::from_str::<Request>(&proof.request.text) else {
        return false;
    };
    let Operation::Answer {
        card: id,
        hash: card_hash,
        answer,
        ..
    } = request.operation
    else {
        return false;
    };
    let details = &event.details;
    let answers_card = id == card.id && card_hash == hash(&proof.card.text);
    let entry_has_answer = details.device.as_ref() == Some(&proof.request.key)
        && details.answer == Some(answer)
        && (event.status == Status::Approved) == (answer != Answer::Deny);
    let entry_has_card = details.card.as_ref() == Some(&card.id)
        && details.what.as_ref() == Some(&card.what)
        && details.folder.as_ref() == Some(&card.folder)
        && event.run.as_deref().unwrap_or(NO_RUN) == card.run
        && event.uid == Some(card.uid);
    answers_card && entry_has_answer && entry_has_card
}

impl Proofs {
    /// Takes each event in order. An error goes on from "entry N".
    pub fn check(&mut self, event: &Event) -> Result<(), &'static str> {
        let Some(key) = &event.details.device else {
            return Ok(());
        };
        match event.event {
            EventName::DeviceRevoked => {
                self.revoked.insert(key.clone());
            }
            EventName::Answer if self.revoked.contains(key) => {
                return Err("is an answer from a revoked device");
            }
            EventName::Answer => {
                let proof = event.details.proof.as_ref();
                if !proof.is_some_and(|proof| proves(proof, event)) {
                    return Err("is not what its device signed");
                }
                self.count(key, event);
            }
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, key: &str, event: &Event) {
        let uid = event.uid.unwrap_or_default();
        let known = self
            .signers
            .iter()
            .position(|signer| signer.key == key && signer.uid == uid);
        let index = known.unwrap_or_else(|| {
            self.signers.push(Signer {
                key: key.into(),
                uid,
                ..Signer::default()
            });
            self.signers.len() - 1
        });
        let signer = &mut self.signers[index];
        signer.by = event.details.by.clone().unwrap_or_default();
        if event.status == Status::Approved {
            signer.approved += 1;
        } else {
            signer.denied += 1;
        }
    }
}
