//! Reads shell text, and works out what it would start and touch without running any of it.
//!
//! The parser is warden's own because the ready-made ones reject what agents write every day:
//! brush-parser 0.4 fails on an apostrophe in a here-document inside `"$(…)"`, the usual form of a
//! commit message, and tree-sitter-bash 0.25 on `python - <<END 2>&1 | tail`.

mod builtins;
mod evaluate;
mod expand;
mod limits;
mod observer;
mod output;
mod parser;
mod stream;
mod syntax;
mod words;
mod world;

pub(crate) use evaluate::run;
pub(crate) use limits::{DOWNLOADED, UNKNOWN, size_of_words};
pub use limits::{MAX_DEPTH, MAX_TEXT};
pub(crate) use observer::Observer;
pub(crate) use output::printed;
pub use parser::validate;
pub(crate) use stream::Stream;
pub(crate) use world::World;
