//! Where a rule is written.

use toml::Spanned;
use warden_protocol::Layer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub source: usize,
    pub offset: usize,
    pub layer: Layer,
}

impl Origin {
    /// Of several denies, the one that is hardest to lift is cited: the system's first, and a built-in one last.
    pub fn rank(self) -> (bool, Layer) {
        (self.layer == Layer::Builtin, self.layer)
    }

    pub fn at<T>(self, value: &Spanned<T>) -> Self {
        Self {
            offset: value.span().start,
            ..self
        }
    }
}
