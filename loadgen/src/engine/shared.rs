//! What the workers and the supervisor tell each other while a run is under way.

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
    posts: Vec<Post>,
    /// Why publishing ended early.
    halt_reason: OnceLock<String>,
    finished: AtomicBool,
    publishing_workers: AtomicUsize,
    deliveries_owed: AtomicU64,
    open_subscribers: AtomicUsize,
}

/// One worker's part, on cache lines of its own.
#[repr(align(128))]
struct Post {
    waker: Waker,
    delivered: AtomicU64,
}

impl Shared {
    /// Starts the run's clock.
    pub fn new(plan: &Plan, wakers: Vec<Waker>) -> Self {
        let (topology, limit) = (&plan.topology, plan.workload.window_messages());
        let post = |waker| Post {
            waker,
            delivered: AtomicU64::new(0),
        };
        Self {
            window: Window::new(limit, topology),
            posts: wakers.into_iter().map(post).collect(),
            halt_reason: OnceLock::new(),
            finished: AtomicBool::new(false),
            publishing_workers: AtomicUsize::new(plan.workers),
            deliveries_owed: AtomicU64::new(0),
            open_subscribers: AtomicUsize::new(topology.subscribers),
            clock: Clock::start(),
        }
    }

    pub fn wake(&self, worker: usize) {
        let woken = self.posts[worker].waker.wake();
        woken.expect("an open eventfd can be written");
    }

    pub fn wake_all(&self) {
        (0..self.posts.len()).for_each(|worker| self.wake(worker));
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
        // The wake-up's system call makes this visible.
        self.finished.store(true, Relaxed);
        self.wake_all();
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(Relaxed)
    }

    pub fn set_delivered(&self, worker: usize, delivered: u64) {
        self.posts[worker].delivered.store(delivered, Relaxed);
    }

    pub fn delivered(&self) -> u64 {
        let counts = self.posts.iter().map(|post| post.delivered.load(Relaxed));
        counts.sum()
    }

    /// Called once by each worker, with the deliveries that its publishes call for.
    pub fn end_publishing(&self, deliveries_owed: u64) {
        self.deliveries_owed.fetch_add(deliveries_owed, Relaxed);
        // Releases the addition above to whoever sees this count reach zero.
        self.publishing_workers.fetch_sub(1, Release);
    }

    /// The deliveries that the whole run calls for, once every worker has stopped publishing.
    pub fn deliveries_owed(&self) -> Option<u64> {
        (self.publishing_workers.load(Acquire) == 0).then(|| self.deliveries_owed.load(Relaxed))
    }

    pub fn count_closed_subscriber(&self) {
        self.open_subscribers.fetch_sub(1, Relaxed);
    }

    pub fn has_open_subscribers(&self) -> bool {
        self.open_subscribers.load(Relaxed) > 0
    }
}
