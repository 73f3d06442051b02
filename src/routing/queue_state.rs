//! What all cores share of a queue group: whose turn it is, and how many members have a backlog.
//!
//! Relaxed is enough throughout. These figures only spread the load, and order nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::ids::CoreId;

/// The states of all queue groups, by their pattern. A state lasts while some core holds it.
#[derive(Clone, Default)]
pub struct QueueStates(Arc<Mutex<States>>);

type States = BTreeMap<Arc<[u8]>, Weak<QueueState>>;

pub struct QueueState {
    pub pattern: Arc<[u8]>,
    /// The messages so far from this node, and those that other nodes have given to it.
    turns: [AtomicU64; 2],
    /// Indexed by core.
    blocked_members: Box<[AtomicU32]>,
    home: QueueStates,
}

impl QueueStates {
    pub fn get(&self, pattern: &[u8], cores: usize) -> Arc<QueueState> {
        let mut states = self.lock();
        if let Some(state) = states.get(pattern).and_then(Weak::upgrade) {
            return state;
        }
        let state = Arc::new(QueueState {
            pattern: pattern.into(),
            turns: Default::default(),
            blocked_members: (0..cores).map(|_| AtomicU32::new(0)).collect(),
            home: self.clone(),
        });
        states.insert(Arc::clone(&state.pattern), Arc::downgrade(&state));
        state
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, States> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl QueueState {
    /// Takes a turn for each of some messages, and returns the first.
    pub fn take_turns(&self, messages: u64, are_remote: bool) -> u64 {
        self.turns[usize::from(are_remote)].fetch_add(messages, Relaxed)
    }

    /// Nothing is known of another node's members, so that has 0.
    pub fn blocked_members(&self, core: CoreId) -> u32 {
        let blocked = self.blocked_members.get(core.index());
        blocked.map_or(0, |it| it.load(Relaxed))
    }

    pub fn set_blocked_members(&self, core: CoreId, members: usize) {
        self.blocked_members[core.index()].store(members as u32, Relaxed);
    }
}

impl Drop for QueueState {
    fn drop(&mut self) {
        let mut states = self.home.lock();
        // A new state may have taken this one's place already.
        if (states.get(&self.pattern)).is_some_and(|it| it.strong_count() == 0) {
            states.remove(&self.pattern);
        }
    }
}
