//! Keeps a connection from running further commands until other cores are done with something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};

use super::Doorbell;
use crate::client::ClientId;

/// Whoever drops the last reference lets the connection go on.
pub struct Hold {
    client: ClientId,
    session_id: u64,
    /// The reference count orders all additions before the drop that reads them.
    tally: AtomicU64,
    home: Sender<Released>,
    doorbell: Arc<Doorbell>,
}

pub struct Released {
    pub client: ClientId,
    /// Tells the connection from a later one in the same slot.
    pub session_id: u64,
    pub tally: u64,
}

/// One core's holds. A connection has at most one, which bounds the queue.
pub struct Holds {
    home: Sender<Released>,
    pub released: Receiver<Released>,
    doorbell: Arc<Doorbell>,
}

impl Holds {
    pub fn new(doorbell: Arc<Doorbell>) -> Self {
        let (home, released) = crossbeam_channel::unbounded();
        Self {
            home,
            released,
            doorbell,
        }
    }

    pub fn hold(&self, client: ClientId, session_id: u64) -> Arc<Hold> {
        Arc::new(Hold {
            client,
            session_id,
            tally: AtomicU64::new(0),
            home: self.home.clone(),
            doorbell: Arc::clone(&self.doorbell),
        })
    }
}

impl Hold {
    pub fn count(&self) {
        self.tally.fetch_add(1, Relaxed);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // This fails only if the core has gone, and the connection with it.
        _ = self.home.send(Released {
            client: self.client,
            session_id: self.session_id,
            tally: *self.tally.get_mut(),
        });
        self.doorbell.ring();
    }
}
