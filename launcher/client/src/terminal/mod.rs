//! The owner's real terminal, and the cards that are shown and answered on it.

mod answering;
pub mod card;
mod device;
mod feed;
mod prompt;

pub use answering::{answer_on_terminal, ask, choose_answer, confirm, send_answer, send_response};
pub use device::Terminal;
pub use feed::Feed;
pub use prompt::{Prompt, Response};
