//! Keeps a connection from running further commands until other cores are done with something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};

use super::doorbell::Doorbell;
use crate::ids::ClientId;

/// Whoever drops the last reference lets the connection go on.
pub struct Pause {
    client: ClientId,
    session_id: u64,
    /// The reference count orders all additions before the drop that reads them.
    count: AtomicU64,
    home: Sender<Resumption>,
    doorbell: Arc<Doorbell>,
}

pub struct Resumption {
    pub client: ClientId,
    /// Tells the connection from a later one in the same slot.
    pub session_id: u64,
    pub count: u64,
}

/// One core's holds. A connection has at most one, which bounds the queue.
pub struct Pauses {
    home: Sender<Resumption>,
    pub released: Receiver<Resumption>,
    doorbell: Arc<Doorbell>,
}

impl Pauses {
    pub fn new(doorbell: Arc<Doorbell>) -> Self {
        let (home, released) = crossbeam_channel::unbounded();
        Self {
            home,
            released,
            doorbell,
        }
    }

    pub fn hold(&self, client: ClientId, session_id: u64) -> Arc<Pause> {
        Arc::new(Pause {
            client,
            session_id,
            count: AtomicU64::new(0),
            home: self.home.clone(),
            doorbell: Arc::clone(&self.doorbell),
        })
    }
}

impl Pause {
    pub fn count_one(&self) {
        self.count.fetch_add(1, Relaxed);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        // This fails only if the core has gone, and the connection with it.
        _ = self.home.send(Resumption {
            client: self.client,
            session_id: self.session_id,
            count: *self.count.get_mut(),
        });
        self.doorbell.ring();
    }
}
