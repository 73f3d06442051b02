//! One node of the [pattern index](super::index): the patterns that live there, and the
//! probes that lead further down.

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;

use ahash::RandomState;
use hashbrown::HashMap;

use super::glob::Glob;
use super::key::Anchor;
use super::probes::Probes;
use crate::routing::same_name;
use crate::routing::split_table::{Hashed, is_sparse};

/// The hash of the keys that lead from the root to a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Path(pub u64);

impl Path {
    pub const ROOT: Self = Self(0);

    #[inline(always)]
    pub fn child(self, seed: &RandomState, anchor: Anchor, key: &[u8]) -> Self {
        let anchor = match anchor {
            Anchor::Start(offset) => offset as u64,
            Anchor::End(distance) => !(distance as u64),
            Anchor::Floating => u64::MAX,
        };
        let mut hasher = seed.build_hasher();
        hasher.write_u64(self.0 ^ anchor);
        hasher.write(key);
        // No child may be taken for the root. The table ignores the bit that this forces.
        Self(hasher.finish() | 1 << 48)
    }
}

pub(super) struct Node<V> {
    pub path: Path,
    /// The last lookup to reach this node. A floating key may occur in a channel many times.
    pub last_lookup: Cell<u64>,
    /// The next key of each pattern that lives further down.
    pub probes: Option<Box<Probes>>,
    /// Held inline, so that finding the node also brings its pattern and value into the cache.
    resident: Option<Entry<V>>,
    /// Further patterns that had no key left to follow, such as `a?` beside `a*`.
    overflow: Option<Box<Overflow<V>>>,
}

type Overflow<V> = HashMap<Box<[u8]>, Entry<V>, RandomState>;

struct Entry<V> {
    glob: Glob,
    value: V,
}

impl<V> Entry<V> {
    fn is(&self, pattern: &[u8]) -> bool {
        same_name(self.glob.source(), pattern)
    }
}

impl<V> Hashed for Node<V> {
    fn hash(&self) -> u64 {
        self.path.0
    }
}

impl<V> Node<V> {
    pub fn new(path: Path) -> Self {
        Self {
            path,
            last_lookup: Cell::new(0),
            probes: None,
            resident: None,
            overflow: None,
        }
    }

    /// Whether no pattern lives at or below this node.
    pub fn is_unused(&self) -> bool {
        self.resident.is_none() && self.overflow.is_none() && self.probes.is_none()
    }

    /// Loads fields from all over the node.
    #[inline]
    pub fn warm(&self) {
        black_box((self.path, self.resident.is_some(), self.overflow.is_some()));
    }

    #[inline]
    pub fn contains(&self, pattern: &[u8]) -> bool {
        self.resident
            .as_ref()
            .is_some_and(|entry| entry.is(pattern))
            || self
                .overflow
                .as_ref()
                .is_some_and(|overflow| overflow.contains_key(pattern))
    }

    pub fn get_mut(&mut self, pattern: &[u8]) -> Option<&mut V> {
        match &mut self.resident {
            Some(entry) if entry.is(pattern) => Some(&mut entry.value),
            _ => Some(&mut self.overflow.as_mut()?.get_mut(pattern)?.value),
        }
    }

    /// Adds a pattern that is not here yet.
    pub fn insert(&mut self, pattern: &[u8], value: V) -> &mut V {
        let glob = Glob::new(pattern);
        let entry = Entry { glob, value };
        if self.resident.is_none() {
            return &mut self.resident.insert(entry).value;
        }
        let overflow = self.overflow.get_or_insert_default();
        &mut overflow.entry(pattern.into()).or_insert(entry).value
    }

    pub fn remove(&mut self, pattern: &[u8]) -> Option<V> {
        let is_wanted = |entry: &mut Entry<V>| entry.is(pattern);
        if let Some(entry) = self.resident.take_if(is_wanted) {
            return Some(entry.value);
        }
        let overflow = self.overflow.as_mut()?;
        let entry = overflow.remove(pattern)?;
        if overflow.is_empty() {
            self.overflow = None;
        } else if is_sparse(overflow.len(), overflow.capacity()) {
            overflow.shrink_to(2 * overflow.len());
        }
        Some(entry.value)
    }

    /// Visits each pattern that lives here.
    #[inline(always)]
    pub fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a Glob, &'a V)) {
        if let Some(entry) = &self.resident {
            visit(&entry.glob, &entry.value);
        }
        if let Some(overflow) = &self.overflow {
            for entry in overflow.values() {
                visit(&entry.glob, &entry.value);
            }
        }
    }
}
