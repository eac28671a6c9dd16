//! A quick test that rules out most patterns for a path, so that a verdict barely depends on how many there are.

/// The pairs of neighbouring bytes in some text, each as one of 256 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sieve([u64; 4]);

impl Sieve {
    pub fn of(text: &[u8]) -> Self {
        Self::default().with(text)
    }

    pub fn with(mut self, text: &[u8]) -> Self {
        for pair in text.windows(2) {
            let bit = u32::from_le_bytes([pair[0], pair[1], 0, 0]).wrapping_mul(0x9e37_79b1) >> 24;
            self.0[bit as usize / 64] |= 1 << (bit % 64);
        }
        self
    }

    /// False only if `text` lacks one of the pieces that this was made of.
    pub fn may_be_in(&self, text: &Self) -> bool {
        self.0.iter().zip(text.0).fold(0, |missing, (ours, theirs)| missing | (ours & !theirs)) == 0
    }
}
