//! What the owner has asked to be applied.

use std::path::Path;

use bstr::BString;
use warden_layer::Layer;
use warden_policy::Policy;

pub struct Request<'a> {
    pub layer: &'a Layer,
    pub policy: &'a Policy,
    pub state: &'a Path,
    /// The paths to keep to, if any.
    pub only: &'a [BString],
    pub branch: Option<&'a str>,
    pub is_forced: bool,
    /// Whether the owner has said yes to those of `only` that are listed apart.
    pub takes_apart: bool,
}
