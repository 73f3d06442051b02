//! Bounds what each core has in flight, which is what bounds every ring.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Doorbell, Limits};

/// Batches count in the bits above this one and bytes below it, so that one
/// atomic operation both returns credit and tells whether it had run out.
const ONE_BATCH: u64 = 1 << 48;

pub struct Credit {
    /// Released when a batch is dropped, after it has left every ring, and
    /// acquired by the origin before it pushes to those rings again.
    in_flight: AtomicU64,
    limits: Limits,
    origin: Arc<Doorbell>,
}

impl Credit {
    pub fn new(limits: Limits, origin: Arc<Doorbell>) -> Self {
        Self {
            in_flight: AtomicU64::new(0),
            limits,
            origin,
        }
    }

    /// Any credit admits a whole batch, however large, so no command can be too big to start.
    pub fn is_available(&self) -> bool {
        self.admits(self.in_flight.load(Ordering::Acquire))
    }

    pub fn is_unused(&self) -> bool {
        self.in_flight.load(Ordering::Acquire) == 0
    }

    pub fn borrow(self: &Arc<Self>, bytes: usize) -> Loan {
        let amount = ONE_BATCH + bytes as u64;
        self.in_flight.fetch_add(amount, Ordering::Relaxed);
        Loan {
            credit: Arc::clone(self),
            amount,
        }
    }

    fn admits(&self, in_flight: u64) -> bool {
        in_flight / ONE_BATCH < self.limits.credit_batches as u64
            && in_flight % ONE_BATCH < self.limits.credit_bytes as u64
    }
}

/// One batch's share of the credit, returned by whichever core drops the batch last.
pub struct Loan {
    credit: Arc<Credit>,
    amount: u64,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let credit = &self.credit;
        let before = credit.in_flight.fetch_sub(self.amount, Ordering::Release);
        if !credit.admits(before) {
            credit.origin.ring();
        }
    }
}
