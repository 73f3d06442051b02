//! A map from glob patterns to values that finds the patterns matching a channel without trying
//! them all.
//!
//! The [trie](super::pattern_trie) proposes candidates and each candidate's [`Glob`] has the last
//! word, so the cost of a lookup follows the channel and its matches, not the number of patterns.

use ahash::RandomState;
use hashbrown::{HashTable, hash_table};

use super::glob::Glob;
use super::pattern_trie::{Address, PatternId, PatternTrie, is_sparse};

/// Patterns are distinct when their bytes are, even if they match the same channels.
///
/// ```
/// use corecast::routing::PatternIndex;
///
/// let mut index = PatternIndex::default();
/// index.get_or_insert_with(b"user:42:*", || "Ada");
/// index.get_or_insert_with(b"user:43:*", || "Grace");
///
/// let mut readers = Vec::new();
/// index.for_each_match(b"user:42:login", |&reader| readers.push(reader));
/// assert_eq!(readers, ["Ada"]);
/// ```
pub struct PatternIndex<V> {
    /// Indexed by [`PatternId`]. The last entry fills any gap, so that the vector can shrink.
    entries: Vec<Entry<V>>,
    /// Each id with the hash of its pattern, which spares a resize from reading every pattern.
    ids: HashTable<(u64, PatternId)>,
    seed: RandomState,
    trie: PatternTrie,
}

struct Entry<V> {
    glob: Glob,
    value: V,
    address: Address,
}

impl<V> Default for PatternIndex<V> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            ids: HashTable::new(),
            seed: RandomState::new(),
            trie: PatternTrie::default(),
        }
    }
}

impl<V> PatternIndex<V> {
    /// The number of distinct patterns.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The value of `pattern`, which is added with the value `make()` if it is new.
    pub fn get_or_insert_with(&mut self, pattern: &[u8], make: impl FnOnce() -> V) -> &mut V {
        let hash = self.seed.hash_one(pattern);
        let is_wanted = Self::is_id_of(&self.entries, pattern);
        let id = match self.ids.entry(hash, is_wanted, |&(hash, _)| hash) {
            hash_table::Entry::Occupied(known) => known.get().1,
            hash_table::Entry::Vacant(vacancy) => {
                let id = PatternId(self.entries.len());
                self.entries.push(Entry {
                    glob: Glob::new(pattern),
                    value: make(),
                    address: self.trie.insert(id, pattern),
                });
                vacancy.insert((hash, id));
                id
            }
        };
        &mut self.entries[id.0].value
    }

    /// The value of exactly this pattern.
    pub fn get_mut(&mut self, pattern: &[u8]) -> Option<&mut V> {
        let hash = self.seed.hash_one(pattern);
        let &(_, id) = self
            .ids
            .find(hash, Self::is_id_of(&self.entries, pattern))?;
        Some(&mut self.entries[id.0].value)
    }

    /// Removes exactly this pattern and returns its value.
    pub fn remove(&mut self, pattern: &[u8]) -> Option<V> {
        let hash = self.seed.hash_one(pattern);
        let known = self
            .ids
            .find_entry(hash, Self::is_id_of(&self.entries, pattern));
        let ((_, id), _) = known.ok()?.remove();

        let address = self.entries[id.0].address;
        if let Some(neighbour) = self.trie.remove(pattern, address) {
            self.entries[neighbour.0].address.take_seat_of(address);
        }
        let removed = self.entries.swap_remove(id.0);
        self.rename_moved_entry(id);

        let len = self.len();
        if is_sparse(len, self.entries.capacity()) {
            self.entries.shrink_to(2 * len);
            self.ids.shrink_to(2 * len, |&(hash, _)| hash);
        }
        Some(removed.value)
    }

    /// Visits the value of each pattern that matches `channel`, once each and in no set order.
    #[inline]
    pub fn for_each_match(&mut self, channel: &[u8], mut visit: impl FnMut(&V)) {
        if self.is_empty() {
            return;
        }
        self.trie.for_each_candidate(channel, |id| {
            let entry = &self.entries[id.0];
            if entry.glob.matches(channel) {
                visit(&entry.value);
            }
        });
    }

    /// Records that what was the last entry now has `new_id`, unless it was the one removed.
    fn rename_moved_entry(&mut self, new_id: PatternId) {
        let Some(moved) = self.entries.get(new_id.0) else {
            return;
        };
        let old_id = PatternId(self.entries.len());
        let hash = self.seed.hash_one(moved.glob.source());
        let known = self.ids.find_mut(hash, |&(_, id)| id == old_id);
        known.expect("every entry has an id").1 = new_id;
        self.trie.rename(moved.address, new_id);
    }

    fn is_id_of(entries: &[Entry<V>], pattern: &[u8]) -> impl Fn(&(u64, PatternId)) -> bool {
        move |(_, id)| entries[id.0].glob.source() == pattern
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                index
                    .trie
                    .for_each_candidate(channel.as_bytes(), |_| candidates += 1);
                assert!((1..=4).contains(&candidates), "{candidates} for {channel}");
            }
        }
    }

    #[test]
    fn removing_every_pattern_gives_all_memory_back() {
        let mut index = PatternIndex::default();
        for family in FAMILIES.into_iter().chain(["[^#]*"]) {
            add_family(&mut index, family);
            index.for_each_match(b"org:1:room:1:", |()| ());
            for number in 0..PATTERNS_PER_FAMILY {
                assert!(index.remove(pattern(family, number).as_bytes()).is_some());
            }
            assert_eq!(index.entries.capacity() + index.ids.allocation_size(), 0);
            assert!(!index.trie.holds_memory(), "{family}");
        }
    }
}
