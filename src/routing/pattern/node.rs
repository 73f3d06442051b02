//! One node of the [pattern index](super::index): the patterns that live there, and the
//! probes that lead further down.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::mem;

use ahash::RandomState;
use hashbrown::HashMap;

use super::glob::Glob;
use super::key::{Anchor, Key};
use super::probes::Probes;
use super::shared_glob::SharedGlob;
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

/// Every shard has one for each pattern, so it holds only what a leaf needs.
///
/// The order of the fields is fixed here and in [`Entry`], for [`warm`](Self::warm).
#[repr(C)]
pub(super) struct TrieNode<V> {
    content: Content<V>,
    pub path: Path,
}

enum Content<V> {
    Unused,
    /// Stored inline, so that finding the node also brings its pattern and value into the cache.
    Leaf(Entry<V>),
    Branch(Box<Branch<V>>),
}

/// A node with patterns below it, or with several of its own.
struct Branch<V> {
    /// The next key of each pattern that lives further down.
    probes: Probes,
    resident: Option<Entry<V>>,
    /// Further patterns that had no key left to follow, such as `a?` beside `a*`.
    overflow: Option<Box<Overflow<V>>>,
}

type Overflow<V> = HashMap<SharedGlob, V, RandomState>;

#[repr(C)]
struct Entry<V> {
    glob: SharedGlob,
    value: V,
}

impl<V> Entry<V> {
    fn is(&self, pattern: &[u8]) -> bool {
        same_name(self.glob.source(), pattern)
    }
}

impl<V> Hashed for TrieNode<V> {
    fn hash(&self) -> u64 {
        self.path.0
    }
}

impl<V> TrieNode<V> {
    pub fn new(path: Path) -> Self {
        let content = Content::Unused;
        Self { content, path }
    }

    /// Whether no pattern lives at or below this node.
    pub fn is_unused(&self) -> bool {
        matches!(self.content, Content::Unused)
    }

    /// Loads both ends of the node, which may lie in different cache lines.
    #[inline]
    pub fn warm(&self) {
        black_box((self.is_unused(), self.path));
    }

    /// Loads what lies outside a node that is warm: a long pattern, or a branch.
    #[inline]
    pub fn warm_resident(&self, touch: impl Fn(&V)) {
        if let (Some(entry), _) = self.patterns() {
            black_box(entry.glob.source().first().copied());
            touch(&entry.value);
        }
    }

    /// The probes that lead further down. Only a branch has them.
    #[inline(always)]
    pub fn probes(&self) -> Option<&Probes> {
        match &self.content {
            Content::Branch(branch) => Some(&branch.probes),
            _ => None,
        }
    }

    /// Notes that one more pattern lives beyond `key`.
    pub fn add_key(&mut self, key: &Key) {
        self.make_branch().probes.add(key);
    }

    /// Undoes one [`add_key`](Self::add_key).
    pub fn remove_key(&mut self, key: &Key) {
        self.make_branch().probes.remove(key);
        self.shrink();
    }

    #[inline]
    pub fn contains(&self, pattern: &[u8]) -> bool {
        let (resident, overflow) = self.patterns();
        resident.is_some_and(|entry| entry.is(pattern))
            || overflow.is_some_and(|overflow| overflow.contains_key(pattern))
    }

    pub fn get_mut(&mut self, pattern: &[u8]) -> Option<&mut V> {
        match &mut self.content {
            Content::Leaf(entry) if entry.is(pattern) => Some(&mut entry.value),
            Content::Branch(branch) => match &mut branch.resident {
                Some(entry) if entry.is(pattern) => Some(&mut entry.value),
                _ => branch.overflow.as_mut()?.get_mut(pattern),
            },
            _ => None,
        }
    }

    /// Adds a pattern that is not here yet.
    pub fn insert(&mut self, pattern: &[u8], value: V) -> &mut V {
        let glob = SharedGlob::new(pattern);
        if self.is_unused() {
            self.content = Content::Leaf(Entry { glob, value });
            let Content::Leaf(entry) = &mut self.content else {
                unreachable!("it has just become a leaf");
            };
            return &mut entry.value;
        }
        let branch = self.make_branch();
        if branch.resident.is_none() {
            return &mut branch.resident.insert(Entry { glob, value }).value;
        }
        let overflow = branch.overflow.get_or_insert_default();
        overflow.entry(glob).or_insert(value)
    }

    /// Removes a pattern that is here.
    pub fn remove(&mut self, pattern: &[u8]) -> Option<V> {
        let Content::Branch(branch) = &mut self.content else {
            return self.take_leaf().map(|entry| entry.value);
        };
        let value = branch.remove(pattern);
        self.shrink();
        value
    }

    /// Visits each pattern that lives here.
    #[inline(always)]
    pub fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a Glob, &'a V)) {
        let (resident, overflow) = self.patterns();
        if let Some(entry) = resident {
            visit(&entry.glob, &entry.value);
        }
        if let Some(overflow) = overflow {
            for (glob, value) in overflow {
                visit(glob, value);
            }
        }
    }

    #[inline(always)]
    fn patterns(&self) -> (Option<&Entry<V>>, Option<&Overflow<V>>) {
        match &self.content {
            Content::Unused => (None, None),
            Content::Leaf(entry) => (Some(entry), None),
            Content::Branch(branch) => (branch.resident.as_ref(), branch.overflow.as_deref()),
        }
    }

    /// Empties a node that is not a branch.
    fn take_leaf(&mut self) -> Option<Entry<V>> {
        match mem::replace(&mut self.content, Content::Unused) {
            Content::Leaf(entry) => Some(entry),
            _ => None,
        }
    }

    #[inline]
    fn make_branch(&mut self) -> &mut Branch<V> {
        if !matches!(self.content, Content::Branch(_)) {
            self.content = Content::Branch(Box::new(Branch {
                probes: Probes::default(),
                resident: self.take_leaf(),
                overflow: None,
            }));
        }
        let Content::Branch(branch) = &mut self.content else {
            unreachable!("it has just become a branch");
        };
        branch
    }

    /// Frees a branch that is no longer needed.
    #[inline]
    fn shrink(&mut self) {
        if let Content::Branch(branch) = &mut self.content
            && branch.probes.is_empty()
            && branch.overflow.is_none()
        {
            self.content = branch
                .resident
                .take()
                .map_or(Content::Unused, Content::Leaf);
        }
    }
}

impl<V> Branch<V> {
    fn remove(&mut self, pattern: &[u8]) -> Option<V> {
        if let Some(entry) = self.resident.take_if(|entry| entry.is(pattern)) {
            return Some(entry.value);
        }
        let overflow = self.overflow.as_mut()?;
        let value = overflow.remove(pattern)?;
        if overflow.is_empty() {
            self.overflow = None;
        } else if is_sparse(overflow.len(), overflow.capacity()) {
            overflow.shrink_to(2 * overflow.len());
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::admission::REPLICA_BYTES;
    use crate::routing::audience::PackedAudience;
    use crate::routing::pattern::probes::Probe;

    #[test]
    fn a_pattern_is_charged_for_a_node_a_branch_and_a_probe() {
        let node_bytes = size_of::<TrieNode<PackedAudience>>();
        assert_eq!(node_bytes, 40);
        // A bucket has a control byte, and a table that has just doubled is 7/16 full.
        let bucket_bytes = ((node_bytes + 1) * 16).div_ceil(7);
        let branch_bytes = size_of::<Branch<PackedAudience>>();
        assert!(bucket_bytes + branch_bytes + size_of::<Probe>() <= REPLICA_BYTES);
    }
}
