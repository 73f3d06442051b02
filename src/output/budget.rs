//! The one budget for the memory that clients make the broker use.
//!
//! While it is exceeded, no core reads. Each reports the [`Rank`] of its worst client, and the core
//! with the highest evicts.

use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::listings::Listings;
use crate::ids::CoreId;
use crate::sync::Doorbell;

/// A core keeps changes smaller than this to itself, so that it seldom writes shared memory.
const SLACK_BYTES: usize = 32 << 10;

/// Who is disconnected first when room is needed: the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Nobody,
    /// It has asked with CLIENT NO-EVICT to be the last, and is charged for these bytes.
    Protected(usize),
    /// With the bytes that it is charged for.
    Moving(usize),
    /// With the time since its last progress.
    Stalled(Duration),
    Unauthenticated(usize),
    /// Its input alone is over the limit, so nobody else's going would be enough.
    Oversized,
}

impl Rank {
    /// Near ties are settled on the spot, so that equal clients do not bounce the duty between cores.
    fn with_margin(self) -> Self {
        match self {
            Self::Nobody | Self::Oversized => self,
            Self::Protected(bytes) => Self::Protected(bytes + bytes / 8),
            Self::Moving(bytes) => Self::Moving(bytes + bytes / 8),
            Self::Stalled(time) => Self::Stalled(time + time / 8),
            Self::Unauthenticated(_) => Self::Unauthenticated(usize::MAX),
        }
    }
}

/// Relaxed is enough: only a request for a review needs ordering, and the doorbell provides it.
pub(super) struct SharedBudget {
    /// Signed, because one core may post a release before another has posted the charge.
    used_bytes: CachePadded<AtomicIsize>,
    limit_bytes: AtomicUsize,
    /// What each core has reported since the budget was last within its limit.
    ranks: Mutex<Box<[Option<Rank>]>>,
    cores: Box<[CachePadded<Account>]>,
    pub listings: Listings,
}

/// One core's part of the budget.
struct Account {
    /// Only the core itself uses this. It is an atomic so that all of its parts can.
    unposted_bytes: AtomicIsize,
    is_requested: AtomicBool,
    doorbell: Arc<Doorbell>,
}

impl SharedBudget {
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: isize) {
        let before = self.used_bytes.fetch_add(bytes, Relaxed);
        if self.exceeds(before) != self.exceeds(before + bytes) {
            self.start_afresh();
        }
    }

    /// Wakes every core: to report its rank, or to read again.
    fn start_afresh(&self) {
        self.ranks().fill(None);
        self.cores.iter().for_each(|core| core.request());
    }

    fn exceeds(&self, used_bytes: isize) -> bool {
        usize::try_from(used_bytes).is_ok_and(|used| used > self.limit_bytes())
    }

    fn ranks(&self) -> MutexGuard<'_, Box<[Option<Rank>]>> {
        self.ranks.lock().expect("a panic ends the process")
    }
}

impl Account {
    fn request(&self) {
        self.is_requested.store(true, Relaxed);
        self.doorbell.ring();
    }
}

/// One core's access to the budget.
#[derive(Clone)]
pub struct Budget {
    pub(super) shared: Arc<SharedBudget>,
    core: CoreId,
}

impl Budget {
    pub fn for_each_core(doorbells: &[Arc<Doorbell>]) -> impl Iterator<Item = Self> + use<> {
        let account = |doorbell: &Arc<Doorbell>| {
            CachePadded::new(Account {
                unposted_bytes: AtomicIsize::new(0),
                is_requested: AtomicBool::new(false),
                doorbell: Arc::clone(doorbell),
            })
        };
        let shared = Arc::new(SharedBudget {
            used_bytes: CachePadded::default(),
            limit_bytes: AtomicUsize::new(usize::MAX),
            ranks: Mutex::new(vec![None; doorbells.len()].into()),
            cores: doorbells.iter().map(account).collect(),
            listings: Listings::default(),
        });
        (0..doorbells.len() as u16).map(move |core| Self {
            shared: Arc::clone(&shared),
            core: CoreId(core),
        })
    }

    /// For the cluster endpoint, which comes last, has no clients, and so must not be waited for.
    pub fn withdraw(self) {
        let mut ranks = self.shared.ranks();
        *ranks = ranks[..self.core.index()].into();
    }

    pub fn set_limit(&self, limit_bytes: usize) {
        if self.shared.limit_bytes.swap(limit_bytes, Relaxed) != limit_bytes {
            self.shared.start_afresh();
        }
    }

    #[inline]
    pub fn adjust(&self, added_bytes: usize, freed_bytes: usize) {
        let unposted = &self.own().unposted_bytes;
        let bytes = unposted.load(Relaxed) + added_bytes.cast_signed() - freed_bytes.cast_signed();
        unposted.store(bytes, Relaxed);
        if bytes.unsigned_abs() >= SLACK_BYTES {
            self.post();
        }
    }

    /// Shares this core's changes, however small.
    pub fn post(&self) {
        let bytes = self.own().unposted_bytes.swap(0, Relaxed);
        if bytes != 0 {
            self.shared.add(bytes);
        }
    }

    /// Has this core rank its clients again, if the budget is exceeded.
    pub fn request_review(&self) {
        self.own().is_requested.store(true, Relaxed);
    }

    pub fn is_review_requested(&self) -> bool {
        self.own().is_requested.load(Relaxed)
    }

    /// Whether this core must rank its clients now.
    #[inline]
    pub fn needs_review(&self) -> bool {
        let is_requested =
            self.is_review_requested() && self.own().is_requested.swap(false, Relaxed);
        if self.is_exceeded() {
            self.post();
        }
        is_requested && self.is_exceeded()
    }

    /// Reports this core's worst client, and returns whether that must go. Otherwise the duty
    /// passes to the core that has a worse one, or to the last that has yet to report.
    pub fn must_evict(&self, rank: Rank) -> bool {
        self.post();
        let mut ranks = self.shared.ranks();
        if !self.is_exceeded() {
            return false;
        }
        ranks[self.core.index()] = Some(rank);
        let (leader, &highest) =
            (ranks.iter().enumerate().max_by_key(|&(_, rank)| rank)).expect("there is a core");
        if ranks.contains(&None) {
            return false;
        } else if Some(rank.with_margin()) >= highest {
            return rank != Rank::Nobody;
        }
        drop(ranks);
        self.shared.cores[leader].request();
        false
    }

    pub fn limit_bytes(&self) -> usize {
        self.shared.limit_bytes()
    }

    /// What all cores use, as far as they have posted.
    pub fn used_bytes(&self) -> usize {
        self.shared.used_bytes.load(Relaxed).try_into().unwrap_or(0)
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.shared.exceeds(self.shared.used_bytes.load(Relaxed))
    }

    /// For memory that belongs to no single client.
    pub fn reserve(&self, bytes: usize) -> Reservation {
        self.shared.add(bytes.cast_signed());
        let budget = Arc::clone(&self.shared);
        Reservation { budget, bytes }
    }

    #[inline]
    fn own(&self) -> &Account {
        &self.shared.cores[self.core.index()]
    }
}

/// Counts against the budget until it is dropped, on whichever core.
pub struct Reservation {
    budget: Arc<SharedBudget>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.add(-self.bytes.cast_signed());
    }
}
