//! Finds the few patterns that a path may match, so that a verdict barely depends on how many there are.
//!
//! Each pattern is filed under three neighbouring bytes of its plain text, which any path that it matches must hold.

use std::collections::BTreeMap;

type Gram = [u8; 3];

#[derive(Clone, Debug)]
pub struct Sieve {
    filed: BTreeMap<Gram, Vec<usize>>,
    /// One bit for each key of `filed`, which spares most look-ups.
    marks: [u64; 128],
    /// The patterns with too little plain text.
    unfiled: Vec<usize>,
}

impl Default for Sieve {
    fn default() -> Self {
        Self {
            filed: BTreeMap::new(),
            marks: [0; _],
            unfiled: Vec::new(),
        }
    }
}

fn grams(text: &[u8]) -> impl DoubleEndedIterator<Item = Gram> {
    text.windows(3).map(|bytes| [bytes[0], bytes[1], bytes[2]])
}

/// Its word and its bit.
fn mark([a, b, c]: Gram) -> (usize, u64) {
    let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> 19;
    (hash as usize / 64, 1 << (hash % 64))
}

impl Sieve {
    /// The end of a pattern says most, so it is filed under its last gram that few others have.
    pub fn add(&mut self, number: usize, texts: &[&[u8]]) {
        let crowd = |(distance, gram): &(usize, Gram)| {
            self.filed.get(gram).map_or(0, Vec::len) / 4 + distance
        };
        let last = texts
            .iter()
            .rev()
            .flat_map(|text| grams(text).rev())
            .take(8);
        let Some((_, gram)) = last.enumerate().min_by_key(crowd) else {
            return self.unfiled.push(number);
        };
        let (word, bit) = mark(gram);
        self.marks[word] |= bit;
        self.filed.entry(gram).or_default().push(number);
    }

    /// The numbers of all patterns that match, and of some that do not, in order.
    pub fn candidates(&self, path: &[u8]) -> Vec<usize> {
        let mut found = self.unfiled.clone();
        for gram in grams(if self.filed.is_empty() { b"" } else { path }) {
            let (word, bit) = mark(gram);
            if self.marks[word] & bit != 0 {
                found.extend(self.filed.get(&gram).into_iter().flatten());
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    #[test]
    fn it_misses_no_pattern_and_offers_few() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |most| {
            (0..random.usize(3..most))
                .map(|_| random.u8(b'a'..=b'p'))
                .collect::<Vec<_>>()
        };
        let (mut patterns, mut sieve) = (vec![b"a".to_vec()], Sieve::default());
        patterns.extend((0..5000).map(|_| word(9)));
        patterns
            .iter()
            .enumerate()
            .for_each(|(number, text)| sieve.add(number, &[b"", text]));
        for path in (0..200).map(|_| word(60)) {
            let found = sieve.candidates(&path);
            let mut held =
                (0..patterns.len()).filter(|number| path.contains_str(&patterns[*number]));
            assert!(held.all(|number| found.contains(&number)) && found.len() < 150);
        }
    }
}
