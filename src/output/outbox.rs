//! The bytes that one connection has yet to be sent.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;

use smallvec::SmallVec;

use super::block::Chunk;
use super::budget::Budget;
use super::listings::Share;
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
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// How much of the backlog is due to a full socket. The rest is the broker's own doing.
    blocked_bytes: usize,
    /// What the budget has been charged for: this many chunks at the front, and our own buffers.
    charged_chunks: usize,
    charged_own_bytes: usize,
}

/// How a flush ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flushed {
    All,
    AllButBlocked,
    /// The broker is not keeping up with this socket.
    Part,
    SocketFull,
}

impl Outbox {
    /// An outbox that is never flushed, and so always counts as behind.
    pub fn for_holding(protocol: Protocol) -> Self {
        Self {
            protocol,
            blocked_bytes: usize::MAX,
            ..Self::default()
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    /// Whether what is appended now may stay for long.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.blocked_bytes > 0
    }

    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.tail.len() >= TAIL_BYTES {
            self.close_tail();
        }
        &mut self.tail
    }

    pub fn share(&mut self, chunk: Chunk) {
        self.close_tail();
        self.push_chunk(chunk);
    }

    /// Counts all that is waiting as the client's own fault.
    pub fn fall_behind(&mut self) {
        self.blocked_bytes = self.len();
    }

    pub fn listings(&self) -> impl Iterator<Item = &Share> {
        self.chunks
            .iter()
            .filter_map(|chunk| chunk.block.listing_share())
    }

    /// Lends an empty outbox a buffer for its tail.
    pub fn lend(&mut self, buffer: Vec<u8>) {
        debug_assert!(self.tail.is_empty());
        self.tail = buffer;
    }

    /// Charges the budget for all that the outbox now keeps alive.
    pub fn charge(&mut self, budget: &Budget) {
        for chunk in self.chunks.range(self.charged_chunks..) {
            budget.adjust(chunk.block.charge(), 0);
        }
        self.charged_chunks = self.chunks.len();
        let own_bytes = self.tail.capacity() + self.chunks.capacity() * size_of::<Chunk>();
        budget.adjust(
            own_bytes,
            mem::replace(&mut self.charged_own_bytes, own_bytes),
        );
    }

    /// Lets go of buffers that are mostly other people's bytes, or empty, before a long wait.
    pub fn compact(&mut self, budget: &Budget) {
        self.close_tail();
        self.tail = Vec::new();
        self.charge(budget);
        for chunk in &mut self.chunks {
            if chunk.block.dwarfs(8 * chunk.span.len()) {
                let copy = Chunk::whole(chunk.block.compacted_copy(chunk.span));
                budget.adjust(
                    copy.block.charge(),
                    mem::replace(chunk, copy).block.release(),
                );
            }
        }
    }

    /// Drops whatever is unsent, and gives up all memory. Returns the tail's buffer.
    pub fn vacate(&mut self, budget: &Budget) -> Vec<u8> {
        let charged = self.chunks.range(..self.charged_chunks);
        budget.adjust(
            0,
            self.charged_own_bytes + charged.map(|c| c.block.release()).sum::<usize>(),
        );
        let vacant = Self {
            protocol: self.protocol,
            ..Self::default()
        };
        let mut buffer = mem::replace(self, vacant).tail;
        buffer.clear();
        buffer
    }

    /// Moves its first bytes to the end of another outbox.
    pub fn move_front(&mut self, bytes: usize, to: &mut Self, budget: &Budget) {
        let mut left_bytes = bytes;
        for chunk in &self.chunks {
            let part_bytes = left_bytes.min(chunk.span.len());
            match part_bytes {
                _ if left_bytes == 0 => break,
                _ if part_bytes == chunk.span.len() => to.share(chunk.clone()),
                _ => to.tail().extend_from_slice(&chunk.bytes()[..part_bytes]),
            }
            left_bytes -= part_bytes;
        }
        to.tail().extend_from_slice(&self.tail[..left_bytes]);
        self.advance(bytes, budget);
    }

    /// Makes one write.
    pub fn flush(
        &mut self,
        budget: &Budget,
        send: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<Flushed> {
        if self.len() == 0 {
            return Ok(Flushed::All);
        }
        let (slices, offered_bytes) = self.front();
        let sent_bytes = match send(&slices) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        drop(slices);
        self.advance(sent_bytes, budget);
        if sent_bytes < offered_bytes {
            self.fall_behind();
            return Ok(Flushed::SocketFull);
        }
        // Part of each write counts against the blocked bytes, so that a reader can catch up in a flood.
        self.blocked_bytes = self
            .len()
            .min(self.blocked_bytes.saturating_sub(sent_bytes / 4));
        Ok(match self.len() {
            0 => Flushed::All,
            left_bytes if left_bytes == self.blocked_bytes => Flushed::AllButBlocked,
            _ => Flushed::Part,
        })
    }

    /// As many bytes as one write should take, and their number.
    fn front(&self) -> (SmallVec<[IoSlice<'_>; 16]>, usize) {
        let pieces = self.chunks.iter().map(Chunk::bytes).chain([&*self.tail]);
        let (mut slices, mut total_bytes) = (SmallVec::new(), 0);
        for piece in pieces.take(MAX_SLICES) {
            let piece = &piece[..piece.len().min(WRITE_BYTES - total_bytes)];
            slices.push(IoSlice::new(piece));
            total_bytes += piece.len();
            if total_bytes == self.len().min(WRITE_BYTES) {
                break;
            }
        }
        (slices, total_bytes)
    }

    fn advance(&mut self, mut sent_bytes: usize, budget: &Budget) {
        if sent_bytes == self.len() {
            self.tail.clear();
        } else if sent_bytes > self.chunk_bytes {
            self.close_tail();
        }
        while let Some(chunk) = self.chunks.front_mut() {
            let taken_bytes = sent_bytes.min(chunk.span.len());
            sent_bytes -= taken_bytes;
            self.chunk_bytes -= taken_bytes;
            chunk.span.start += taken_bytes;
            if !chunk.span.is_empty() {
                return;
            }
            if self.charged_chunks > 0 {
                self.charged_chunks -= 1;
                budget.adjust(0, chunk.block.release());
            }
            self.chunks.pop_front();
        }
    }

    /// Copies rather than moves: the chunk is then no larger than its contents,
    /// and the tail keeps its warm buffer.
    #[inline(never)]
    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.push_chunk(Chunk::new(self.tail.clone()));
            self.tail.clear();
            self.tail.shrink_to(2 * TAIL_BYTES);
        }
    }

    fn push_chunk(&mut self, chunk: Chunk) {
        self.chunk_bytes += chunk.span.len();
        self.chunks.push_back(chunk);
    }
}
