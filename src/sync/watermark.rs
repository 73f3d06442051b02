//! Tells the cores how far the link has got with storing their batches.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::ids::Ticket;
use crate::sync::{AtomicBool, AtomicU64, Doorbell, Mutex, MutexGuard, Ordering, fence};

/// Only the link writes this. Its numbers are tickets.
#[derive(Default)]
pub struct Watermark {
    /// Released and acquired, so that whoever sees a loss settled sees `lost` too.
    settled: CachePadded<AtomicU64>,
    lost: AtomicU64,
    /// Orders nothing: a publish that slips in is kept like the earlier ones.
    is_refusing: AtomicBool,
    cores: Mutex<Vec<Arc<Waiter>>>,
}

/// One reading of the [`Watermark`].
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// Every earlier batch is stored or lost.
    pub settled: Ticket,
    /// Any earlier batch may be lost.
    pub lost: Ticket,
}

struct Waiter {
    /// The fences in `settle` and in arming the doorbell order this and `settled`. So either the
    /// core sees the new level, or the link sees that the core waits.
    is_waiting: CachePadded<AtomicBool>,
    doorbell: Arc<Doorbell>,
}

/// One core's access to the [`Watermark`].
pub struct Watcher {
    watermark: Arc<Watermark>,
    waiter: Arc<Waiter>,
}

impl Watermark {
    pub fn watch(self: &Arc<Self>, doorbell: Arc<Doorbell>) -> Watcher {
        let waiter = Arc::new(Waiter {
            is_waiting: CachePadded::default(),
            doorbell,
        });
        self.cores().push(Arc::clone(&waiter));
        let watermark = Arc::clone(self);
        Watcher { watermark, waiter }
    }

    pub fn level(&self) -> Level {
        let settled = Ticket(self.settled.load(Ordering::Acquire));
        let lost = Ticket(self.lost.load(Ordering::Relaxed));
        Level { settled, lost }
    }

    /// Reports that the remaining batches before `ticket` are stored.
    pub fn settle(&self, ticket: Ticket) {
        self.settled.store(ticket.0, Ordering::Release);
        fence(Ordering::SeqCst);
        let cores = self.cores();
        let is_waiting = |core: &&Arc<Waiter>| core.is_waiting.load(Ordering::Relaxed);
        (cores.iter().filter(is_waiting)).for_each(|core| core.doorbell.ring());
    }

    /// Reports that the remaining batches before `ticket` will never be stored.
    pub fn lose(&self, ticket: Ticket) {
        self.lost.store(ticket.0, Ordering::Relaxed);
        self.settle(ticket);
    }

    /// Whether the link takes no further publishes for now.
    #[inline]
    pub fn is_refusing(&self) -> bool {
        self.is_refusing.load(Ordering::Relaxed)
    }

    pub fn set_refusing(&self, is_refusing: bool) {
        self.is_refusing.store(is_refusing, Ordering::Relaxed);
    }

    /// The cores lock this only at their start, so ringing under the lock delays nobody.
    fn cores(&self) -> MutexGuard<'_, Vec<Arc<Waiter>>> {
        self.cores.lock().expect("a panic ends the process")
    }
}

impl Watcher {
    pub fn level(&self) -> Level {
        self.watermark.level()
    }

    /// Only a core that waits has its doorbell rung.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.waiter.is_waiting.store(is_waiting, Ordering::Relaxed);
    }
}
