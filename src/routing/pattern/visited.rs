//! The nodes that one lookup has reached by a floating key, which a channel may contain many times.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::node::Path;

/// Most lookups reach one or two such nodes, and must not allocate.
const LISTED_PATHS: usize = 16;

/// A lookup that outgrows the list seldom has to grow the table too.
const TABLE_PATHS: usize = 112;

#[derive(Default)]
pub(super) struct Visited {
    first: SmallVec<[Path; LISTED_PATHS]>,
    rest: Option<HashTable<Path>>,
}

impl Visited {
    /// Adds `path`, and says whether it is new.
    #[inline(always)]
    pub fn insert(&mut self, path: Path) -> bool {
        if self.first.contains(&path) {
            return false;
        }
        if self.first.len() == LISTED_PATHS {
            return self.insert_in_rest(path);
        }
        self.first.push(path);
        true
    }

    #[inline(never)]
    fn insert_in_rest(&mut self, path: Path) -> bool {
        let rest = self
            .rest
            .get_or_insert_with(|| HashTable::with_capacity(TABLE_PATHS));
        let len = rest.len();
        rest.entry(path.0, |&seen| seen == path, |seen| seen.0)
            .or_insert(path);
        rest.len() > len
    }
}
