//! Bounds the messages that are published but not yet delivered, over all threads.
//!
//! A message leaves the window once the slowest subscriber of its audience has passed it. So no
//! subscriber's backlog outgrows the window, however far ahead the others are. In a mix, a
//! subscriber's count covers several audiences, so the window bounds the mean backlog instead.
//! A message to a queue group leaves it when any member has it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use crate::topology::Topology;

/// A window that is full for this long may be waiting for a lost message, and admits one more.
const STALL_TIMEOUT_NS: u64 = 500_000_000;

pub struct Window {
    limit: u64,
    audiences: usize,
    /// The deliveries for each message, if the subscribers' counts are added up.
    summed_fanout: Option<u64>,
    /// For each subscriber, the messages that it has received or seen a gap in place of.
    passed: Box<[AtomicU64]>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: u64,
    /// The messages that have left the window. A recount visits every subscriber, so it happens
    /// only when the window looks too full.
    completed: u64,
    presumed_lost: u64,
    waiting_workers: Vec<usize>,
    last_seen_admitted: u64,
    last_seen_moving_ns: u64,
}

impl Window {
    pub fn new(limit: usize, topology: &Topology) -> Self {
        Self {
            limit: limit as u64,
            audiences: topology.audiences,
            summed_fanout: (topology.has_groups || topology.mix.is_some())
                .then(|| topology.audience_size(0) as u64),
            passed: (0..topology.subscribers)
                .map(|_| AtomicU64::new(0))
                .collect(),
            state: Mutex::default(),
        }
    }

    /// Admits up to `wanted` messages. A worker that gets none is noted as waiting.
    pub fn admit(&self, worker: usize, wanted: usize) -> usize {
        let mut state = self.state();
        if self.room(&state) < wanted {
            self.recount(&mut state);
        }
        let granted = self.room(&state).min(wanted);
        state.admitted += granted as u64;
        if granted == 0 && !state.waiting_workers.contains(&worker) {
            state.waiting_workers.push(worker);
        }
        granted
    }

    /// Records a subscriber's progress. A call of [`Self::wake_waiting`] must follow.
    pub fn advance(&self, subscriber: usize, passed: u64) {
        // The lock orders this store: either a worker's recount comes after `wake_waiting` and sees
        // it, or it came before and the worker is woken.
        self.passed[subscriber].store(passed, Relaxed);
    }

    pub fn wake_waiting(&self, wake: impl FnMut(usize)) {
        self.state().waiting_workers.drain(..).for_each(wake);
    }

    /// Makes room for one message, the *probe*, and returns true, if the window has been full for
    /// too long. The probe's arrival reveals the gap before it, which frees the rest.
    pub fn allow_probe(&self, now_ns: u64) -> bool {
        let mut state = self.state();
        let is_stuck =
            !state.waiting_workers.is_empty() && state.admitted == state.last_seen_admitted;
        let is_overdue = is_stuck && now_ns - state.last_seen_moving_ns >= STALL_TIMEOUT_NS;
        if is_overdue || !is_stuck {
            state.last_seen_admitted = state.admitted;
            state.last_seen_moving_ns = now_ns;
        }
        state.presumed_lost += u64::from(is_overdue);
        is_overdue
    }

    pub fn admitted(&self) -> u64 {
        self.state().admitted
    }

    fn room(&self, state: &State) -> usize {
        (self.limit + state.completed + state.presumed_lost).saturating_sub(state.admitted) as usize
    }

    fn recount(&self, state: &mut State) {
        let slowest = |audience: usize| {
            let members = self.passed[audience..].iter().step_by(self.audiences);
            members.map(|passed| passed.load(Relaxed)).min()
        };
        let completed = match self.summed_fanout {
            Some(fanout) => self.passed.iter().map(|p| p.load(Relaxed)).sum::<u64>() / fanout,
            None => (0..self.audiences).filter_map(slowest).sum(),
        };
        state.completed = completed.min(state.admitted);
        state.presumed_lost = state.presumed_lost.min(state.admitted - state.completed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::tests::topology;

    #[test]
    fn the_slowest_subscriber_holds_the_window() {
        let window = Window::new(10, &topology("--subscribers 2"));
        assert_eq!(window.admit(0, 25), 10);
        window.advance(0, 10);
        assert_eq!(window.admit(7, 25), 0);
        window.advance(1, 4);
        let mut woken = Vec::new();
        window.wake_waiting(|worker| woken.push(worker));
        assert_eq!(woken, [7]);
        assert_eq!(window.admit(7, 25), 4);
    }

    #[test]
    fn a_probe_after_a_loss_does_not_widen_the_window() {
        let window = Window::new(1, &topology(""));
        assert_eq!([window.admit(0, 5), window.admit(0, 5)], [1, 0]);
        assert!(!window.allow_probe(0));
        assert!(!window.allow_probe(STALL_TIMEOUT_NS - 1));
        assert!(window.allow_probe(STALL_TIMEOUT_NS));
        assert_eq!(window.admit(0, 5), 1);
        window.advance(0, 2);
        assert_eq!(window.admit(0, 5), 1);
    }
}
