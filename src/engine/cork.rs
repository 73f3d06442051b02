//! Lets a flooded core put off its pushes for a moment, so that each write carries more.

use std::mem;
use std::time::Duration;

use super::{Engine, Socket};
use crate::ids::ClientId;
use crate::output::Lane;
use crate::session::Address;

/// A core that applies this much input in one turn is behind its publishers.
const FLOOD_BYTES: usize = 16 << 10;
/// So is one that applies this many steps, such as the publishes of clients that do not pipeline.
const CROWD_STEPS: usize = 8;
/// A smaller outbox has no part in a flood.
const LEAST_FLOODED_BYTES: usize = 1 << 10;
/// This fills TCP's largest packet.
const FULL_BYTES: usize = 64 << 10;
const CORK_TIME: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Cork {
    /// These two count from the previous turn.
    applied_bytes: usize,
    applied_steps: usize,
    /// The outbox that was next to be flushed then, and its length.
    next: Option<(ClientId, usize)>,
}

impl Cork {
    pub fn on_batch(&mut self, bytes: usize, steps: usize) {
        self.applied_bytes += bytes;
        self.applied_steps += steps;
    }
}

impl<S: Socket> Engine<S> {
    /// Whether to look for more input before pushes are flushed. Ask once a turn. A turn that finds
    /// no input gets a no, so nothing waits while the core is free.
    pub fn corks_pushes(&mut self) -> bool {
        let (outboxes, unflushed) = (&self.delivery.outboxes, &self.delivery.unflushed);
        let client = outboxes.next_to_flush(Lane::Pushes);
        let next = client.map(|client| (client, outboxes.backlog_bytes(client)));
        let before = mem::replace(
            &mut self.cork,
            Cork {
                next,
                ..Cork::default()
            },
        );
        // A write to a Unix socket costs so little that keeping its bytes in the cache pays more.
        let may_grow = |(client, bytes): (ClientId, usize)| {
            let identity = &self.connections.connections[client.index()]
                .session
                .identity;
            let is_flooded = before.applied_bytes >= FLOOD_BYTES && bytes >= LEAST_FLOODED_BYTES;
            (is_flooded || before.applied_steps >= CROWD_STEPS)
                && bytes < FULL_BYTES
                && matches!(identity.local, Address::Tcp(_))
        };
        let is_recent = |made_at| self.workspace.server.host.uptime() - made_at < CORK_TIME;
        next != before.next
            && next.is_some_and(may_grow)
            && unflushed.since().is_some_and(is_recent)
    }
}
