//! What this node has published and not yet sent, and how that slows its publishers.

use std::collections::VecDeque;
use std::mem;

use bytes::BytesMut;

use super::{NodeId, Parcel};

/// While the link is up and more than this waits, batches keep their credit.
const FREE_BYTES: usize = 4 << 20;

/// `B` is a batch, which returns its credit when it is dropped.
pub struct Backlog<B> {
    origin: NodeId,
    frames: BytesMut,
    /// The bytes that came before `frames`, from which `entries` count too.
    offset: usize,
    /// Where each batch's frames begin.
    entries: VecDeque<usize>,
    last_number: u64,
    has_lost: bool,
    held: VecDeque<(usize, B)>,
    /// Half of what is stored may be published anew. So after an outage the backlog
    /// shrinks, and yet no publisher waits for all of it.
    allowance_bytes: isize,
}

impl<B> Backlog<B> {
    pub fn new(origin: NodeId) -> Self {
        Self {
            origin,
            frames: BytesMut::new(),
            offset: 0,
            entries: VecDeque::new(),
            last_number: 0,
            has_lost: false,
            held: VecDeque::new(),
            allowance_bytes: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    pub fn has_parcel(&self) -> bool {
        !self.frames.is_empty() || self.has_lost
    }

    /// `write` appends the batch's frames, each one whole.
    pub fn push(&mut self, batch: B, write: impl FnOnce(&B, &mut BytesMut)) {
        let start = self.frames.len();
        write(&batch, &mut self.frames);
        if self.frames.len() > start {
            self.entries.push_back(self.offset + start);
            self.held.push_back((self.frames.len() - start, batch));
        }
        self.release();
    }

    pub fn cut(&mut self, most_bytes: usize) -> Parcel {
        let frames = self
            .frames
            .split_to(most_bytes.min(self.frames.len()))
            .freeze();
        let start = self.offset;
        self.offset += frames.len();
        let inside = self.entries.partition_point(|&entry| entry < self.offset);
        let entry = self
            .entries
            .drain(..inside)
            .next()
            .map(|entry| entry - start);
        if self.frames.is_empty() {
            // Gives back the memory of a burst.
            (self.frames, self.entries) = Default::default();
        }
        self.last_number += 1;
        Parcel {
            origin: self.origin,
            number: self.last_number,
            follows_loss: mem::take(&mut self.has_lost),
            entry,
            frames,
        }
    }

    pub fn on_stored(&mut self, parcel: &Parcel) {
        self.allowance_bytes =
            self.allowance_bytes.min(0) + parcel.frames.len().div_ceil(2).cast_signed();
        self.release();
    }

    /// Call for as long as the link is down, when nobody must wait for it. Past the limit the
    /// whole backlog goes, since the other nodes' subscribers must be cut off in any case.
    /// Returns the bytes dropped.
    pub fn ride_out(&mut self, limit_bytes: usize) -> usize {
        self.held.clear();
        if self.frames.len() <= limit_bytes {
            return 0;
        }
        self.drop_frames()
    }

    /// For a parcel that can never be stored. Returns the bytes dropped.
    pub fn give_up(&mut self, parcel: &Parcel) -> usize {
        self.held.clear();
        parcel.frames.len() + self.drop_frames()
    }

    fn drop_frames(&mut self) -> usize {
        self.has_lost = true;
        self.entries.clear();
        mem::take(&mut self.frames).len()
    }

    fn release(&mut self) {
        if self.frames.len() <= FREE_BYTES {
            self.held.clear();
            self.allowance_bytes = 0;
        }
        while self.allowance_bytes > 0
            && let Some((bytes, _batch)) = self.held.pop_front()
        {
            self.allowance_bytes -= bytes.cast_signed();
        }
    }
}
