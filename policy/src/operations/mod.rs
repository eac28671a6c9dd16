//! Judges an operation on a file: the rules for its path, and the exceptions for who does it and how.
//!
//! A gate and `warden check` both come here, with what each knows of the program and the file.

mod changing;
mod checking;
mod growing;
mod installing;
mod moving;
mod objection;
mod reading;
mod request;
mod settings;
mod ssh;

pub use installing::Install;
pub use objection::{Basis, Extent, FileObjection, FileRuling};
pub use request::{Actor, FileFacts, FileOp, FileRequest, Program, Unopened};
pub use settings::{Protection, Rewrite};
