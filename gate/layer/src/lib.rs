//! The layer of an isolated run: a folder in the user's state that holds the run's view, and what that was at the start.
//!
//! The run can put anything in its view, so no link there is ever followed. `docs/isolation.md` has the format.

mod checkpoints;
mod compare;
mod copier;
mod diff;
mod header;
mod layer;
mod node;
mod overlays;
mod receipts;
mod rewind;
mod scan;
mod store;
mod writer;

pub use compare::{Change, Comparison};
pub use copier::Copier;
pub use header::{GitPart, Header, Overlay, Repository};
pub use layer::{Layer, Mark, remove_tree};
pub use node::{Content, MAX_PACKED, Node, STAGE, Snapshot, beneath};
pub use overlays::OVERLAY_ATTRIBUTE;
pub use receipts::Receipt;
pub use store::Layers;
pub use writer::{Source, Step, Wanted, Writer};
