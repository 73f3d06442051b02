//! Loom's versions of the names in `src/sync/mod.rs`.

#[path = "../../src/sync/doorbell.rs"]
mod doorbell;

pub use doorbell::Doorbell;
pub use loom::sync::atomic::{AtomicU64, Ordering, fence};
pub use loom::sync::{Mutex, MutexGuard, RwLock};

pub mod crossbeam_channel {
    pub use crate::ring::{Receiver, Sender, bounded};
}

/// Loom leaves a store and a concurrent swap unordered, so a reader can take the swap for
/// the later one although it read an earlier value. No machine does that. Storing by swap
/// gives the writes one order, and loads stay free to be stale.
#[derive(Default)]
pub struct AtomicBool(loom::sync::atomic::AtomicBool);

impl AtomicBool {
    pub fn load(&self, ordering: Ordering) -> bool {
        self.0.load(ordering)
    }

    pub fn store(&self, value: bool, ordering: Ordering) {
        self.swap(value, ordering);
    }

    pub fn swap(&self, value: bool, ordering: Ordering) -> bool {
        self.0.swap(value, ordering)
    }
}

/// Loom's has no `get_mut`, so the starting value is kept beside the atomic.
pub struct AtomicUsize {
    start: usize,
    subtracted: loom::sync::atomic::AtomicUsize,
}

impl AtomicUsize {
    pub fn new(start: usize) -> Self {
        let subtracted = Default::default();
        Self { start, subtracted }
    }

    pub fn get_mut(&mut self) -> &mut usize {
        &mut self.start
    }

    pub fn fetch_sub(&self, amount: usize, ordering: Ordering) -> usize {
        self.start - self.subtracted.fetch_add(amount, ordering)
    }
}
