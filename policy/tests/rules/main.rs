//! The policy engine through its public interface, on a machine with no files.
#![allow(clippy::unwrap_used)]

mod common;
mod containers;
mod databases;
mod layers;
mod locks;
mod operations;
mod spellings;
mod text;
