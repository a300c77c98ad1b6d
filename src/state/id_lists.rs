//! Keeps ids in numbered groups.

use super::{NO_ROW, get_or_grow, occupied_bytes};

/// The ids of each group, in order of insertion. No operation on one id visits its group.
#[derive(Default)]
pub(crate) struct IdLists {
    /// For each group, the link that closes its ring: before it is the latest id, and after it the
    /// earliest. So an insertion need not read another id's link, which is seldom in the cache.
    clasps: Vec<ListLink>,
    /// For each id, its group and its link, in which `NO_ROW` stands for the clasp.
    links: Vec<(u32, ListLink)>,
}

#[derive(Clone, Copy)]
struct ListLink {
    previous: u32,
    next: u32,
}

const ALONE: ListLink = ListLink { previous: NO_ROW, next: NO_ROW };
const UNLINKED: (u32, ListLink) = (NO_ROW, ALONE);

impl IdLists {
    #[inline]
    fn link(&mut self, group: u32, id: u32) -> &mut ListLink {
        if id == NO_ROW { &mut self.clasps[group as usize] } else { &mut self.links[id as usize].1 }
    }

    #[inline]
    pub fn insert(&mut self, group: u32, id: u32) {
        let previous = std::mem::replace(&mut get_or_grow(&mut self.clasps, group, ALONE).previous, id);
        *get_or_grow(&mut self.links, id, UNLINKED) = (group, ListLink { previous, next: NO_ROW });
        self.link(group, previous).next = id;
    }

    /// Returns the id's group, if that is empty now.
    pub fn remove(&mut self, id: u32) -> Option<u32> {
        let (group, ListLink { previous, next }) = std::mem::replace(&mut self.links[id as usize], UNLINKED);
        self.link(group, previous).next = next;
        self.link(group, next).previous = previous;
        (previous == NO_ROW && next == NO_ROW).then_some(group)
    }

    pub fn clear(&mut self) {
        self.clasps.clear();
        self.links.clear();
    }

    pub fn size(&self) -> usize {
        occupied_bytes(&self.clasps) + occupied_bytes(&self.links)
    }

    pub fn contains(&self, id: u32) -> bool {
        self.links.get(id as usize).is_some_and(|(group, _)| *group != NO_ROW)
    }

    pub fn latest(&self, group: u32) -> Option<u32> {
        some(self.clasps.get(group as usize)?.previous)
    }

    pub fn ids(&self, group: u32) -> impl Iterator<Item = u32> + use<'_> {
        let earliest = self.clasps.get(group as usize).and_then(|clasp| some(clasp.next));
        std::iter::successors(earliest, |&id| some(self.links[id as usize].1.next))
    }
}

fn some(id: u32) -> Option<u32> {
    (id != NO_ROW).then_some(id)
}
