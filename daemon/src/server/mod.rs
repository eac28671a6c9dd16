//! Serves clients: the socket, the main thread that accepts them, and what each request does.

pub mod event_loop;
mod gate_link;
mod metrics;
mod reload;
pub mod requests;
mod socket;
mod status;
