//! Holds what the workers and the supervisor tell each other while a run is under way.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use mio::Waker;

use super::clock::Clock;
use super::plan::Plan;
use super::window::Window;

pub struct Shared {
    pub clock: Clock,
    pub window: Window,
    slots: Vec<WorkerSlot>,
    /// Why publishing ended early.
    halt_reason: OnceLock<String>,
    finished: AtomicBool,
    publishing_workers: AtomicUsize,
    expected_deliveries: AtomicU64,
    open_subscribers: AtomicUsize,
}

/// One worker's part, on cache lines of its own.
#[repr(align(128))]
struct WorkerSlot {
    waker: Waker,
    delivered: AtomicU64,
}

impl Shared {
    /// Starts the run's clock.
    pub fn new(plan: &Plan, wakers: Vec<Waker>) -> Self {
        let (topology, limit) = (&plan.topology, plan.workload.window_messages());
        let slot = |waker| WorkerSlot {
            waker,
            delivered: AtomicU64::new(0),
        };
        Self {
            window: Window::new(limit, topology),
            slots: wakers.into_iter().map(slot).collect(),
            halt_reason: OnceLock::new(),
            finished: AtomicBool::new(false),
            publishing_workers: AtomicUsize::new(plan.workers),
            expected_deliveries: AtomicU64::new(0),
            open_subscribers: AtomicUsize::new(topology.subscribers),
            clock: Clock::start(),
        }
    }

    pub fn wake(&self, worker: usize) {
        let woken = self.slots[worker].waker.wake();
        woken.expect("an open eventfd can be written");
    }

    pub fn wake_all(&self) {
        (0..self.slots.len()).for_each(|worker| self.wake(worker));
    }

    /// Ends publishing everywhere. The first reason is kept.
    pub fn halt(&self, reason: String) {
        if self.halt_reason.set(reason).is_ok() {
            self.wake_all();
        }
    }

    pub fn halt_reason(&self) -> Option<&str> {
        self.halt_reason.get().map(String::as_str)
    }

    /// Tells the workers to return.
    pub fn finish(&self) {
        // The wake-up's system call makes this store visible.
        self.finished.store(true, Relaxed);
        self.wake_all();
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(Relaxed)
    }

    pub fn set_delivered(&self, worker: usize, delivered: u64) {
        self.slots[worker].delivered.store(delivered, Relaxed);
    }

    pub fn delivered(&self) -> u64 {
        let counts = self.slots.iter().map(|slot| slot.delivered.load(Relaxed));
        counts.sum()
    }

    /// Each worker calls this once, with the deliveries that its publishes should cause.
    pub fn end_publishing(&self, expected_deliveries: u64) {
        self.expected_deliveries
            .fetch_add(expected_deliveries, Relaxed);
        // Releases the addition above to whoever sees this count reach zero.
        self.publishing_workers.fetch_sub(1, Release);
    }

    /// The deliveries that the whole run calls for, once every worker has stopped publishing.
    pub fn expected_deliveries(&self) -> Option<u64> {
        (self.publishing_workers.load(Acquire) == 0).then(|| self.expected_deliveries.load(Relaxed))
    }

    pub fn count_closed_subscriber(&self) {
        self.open_subscribers.fetch_sub(1, Relaxed);
    }

    pub fn has_open_subscribers(&self) -> bool {
        self.open_subscribers.load(Relaxed) > 0
    }
}
