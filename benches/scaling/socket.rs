//! A socket in memory. Like the kernel's, it copies every byte in both directions.

use std::cell::RefCell;
use std::hint::black_box;
use std::io::{self, IoSlice};
use std::sync::Arc;

use corecast::engine::Socket;

const SINK_BYTES: usize = 256 << 10;

thread_local! {
    /// Stands for the kernel's buffers, which a CPU reuses for all its sockets.
    static SINK: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(SINK_BYTES));
}

pub struct MemorySocket {
    /// What the client can send, one at a time.
    inputs: Arc<[Vec<u8>]>,
    current: usize,
    unread_bytes: usize,
    /// What the broker has sent.
    pub output_bytes: usize,
}

impl MemorySocket {
    pub fn new(inputs: Arc<[Vec<u8>]>) -> Self {
        Self {
            inputs,
            current: 0,
            unread_bytes: 0,
            output_bytes: 0,
        }
    }

    /// Makes an input readable. The numbers wrap around.
    pub fn offer(&mut self, number: usize) {
        assert_eq!(self.unread_bytes, 0);
        self.current = number % self.inputs.len();
        self.unread_bytes = self.inputs[self.current].len();
    }
}

impl Socket for MemorySocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        if self.unread_bytes == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let input = &self.inputs[self.current];
        let count = self.unread_bytes.min(buffer.capacity() - buffer.len());
        buffer.extend_from_slice(&input[input.len() - self.unread_bytes..][..count]);
        self.unread_bytes -= count;
        Ok(count)
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let count = slices.iter().map(|slice| slice.len()).sum();
        SINK.with_borrow_mut(|sink| {
            if sink.len() + count > SINK_BYTES {
                sink.clear();
            }
            for slice in slices {
                sink.extend_from_slice(slice);
            }
            black_box(sink);
        });
        self.output_bytes += count;
        Ok(count)
    }
}
