//! A bounded channel that promises only release and acquire, so a reader may see it stale.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicUsize, Ordering};

pub type Sender<T> = Arc<Ring<T>>;
pub type Receiver<T> = Arc<Ring<T>>;

pub struct Ring<T> {
    capacity: usize,
    sent: AtomicUsize,
    /// Loom does not see this lock, so it orders nothing.
    contents: Mutex<Contents<T>>,
}

struct Contents<T> {
    items: VecDeque<T>,
    received: usize,
}

pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let ring = Arc::new(Ring {
        capacity,
        sent: AtomicUsize::new(0),
        contents: Mutex::new(Contents {
            items: VecDeque::new(),
            received: 0,
        }),
    });
    (Arc::clone(&ring), ring)
}

impl<T> Ring<T> {
    pub fn try_send(&self, item: T) -> Result<(), T> {
        // Loom switches threads only before its own operations, so the push is part of this one.
        self.sent.fetch_add(1, Ordering::Release);
        let items = &mut self.contents.lock().unwrap().items;
        if items.len() == self.capacity {
            return Err(item);
        }
        items.push_back(item);
        Ok(())
    }

    pub fn try_recv(&self) -> Result<T, ()> {
        if self.is_empty() {
            return Err(());
        }
        let mut contents = self.contents.lock().unwrap();
        contents.received += 1;
        contents.items.pop_front().ok_or(())
    }

    pub fn len(&self) -> usize {
        let sent = self.sent.load(Ordering::Acquire);
        sent - self.contents.lock().unwrap().received
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
