//! The one buffer into which a core reads for all its connections.

use std::mem;
use std::sync::Arc;

use crate::pipeline::{Block, Spares};
use crate::resp::{MAX_LINE_BYTES, Span};

/// Large enough to make a system call's cost small, and small enough to stay in the cache.
const READ_BYTES: usize = 256 << 10;
/// The longest incomplete request that is copied in front of its connection's next read.
pub const CARRY_BYTES: usize = MAX_LINE_BYTES;
/// The least room that a read is offered.
const MIN_READ_BYTES: usize = 16 << 10;
/// A batch takes a copy of less than this, so that it does not pin a whole buffer.
const COPY_BYTES: usize = 16 << 10;
/// Scratch space for more words than this is not kept.
const KEPT_WORDS: usize = 4096;

#[derive(Default)]
pub struct ReadBuffer {
    bytes: Vec<u8>,
    /// The parser's scratch space.
    words: Vec<Span>,
    spares: Spares,
}

impl ReadBuffer {
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.bytes.is_empty() && !self.is_standard() {
            self.bytes = self
                .spares
                .take()
                .unwrap_or_else(|| Vec::with_capacity(READ_BYTES));
        }
        &mut self.bytes
    }

    pub fn bytes_and_words(&mut self) -> (&mut Vec<u8>, &mut Vec<Span>) {
        (&mut self.bytes, &mut self.words)
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a carried request and a read might not fit.
    pub fn is_full(&self) -> bool {
        self.len() > 0
            && (!self.is_standard() || self.len() + CARRY_BYTES + MIN_READ_BYTES > READ_BYTES)
    }

    /// Reads more of a long request, and never more than one read's worth of what follows it:
    /// that is copied again whenever its connection is held. The batch must have no input yet.
    pub fn extend<T>(
        &mut self,
        request: &mut Vec<u8>,
        total_bytes: Option<usize>,
        receive: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        if let Some(total_bytes) = total_bytes {
            if request.len() == request.capacity() {
                request.reserve_exact(large_capacity(request.len(), total_bytes) - request.len());
            }
            if request.capacity() <= total_bytes + READ_BYTES {
                return receive(request);
            }
        }
        let outcome = receive(self.bytes());
        request.append(&mut self.bytes);
        outcome
    }

    /// Makes a connection's own buffer the batch's input, without copying it.
    pub fn replace(&mut self, input: Vec<u8>) {
        if self.is_standard() {
            self.spares.put(mem::take(&mut self.bytes));
        }
        self.bytes = input;
    }

    /// Hands what has been read to a batch, and starts afresh.
    pub fn freeze(&mut self) -> Arc<Block> {
        self.words.clear();
        self.words.shrink_to(KEPT_WORDS);
        let home = self.is_standard().then_some(&self.spares);
        if home.is_some() && self.len() < COPY_BYTES {
            let copy = self.bytes.clone();
            self.bytes.clear();
            return Block::new(copy, None);
        }
        Block::new(mem::take(&mut self.bytes), home.cloned())
    }

    fn is_standard(&self) -> bool {
        self.bytes.capacity() == READ_BYTES
    }
}

/// For a long request of which so much has arrived. Memory follows the bytes that arrive, not
/// the length that was declared. Stopping at the request's end saves copying the next one out.
pub fn large_capacity(arrived_bytes: usize, total_bytes: usize) -> usize {
    total_bytes.min(8 * arrived_bytes)
}
