//! An index from a key to the ids of all rows that have it. A retraction finds its row in one.

use super::{IdLists, KeyInterner};

/// Row ids, grouped by key and kept in order of insertion.
///
/// Inserting or removing a row does not scan its group, so a hot key costs no more than any other.
#[derive(Default)]
pub(crate) struct RowsByKey {
    keys: KeyInterner,
    id_lists: IdLists,
}

impl RowsByKey {
    /// Adds a row to the group of `key`, and returns whether it is the only row there.
    pub fn insert(&mut self, key: &[u8], id: u32) -> bool {
        let (group, new) = self.keys.insert(key);
        self.id_lists.insert(group, id);
        new
    }

    /// Removes a row, which must be present, and returns whether its group is now empty.
    pub fn remove(&mut self, id: u32) -> bool {
        self.id_lists.remove(id).inspect(|&group| self.keys.remove(group)).is_some()
    }

    pub fn size(&self) -> usize {
        self.keys.size() + self.id_lists.size()
    }

    /// Returns the most recently inserted row that has `key`.
    pub fn latest(&self, key: &[u8]) -> Option<u32> {
        self.id_lists.latest(self.keys.find(key)?)
    }

    /// Removes and returns the most recently inserted row that has `key`.
    pub fn pop(&mut self, key: &[u8]) -> Option<u32> {
        let id = self.latest(key)?;
        self.remove(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_keeps_its_order_when_any_row_leaves() {
        let mut groups = RowsByKey::default();
        assert_eq!([4, 2, 0, 3].map(|id| groups.insert(b"a", id)), [true, false, false, false]);
        groups.insert(b"b", 1);
        assert!(!groups.remove(2) && groups.remove(1));
        assert_eq!([(); 4].map(|()| groups.pop(b"a")), [Some(3), Some(0), Some(4), None]);
        assert_eq!(groups.latest(b"b"), None);
    }
}
