//! Approve once, reuse exactly: contracts, and the workflows, recipes and templates that are made of them.
//!
//! Each of the four becomes a [`Subject`]: what a manifest records, and a [`plan::Plan`] that [`engine`] carries out.
//! Nothing here starts a program. The formats are Guardrail's; `docs/guardrail.md` has the differences.

pub mod audit;
mod bundled;
mod checks;
pub mod contract;
pub mod drift;
mod edition;
pub mod engine;
pub mod filing;
pub mod grant;
mod guardrail_calls;
pub mod import;
pub mod inputs;
pub mod json;
pub mod library;
pub mod limits;
pub mod manifest;
mod placeholders;
pub mod plan;
pub mod recipe;
pub mod registry;
pub mod risk;
mod site;
mod steps;
mod stop;
mod subject;
mod targets;
pub mod template;
mod worker;
pub mod workflow;
mod wrappers;

pub use edition::Edition;
pub use site::Site;
pub use stop::Stop;
pub use subject::{Kind, Subject};
pub use worker::Worker;
