//! How a core goes to sleep without missing work, and without keeping others at the fence.

use std::mem;

use super::{Engine, Socket};
use crate::ids::CoreSet;

impl<S: Socket> Engine<S> {
    /// Checks for the resting cores that keep this one's requests at the fence. `find_quiet` says
    /// which of them have no event waiting.
    pub fn peek(&self, find_quiet: impl FnOnce(CoreSet) -> CoreSet) {
        if let Some(stamp) = self.connections.next_stamp() {
            self.rings.fence.peek(stamp, find_quiet);
        }
    }

    /// From here on, whoever makes work for this core wakes it. Then [`peek`](Self::peek) and look
    /// for work once more, and only then sleep.
    pub fn arm(&mut self) {
        if let Some(stamp) = self.connections.next_stamp() {
            self.watched = self.rings.fence.watch(stamp);
        }
        self.rings.doorbell().arm();
    }

    pub fn disarm(&mut self) {
        self.rings.doorbell().disarm();
        self.rings.fence.unwatch(mem::take(&mut self.watched));
    }

    /// Lets other cores peek at this one's sockets, which must be left alone until
    /// [`resume`](Self::resume).
    pub fn rest(&self) {
        if self.connections.is_checked() {
            self.rings.fence.rest();
        }
    }

    pub fn resume(&self) {
        self.rings.fence.resume();
    }
}
