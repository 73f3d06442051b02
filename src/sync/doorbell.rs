//! Wakes a core, but only if it sleeps: a busy one costs its peers no system call.

use std::task::Waker;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicBool, Ordering, fence};

/// The two fences order each side's store before its load. So either the
/// sleeper sees the new work, or the ringer sees the sleeper.
pub struct Doorbell {
    /// Released and acquired, so that the waker sees which thread sleeps.
    asleep: CachePadded<AtomicBool>,
    waker: Waker,
}

impl Doorbell {
    pub fn new(waker: Waker) -> Self {
        Self {
            asleep: CachePadded::default(),
            waker,
        }
    }

    /// Call after leaving work for the owner, and with no lock held.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Acquire) {
            self.waker.wake_by_ref();
        }
    }

    /// The owner calls this, then looks for work once more, and only then sleeps.
    pub fn arm(&self) {
        self.asleep.store(true, Ordering::Release);
        fence(Ordering::SeqCst);
    }

    pub fn disarm(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}
