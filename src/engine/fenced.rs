//! Input that has been read, and waits at the [fence](crate::pipeline::Fence) before it is run.
//!
//! It waits as bytes, and is parsed again afterwards.
//! So commands still run in the order of their tickets, and the subscription
//! changes of other connections simply run first.

use std::collections::VecDeque;

use crate::catalog::Clearance;
use crate::ids::ClientId;
use crate::pipeline::Stamp;
use crate::resp::Span;

/// With this much waiting, further publishers are left to wait in their sockets.
const ROOM_BYTES: usize = 384 << 10;
/// Inputs are joined into one batch up to this size.
const JOINED_BYTES: usize = 16 << 10;

/// The rest of one connection's read, from its first publish or query on.
#[derive(Clone, Copy)]
pub struct FencedRequests {
    pub client: ClientId,
    /// Tells the connection from a later one in the same slot.
    pub session_id: u64,
    pub span: Span,
}

/// Reads that share a buffer, which becomes the input of their batch.
pub struct FencedInput {
    pub input: Vec<u8>,
    pub requests: Vec<FencedRequests>,
    /// False for a probe, or probes could use up the room for which full reads wait.
    pub takes_room: bool,
}

impl FencedInput {
    /// The one connection's requests at `span`.
    pub fn of(input: Vec<u8>, requests: FencedRequests) -> Self {
        let requests = vec![requests];
        Self {
            input,
            requests,
            takes_room: false,
        }
    }

    /// The one connection's requests, copied into a buffer of their own.
    pub fn copy_of(input: &[u8], requests: FencedRequests) -> Self {
        let span = Span::new(0, requests.span.len());
        Self::of(
            requests.span.of(input).to_vec(),
            FencedRequests { span, ..requests },
        )
    }

    fn room_bytes(&self) -> usize {
        usize::from(self.takes_room) * self.input.len()
    }
}

/// Queries wait apart from publishes, which may be out of credit for long.
#[derive(Default)]
pub struct FenceQueues {
    pub queries: FenceQueue,
    pub publishes: FenceQueue,
}

impl FenceQueues {
    pub fn of(&mut self, clearance: Clearance) -> &mut FenceQueue {
        match clearance {
            Clearance::Publishes => &mut self.publishes,
            _ => &mut self.queries,
        }
    }

    /// Gives the inputs that have been pushed since the last call their stamp.
    pub fn stamp(&mut self, stamp: impl FnOnce() -> Stamp) {
        if !self.queries.unstamped.is_empty() || !self.publishes.unstamped.is_empty() {
            let stamp = stamp();
            for queue in [&mut self.queries, &mut self.publishes] {
                queue
                    .stamped
                    .extend(queue.unstamped.drain(..).map(|fenced| (stamp, fenced)));
            }
        }
    }

    /// The stamp of the oldest input in each queue.
    pub fn next_stamps(&self) -> impl Iterator<Item = (Stamp, Clearance)> {
        [
            (&self.queries, Clearance::Queries),
            (&self.publishes, Clearance::Publishes),
        ]
        .into_iter()
        .filter_map(|(queue, clearance)| Some((queue.stamped.front()?.0, clearance)))
    }
}

#[derive(Default)]
pub struct FenceQueue {
    stamped: VecDeque<(Stamp, FencedInput)>,
    unstamped: Vec<FencedInput>,
    bytes: usize,
}

impl FenceQueue {
    /// `unqueued_bytes` have been read for an input that is still open.
    pub fn has_room(&self, unqueued_bytes: usize) -> bool {
        self.bytes + unqueued_bytes < ROOM_BYTES
    }

    pub fn push(&mut self, fenced: FencedInput) {
        self.bytes += fenced.room_bytes();
        self.unstamped.push(fenced);
    }

    /// For requests that have passed the fence, and have not fitted into their batch.
    pub fn put_back(&mut self, fenced: FencedInput) {
        self.bytes += fenced.room_bytes();
        self.stamped.push_front((Stamp::default(), fenced));
    }

    /// Takes the oldest input if it has passed, joined with the small ones that follow it.
    pub fn pop(&mut self, is_passed: impl Fn(Stamp) -> bool) -> Option<FencedInput> {
        let mut joined = self.pop_if(|stamp, _| is_passed(stamp))?;
        while let Some(next) = self
            .pop_if(|stamp, bytes| joined.input.len() + bytes <= JOINED_BYTES && is_passed(stamp))
        {
            let offset = joined.input.len();
            joined.input.extend_from_slice(&next.input);
            let moved = next.requests.into_iter().map(|requests| FencedRequests {
                span: Span::new(requests.span.start + offset, requests.span.end + offset),
                ..requests
            });
            joined.requests.extend(moved);
        }
        Some(joined)
    }

    fn pop_if(&mut self, may_go: impl Fn(Stamp, usize) -> bool) -> Option<FencedInput> {
        let (stamp, fenced) = self.stamped.front()?;
        if !may_go(*stamp, fenced.input.len()) {
            return None;
        }
        self.bytes -= fenced.room_bytes();
        self.stamped.pop_front().map(|(_, fenced)| fenced)
    }
}
