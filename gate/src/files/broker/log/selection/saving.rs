//! Whether a change is saved for undo, and why not.

#[derive(Clone, Copy, PartialEq)]
pub enum Saving<'p> {
    /// `inside` is an unsaved folder that it lies in. The way from there must be recorded too.
    Yes {
        inside: Option<&'p [u8]>,
    },
    No(Unsaved<'p>),
}

impl Saving<'_> {
    pub fn is_saved(self) -> bool {
        matches!(self, Self::Yes { .. })
    }
}

pub const SAVED: Saving<'static> = Saving::Yes { inside: None };

#[derive(Clone, Copy, PartialEq)]
pub enum Unsaved<'p> {
    /// It is in this build folder.
    Build(&'p [u8]),
    /// It is in this place, which a person named in `[files] unsaved`.
    Excluded(&'p [u8]),
    /// The run made it, or this folder around it, in a scratch folder or a cache.
    Own(&'p [u8]),
    /// It is a tool's bookkeeping, or nothing that could be put back.
    Disposable,
}

impl<'p> Unsaved<'p> {
    /// The place that `warden diff` names as changed and not saved.
    pub fn reported_place(self) -> Option<&'p [u8]> {
        match self {
            Self::Build(place) | Self::Excluded(place) => Some(place),
            Self::Own(_) | Self::Disposable => None,
        }
    }
}
