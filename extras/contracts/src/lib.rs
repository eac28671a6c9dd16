//! Approve once, reuse exactly: contracts, and the workflows, recipes and templates that are made of them.
//!
//! Each of the four becomes a [`Subject`]: what a manifest records, and a [`plan::Plan`] that [`engine`] carries out.
//! Nothing here starts a program. The formats are Guardrail's; `docs/contracts.md` has the differences.

pub mod audit;
mod checks;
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
mod stop;
mod subject;
pub mod template;
mod worker;
pub mod workflow;

pub use site::Site;
pub use stop::Stop;
pub use subject::{Kind, Subject};
pub use worker::Worker;
