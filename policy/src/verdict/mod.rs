//! What the rules say about one thing, as values. Text for people is made from them last, and is never read back.

mod advice;
mod category;
mod exception;
mod rule;
mod subject;
mod value;
mod word;

pub use advice::holds_secret;
pub use category::{Category, Covers};
pub use exception::Exception;
pub use rule::{CONTRACT, Citation, Rule};
pub use subject::{Access, Subject};
pub use value::Verdict;
pub use word::Word;
pub(crate) use word::{Wildcards, shown};
