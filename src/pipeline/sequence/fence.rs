//! Keeps a publish or a query from overtaking a subscription change that reached the broker first.
//!
//! Such a change may still be unread in any core's sockets. So a publish gets a [`Stamp`] once it
//! has been read, and its ticket only when every core has *checked* its sockets since: has polled
//! them, and has given tickets to the changes that it found.
//!
//! A core that *rests* has no unchecked input and touches no socket. It is not woken for the fence:
//! whoever waits for it *peeks* at its sockets instead. An active core's sockets cannot be peeked
//! at, because the kernel announces no input for a socket while it is being written to.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::ids::{CoreId, CoreSet};
use crate::sync::{AtomicBool, AtomicU64, Doorbell, Ordering, RwLock, fence};

/// A reading of a logical clock that all cores share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Stamp {
    pub const MAX: Self = Self(u64::MAX);
}

struct Shared {
    /// Released after a read and acquired before a poll, which orders the two system calls.
    clock: CachePadded<AtomicU64>,
    cores: Box<[CachePadded<Progress>]>,
}

struct Progress {
    /// The changes that had arrived by this stamp have tickets. Released after those were taken.
    checked: AtomicU64,
    is_resting: AtomicBool,
    /// Locked for a peek, so that the owner does not poll meanwhile: Linux's `epoll_wait` can miss
    /// events while another thread is scanning the same epoll.
    peeks: RwLock<()>,
    /// For each core, whether it sleeps until this one moves. The fence in `Doorbell::arm` and the
    /// one in `wake_waiters` ensure that the sleeper sees the move, or the mover sees the sleeper.
    awaited_by: Box<[AtomicBool]>,
    doorbell: Arc<Doorbell>,
}

/// One core's access to the fence.
pub struct Fence {
    shared: Arc<Shared>,
    core: CoreId,
}

impl Fence {
    pub fn for_each_core(doorbells: &[Arc<Doorbell>]) -> impl Iterator<Item = Self> + use<> {
        let progress = |doorbell: &Arc<Doorbell>| Progress {
            checked: AtomicU64::new(0),
            is_resting: AtomicBool::default(),
            peeks: RwLock::new(()),
            awaited_by: doorbells.iter().map(|_| AtomicBool::default()).collect(),
            doorbell: Arc::clone(doorbell),
        };
        let shared = Arc::new(Shared {
            clock: CachePadded::new(AtomicU64::new(0)),
            cores: doorbells
                .iter()
                .map(progress)
                .map(CachePadded::new)
                .collect(),
        });
        (0..doorbells.len() as u16).map(move |core| Self {
            shared: Arc::clone(&shared),
            core: CoreId(core),
        })
    }

    /// For what has just been read. Only a poll that begins after this call reaches the stamp.
    pub fn stamp(&self) -> Stamp {
        Stamp(self.shared.clock.fetch_add(1, Ordering::Release) + 1)
    }

    /// For a poll that is about to begin.
    pub fn now(&self) -> Stamp {
        Stamp(self.shared.clock.load(Ordering::Acquire))
    }

    /// Says that the changes which had reached this core by `checked` have their tickets.
    pub fn advance(&self, checked: Stamp) {
        // Others write this only while the core rests.
        if self.own().checked.load(Ordering::Relaxed) < checked.0 {
            self.own().checked.store(checked.0, Ordering::Release);
            self.wake_waiters();
        }
    }

    pub fn is_passed(&self, stamp: Stamp) -> bool {
        self.behind(stamp).next().is_none()
    }

    /// The core must have no unchecked input, and leave its sockets alone until it resumes.
    pub fn rest(&self) {
        self.own().is_resting.store(true, Ordering::Release);
        self.wake_waiters();
    }

    pub fn resume(&self) {
        let _no_peeks = self.own().peeks.write();
        self.own().is_resting.store(false, Ordering::Relaxed);
    }

    /// Checks on behalf of the resting cores that have yet to reach `stamp`. `find_quiet` says
    /// which of them have no event waiting. The kernel is waking the others.
    pub fn peek(&self, stamp: Stamp, find_quiet: impl FnOnce(CoreSet) -> CoreSet) {
        let is_resting = |core: &Progress| core.is_resting.load(Ordering::Acquire);
        let (mut resting, mut guards) = (CoreSet::default(), SmallVec::<[_; 8]>::new());
        for (id, core) in self.behind(stamp).filter(|(_, core)| is_resting(core)) {
            if let Ok(guard) = core.peeks.try_read()
                && is_resting(core)
            {
                resting.insert(id);
                guards.push(guard);
            }
        }
        if !guards.is_empty() {
            let now = self.now();
            for quiet in find_quiet(resting) {
                let checked = &self.shared.cores[quiet.index()].checked;
                checked.fetch_max(now.0, Ordering::Release);
            }
        }
    }

    /// Has the cores that have yet to reach `stamp` ring this core's doorbell when they advance or
    /// rest. Arm the doorbell next, and peek once more before sleeping.
    pub fn watch(&self, stamp: Stamp) -> CoreSet {
        let mut watched = CoreSet::default();
        for (id, core) in self.behind(stamp) {
            core.awaited_by[self.core.index()].store(true, Ordering::Relaxed);
            watched.insert(id);
        }
        watched
    }

    pub fn unwatch(&self, watched: CoreSet) {
        for id in watched {
            let awaited_by = &self.shared.cores[id.index()].awaited_by;
            awaited_by[self.core.index()].store(false, Ordering::Relaxed);
        }
    }

    fn wake_waiters(&self) {
        fence(Ordering::SeqCst);
        for (is_waiting, waiter) in self.own().awaited_by.iter().zip(&self.shared.cores) {
            if is_waiting.load(Ordering::Relaxed) {
                waiter.doorbell.ring();
            }
        }
    }

    fn behind(&self, stamp: Stamp) -> impl Iterator<Item = (CoreId, &Progress)> {
        let cores = (0..)
            .map(CoreId)
            .zip(self.shared.cores.iter().map(|core| &**core));
        cores.filter(move |(_, core)| core.checked.load(Ordering::Acquire) < stamp.0)
    }

    fn own(&self) -> &Progress {
        &self.shared.cores[self.core.index()]
    }
}
