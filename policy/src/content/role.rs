//! The kinds of file that are judged by content.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Git's.
    Settings,
    /// It names a git folder.
    Pointer,
    /// A harness's settings or state.
    Harness,
    /// One of the hooks that husky writes again at each install.
    HuskyHook,
}
