//! Debuggers and sanitizers: whom they may trace, and how what a traced program starts is confirmed.

pub mod reach;
pub mod request;
mod starts;

pub use starts::TracedStarts;
