//! Checks that an answer from a device is the one that the device signed.

use std::collections::HashSet;

use warden_protocol::phone::{self, Card, Proof, Request, Wish};
use warden_protocol::{Answer, Event, EventName, NO_RUN, Signer, Status};

use crate::signing::{hash, is_authentic};

#[derive(Default)]
pub struct Proofs {
    revoked: HashSet<String>,
    pub signers: Vec<Signer>,
}

fn proves(
    Proof {
        card: shown,
        request,
    }: &Proof,
    event: &Event,
) -> Option<bool> {
    let (card, details) = (
        serde_json::from_str::<Card>(&shown.text).ok()?,
        &event.details,
    );
    let Wish::Answer {
        card: id,
        hash: answered,
        answer,
    } = serde_json::from_str::<Request>(&request.text).ok()?.wish
    else {
        return None;
    };
    Some(
        is_authentic(request, phone::REQUEST)
            && is_authentic(shown, phone::CARD)
            && (&id, answered) == (&card.id, hash(&shown.text))
            && (
                details.device.as_ref()?,
                details.card.as_ref()?,
                details.answer?,
            ) == (&request.key, &id, answer)
            && (details.what.as_ref()?, details.folder.as_ref()?) == (&card.what, &card.folder)
            && (event.run.as_deref().unwrap_or(NO_RUN), event.uid?) == (&card.run, card.uid)
            && (event.status == Status::Approved) == (answer != Answer::Deny),
    )
}

impl Proofs {
    /// Takes each event in order. An error goes on from "entry N".
    pub fn check(&mut self, event: &Event) -> Result<(), &'static str> {
        let Some(key) = &event.details.device else {
            return Ok(());
        };
        match event.event {
            EventName::DeviceRevoked => _ = self.revoked.insert(key.clone()),
            EventName::Answer if self.revoked.contains(key) => {
                return Err("is an answer from a revoked device");
            }
            EventName::Answer => {
                if event
                    .details
                    .proof
                    .as_ref()
                    .and_then(|proof| proves(proof, event))
                    != Some(true)
                {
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
        *(if event.status == Status::Approved {
            &mut signer.approved
        } else {
            &mut signer.denied
        }) += 1;
    }
}
