//! Chooses the records to drop when the store is full, so that one project does not push out the others.

use std::collections::{BTreeMap, VecDeque};

use bstr::BString;

/// A record in the store.
pub struct Stored {
    pub workspace: Option<BString>,
    pub size: u64,
    /// It is still being written, and cannot be dropped.
    pub is_in_use: bool,
}

/// One workspace's part of the store.
#[derive(Default)]
struct Share {
    size: u64,
    /// The records that can be dropped, oldest first.
    droppable: VecDeque<usize>,
    newest: usize,
}

impl Share {
    /// The greatest gives up a record next: one that has more than its newest, and of those the largest.
    fn rank(&self) -> Option<(bool, u64)> {
        Some((*self.droppable.front()? != self.newest, self.size))
    }
}

/// The positions of the records whose removal frees `needed` bytes, or none if that cannot be done.
/// `records` are in the order of their age, oldest first.
pub fn choose(records: &[Stored], needed: u64) -> Vec<usize> {
    let mut shares: BTreeMap<&Option<BString>, Share> = BTreeMap::new();
    for (position, record) in records.iter().enumerate() {
        let share = shares.entry(&record.workspace).or_default();
        share.size += record.size;
        share.newest = position;
        if !record.is_in_use {
            share.droppable.push_back(position);
        }
    }

    let mut chosen = Vec::new();
    let mut freed = 0;
    while freed < needed {
        let Some(share) = shares.values_mut().max_by_key(|share| share.rank()) else {
            return Vec::new();
        };
        let Some(position) = share.droppable.pop_front() else {
            return Vec::new();
        };
        share.size -= records[position].size;
        freed += records[position].size;
        chosen.push(position);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last is in use.
    fn store(records: &[(&str, u64)]) -> Vec<Stored> {
        let stored = |(position, (workspace, size)): (usize, &(&str, u64))| Stored {
            workspace: Some((*workspace).into()),
            size: *size,
            is_in_use: position + 1 == records.len(),
        };
        records.iter().enumerate().map(stored).collect()
    }

    #[test]
    fn the_largest_workspace_gives_up_its_oldest_records_first() {
        let records = store(&[("a", 10), ("a", 10), ("b", 50), ("b", 50), ("b", 5)]);
        assert_eq!(choose(&records, 1), [2]);
        assert_eq!(choose(&records, 101), [2, 3, 0]);
    }

    #[test]
    fn a_workspaces_newest_record_goes_last() {
        let records = store(&[("a", 500), ("b", 20), ("c", 10), ("c", 10)]);
        assert_eq!(choose(&records, 10), [2]);
        assert_eq!(choose(&records, 11), [2, 0]);
    }

    #[test]
    fn nothing_is_dropped_in_vain() {
        assert_eq!(choose(&store(&[("a", 10), ("b", 100)]), 11), [0; 0]);
    }
}
