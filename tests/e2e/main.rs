//! The real programs on the real kernel, run as an unprivileged user.

mod audit;
mod brokering;
mod browser;
mod cards;
mod daemon;
mod device;
mod downloads;
mod file_cards;
mod floor;
mod internet;
mod launch;
mod network;
mod notify;
mod phone;
mod policy;
mod programs;
mod protected;
mod pty;
mod rig;
mod secrets;
mod sockets;
mod system;
mod terminal;
mod toolchains;
mod undo;
