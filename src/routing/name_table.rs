//! A map from names to values, for names that are hashed once and then travel with their hash.

use std::hash::{BuildHasher, Hasher};

use super::name::{Name, same_name};
use super::slots::Slots;
use super::split_table::{Hashed, SplitTable};
use crate::ids::CoreId;

/// Hashes names the same way on every core.
#[derive(Clone, Debug, Default)]
pub struct NameHasher(ahash::RandomState);

impl NameHasher {
    /// For tests that must repeat. The default is seeded at random, so clients cannot aim collisions.
    pub fn with_seed(seed: u64) -> Self {
        Self(ahash::RandomState::with_seeds(seed, !seed, 1, 2))
    }

    #[inline]
    pub fn hash(&self, name: &[u8]) -> NameHash {
        let mut hasher = self.0.build_hasher();
        hasher.write(name);
        NameHash(hasher.finish())
    }
}

/// The upper half chooses the shard and the lower half the bucket, so the two are independent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameHash(u64);

impl NameHash {
    #[inline]
    pub fn owner(self, shards: usize) -> CoreId {
        CoreId((((self.0 >> 32) * shards as u64) >> 32) as u16)
    }
}

/// A bucket keeps its hash, so that growing the table reads no names.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    hash: u32,
    key: u32,
}

impl Hashed for Bucket {
    fn hash(&self) -> u64 {
        widen(self.hash)
    }
}

/// hashbrown takes the position from a hash's lowest bits and a tag from its highest.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Each entry has a small key that stays the same until the entry is removed.
#[derive(Debug)]
pub struct NameTable<V> {
    buckets: SplitTable<Bucket>,
    entries: Slots<(Name, V)>,
}

impl<V> Default for NameTable<V> {
    fn default() -> Self {
        Self {
            buckets: SplitTable::default(),
            entries: Slots::default(),
        }
    }
}

impl<V> NameTable<V> {
    #[inline(always)]
    pub fn find(&self, hash: NameHash, name: &[u8]) -> Option<u32> {
        for bucket in self.buckets.candidates(widen(hash.0 as u32)) {
            if same_name(self.name(bucket.key), name) {
                return Some(bucket.key);
            }
        }
        None
    }

    /// Loads the entries that [`find`](Self::find) will most likely want, and lets `touch` load
    /// the far end of each. The shorter a loop is, the more of its cache misses overlap.
    pub fn warm(&self, hashes: impl Iterator<Item = NameHash>, touch: impl Fn(&V)) {
        let first_key =
            |hash: NameHash| Some(self.buckets.candidates(widen(hash.0 as u32)).next()?.key);
        let keys: Vec<_> = hashes.filter_map(first_key).collect();
        keys.into_iter().for_each(|key| touch(self.value(key)));
    }

    pub fn find_or_insert(&mut self, hash: NameHash, name: &[u8]) -> u32
    where
        V: Default,
    {
        if let Some(key) = self.find(hash, name) {
            return key;
        }
        let hash = hash.0 as u32;
        let key = self.entries.insert((Name::new(name), V::default()));
        self.buckets.insert(Bucket { hash, key });
        key
    }

    pub fn value(&self, key: u32) -> &V {
        &self.entries[key].1
    }

    #[inline]
    pub fn name(&self, key: u32) -> &[u8] {
        self.entries[key].0.bytes()
    }

    #[inline]
    pub fn value_mut(&mut self, key: u32) -> &mut V {
        &mut self.entries[key].1
    }

    pub fn remove(&mut self, hash: NameHash, key: u32) {
        let bucket = self.buckets.remove(widen(hash.0 as u32), |b| b.key == key);
        bucket.expect("a key comes with its own hash");
        self.entries.remove(key);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &V)> {
        self.entries
            .iter()
            .map(|(name, value)| (name.bytes(), value))
    }

    /// The entries whose keys are at least `first`, in the order of those.
    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = (u32, &[u8], &V)> {
        let entries = self.entries.iter_from(first);
        entries.map(|(key, (name, value))| (key, name.bytes(), value))
    }

    pub fn len(&self) -> usize {
        self.buckets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emptied_table_gives_its_memory_back() {
        let hasher = NameHasher::with_seed(1);
        let mut table = NameTable::<()>::default();
        let entries: Vec<_> = (0..10_000)
            .map(|number| format!("{number:0width$}", width = number % 40))
            .map(|name| {
                let hash = hasher.hash(name.as_bytes());
                let key = table.find_or_insert(hash, name.as_bytes());
                assert_eq!(table.name(key), name.as_bytes());
                (hash, key)
            })
            .collect();
        for (hash, key) in entries {
            table.remove(hash, key);
        }
        assert_eq!(table.buckets.allocation_size(), 0);
    }
}
