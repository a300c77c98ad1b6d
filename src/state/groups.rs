//! An index from a key to the ids of all rows that have it. A join uses it to find a row's candidates.

use super::{IdLists, KeyInterner, NO_ROW};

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

    pub fn contains(&self, id: u32) -> bool {
        self.id_lists.contains(id)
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

    /// Returns the rows that have `key`, oldest first.
    pub fn rows(&self, key: &[u8]) -> impl Iterator<Item = u32> + use<'_> {
        self.id_lists.ids(self.keys.find(key).unwrap_or(NO_ROW))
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
        assert!(!groups.remove(2) && !groups.contains(2));
        assert_eq!(groups.pop(b"a"), Some(3));
        assert_eq!(groups.rows(b"a").collect::<Vec<_>>(), [4, 0]);
        assert!(groups.remove(1));
        assert_eq!(groups.rows(b"b").count(), 0);
    }
}
