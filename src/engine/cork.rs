//! Lets a flooded core put off its pushes for a moment, so that each write carries more.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::{Engine, Lane, Socket};
use crate::client::{Address, ClientId};

/// A core that reads this much in one turn is behind its publishers.
const FLOOD_BYTES: u64 = 16 << 10;
/// A smaller outbox has no part in the flood, and a larger one fills TCP's largest packet.
const GROWING_BYTES: Range<usize> = 1 << 10..64 << 10;
const CORK_TIME: Duration = Duration::from_micros(500);

/// What the previous turn saw.
#[derive(Default)]
pub struct Cork {
    input_bytes: u64,
    /// The next outbox to be flushed, and its length.
    next: Option<(ClientId, usize)>,
}

impl<S: Socket> Engine<S> {
    /// Whether to look for more input before pushes are flushed. Ask once a turn. A turn that finds
    /// no input gets a no, so nothing waits while the core is free.
    pub fn corks_pushes(&mut self) -> bool {
        let (outboxes, unflushed) = (&self.delivery.outboxes, &self.delivery.unflushed);
        let client = outboxes.next_to_flush(Lane::Pushes);
        let next = client.map(|client| (client, outboxes.backlog_bytes(client)));
        let input_bytes = self.workspace.counters.input_bytes;
        let before = mem::replace(&mut self.cork, Cork { input_bytes, next });
        // A write to a Unix socket costs so little that keeping its bytes in the cache pays more.
        let may_grow = |(client, bytes): (ClientId, usize)| {
            let identity = &self.intake.connections[client.index()].session.identity;
            GROWING_BYTES.contains(&bytes) && matches!(identity.local, Address::Tcp(_))
        };
        let is_recent = |made_at| self.workspace.server.host.uptime() - made_at < CORK_TIME;
        input_bytes >= before.input_bytes + FLOOD_BYTES
            && next != before.next
            && next.is_some_and(may_grow)
            && unflushed.since().is_some_and(is_recent)
    }
}
