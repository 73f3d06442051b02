//! The bytes that one connection has yet to be sent.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use crate::resp::Protocol;

/// A longer tail becomes a chunk, so that a backlog is never moved as it grows.
pub const TAIL_BYTES: usize = 128 << 10;
/// The kernel's limit for one vectored write.
const MAX_SLICES: usize = 1024;
/// Longer writes save nothing, keep other sockets waiting, and make TCP's pacing set timers.
/// This fits two of TCP's largest packets; 128 KiB would leave a runt for a third.
const WRITE_BYTES: usize = 124 << 10;

/// Chunks that may be shared with other outboxes, followed by a tail of its own.
#[derive(Default)]
pub struct Outbox {
    /// The version in which pushes are encoded.
    pub protocol: Protocol,
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// How much of the backlog is due to a full socket. The rest is the broker's own doing.
    arrears_bytes: usize,
}

/// How a flush ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flushed {
    All,
    AllButArrears,
    /// The broker is not keeping up with this socket.
    Part,
    SocketFull,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    /// Whether what is appended now may stay for long.
    pub fn is_behind(&self) -> bool {
        self.arrears_bytes > 0
    }

    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.tail.len() >= TAIL_BYTES {
            self.close_tail();
        }
        &mut self.tail
    }

    pub fn share(&mut self, chunk: Bytes) {
        self.close_tail();
        self.push_chunk(chunk);
    }

    /// Lends an empty outbox a buffer for its tail.
    pub fn lend(&mut self, buffer: Vec<u8>) {
        debug_assert!(self.tail.is_empty());
        self.tail = buffer;
    }

    /// Drops whatever is unsent, and gives up all memory. Returns the tail's buffer.
    pub fn vacate(&mut self) -> Vec<u8> {
        let vacant = Self {
            protocol: self.protocol,
            ..Self::default()
        };
        let mut buffer = mem::replace(self, vacant).tail;
        buffer.clear();
        buffer
    }

    /// Makes one write.
    pub fn flush(
        &mut self,
        send: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<Flushed> {
        if self.len() == 0 {
            return Ok(Flushed::All);
        }
        let (slices, offered_bytes) = self.front(WRITE_BYTES);
        let sent_bytes = match send(&slices) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        drop(slices);
        self.advance(sent_bytes);
        if sent_bytes < offered_bytes {
            self.arrears_bytes = self.len();
            return Ok(Flushed::SocketFull);
        }
        // Part of each write counts against the arrears, so that a reader can catch up in a flood.
        self.arrears_bytes = self
            .len()
            .min(self.arrears_bytes.saturating_sub(sent_bytes / 4));
        Ok(match self.len() {
            0 => Flushed::All,
            left_bytes if left_bytes == self.arrears_bytes => Flushed::AllButArrears,
            _ => Flushed::Part,
        })
    }

    /// The first `limit_bytes`, or as many as one write can take, and their number.
    fn front(&self, limit_bytes: usize) -> (SmallVec<[IoSlice<'_>; 16]>, usize) {
        let pieces = self
            .chunks
            .iter()
            .map(|chunk| &**chunk)
            .chain([&*self.tail]);
        let (mut slices, mut total_bytes) = (SmallVec::new(), 0);
        for piece in pieces.take(MAX_SLICES) {
            let piece = &piece[..piece.len().min(limit_bytes - total_bytes)];
            slices.push(IoSlice::new(piece));
            total_bytes += piece.len();
            if total_bytes == limit_bytes {
                break;
            }
        }
        (slices, total_bytes)
    }

    fn advance(&mut self, mut sent_bytes: usize) {
        if sent_bytes == self.len() {
            self.tail.clear();
        } else if sent_bytes > self.chunk_bytes {
            self.close_tail();
        }
        while let Some(chunk) = self.chunks.front_mut() {
            let taken_bytes = sent_bytes.min(chunk.len());
            sent_bytes -= taken_bytes;
            self.chunk_bytes -= taken_bytes;
            if taken_bytes < chunk.len() {
                return chunk.advance(taken_bytes);
            }
            self.chunks.pop_front();
        }
    }

    /// Copies rather than moves: the chunk is then no larger than its contents,
    /// and the tail keeps its warm buffer.
    #[inline(never)]
    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.push_chunk(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        self.chunk_bytes += chunk.len();
        self.chunks.push_back(chunk);
    }
}
