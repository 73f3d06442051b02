//! Lets all replicas of the index keep one copy of a long pattern.
//!
//! The copies are in a pool of the whole process. Only adding and removing a long pattern lock it:
//! a lookup reads the bytes through its own pointer.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, MutexGuard};

use ahash::RandomState;
use crossbeam_utils::CachePadded;

use super::glob::{Glob, INLINE_BYTES};
use crate::routing::split_table::{Hashed, SplitTable};

/// All shards add a batch's patterns at the same time, and would queue at a single lock.
const STRIPES: usize = 32;

static POOL: LazyLock<Pool> = LazyLock::new(Pool::default);

#[derive(Default)]
struct Pool {
    seed: RandomState,
    stripes: [CachePadded<Mutex<SplitTable<Pooled>>>; STRIPES],
}

struct Pooled {
    hash: u64,
    glob: Glob,
    /// Counted under the lock. The glob's own count falls only after the lock is released.
    holders: usize,
}

impl Hashed for Pooled {
    fn hash(&self) -> u64 {
        self.hash
    }
}

impl Pool {
    /// The hash of `pattern`, and the stripe in which it belongs.
    fn lock(&self, pattern: &[u8]) -> (u64, MutexGuard<'_, SplitTable<Pooled>>) {
        let hash = self.seed.hash_one(pattern);
        // The tables use a hash's lowest and highest bits.
        let stripe = &self.stripes[(hash >> 32) as usize % STRIPES];
        (hash, stripe.lock().expect("a panic ends the process"))
    }

    fn acquire(&self, pattern: &[u8]) -> Glob {
        let (hash, mut stripe) = self.lock(pattern);
        let pooled = match stripe.find_mut(hash, |pooled| pooled.glob.source() == pattern) {
            Some(pooled) => pooled,
            None => stripe.insert(Pooled {
                hash,
                glob: Glob::new(pattern),
                holders: 0,
            }),
        };
        pooled.holders += 1;
        pooled.glob.clone()
    }

    /// Undoes the [`acquire`](Self::acquire) that returned `glob`.
    fn release(&self, glob: &Glob) {
        let (hash, mut stripe) = self.lock(glob.source());
        let is_same = |pooled: &Pooled| std::ptr::eq(pooled.glob.source(), glob.source());
        let pooled = stripe.find_mut(hash, is_same).expect("it was acquired");
        pooled.holders -= 1;
        if pooled.holders == 0 {
            stripe.remove(hash, is_same);
        }
    }
}

/// A glob whose bytes are inline or in the pool. As a key, it stands for those bytes.
pub(super) struct SharedGlob(Glob);

impl SharedGlob {
    #[inline]
    pub fn new(pattern: &[u8]) -> Self {
        Self(if pattern.len() > INLINE_BYTES {
            POOL.acquire(pattern)
        } else {
            Glob::new(pattern)
        })
    }
}

impl Drop for SharedGlob {
    #[inline]
    fn drop(&mut self) {
        if self.source().len() > INLINE_BYTES {
            POOL.release(self);
        }
    }
}

impl Deref for SharedGlob {
    type Target = Glob;

    #[inline]
    fn deref(&self) -> &Glob {
        &self.0
    }
}

impl Borrow<[u8]> for SharedGlob {
    fn borrow(&self) -> &[u8] {
        self.source()
    }
}

impl Hash for SharedGlob {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.source().hash(hasher);
    }
}

impl PartialEq for SharedGlob {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Eq for SharedGlob {}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn threads_share_a_long_pattern_until_the_last_lets_go() {
        let pattern = b"only.this.test.has.this.pattern.*";
        let is_pooled = || {
            let (hash, stripe) = POOL.lock(pattern);
            stripe.find(hash, |pooled| pooled.hash == hash).is_some()
        };
        let first = SharedGlob::new(pattern);
        let second = thread::spawn(|| SharedGlob::new(pattern)).join().unwrap();
        assert!(std::ptr::eq(first.source(), second.source()));
        drop(first);
        assert!(is_pooled());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..2_000).for_each(|_| drop(SharedGlob::new(pattern))));
            }
            drop(second);
        });
        assert!(!is_pooled());
    }
}
