//! Finds rows by a key that many of them may share.

use super::{IdLists, KeyInterner, NO_ROW};

/// Row ids, grouped by key in order of insertion. No operation on one row visits its group.
#[derive(Default)]
pub(crate) struct RowsByKey {
    keys: KeyInterner,
    id_lists: IdLists,
}

impl RowsByKey {
    /// Returns whether the row is the only one of its group.
    pub fn insert(&mut self, key: &[u8], id: u32) -> bool {
        let (group, new) = self.keys.insert(key);
        self.id_lists.insert(group, id);
        new
    }

    /// Returns whether the row was the only one of its group.
    pub fn remove(&mut self, id: u32) -> bool {
        self.id_lists.remove(id).inspect(|&group| self.keys.remove(group)).is_some()
    }

    pub fn size(&self) -> usize {
        self.keys.size() + self.id_lists.size()
    }

    pub fn contains(&self, id: u32) -> bool {
        self.id_lists.contains(id)
    }

    pub fn latest(&self, key: &[u8]) -> Option<u32> {
        self.id_lists.latest(self.keys.find(key)?)
    }

    /// Removes the latest row of a group.
    pub fn pop(&mut self, key: &[u8]) -> Option<u32> {
        let id = self.latest(key)?;
        self.remove(id);
        Some(id)
    }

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
