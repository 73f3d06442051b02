//! Lets a [`Doorbell`] wake the tasks of the link or the bridge.

use std::sync::Arc;
use std::task::Wake;

use tokio::sync::Notify;

use crate::sync::Doorbell;

/// Wakes all of a thread's tasks, each of which then checks whether its wait is over.
#[derive(Default)]
pub struct TaskWaker(Notify);

impl TaskWaker {
    pub fn wake_all(&self) {
        self.0.notify_waiters();
    }

    /// Whoever makes `is_over` true must wake the tasks, or ring the doorbell.
    pub async fn until(&self, doorbell: &Doorbell, is_over: impl Fn() -> bool) {
        while !is_over() {
            let woken = self.0.notified();
            doorbell.arm();
            if !is_over() {
                woken.await;
            }
        }
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}
