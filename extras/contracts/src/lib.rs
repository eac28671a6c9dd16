//! Approve once, reuse exactly: contracts, and the workflows, recipes and templates that are made of them.
//!
//! Each of the four becomes a [`Subject`]: what a manifest records, and a [`plan::Plan`] that [`engine`] carries out.
//! Nothing here starts a program. The formats are Guardrail's; `docs/contracts.md` has the differences.

pub mod audit;
pub mod contract;
pub mod drift;
pub mod engine;
pub mod grant;
pub mod inputs;
pub mod json;
pub mod library;
pub mod limits;
pub mod manifest;
pub mod plan;
pub mod recipe;
pub mod registry;
pub mod risk;
mod site;
mod steps;
mod subject;
pub mod template;
mod worker;
pub mod workflow;

use warden_protocol::Status;

pub use site::Site;
pub use subject::{Kind, Subject};
pub use worker::Worker;

/// Why something did not run, or did not pass.
#[derive(Debug)]
pub struct Stop {
    pub status: Status,
    pub reason: String,
}

impl Stop {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
        }
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Status::InternalError, format!("{error:#}"))
    }
}
