//! What the rules say of an isolated run: what its view has, and which of its changes may be applied.

mod closed_names;
mod sources;
mod standing;

pub use closed_names::ClosedNames;
pub use sources::{Owner, Showing, ViewSources};
pub use standing::Standing;
