//! Tells the run's own work from the owner's, by what the view had at its start.

use warden_host::stakes::{First, RunRecord};
use warden_layer::{Layer, MAX_PACKED};
use warden_policy::{Facts, paths};

use crate::approvals::Approvals;

pub struct LayerWork {
    pub approvals: &'static Approvals,
    pub layer: &'static Layer,
}

impl LayerWork {
    fn look_up(&self, path: &[u8]) -> Option<First> {
        let start = self.layer.start().ok()?;
        let Some(node) = start.get(bstr::BStr::new(path)) else {
            return self.has_made(path).then_some(First::Absent);
        };
        let first = self.layer.bytes(node, MAX_PACKED).ok()??;
        let now = self.approvals.view.facts().read_up_to(path, MAX_PACKED + 1);
        (now.as_ref() != Some(&first)).then_some(First::Content(first))
    }
}

impl RunRecord for LayerWork {
    fn first(&self, path: &[u8]) -> First {
        self.look_up(path).unwrap_or(First::Owners)
    }

    fn has_made(&self, path: &[u8]) -> bool {
        let facts = self.approvals.view.facts();
        let mut origins = self
            .layer
            .header
            .overlays
            .iter()
            .map(|overlay| &overlay.origin);
        if origins.any(|origin| paths::is_within(path, origin)) {
            return facts.owners().kind(path).is_none();
        }
        // The owner's objects are in a store of their own, and so are missing here too.
        let is_object = warden_policy::git::is_object(path);
        self.layer
            .start()
            .is_ok_and(|start| !start.contains_key(bstr::BStr::new(path)))
            && (!is_object || facts.kind(path).is_some())
    }

    fn is_build_folder(&self, path: &[u8]) -> bool {
        // Whatever it holds, an apply leaves the real one alone.
        self.layer
            .is_build_folder(&self.approvals.rules.policy(), path)
    }

    fn began(&self) -> i64 {
        self.layer.header.began.as_second()
    }
}
