//! The real programs on the real kernel, run as an unprivileged user.

mod audit;
mod browser;
mod cards;
mod daemon;
mod device;
mod floor;
mod launch;
mod notify;
mod phone;
mod policy;
mod programs;
mod pty;
mod rig;
mod sockets;
mod system;
mod terminal;
mod toolchains;
