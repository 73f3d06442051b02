//! The one budget for what clients make the broker hold: backlogs, partial requests and
//! queued transactions. When it is exceeded, the core with the largest holder evicts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::Doorbell;
use crate::routing::CoreId;

/// A core keeps changes smaller than this to itself, so that it seldom writes shared memory.
const SLACK_BYTES: usize = 32 << 10;

/// These figures order nothing but the summons, which the doorbell's fences cover.
struct Budget {
    /// Signed, because one core may post a release before another has posted the charge.
    used_bytes: CachePadded<AtomicIsize>,
    cores: Box<[CachePadded<Standing>]>,
}

struct Standing {
    /// No holder on the core is much larger. It falls only when the core has looked.
    largest_bytes: AtomicUsize,
    summoned: AtomicBool,
    doorbell: Arc<Doorbell>,
}

/// One core's access to the budget.
pub struct Ledger {
    budget: Arc<Budget>,
    core: CoreId,
    unposted_bytes: isize,
    pub limit_bytes: usize,
}

impl Ledger {
    pub fn for_each_core(doorbells: &[Arc<Doorbell>]) -> impl Iterator<Item = Self> + use<> {
        let standing = |doorbell| Standing {
            largest_bytes: AtomicUsize::new(0),
            summoned: AtomicBool::new(false),
            doorbell,
        };
        let budget = Arc::new(Budget {
            used_bytes: CachePadded::default(),
            cores: doorbells
                .iter()
                .cloned()
                .map(standing)
                .map(CachePadded::new)
                .collect(),
        });
        (0..doorbells.len() as u16).map(move |core| Self {
            budget: Arc::clone(&budget),
            core: CoreId(core),
            unposted_bytes: 0,
            limit_bytes: usize::MAX,
        })
    }

    /// Has this core look at its holders again, since the limit may have fallen.
    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.limit_bytes = limit_bytes;
        self.own().summoned.store(true, Relaxed);
    }

    #[inline]
    pub fn adjust(&mut self, added_bytes: usize, freed_bytes: usize) {
        self.unposted_bytes += added_bytes.cast_signed() - freed_bytes.cast_signed();
    }

    /// Lets the other cores know that some client here holds this much.
    #[inline]
    pub fn note_holder(&self, bytes: usize) {
        if bytes > self.own().largest_bytes.load(Relaxed) + SLACK_BYTES {
            self.own().largest_bytes.store(bytes, Relaxed);
        }
    }

    /// Whether this core should compare its holders with the others'.
    #[inline]
    pub fn needs_review(&mut self) -> bool {
        let was_summoned = self.is_summoned() && self.own().summoned.swap(false, Relaxed);
        let has_grown = self.unposted_bytes > 0;
        if self.unposted_bytes.unsigned_abs() >= SLACK_BYTES {
            self.post();
            return (has_grown || was_summoned) && self.is_exceeded();
        }
        was_summoned && self.is_exceeded()
    }

    pub fn is_summoned(&self) -> bool {
        self.own().summoned.load(Relaxed)
    }

    /// Whether this core's largest holder must go. If another core's must, that core is summoned.
    pub fn must_evict(&mut self, largest_bytes: usize) -> bool {
        self.post();
        self.own().largest_bytes.store(largest_bytes, Relaxed);
        if !self.is_exceeded() {
            return false;
        }
        let size = |core: &&CachePadded<Standing>| core.largest_bytes.load(Relaxed);
        let leader = self
            .budget
            .cores
            .iter()
            .max_by_key(size)
            .expect("there is a core");
        // Near ties are settled here, so that equal holders do not bounce the duty between cores.
        if largest_bytes >= size(&leader) / 8 * 7 {
            return largest_bytes > 0;
        }
        leader.summoned.store(true, Relaxed);
        leader.doorbell.ring();
        false
    }

    /// Shares this core's changes, however small.
    pub fn post(&mut self) {
        if self.unposted_bytes != 0 {
            self.budget
                .used_bytes
                .fetch_add(self.unposted_bytes, Relaxed);
            self.unposted_bytes = 0;
        }
    }

    /// Of all cores, as far as they have posted.
    pub fn used_bytes(&self) -> usize {
        self.budget.used_bytes.load(Relaxed).try_into().unwrap_or(0)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used_bytes() > self.limit_bytes
    }

    #[inline]
    fn own(&self) -> &Standing {
        &self.budget.cores[self.core.index()]
    }
}
