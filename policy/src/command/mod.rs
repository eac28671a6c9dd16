//! Judges a command by what it means.
//!
//! The data files say how each program reads its arguments (`arguments`), what it does with them
//! (`effects`) and which uses ask or are denied (`rules`). `judge` puts the three together.

mod arguments;
mod circumstances;
mod effects;
mod finders;
mod findings;
mod git;
mod inline;
mod judge;
mod observer;
mod pattern;
mod rules;
mod ruling;
mod scripts;
mod searches;
mod selector;
mod targets;
mod view;

pub use circumstances::Targets;
pub(crate) use judge::Judge;
pub use judge::{Discard, Exec, Judgement};
pub(crate) use pattern::{Role, quoted, words};
pub(crate) use rules::{CommandRules, validate_patterns};
