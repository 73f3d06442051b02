//! Values under small keys, in pages that are allocated and freed one at a time.
//!
//! A new value goes to the lowest page with room, so after a burst the others empty out.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use slab::Slab;

const PAGE_SLOTS: usize = 4096;

#[derive(Debug)]
pub struct Slots<T> {
    pages: Vec<Slab<T>>,
    with_room: BTreeSet<usize>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            with_room: BTreeSet::new(),
        }
    }
}

impl<T> Slots<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        let page = self.with_room.first().copied().unwrap_or_else(|| {
            self.with_room.insert(self.pages.len());
            self.pages.push(Slab::new());
            self.pages.len() - 1
        });
        let slot = self.pages[page].insert(value);
        if self.pages[page].len() == PAGE_SLOTS {
            self.with_room.remove(&page);
        }
        (page * PAGE_SLOTS + slot) as u32
    }

    pub fn remove(&mut self, key: u32) {
        let (page, slot) = page_and_slot(key);
        let values = &mut self.pages[page];
        if values.len() == PAGE_SLOTS {
            self.with_room.insert(page);
        }
        values.remove(slot);
        if values.is_empty() {
            *values = Slab::new();
        }
    }

    #[inline]
    pub fn get(&self, key: u32) -> Option<&T> {
        let (page, slot) = page_and_slot(key);
        self.pages.get(page)?.get(slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flatten().map(|(_, value)| value)
    }

    /// The values from `first` on, with their keys.
    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = (u32, &T)> {
        let pages = self.pages.iter().enumerate().skip(page_and_slot(first).0);
        let all = pages.flat_map(|(page, values)| {
            let key = move |slot| (page * PAGE_SLOTS + slot) as u32;
            values.iter().map(move |(slot, value)| (key(slot), value))
        });
        all.skip_while(move |&(key, _)| key < first)
    }

    pub fn is_empty(&self) -> bool {
        self.pages.iter().all(Slab::is_empty)
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: u32) -> &T {
        self.get(key).expect("the key is in use")
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, key: u32) -> &mut T {
        let (page, slot) = page_and_slot(key);
        &mut self.pages[page][slot]
    }
}

#[inline]
pub fn page_and_slot(key: u32) -> (usize, usize) {
    (key as usize / PAGE_SLOTS, key as usize % PAGE_SLOTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survivor_of_a_burst_keeps_only_its_own_page() {
        let mut slots = Slots::default();
        let mut burst: Vec<_> = (0..5 * PAGE_SLOTS).map(|_| slots.insert("burst")).collect();
        let survivor = slots.insert("survivor");
        fastrand::Rng::with_seed(1).shuffle(&mut burst);
        burst.into_iter().for_each(|key| slots.remove(key));

        assert!(slots.pages.iter().map(Slab::capacity).sum::<usize>() < PAGE_SLOTS);
        assert_eq!((slots[survivor], slots.insert("next")), ("survivor", 0));
    }
}
