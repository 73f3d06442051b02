//! A hash table that never stops to move all its entries.
//!
//! Doubling a table of ten million takes half a second, and every later batch would wait for it.
//! This one is many small tables. It grows by splitting one of them in two and shrinks by
//! merging two, each in its turn: linear hashing, with a table in place of a bucket.

use std::hint::select_unpredictable;
use std::mem;

use hashbrown::HashTable;

/// The average length of a part. It fits in the cache, and splits in tens of microseconds.
const PART_LEN: usize = 4096;

pub trait Hashed {
    fn hash(&self) -> u64;
}

#[derive(Debug)]
pub struct SplitTable<T> {
    parts: Vec<HashTable<T>>,
    /// The least power of two that is not below the number of parts, minus one.
    mask: usize,
    len: usize,
}

impl<T> Default for SplitTable<T> {
    fn default() -> Self {
        Self {
            parts: vec![HashTable::new()],
            mask: 0,
            len: 0,
        }
    }
}

impl<T: Hashed> SplitTable<T> {
    /// The entries that may have this hash. None is read until the caller does.
    #[inline(always)]
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = &T> {
        self.parts[self.part_of(hash)].iter_hash(hash)
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<&T> {
        self.parts[self.part_of(hash)].find(hash, is_wanted)
    }

    pub fn find_mut(&mut self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<&mut T> {
        let part = self.part_of(hash);
        self.parts[part].find_mut(hash, is_wanted)
    }

    /// Adds an entry that is not in the table.
    pub fn insert(&mut self, entry: T) -> &mut T {
        self.len += 1;
        if self.len > self.parts.len() * PART_LEN {
            self.split();
        }
        self.place(entry)
    }

    pub fn remove(&mut self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<T> {
        let part = self.part_of(hash);
        let part = &mut self.parts[part];
        let (entry, _) = part.find_entry(hash, is_wanted).ok()?.remove();
        if is_sparse(part.len(), part.capacity()) {
            part.shrink_to(2 * part.len(), T::hash);
        }
        self.len -= 1;
        if self.len < (self.parts.len() - 1) * PART_LEN / 4 {
            self.merge();
        }
        Some(entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.parts.iter().flatten()
    }

    /// Gives one part, and the cursor of the next. A scan from 0 meets every entry that stays in
    /// the table, some of them twice. It counts with the bits reversed, because in that order
    /// a part that splits or merges covers the same stretch of cursors as before.
    pub fn scan(&self, cursor: usize) -> (impl Iterator<Item = &T>, Option<usize>) {
        let (lower_mask, top_bit) = (self.mask >> 1, self.mask.div_ceil(2));
        let is_split = (cursor & lower_mask | top_bit) < self.parts.len();
        let mask = if is_split { self.mask } else { lower_mask };
        let next = (cursor | !mask).reverse_bits().checked_add(1);
        (
            self.parts[cursor & mask].iter(),
            next.map(usize::reverse_bits),
        )
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[cfg(test)]
    pub fn allocation_size(&self) -> usize {
        self.parts.iter().map(HashTable::allocation_size).sum()
    }

    #[inline(always)]
    fn part_of(&self, hash: u64) -> usize {
        if self.mask == 0 {
            return 0;
        }
        // Mixed again, or the entries of a part would agree in bits that the part itself uses.
        let part = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & self.mask;
        select_unpredictable(part < self.parts.len(), part, part & self.mask >> 1)
    }

    fn place(&mut self, entry: T) -> &mut T {
        let (hash, part) = (entry.hash(), self.part_of(entry.hash()));
        let placed = self.parts[part].insert_unique(hash, entry, T::hash);
        placed.into_mut()
    }

    fn split(&mut self) {
        let sibling = self.parts.len() - (1 << self.parts.len().ilog2());
        let half = || HashTable::with_capacity(self.parts[sibling].len() / 2);
        let (lower, upper) = (half(), half());
        self.parts.push(upper);
        let entries = mem::replace(&mut self.parts[sibling], lower);
        self.redistribute(entries);
    }

    fn merge(&mut self) {
        let entries = self.parts.pop().expect("there are several parts");
        self.redistribute(entries);
    }

    fn redistribute(&mut self, entries: HashTable<T>) {
        self.mask = self.parts.len().next_power_of_two() - 1;
        entries.into_iter().for_each(|entry| _ = self.place(entry));
    }
}

/// Whether a table should give memory back. This late, it costs a constant time per removal.
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    len <= capacity / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Hashed for u64 {
        fn hash(&self) -> u64 {
            *self
        }
    }

    #[test]
    fn a_scan_misses_nothing_while_parts_split_and_merge() {
        for seed in 0..4 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut table, mut passing) = (SplitTable::default(), Vec::new());
            let mut unseen: std::collections::HashSet<_> = (0..2000).map(|_| rng.u64(..)).collect();
            unseen.iter().for_each(|&entry| _ = table.insert(entry));
            let mut cursor = Some(0);
            while let Some(at) = cursor {
                let wanted = rng.usize(..7 * PART_LEN) >> rng.usize(..4);
                for entry in passing.split_off(wanted.min(passing.len())) {
                    table.remove(entry, |&held| held == entry);
                }
                passing.resize_with(wanted, || *table.insert(rng.u64(..)));
                let (part, next) = table.scan(at);
                part.for_each(|entry| _ = unseen.remove(entry));
                cursor = next;
            }
            assert_eq!(unseen.len(), 0, "seed {seed}");
        }
    }

    #[test]
    fn parts_stay_small_and_lose_nothing_as_the_table_grows_and_shrinks() {
        let mut rng = fastrand::Rng::with_seed(1);
        let entries: Vec<_> = (0..37 * PART_LEN).map(|_| rng.u64(..)).collect();
        let mut table = SplitTable::default();
        for &entry in &entries {
            table.insert(entry);
            assert!(table.parts[table.part_of(entry)].len() < 3 * PART_LEN);
        }
        assert_eq!(table.iter().count(), entries.len());
        for &entry in &entries {
            assert_eq!(table.remove(entry, |&held| held == entry), Some(entry));
        }
        assert_eq!((table.len(), table.allocation_size()), (0, 0));
    }
}
