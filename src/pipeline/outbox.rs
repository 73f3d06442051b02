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
/// How much of an old backlog one flush works off, so that others get their turn.
const CATCH_UP_BYTES: usize = 1 << 20;

/// Chunks that may be shared with other outboxes, followed by a tail of its own.
#[derive(Default)]
pub struct Outbox {
    /// The version in which pushes are encoded.
    pub protocol: Protocol,
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// What the last flush could not send.
    left_over_bytes: usize,
}

/// How a flush ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flushed {
    All,
    /// The socket can take more, in the next turn.
    Some,
    SocketFull,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    /// Whether what is appended now may stay for long.
    pub fn is_behind(&self) -> bool {
        self.left_over_bytes > 0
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

    /// Sends all that is new since the last flush and part of what is older, so
    /// that a backlog can grow only while the socket is full.
    pub fn flush(
        &mut self,
        mut send: impl FnMut(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<Flushed> {
        let goal_bytes = self.left_over_bytes.saturating_sub(CATCH_UP_BYTES);
        let mut socket_full = false;
        while self.len() > goal_bytes && !socket_full {
            let (slices, offered_bytes) = self.front(self.len() - goal_bytes);
            let sent_bytes = match send(&slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                result => result?,
            };
            drop(slices);
            socket_full = sent_bytes < offered_bytes;
            self.advance(sent_bytes);
        }
        self.left_over_bytes = self.len();
        Ok(match self.left_over_bytes {
            0 => Flushed::All,
            _ if socket_full => Flushed::SocketFull,
            _ => Flushed::Some,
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
