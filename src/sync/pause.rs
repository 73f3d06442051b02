//! Keeps a connection from running further commands until other threads are done with something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};

use super::Doorbell;
use crate::ids::ClientId;

/// A paused connection goes on when the last reference to this is dropped, on whichever thread.
pub struct Pause {
    client: ClientId,
    session_id: u64,
    /// The reference count orders all additions before the drop that reads them.
    count: AtomicU64,
    home: Pauses,
}

/// The end of a pause.
pub struct Resumption {
    pub client: ClientId,
    /// Tells the connection from a later one in the same slot.
    pub session_id: u64,
    /// What the pause has counted, such as the clients that CLIENT KILL has closed.
    pub count: u64,
}

/// One core's pauses. A connection has at most one, which bounds the queue.
#[derive(Clone)]
pub struct Pauses {
    ended: (Sender<Resumption>, Receiver<Resumption>),
    doorbell: Arc<Doorbell>,
}

impl Pauses {
    pub fn new(doorbell: Arc<Doorbell>) -> Self {
        let ended = crossbeam_channel::unbounded();
        Self { ended, doorbell }
    }

    pub fn begin(&self, client: ClientId, session_id: u64) -> Arc<Pause> {
        Arc::new(Pause {
            client,
            session_id,
            count: AtomicU64::new(0),
            home: self.clone(),
        })
    }

    pub fn has_ended(&self) -> bool {
        !self.ended.1.is_empty()
    }

    pub fn next_ended(&self) -> Option<Resumption> {
        // Receiving from an empty channel costs a memory fence.
        self.has_ended().then(|| self.ended.1.try_recv().ok())?
    }
}

impl Pause {
    pub fn count_one(&self) {
        self.count.fetch_add(1, Relaxed);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        _ = self.home.ended.0.send(Resumption {
            client: self.client,
            session_id: self.session_id,
            count: *self.count.get_mut(),
        });
        self.home.doorbell.ring();
    }
}
