//! The rules for Unix sockets.

mod rules;
mod verdicts;

pub(crate) use rules::{SocketRules, is_socket};
