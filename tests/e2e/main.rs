//! The real programs on the real kernel, run as an unprivileged user.

mod audit;
mod cards;
mod daemon;
mod floor;
mod launch;
mod policy;
mod programs;
mod pty;
mod rig;
mod sockets;
mod system;
mod terminal;
mod toolchains;
