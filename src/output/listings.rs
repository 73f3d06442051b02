//! Makes listings wait for room, since a short request can ask for megabytes.
//!
//! A listing needs a [`ListingPermit`] to start, and gets one while the listings that are being made or
//! read take less than a quarter of the budget. One that is expected to be small may go on to half,
//! so that an operator does not wait for somebody's large ones.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::budget::{Budget, SharedBudget};
use crate::sync::Pause;

const BUDGET_PARTS: usize = 4;
/// However small they seem, no more than this many are made at once.
const MOST_AT_ONCE: usize = 16;
/// A listing is charged in steps of this size, and a smaller one is never refused.
const STEP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Listings(Mutex<Quota>);

#[derive(Default)]
struct Quota {
    bytes: usize,
    /// For large listings and for small. A connection has at most one entry, which bounds them.
    waiting: [VecDeque<(Weak<ListingPermit>, Arc<Pause>)>; 2],
}

impl SharedBudget {
    fn listings(&self) -> MutexGuard<'_, Quota> {
        self.listings.0.lock().expect("a panic ends the process")
    }

    fn has_room(&self, state: &Quota, is_small: bool) -> bool {
        state.bytes < self.quota_bytes() << u8::from(is_small)
    }

    fn quota_bytes(&self) -> usize {
        (self.limit_bytes() / BUDGET_PARTS).max(1)
    }
}

/// A part of the listings' quota, which is passed on to those that wait when it is dropped.
pub struct Share {
    budget: Arc<SharedBudget>,
    /// Changed under the lock.
    bytes: AtomicUsize,
}

impl Share {
    /// Returns what all listings then take.
    fn grow(&self, state: &mut Quota, bytes: usize) -> usize {
        self.bytes.fetch_add(bytes, Relaxed);
        state.bytes += bytes;
        state.bytes
    }

    pub fn give_up(&self) {
        let (mut state, mut granted) = (self.budget.listings(), Vec::new());
        state.bytes -= self.bytes.swap(0, Relaxed);
        for is_small in [true, false] {
            while self.budget.has_room(&state, is_small)
                && let Some((permit, pause)) = state.waiting[usize::from(is_small)].pop_front()
            {
                let permit = permit.upgrade().inspect(|permit| permit.grant(&mut state));
                granted.push((permit, pause));
            }
        }
        // Dropping a permit takes the lock.
        drop(state);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if *self.bytes.get_mut() > 0 {
            self.give_up();
        }
    }
}

/// Covers the making of one listing, or of all in one transaction.
pub struct ListingPermit {
    share: Share,
    estimate_bytes: usize,
    /// A transaction's listings must fit the quota. A single one may take most of the budget.
    is_single: bool,
    /// What the cores' parts take, with the reply that will be made of them.
    gathered_bytes: AtomicUsize,
    /// The part of that which has not become a reply yet.
    charged_bytes: AtomicUsize,
    is_refused: AtomicBool,
}

impl ListingPermit {
    fn grant(&self, state: &mut Quota) {
        let quota_bytes = self.share.budget.quota_bytes();
        let bytes = self
            .estimate_bytes
            .clamp(quota_bytes.div_ceil(MOST_AT_ONCE), quota_bytes);
        self.share.grow(state, bytes);
    }

    /// Has `gather` make one core's part. It must ask its argument whether an entry of so many
    /// bytes may be added.
    pub fn meter<T>(&self, gather: impl FnOnce(&mut dyn FnMut(usize) -> bool) -> T) -> T {
        let mut uncharged_bytes = 0;
        let part = gather(&mut |bytes| {
            uncharged_bytes += bytes;
            if uncharged_bytes >= STEP_BYTES {
                self.gather(std::mem::take(&mut uncharged_bytes));
            }
            !self.is_refused()
        });
        self.gather(uncharged_bytes);
        part
    }

    /// Whether it has outgrown the budget, so that some part is incomplete.
    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }

    /// Call when the parts have become a reply, which is charged by itself.
    pub fn discharge(&self) {
        let bytes = self.charged_bytes.swap(0, Relaxed);
        if bytes > 0 {
            self.share.budget.add(-bytes.cast_signed());
        }
    }

    fn gather(&self, part_bytes: usize) {
        let (budget, bytes) = (&self.share.budget, 2 * part_bytes);
        if bytes == 0 || self.is_refused() {
            return;
        }
        let total_bytes = self.gathered_bytes.fetch_add(bytes, Relaxed) + bytes;
        let is_too_large = self.share.grow(&mut budget.listings(), bytes) > budget.limit_bytes()
            || !self.is_single && total_bytes > budget.quota_bytes();
        if is_too_large && total_bytes >= 2 * STEP_BYTES {
            return self.is_refused.store(true, Relaxed);
        }
        self.charged_bytes.fetch_add(bytes, Relaxed);
        budget.add(bytes.cast_signed());
    }
}

impl Drop for ListingPermit {
    fn drop(&mut self) {
        self.discharge();
    }
}

impl Budget {
    /// If there is no room yet, the permit is valid once the pause that `wait` gives has ended.
    pub fn request_listing(
        &self,
        listings: usize,
        estimate_bytes: usize,
        wait: impl FnOnce() -> Arc<Pause>,
    ) -> Arc<ListingPermit> {
        let permit = Arc::new(ListingPermit {
            share: self.share(),
            estimate_bytes: listings * estimate_bytes,
            is_single: listings == 1,
            charged_bytes: AtomicUsize::new(0),
            gathered_bytes: AtomicUsize::new(0),
            is_refused: AtomicBool::new(false),
        });
        let mut state = self.shared.listings();
        let is_small = permit.estimate_bytes <= self.shared.quota_bytes() / MOST_AT_ONCE;
        if self.shared.has_room(&state, is_small) && state.waiting[usize::from(is_small)].is_empty()
        {
            permit.grant(&mut state);
        } else {
            state.waiting[usize::from(is_small)].push_back((Arc::downgrade(&permit), wait()));
        }
        permit
    }

    /// For a finished listing that has yet to be read.
    pub fn unread_listing(&self, bytes: usize) -> Share {
        let share = self.share();
        share.grow(&mut self.shared.listings(), bytes);
        share
    }

    fn share(&self) -> Share {
        Share {
            budget: Arc::clone(&self.shared),
            bytes: AtomicUsize::new(0),
        }
    }
}
