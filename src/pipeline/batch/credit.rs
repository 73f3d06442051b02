//! Bounds what each core has in flight, which is what bounds every ring.

use std::sync::Arc;

use crate::catalog::Clearance;
use crate::sync::Doorbell;
use crate::sync::{AtomicU64, Ordering};

/// Batches count in the bits above this one and bytes below it, so that one
/// atomic operation both returns credit and tells whether it had run out.
const ONE_BATCH: u64 = 1 << 48;

/// The bounds on the pipeline's queues.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The batches of publishes that one core may have in flight.
    pub credit_batches: usize,
    /// A core starts no batch while this much of its input is in flight.
    pub credit_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            credit_batches: 128,
            credit_bytes: 2 << 20,
        }
    }
}

impl Limits {
    /// Publishes get the whole number of batches, and the other levels an eighth.
    pub(crate) fn of(self, clearance: Clearance) -> Self {
        let parts = if clearance == Clearance::Publishes {
            1
        } else {
            8
        };
        Self {
            credit_batches: self.credit_batches.div_ceil(parts),
            ..self
        }
    }
}

/// Any credit admits a whole batch, however large, so no command can be too big to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CreditLevel {
    None,
    /// The second half is kept for connections with no publish in flight, so
    /// that a flood cannot shut them out.
    Reserve,
    Ample,
}

pub struct Credit {
    /// Released when a permit is dropped, after its batch has left every ring, and
    /// acquired by the origin before it pushes to those rings again.
    in_flight: AtomicU64,
    pub limits: Limits,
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

    pub fn credit_level(&self) -> CreditLevel {
        self.level_at(self.in_flight.load(Ordering::Acquire))
    }

    pub fn is_unused(&self) -> bool {
        self.in_flight.load(Ordering::Acquire) == 0
    }

    pub fn borrow(self: &Arc<Self>, bytes: usize) -> CreditPermit {
        let amount = ONE_BATCH + bytes as u64;
        self.in_flight.fetch_add(amount, Ordering::Relaxed);
        CreditPermit {
            credit: Arc::clone(self),
            amount,
        }
    }

    fn level_at(&self, in_flight: u64) -> CreditLevel {
        let (batches, bytes) = (
            (in_flight / ONE_BATCH) as usize,
            (in_flight % ONE_BATCH) as usize,
        );
        let is_under = |times| {
            times * batches < self.limits.credit_batches && times * bytes < self.limits.credit_bytes
        };
        match (is_under(2), is_under(1)) {
            (true, _) => CreditLevel::Ample,
            (_, true) => CreditLevel::Reserve,
            _ => CreditLevel::None,
        }
    }
}

/// One batch's share of the credit, returned by whichever core is done with the batch last.
pub struct CreditPermit {
    credit: Arc<Credit>,
    amount: u64,
}

impl Drop for CreditPermit {
    fn drop(&mut self) {
        let credit = &self.credit;
        let before = credit.in_flight.fetch_sub(self.amount, Ordering::Release);
        if credit.level_at(before) != CreditLevel::Ample {
            credit.origin.ring();
        }
    }
}
