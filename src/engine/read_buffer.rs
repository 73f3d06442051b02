//! The one buffer into which a core reads for all its connections.

use std::mem;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::pipeline::Input;
use crate::resp::MAX_LINE_BYTES;

/// Large enough to make a system call's cost small, and small enough to stay in the cache.
pub const READ_BYTES: usize = 256 << 10;
/// The longest incomplete request that is copied in front of its connection's next read.
pub const CARRY_BYTES: usize = MAX_LINE_BYTES;
/// The least room that a read is offered.
const MIN_READ_BYTES: usize = 16 << 10;
/// A batch takes a copy of less than this, so that it does not pin a whole buffer.
const COPY_BYTES: usize = 16 << 10;
const SPARE_BUFFERS: usize = 8;

/// Any core may drop a batch last. The lock is taken twice per large batch.
type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

#[derive(Default)]
pub struct ReadBuffer {
    bytes: Vec<u8>,
    spares: Spares,
}

impl ReadBuffer {
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            let spare = self.spares.lock().ok().and_then(|mut spares| spares.pop());
            self.bytes = spare.unwrap_or_else(|| Vec::with_capacity(READ_BYTES));
        }
        &mut self.bytes
    }

    /// Whether a carried request and a read might not fit.
    pub fn is_full(&self) -> bool {
        let (used_bytes, capacity) = (self.bytes.len(), self.bytes.capacity());
        used_bytes > 0
            && (capacity != READ_BYTES || used_bytes + CARRY_BYTES + MIN_READ_BYTES > capacity)
    }

    /// Makes a large request the batch's input, without copying it.
    pub fn replace(&mut self, request: Vec<u8>) {
        drop(self.lend_out(request));
    }

    /// Hands what has been read to a batch, and starts afresh.
    pub fn freeze(&mut self) -> Input {
        if self.bytes.len() < COPY_BYTES && self.bytes.capacity() <= READ_BYTES {
            let bytes = Bytes::copy_from_slice(&self.bytes);
            self.bytes.clear();
            let pinned_bytes = bytes.len();
            return Input {
                bytes,
                pinned_bytes,
            };
        }
        Input {
            pinned_bytes: self.bytes.capacity(),
            bytes: Bytes::from_owner(self.lend_out(Vec::new())),
        }
    }

    pub fn release_spares(&mut self) {
        *self = Self::default();
    }

    fn lend_out(&mut self, replacement: Vec<u8>) -> Lent {
        Lent {
            bytes: mem::replace(&mut self.bytes, replacement),
            home: Arc::clone(&self.spares),
        }
    }
}

/// A buffer that returns to its core when nothing refers to it any more.
struct Lent {
    bytes: Vec<u8>,
    home: Spares,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.bytes.capacity() == READ_BYTES
            && let Ok(mut spares) = self.home.lock()
            && spares.len() < SPARE_BUFFERS
        {
            self.bytes.clear();
            spares.push(mem::take(&mut self.bytes));
        }
    }
}
