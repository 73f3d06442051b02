//! Narrows a set of patterns down to the few that could match a channel.
//!
//! This is a trie whose edges are whole [keys](super::pattern_key). A pattern follows its keys to
//! the first unused node, or until they run out, so the trie is deep only where patterns share
//! literals:
//!
//! ```text
//! root -+- "user:1:" at the start         user:1:*
//!       +- "org:" at the start            org:*:room:1:*
//!            +- ":room:2:" anywhere       org:*:room:2:*
//!            +- ":room:3:" anywhere       org:*:room:3:*
//! ```
//!
//! Nodes hold neither keys nor links. All live in one hash table, each under the hash of its path,
//! so following an edge is one table lookup whatever the fan-out. Should two paths collide, they
//! share a node, which adds candidates and loses none.

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};

use ahash::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::pattern_key::{Anchor, keys};
use super::pattern_probes::Probes;

/// The caller's name for a pattern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PatternId(pub usize);

/// Where a pattern lives in the trie.
#[derive(Clone, Copy)]
pub(super) struct Address {
    path: Path,
    /// How many of the pattern's keys lead to its node.
    depth: usize,
    /// Its index among the node's residents.
    seat: usize,
}

impl Address {
    /// Moves to the seat that a neighbour in the same node has left.
    pub fn take_seat_of(&mut self, neighbour: Self) {
        self.seat = neighbour.seat;
    }
}

/// The hash of the keys that lead from the root to a node.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Path(u64);

impl Path {
    const ROOT: Self = Self(0);

    #[inline]
    fn child(self, seed: &RandomState, anchor: Anchor, key: &[u8]) -> Self {
        let anchor = match anchor {
            Anchor::Start(offset) => offset as u64,
            Anchor::End(distance) => !(distance as u64),
            Anchor::Floating => u64::MAX,
        };
        let mut hasher = seed.build_hasher();
        hasher.write_u64(self.0 ^ anchor);
        hasher.write(key);
        // One forced bit keeps every child apart from the root.
        Self(hasher.finish() | 1 << 32)
    }
}

#[derive(Default)]
struct Node {
    path: Path,
    /// The last lookup to reach this node. A floating key may occur in a channel many times.
    last_lookup: Cell<u64>,
    residents: SmallVec<[PatternId; 2]>,
    /// The next key of each pattern that lives further down.
    probes: Option<Box<Probes>>,
}

#[derive(Default)]
pub(super) struct PatternTrie {
    /// Its residents have no keys, and are candidates for every channel.
    root: Node,
    nodes: HashTable<Node>,
    seed: RandomState,
    lookup_count: u64,
    /// Nodes that the current lookup has yet to descend from. Kept for its capacity.
    pending: Vec<Path>,
}

impl PatternTrie {
    pub fn insert(&mut self, id: PatternId, pattern: &[u8]) -> Address {
        let mut node = &mut self.root;
        let mut depth = 0;
        for key in keys(pattern) {
            node.probes.get_or_insert_default().add(&key);
            let path = node.path.child(&self.seed, key.anchor, &key.bytes);
            let entry = self.nodes.entry(path.0, Node::is_at(path), Node::hash);
            node = entry
                .or_insert_with(|| Node {
                    path,
                    ..Node::default()
                })
                .into_mut();
            depth += 1;
            if node.is_unused() {
                break;
            }
        }
        let (path, seat) = (node.path, node.residents.len());
        node.residents.push(id);
        Address { path, depth, seat }
    }

    /// Removes `pattern` from `address`. Returns the neighbour that took over its seat, if any.
    pub fn remove(&mut self, pattern: &[u8], address: Address) -> Option<PatternId> {
        let mut path = Path::ROOT;
        for key in keys(pattern).take(address.depth) {
            let node = self.node_mut(path);
            node.probes.take_if(|probes| {
                probes.remove(&key);
                probes.is_empty()
            });
            self.discard_if_unused(path);
            path = path.child(&self.seed, key.anchor, &key.bytes);
        }
        let residents = &mut self.node_mut(path).residents;
        residents.swap_remove(address.seat);
        let neighbour = residents.get(address.seat).copied();
        if is_sparse(residents.len(), residents.capacity()) {
            residents.shrink_to_fit();
        }
        self.discard_if_unused(path);
        neighbour
    }

    /// Gives the pattern at `address` a new id.
    pub fn rename(&mut self, address: Address, id: PatternId) {
        self.node_mut(address.path).residents[address.seat] = id;
    }

    /// Visits, once each, every pattern that matches `channel` and a few that do not.
    #[inline]
    pub fn for_each_candidate(&mut self, channel: &[u8], mut visit: impl FnMut(PatternId)) {
        self.lookup_count += 1;
        let find = |path: Path| self.nodes.find(path.0, Node::is_at(path));
        let mut parent = &self.root;
        parent.residents.iter().copied().for_each(&mut visit);
        while let Some(probes) = &parent.probes {
            probes.for_each_slice(channel, |anchor, slice| {
                if let Some(node) = find(parent.path.child(&self.seed, anchor, slice))
                    && node.last_lookup.replace(self.lookup_count) != self.lookup_count
                {
                    node.residents.iter().copied().for_each(&mut visit);
                    if node.probes.is_some() {
                        self.pending.push(node.path);
                    }
                }
            });
            let Some(next) = self.pending.pop().and_then(find) else {
                break;
            };
            parent = next;
        }
    }

    fn node_mut(&mut self, path: Path) -> &mut Node {
        if path == Path::ROOT {
            return &mut self.root;
        }
        let node = self.nodes.find_mut(path.0, Node::is_at(path));
        node.expect("a node outlives the patterns at and below it")
    }

    fn discard_if_unused(&mut self, path: Path) {
        if let Ok(entry) = self.nodes.find_entry(path.0, Node::is_at(path))
            && entry.get().is_unused()
        {
            entry.remove();
            if is_sparse(self.nodes.len(), self.nodes.capacity()) {
                self.nodes.shrink_to(2 * self.nodes.len(), Node::hash);
                self.pending = Vec::new();
            }
        }
    }

    #[cfg(test)]
    pub fn holds_memory(&self) -> bool {
        self.nodes.allocation_size() + self.pending.capacity() > 0
            || self.root.residents.spilled()
            || self.root.probes.is_some()
    }
}

impl Node {
    #[inline]
    fn is_at(path: Path) -> impl Fn(&Self) -> bool {
        move |node| node.path == path
    }

    fn hash(&self) -> u64 {
        self.path.0
    }

    fn is_unused(&self) -> bool {
        self.residents.is_empty() && self.probes.is_none()
    }
}

/// Whether a collection should give memory back. An empty one always should.
pub(super) fn is_sparse(len: usize, capacity: usize) -> bool {
    len <= capacity / 8
}
