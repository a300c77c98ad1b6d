//! Many linked lists of ids, stored in two vectors. They serve where each of many groups has a few members,
//! and a collection of its own for each group would cost too much.

use super::{NO_ROW, get_or_grow, occupied_bytes};

/// The ids of each numbered group, in order of insertion. An id is in at most one group.
///
/// Each group is a circular doubly linked list, so inserting or removing an id takes constant time.
#[derive(Default)]
pub(crate) struct IdLists {
    /// The sentinel node of each group's list. Its `previous` is the latest id, and its `next` the earliest.
    /// An insertion therefore need not read another id's link, which is seldom in the CPU cache.
    sentinels: Vec<ListLink>,
    /// The group and the link of each id. In a link, `NO_ROW` stands for the group's sentinel.
    links: Vec<(u32, ListLink)>,
}

#[derive(Clone, Copy)]
struct ListLink {
    previous: u32,
    next: u32,
}

const EMPTY_LINK: ListLink = ListLink { previous: NO_ROW, next: NO_ROW };
const UNLINKED: (u32, ListLink) = (NO_ROW, EMPTY_LINK);

impl IdLists {
    #[inline]
    fn link(&mut self, group: u32, id: u32) -> &mut ListLink {
        if id == NO_ROW { &mut self.sentinels[group as usize] } else { &mut self.links[id as usize].1 }
    }

    #[inline]
    pub fn insert(&mut self, group: u32, id: u32) {
        let previous =
            std::mem::replace(&mut get_or_grow(&mut self.sentinels, group, EMPTY_LINK).previous, id);
        *get_or_grow(&mut self.links, id, UNLINKED) = (group, ListLink { previous, next: NO_ROW });
        self.link(group, previous).next = id;
    }

    /// Removes an id, which must be present. Returns its group if that group is now empty.
    pub fn remove(&mut self, id: u32) -> Option<u32> {
        let (group, ListLink { previous, next }) = std::mem::replace(&mut self.links[id as usize], UNLINKED);
        self.link(group, previous).next = next;
        self.link(group, next).previous = previous;
        (previous == NO_ROW && next == NO_ROW).then_some(group)
    }

    pub fn clear(&mut self) {
        self.sentinels.clear();
        self.links.clear();
    }

    pub fn size(&self) -> usize {
        occupied_bytes(&self.sentinels) + occupied_bytes(&self.links)
    }

    /// The group of an id, which must be present.
    #[inline]
    pub fn group(&self, id: u32) -> u32 {
        self.links[id as usize].0
    }

    /// The id that follows one in its group.
    #[inline]
    pub fn next(&self, id: u32) -> Option<u32> {
        some(self.links[id as usize].1.next)
    }

    pub fn latest(&self, group: u32) -> Option<u32> {
        some(self.sentinels.get(group as usize)?.previous)
    }

    /// Returns the ids of a group, oldest first.
    pub fn ids(&self, group: u32) -> impl Iterator<Item = u32> + use<'_> {
        let earliest = self.sentinels.get(group as usize).and_then(|sentinel| some(sentinel.next));
        std::iter::successors(earliest, |&id| self.next(id))
    }
}

fn some(id: u32) -> Option<u32> {
    (id != NO_ROW).then_some(id)
}
