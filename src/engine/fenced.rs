//! Input that has been read, and waits at the [fence](crate::pipeline::Fence) before it is run.
//!
//! It waits unparsed. So commands still run in the order of their tickets, and the subscription
//! changes of other connections simply run first.

use std::collections::VecDeque;

use crate::client::ClientId;
use crate::pipeline::Stamp;
use crate::resp::Span;

/// With this much waiting, further publishers are left to wait in their sockets.
const ROOM_BYTES: usize = 384 << 10;
/// Rounds are joined into one batch up to this size.
const JOINED_BYTES: usize = 16 << 10;

/// The rest of one connection's read, from its first publish or query on.
pub struct Requests {
    pub client: ClientId,
    /// Tells the connection from a later one in the same slot.
    pub session_id: u64,
    pub span: Span,
}

/// Reads that share a buffer, which becomes the input of their batch.
pub struct Round {
    pub input: Vec<u8>,
    pub requests: Vec<Requests>,
}

#[derive(Default)]
pub struct FenceQueue {
    stamped: VecDeque<(Stamp, Round)>,
    unstamped: Vec<Round>,
    bytes: usize,
}

impl FenceQueue {
    /// `unqueued_bytes` have been read for a round that is still open.
    pub fn has_room(&self, unqueued_bytes: usize) -> bool {
        self.bytes + unqueued_bytes < ROOM_BYTES
    }

    pub fn push(&mut self, round: Round) {
        self.bytes += round.input.len();
        self.unstamped.push(round);
    }

    /// Gives the rounds that have been pushed since the last call their stamp.
    pub fn stamp(&mut self, stamp: impl FnOnce() -> Stamp) {
        if !self.unstamped.is_empty() {
            let stamp = stamp();
            let rounds = self.unstamped.drain(..).map(|round| (stamp, round));
            self.stamped.extend(rounds);
        }
    }

    pub fn next_stamp(&self) -> Option<Stamp> {
        self.stamped.front().map(|&(stamp, _)| stamp)
    }

    /// Takes the oldest round if it has passed, joined with the small ones that follow it.
    pub fn pop(&mut self, is_passed: impl Fn(Stamp) -> bool) -> Option<Round> {
        let mut joined = self.pop_if(|stamp, _| is_passed(stamp))?;
        while let Some(next) = self
            .pop_if(|stamp, bytes| joined.input.len() + bytes <= JOINED_BYTES && is_passed(stamp))
        {
            let offset = joined.input.len();
            joined.input.extend_from_slice(&next.input);
            let moved = next.requests.into_iter().map(|requests| Requests {
                span: Span::new(requests.span.start + offset, requests.span.end + offset),
                ..requests
            });
            joined.requests.extend(moved);
        }
        Some(joined)
    }

    fn pop_if(&mut self, may_go: impl Fn(Stamp, usize) -> bool) -> Option<Round> {
        let (stamp, round) = self.stamped.front()?;
        if !may_go(*stamp, round.input.len()) {
            return None;
        }
        self.bytes -= round.input.len();
        self.stamped.pop_front().map(|(_, round)| round)
    }
}
