//! warden's rules: facts in, a verdict out. Nothing here does I/O.
//!
//! [`Policy::compile`] merges the layers. A gate then calls [`Policy::exec`], [`Policy::rule_on_file`] and their like,
//! and `warden check` calls [`Policy::check`]; a command meets the same rules either way.

mod always;
pub mod binding;
pub mod build_folders;
pub mod builtin;
mod case;
mod check;
mod command;
mod compile;
pub mod containers;
pub mod content;
pub mod draft;
pub mod edit;
mod environment;
mod facts;
mod files;
mod floor;
pub mod format;
pub mod git;
mod glob;
pub mod grants;
pub mod hosts;
pub mod isolation;
pub mod listing;
mod lists;
mod lock;
pub mod masking;
pub mod operations;
mod origin;
pub mod owners_setup;
pub mod paths;
mod policy;
pub mod question;
mod reach;
pub mod regex;
pub mod requests;
pub mod resources;
mod saving;
pub mod shell;
mod sieve;
mod sockets;
mod spelling;
pub mod sql;

mod terms;
mod tools;
mod verdict;

pub use command::{Discard, Exec, Judgement, Targets};
pub use facts::{Facts, FileKind, NoFacts, PolicyView};
pub use floor::Floor;
pub use policy::{DEFAULT_JOURNAL_SIZE, Policy, UndoLimits};
pub use saving::Area;
pub use verdict::{
    Access, CONTRACT, Category, Citation, Covers, Exception, Rule, Subject, Verdict, Word,
    holds_secret,
};
