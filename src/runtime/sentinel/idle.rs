//! Which connection has been idle longest, so that it can make way for a new one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

/// Each connection's signal to close, under a rank that grows with the time of its latest input.
#[derive(Default)]
pub struct IdleOrder(Mutex<(u64, BTreeMap<u64, Arc<Notify>>)>);

impl IdleOrder {
    /// Returns false if no connection is left to close.
    pub fn evict_idlest(&self) -> bool {
        let idlest = self.lock().1.pop_first();
        idlest.map(|(_, signal)| signal.notify_one()).is_some()
    }

    /// Puts a connection last, for as long as the result lives.
    pub fn enter(&self, signal: &Arc<Notify>) -> IdleEntry<'_> {
        let (rank, signals) = &mut *self.lock();
        *rank += 1;
        signals.insert(*rank, Arc::clone(signal));
        IdleEntry(self, *rank)
    }

    fn lock(&self) -> MutexGuard<'_, (u64, BTreeMap<u64, Arc<Notify>>)> {
        self.0.lock().expect("no holder panics")
    }
}

pub struct IdleEntry<'a>(&'a IdleOrder, u64);

impl Drop for IdleEntry<'_> {
    fn drop(&mut self) {
        self.0.lock().1.remove(&self.1);
    }
}
