//! The one buffer into which a core reads for all its connections.

use std::mem;
use std::sync::Arc;

use super::fenced::{FencedInput, FencedRequests};
use crate::output::{Block, Budget, BufferPool};
use crate::resp::MAX_LINE_BYTES;

/// Large enough to make a system call's cost small, and small enough to stay in the cache.
const READ_BYTES: usize = 256 << 10;
/// The longest incomplete request that is copied in front of its connection's next read.
pub const CARRY_BYTES: usize = MAX_LINE_BYTES;
/// The least room that a read is offered.
const MIN_READ_BYTES: usize = 16 << 10;
/// Less input than this is copied, so that it does not pin a whole buffer.
const COPY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct ReadBuffer {
    bytes: Vec<u8>,
    /// The parts of it that have yet to be run.
    pub requests: Vec<FencedRequests>,
    pool: BufferPool,
}

impl ReadBuffer {
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.bytes.is_empty() && !is_standard(&self.bytes) {
            self.bytes = self
                .pool
                .take()
                .unwrap_or_else(|| Vec::with_capacity(READ_BYTES));
        }
        &mut self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a carried request and a read might not fit.
    pub fn is_full(&self) -> bool {
        self.len() > 0
            && (!is_standard(&self.bytes) || self.len() + CARRY_BYTES + MIN_READ_BYTES > READ_BYTES)
    }

    /// Reads more of a long request, and never more than one read's worth of what follows it:
    /// that is copied again whenever its connection is paused.
    pub fn extend<T>(
        &mut self,
        request: &mut Vec<u8>,
        total_bytes: Option<usize>,
        receive: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        request.reserve_exact(next_capacity(request, total_bytes) - request.len());
        if total_bytes.is_some_and(|total| request.capacity() <= total + READ_BYTES) {
            return receive(request);
        }
        let start = self.len();
        let outcome = receive(self.bytes());
        request.extend(self.bytes.drain(start..));
        outcome
    }

    /// Hands over the requests that have yet to be run, if there are any, and starts afresh.
    pub fn take_fenced(&mut self) -> Option<FencedInput> {
        if self.requests.is_empty() {
            return None;
        }
        let input = if self.len() < COPY_BYTES {
            let copy = self.bytes.clone();
            self.bytes.clear();
            copy
        } else {
            mem::take(&mut self.bytes)
        };
        let next_requests = Vec::with_capacity(self.requests.len());
        let requests = mem::replace(&mut self.requests, next_requests);
        Some(FencedInput {
            input,
            requests,
            takes_room: true,
        })
    }

    /// Makes fenced input a batch's. A buffer of ours comes back when the batch is done.
    pub fn freeze(&self, input: Vec<u8>, budget: &Budget) -> Arc<Block> {
        if input.capacity() > 2 * READ_BYTES {
            return Block::large_request(input, budget);
        }
        let home = is_standard(&input).then(|| self.pool.clone());
        Block::new(input, home)
    }
}

fn is_standard(buffer: &Vec<u8>) -> bool {
    buffer.capacity() == READ_BYTES
}

/// The capacity that a long request needs for its next read. Memory follows the bytes that arrive,
/// not the length that was declared. Stopping at the request's end saves copying the next one out.
pub fn next_capacity(request: &Vec<u8>, total_bytes: Option<usize>) -> usize {
    let (arrived, capacity) = (request.len(), request.capacity());
    match total_bytes {
        Some(total) if arrived == capacity => total.min(grown(arrived)),
        None if capacity - arrived < READ_BYTES => grown(arrived),
        _ => capacity,
    }
}

/// Steps are long while a request is small, because each may copy it.
pub fn grown(arrived_bytes: usize) -> usize {
    (8 * arrived_bytes).min((2 * arrived_bytes).max(1 << 20))
}
