//! A map from glob patterns to values that finds the patterns matching a channel without trying
//! them all.
//!
//! It is a trie whose edges are whole [keys](super::key). A pattern follows its keys to the
//! first unused node, or until they run out, so the trie is deep only where patterns share keys:
//!
//! ```text
//! root -+- "user:1:" at the start          user:1:*
//!       +- "org:" at the start             org:*:room:1:*
//!            +- ":room:2:" anywhere        org:*:room:2:*
//!            +- ":room:3:" anywhere        org:*:room:3:*
//! ```
//!
//! A lookup follows the keys that the channel contains, and runs the glob of each pattern it meets.
//!
//! Nodes hold neither keys nor links. They share one hash table, each under the hash of its path,
//! so an edge costs one table lookup whatever the fan-out. Should two paths collide they share a
//! node, which adds candidates and loses none. The hash has 63 secret bits, so a lookup need not
//! guard against reaching one node by two of its own paths.

use std::mem;

use ahash::RandomState;
use smallvec::SmallVec;

use super::glob::Glob;
use super::key::{Anchor, Key, keys};
use super::node::{Path, TrieNode};
use super::probes::Probes;
use super::visited::Visited;
use crate::routing::split_table::SplitTable;

const WARMED_LEVELS: usize = 3;
const WARMED_PATHS_PER_CHANNEL: usize = 8;

/// Patterns are distinct when their bytes are, even if they match the same channels.
///
/// ```
/// use corecast::routing::PatternIndex;
///
/// let mut index = PatternIndex::default();
/// index.get_or_insert_with(b"user:42:*", || "first");
/// index.get_or_insert_with(b"user:43:*", || "second");
///
/// let mut readers = Vec::new();
/// index.for_each_match(b"user:42:login", |&reader| readers.push(reader));
/// assert_eq!(readers, ["first"]);
/// ```
pub struct PatternIndex<V> {
    /// The patterns that live here have no keys, and are candidates for every channel.
    root: TrieNode<V>,
    nodes: SplitTable<TrieNode<V>>,
    seed: RandomState,
    len: usize,
}

/// The path to the node that stores a pattern, or would store it.
struct TriePath<'a> {
    /// The nodes on the way, each with the key that leads on.
    edges: SmallVec<[(Path, Key<'a>); 2]>,
    end: Path,
    has_pattern: bool,
}

impl<V> Default for PatternIndex<V> {
    fn default() -> Self {
        Self {
            root: TrieNode::new(Path::ROOT),
            nodes: SplitTable::default(),
            seed: RandomState::new(),
            len: 0,
        }
    }
}

impl<V> PatternIndex<V> {
    /// The number of distinct patterns.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value of `pattern`, which is added with the value `make()` if it is new.
    pub fn get_or_insert_with(&mut self, pattern: &[u8], make: impl FnOnce() -> V) -> &mut V {
        let trie_path = self.follow(pattern);
        if trie_path.has_pattern {
            let value = self.node_mut(trie_path.end).get_mut(pattern);
            return value.expect("it was just found");
        }
        for (path, key) in &trie_path.edges {
            self.node_mut(*path).add_key(key);
        }
        self.len += 1;
        let node = match self.node(trie_path.end) {
            Some(_) => self.node_mut(trie_path.end),
            None => self.nodes.insert(TrieNode::new(trie_path.end)),
        };
        node.insert(pattern, make())
    }

    /// Shows `is_spent` the value of exactly this pattern, and removes the two if it says so.
    pub fn remove_if(
        &mut self,
        pattern: &[u8],
        is_spent: impl FnOnce(&mut V) -> bool,
    ) -> Option<V> {
        let trie_path = self.follow(pattern);
        let node = trie_path
            .has_pattern
            .then(|| self.node_mut(trie_path.end))?;
        if !is_spent(node.get_mut(pattern)?) {
            return None;
        }
        let value = node.remove(pattern);
        self.len -= 1;
        for (path, key) in &trie_path.edges {
            self.node_mut(*path).remove_key(key);
        }
        let paths = trie_path
            .edges
            .iter()
            .map(|(path, _)| *path)
            .chain([trie_path.end]);
        for path in paths.skip(1) {
            self.nodes
                .remove(path.0, |node| node.path == path && node.is_unused());
        }
        value
    }

    /// Visits the value of each pattern that matches `channel`, once each and in no set order.
    #[inline]
    pub fn for_each_match(&self, channel: &[u8], mut visit: impl FnMut(&V)) {
        self.for_each_candidate(
            channel,
            #[inline(always)]
            |glob, value| {
                if glob.matches(channel) {
                    visit(value);
                }
            },
        );
    }

    /// Visits every pattern and its value.
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a [u8], &'a V)) {
        for node in self.nodes.iter().chain([&self.root]) {
            node.for_each(&mut |glob, value| visit(glob.source(), value));
        }
    }

    /// Visits some of the patterns, and returns the cursor for the next. A scan from 0 meets every
    /// pattern that stays in the index.
    pub fn scan(&self, cursor: usize, mut visit: impl FnMut(&[u8], &V)) -> Option<usize> {
        let (nodes, next) = self.nodes.scan(cursor);
        for node in nodes.chain((cursor == 0).then_some(&self.root)) {
            node.for_each(&mut |glob, value| visit(glob.source(), value));
        }
        next
    }

    /// Touches the nodes that these channels' lookups will reach in their first steps. It goes
    /// level by level, so that the cache misses of all channels overlap. `touch` loads what a value
    /// points to.
    pub fn warm<'a>(&self, channels: impl Iterator<Item = &'a [u8]>, touch: impl Fn(&V)) {
        let mut parents: Vec<_> = channels.map(|channel| (&self.root, channel)).collect();
        let most_paths = WARMED_PATHS_PER_CHANNEL * parents.len();
        let mut paths = Vec::with_capacity(parents.len());
        for _ in 0..WARMED_LEVELS {
            for (parent, channel) in parents.drain(..) {
                if let Some(probes) = parent.probes()
                    && paths.len() < most_paths
                {
                    probes.for_each_slice(channel, |anchor, slice| {
                        paths.push((parent.path.child(&self.seed, anchor, slice), channel));
                    });
                }
            }
            // Finding where a node is reads none of it.
            let find =
                |(path, channel): (Path, _)| Some((self.nodes.candidates(path.0).next()?, channel));
            parents.extend(paths.drain(..).filter_map(find));
            parents.iter().for_each(|(node, _)| node.warm());
            parents
                .iter()
                .for_each(|(node, _)| node.warm_resident(&touch));
        }
    }

    /// Visits, once each, every pattern that matches `channel` and a few that do not.
    #[inline(always)]
    fn for_each_candidate(&self, channel: &[u8], mut visit: impl FnMut(&Glob, &V)) {
        self.root.for_each(&mut visit);
        let Some(mut probes) = self.root.probes() else {
            return;
        };
        let mut parent = Path::ROOT;
        let mut pending = SmallVec::<[(Path, &Probes); 8]>::new();
        let mut visited = None::<Visited>;
        let find = |path: Path| self.nodes.find(path.0, is_at(path));
        loop {
            probes.for_each_slice(
                channel,
                #[inline(always)]
                |anchor, slice| {
                    let path = parent.child(&self.seed, anchor, slice);
                    if let Some(node) = find(path)
                        && (anchor != Anchor::Floating
                            || visited.get_or_insert_default().insert(path))
                    {
                        node.for_each(&mut visit);
                        if let Some(probes) = node.probes() {
                            pending.push((path, probes));
                        }
                    }
                },
            );
            let Some(next) = pending.pop() else {
                break;
            };
            (parent, probes) = next;
        }
    }

    /// Follows the keys of `pattern` until it turns up, they run out, or there is no node.
    #[inline(always)]
    fn follow<'a>(&self, pattern: &'a [u8]) -> TriePath<'a> {
        let mut trie_path = TriePath {
            edges: SmallVec::new(),
            end: Path::ROOT,
            has_pattern: self.root.contains(pattern),
        };
        if !trie_path.has_pattern {
            // `any` drives the nested iterators from inside, which is much faster than `for`.
            keys(pattern).any(|key| {
                let child = trie_path.end.child(&self.seed, key.anchor, &key.bytes);
                trie_path
                    .edges
                    .push((mem::replace(&mut trie_path.end, child), key));
                let node = self.node(child);
                trie_path.has_pattern = node.is_some_and(|node| node.contains(pattern));
                trie_path.has_pattern || node.is_none()
            });
        }
        trie_path
    }

    fn node(&self, path: Path) -> Option<&TrieNode<V>> {
        match path {
            Path::ROOT => Some(&self.root),
            _ => self.nodes.find(path.0, is_at(path)),
        }
    }

    fn node_mut(&mut self, path: Path) -> &mut TrieNode<V> {
        match path {
            Path::ROOT => &mut self.root,
            _ => self
                .nodes
                .find_mut(path.0, is_at(path))
                .expect("the node exists"),
        }
    }
}

fn is_at<V>(path: Path) -> impl Fn(&TrieNode<V>) -> bool {
    move |node| node.path == path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::audience::PackedAudience;

    /// Families of patterns. `#` stands for a number, `<` and `>` for its two halves, `%` for an
    /// id derived from it, and `~` for a long run of literal bytes.
    const FAMILIES: [&str; 14] = [
        "user:#:*",
        "*:#:",
        "*/dev#/*",
        "org:*:room:#:*",
        "org:<:*:room:>:*",
        "*/site</*/dev>/*",
        "~:#:*",
        "*:#:~",
        "*~:#:*",
        "*%*",
        "session:%",
        "eu-??:[a-c]:#:*",
        "*/[a-c]?/#/?*",
        "*:#:??.log",
    ];
    const PATTERNS_PER_FAMILY: u64 = 2_500;

    fn pattern(family: &str, number: u64) -> String {
        let id = fastrand::Rng::with_seed(number).u128(..);
        family
            .replace('#', &number.to_string())
            .replace('<', &(number / 50).to_string())
            .replace('>', &(number % 50).to_string())
            .replace('%', &format!("{id:032x}"))
            .replace(
                '~',
                "a.rather.long.namespace.that.every.service.of.one.company.shares",
            )
    }

    fn add_family(index: &mut PatternIndex<()>, family: &str) {
        for number in 0..PATTERNS_PER_FAMILY {
            index.get_or_insert_with(pattern(family, number).as_bytes(), || ());
        }
    }

    #[test]
    fn a_lookup_tries_only_a_few_of_many_patterns() {
        for family in FAMILIES {
            let mut index = PatternIndex::default();
            add_family(&mut index, family);
            for number in (0..PATTERNS_PER_FAMILY).step_by(7) {
                let channel = pattern(family, number)
                    .replace("[a-c]", "b")
                    .replace(['*', '?'], "x");
                let mut candidates = 0;
                index.for_each_candidate(channel.as_bytes(), |_, ()| candidates += 1);
                assert!((1..=4).contains(&candidates), "{candidates} for {channel}");
            }
        }
    }

    #[test]
    fn a_hundred_thousand_short_patterns_take_under_60_bytes_each() {
        let mut index = PatternIndex::<PackedAudience>::default();
        for number in 0..100_000 {
            index.get_or_insert_with(format!("user:{number}:*").as_bytes(), Default::default);
        }
        assert!(index.nodes.iter().all(|node| node.probes().is_none()));
        let bytes_each = index.nodes.allocation_size() / index.len();
        assert!(bytes_each < 60, "{bytes_each}");
    }

    #[test]
    fn removing_every_pattern_gives_all_memory_back() {
        let mut index = PatternIndex::default();
        for family in FAMILIES.into_iter().chain(["[^#]*"]) {
            add_family(&mut index, family);
            index.for_each_match(b"org:1:room:1:", |()| ());
            for number in 0..PATTERNS_PER_FAMILY {
                assert!(
                    index
                        .remove_if(pattern(family, number).as_bytes(), |()| true)
                        .is_some()
                );
            }
            assert_eq!(index.nodes.allocation_size(), 0);
            assert!(index.root.is_unused(), "{family}");
        }
    }
}
