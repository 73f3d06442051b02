//! Values under small keys. Unlike a slab it hands out the lowest free key, so after a
//! burst this table and every table indexed by its keys shrink again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, IndexMut};

#[derive(Debug)]
pub struct Slots<T> {
    values: Vec<Option<T>>,
    /// May still hold keys past the end of `values`.
    free: BinaryHeap<Reverse<u32>>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            free: BinaryHeap::new(),
        }
    }
}

impl<T> Slots<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        if let Some(Reverse(key)) = self.free.pop()
            && let Some(slot) = self.values.get_mut(key as usize)
        {
            *slot = Some(value);
            return key;
        }
        self.free.clear();
        self.values.push(Some(value));
        self.values.len() as u32 - 1
    }

    pub fn remove(&mut self, key: u32) {
        self.values[key as usize] = None;
        self.free.push(Reverse(key));
        if trim(&mut self.values, Option::is_none) {
            self.free
                .retain(|&Reverse(key)| (key as usize) < self.values.len());
            self.free.shrink_to_fit();
        }
    }

    #[inline]
    pub fn contains(&self, key: u32) -> bool {
        matches!(self.values.get(key as usize), Some(Some(_)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.values.iter().flatten()
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: u32) -> &T {
        self.values[key as usize]
            .as_ref()
            .expect("the key is in use")
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, key: u32) -> &mut T {
        self.values[key as usize]
            .as_mut()
            .expect("the key is in use")
    }
}

/// Drops the unused slots at the end, and returns whether it also gave memory back.
pub fn trim<T>(slots: &mut Vec<T>, is_unused: impl Fn(&T) -> bool) -> bool {
    while slots.pop_if(|slot| is_unused(slot)).is_some() {}
    let is_sparse = slots.capacity() > 8 * slots.len() + 64;
    if is_sparse {
        slots.shrink_to_fit();
    }
    is_sparse
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_keys_are_low_again_and_the_memory_is_returned() {
        let mut slots = Slots::default();
        let survivor = slots.insert("survivor");
        let mut burst: Vec<_> = (0..10_000).map(|_| slots.insert("burst")).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut burst);
        let (early, late) = burst.split_at(5000);
        early.iter().for_each(|&key| slots.remove(key));
        let newcomer = slots.insert("newcomer");
        assert_eq!(Some(&newcomer), early.iter().min());
        late.iter()
            .chain([&newcomer])
            .for_each(|&key| slots.remove(key));

        assert!(slots.values.capacity() + slots.free.capacity() < 200);
        assert_eq!((slots[survivor], slots.insert("next")), ("survivor", 1));
    }
}
