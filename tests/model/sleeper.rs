//! A core's sleep as the event loop does it, but with no tick to hide a missed wake-up.

use std::sync::Arc;
use std::task::Wake;

use loom::sync::Notify;

use crate::sync::Doorbell;

/// Like an eventfd, it remembers a wake that comes before the wait.
#[derive(Default)]
struct Event(Notify);

impl Wake for Event {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

pub struct Sleeper {
    pub doorbell: Arc<Doorbell>,
    event: Arc<Event>,
}

impl Sleeper {
    pub fn new() -> Self {
        let event = Arc::new(Event::default());
        let doorbell = Arc::new(Doorbell::new(Arc::clone(&event).into()));
        Self { doorbell, event }
    }

    /// What the kernel does when input arrives.
    pub fn interrupt(&self) {
        self.event.0.notify();
    }

    pub fn wait(&self) {
        self.event.0.wait();
    }

    pub fn sleep_until(&self, has_work: impl Fn() -> bool) {
        loop {
            self.doorbell.arm();
            if has_work() {
                return self.doorbell.disarm();
            }
            self.wait();
            self.doorbell.disarm();
        }
    }
}
