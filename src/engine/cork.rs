//! Lets a flooded core put off its pushes for a moment, so that each write carries more.

use std::mem;
use std::time::Duration;

use crate::ids::ClientId;
use crate::pipeline::Batch;
use crate::session::Address;

/// A core that applies this much input in one iteration of the loop is behind its publishers.
const FLOOD_BYTES: usize = 16 << 10;
/// So is a core that applies this many steps, such as the publishes of clients that do not pipeline.
const CROWD_STEPS: usize = 8;
/// A smaller outbox has no part in a flood.
const LEAST_FLOODED_BYTES: usize = 1 << 10;
/// This fills TCP's largest packet.
const FULL_BYTES: usize = 64 << 10;
const CORK_TIME: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Cork {
    /// These two count from the previous iteration.
    applied_bytes: usize,
    applied_steps: usize,
    /// The outbox that was next to be flushed then, and its length.
    next: Option<(ClientId, usize)>,
}

impl Cork {
    pub fn on_batch(&mut self, batch: &Batch) {
        self.applied_bytes += batch.input.len();
        self.applied_steps += batch.plan.steps.len();
    }

    /// `next` is the outbox that is next to be flushed, and its length. `wait` gives the age of the
    /// oldest unflushed batch.
    pub fn is_corked<'a>(
        &mut self,
        next: Option<(ClientId, usize)>,
        address: impl Fn(ClientId) -> &'a Address,
        wait: impl Fn() -> Option<Duration>,
    ) -> bool {
        let before = mem::take(self);
        self.next = next;
        let may_grow = |(client, bytes)| {
            let is_flooded = before.applied_bytes >= FLOOD_BYTES && bytes >= LEAST_FLOODED_BYTES;
            // A write to a Unix socket costs so little that keeping its bytes in the cache pays more.
            (is_flooded || before.applied_steps >= CROWD_STEPS)
                && bytes < FULL_BYTES
                && matches!(address(client), Address::Tcp(_))
        };
        next != before.next
            && next.is_some_and(may_grow)
            && wait().is_some_and(|wait| wait < CORK_TIME)
    }
}
