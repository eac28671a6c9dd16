//! `--files brokered`. The floor lets a run change nothing, so the gate makes every change itself:
//! it finds the file, judges what it found, saves it, and acts on that very file.

mod alter;
mod backend;
mod cards;
mod changes;
mod floor;
mod hard_links;
mod history;
mod installs;
mod judge;
mod log;
mod masks;
mod moves;
mod names;
mod open;
mod proc;
mod read;
mod search;
mod settings;
mod shared_memory;
mod spares;
mod special;
mod stages;
mod stand_ins;
mod watcher;
mod whole_file;

pub use backend::Broker;
