//! The rules for paths.

mod rules;
mod verdicts;

pub(crate) use rules::{FileRules, RUNS_LATER, standing};
