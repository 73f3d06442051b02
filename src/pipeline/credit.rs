//! Bounds what each core has in flight, which is what bounds every ring.

use std::sync::Arc;

use super::sync::{AtomicU64, Ordering};
use super::{Doorbell, Limits};

/// Batches count in the bits above this one and bytes below it, so that one
/// atomic operation both returns credit and tells whether it had run out.
const ONE_BATCH: u64 = 1 << 48;

/// Which commands a batch may hold. Each level includes those before it, and has credit of its
/// own, so that a flood at one level shuts out no other.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clearance {
    /// Those that do not wait at the fence, such as subscription changes.
    #[default]
    Unfenced,
    Queries,
    Publishes,
}

impl Clearance {
    pub const ALL: [Self; 3] = [Self::Unfenced, Self::Queries, Self::Publishes];

    pub fn limits(self, limits: Limits) -> Limits {
        let parts = if self == Self::Publishes { 1 } else { 8 };
        Limits {
            credit_batches: limits.credit_batches.div_ceil(parts),
            ..limits
        }
    }
}

/// Any credit admits a whole batch, however large, so no command can be too big to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Funds {
    None,
    /// The second half is kept for connections with no publish in flight, so
    /// that a flood cannot shut them out.
    Reserve,
    Ample,
}

pub struct Credit {
    /// Released when a loan ends, after its batch has left every ring, and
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

    pub fn funds(&self) -> Funds {
        self.funds_at(self.in_flight.load(Ordering::Acquire))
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

    fn funds_at(&self, in_flight: u64) -> Funds {
        let (batches, bytes) = (
            (in_flight / ONE_BATCH) as usize,
            (in_flight % ONE_BATCH) as usize,
        );
        let is_under = |times| {
            times * batches < self.limits.credit_batches && times * bytes < self.limits.credit_bytes
        };
        match (is_under(2), is_under(1)) {
            (true, _) => Funds::Ample,
            (_, true) => Funds::Reserve,
            _ => Funds::None,
        }
    }
}

/// One batch's share of the credit, returned by whichever core is done with the batch last.
pub struct Loan {
    credit: Arc<Credit>,
    amount: u64,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let credit = &self.credit;
        let before = credit.in_flight.fetch_sub(self.amount, Ordering::Release);
        if credit.funds_at(before) != Funds::Ample {
            credit.origin.ring();
        }
    }
}
