//! Immutable bytes that batches and outboxes on any core share by reference.

use std::mem;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::budget::{Budget, Reservation};
use super::listings::Share;
use crate::resp::Span;

const POOLED_BUFFERS: usize = 8;

/// Buffers that wait to be used again. Any core may be the last to drop a block,
/// so this has a lock, which is taken twice per large batch.
#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

impl BufferPool {
    pub fn take(&self) -> Option<Vec<u8>> {
        self.0.lock().ok()?.pop()
    }

    pub fn put(&self, mut buffer: Vec<u8>) {
        if let Ok(mut pool) = self.0.lock()
            && pool.len() < POOLED_BUFFERS
        {
            buffer.clear();
            pool.push(buffer);
        }
    }
}

pub struct Block {
    bytes: Vec<u8>,
    home: Option<BufferPool>,
    /// A large block is charged for its whole life, and not by the backlogs that refer to it.
    charge: Option<Box<(Reservation, Option<Share>)>>,
    /// The backlogs that refer to the block. It counts against the budget once, while there is any.
    /// Nothing is ordered by this.
    backlogs: AtomicUsize,
    /// Copies of its parts, by start and end. Locked only on behalf of clients that are behind.
    compacted_copies: Mutex<FxHashMap<(usize, usize), Weak<Block>>>,
}

impl Block {
    pub fn new(bytes: Vec<u8>, home: Option<BufferPool>) -> Arc<Self> {
        Self::with_charge(bytes, home, None)
    }

    pub fn large_request(bytes: Vec<u8>, budget: &Budget) -> Arc<Self> {
        let reservation = budget.reserve(bytes.capacity());
        Self::with_charge(bytes, None, Some(Box::new((reservation, None))))
    }

    pub fn listing(bytes: Vec<u8>, budget: &Budget) -> Arc<Self> {
        let share = budget.unread_listing(bytes.capacity());
        let charge = (budget.reserve(bytes.capacity()), Some(share));
        Self::with_charge(bytes, None, Some(Box::new(charge)))
    }

    fn with_charge(
        bytes: Vec<u8>,
        home: Option<BufferPool>,
        charge: Option<Box<(Reservation, Option<Share>)>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            home,
            charge,
            backlogs: AtomicUsize::new(0),
            compacted_copies: Mutex::default(),
        })
    }

    /// What it takes of the listings' quota, if it is one.
    pub fn listing_share(&self) -> Option<&Share> {
        self.charge.as_ref()?.1.as_ref()
    }

    /// A copy of a part that keeps nothing else alive. All cores get the same one.
    pub fn compacted_copy(&self, part: Span) -> Arc<Self> {
        let mut compacted_copies = self
            .compacted_copies
            .lock()
            .expect("a panic ends the process");
        let known = compacted_copies.entry((part.start, part.end)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let copy = Self::new(part.of(self).to_vec(), None);
            *known = Arc::downgrade(&copy);
            copy
        })
    }

    /// Whether a reference to so few bytes would keep far more memory alive.
    pub fn dwarfs(&self, part_bytes: usize) -> bool {
        part_bytes < self.bytes.capacity() / 4 * 3
    }

    /// Returns the bytes that this adds to the budget.
    pub fn charge(&self) -> usize {
        self.footprint_if(self.backlogs.fetch_add(1, Relaxed) == 0)
    }

    /// Undoes a [`charge`](Self::charge), and returns the bytes that this frees of the budget.
    pub fn release(&self) -> usize {
        self.footprint_if(self.backlogs.fetch_sub(1, Relaxed) == 1)
    }

    fn footprint_if(&self, counts: bool) -> usize {
        usize::from(counts && self.charge.is_none()) * (size_of::<Self>() + self.bytes.capacity())
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            home.put(mem::take(&mut self.bytes));
        }
    }
}

/// A part of a block.
#[derive(Clone)]
pub struct Chunk {
    pub block: Arc<Block>,
    pub span: Span,
}

impl Chunk {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self::whole(Block::new(bytes, None))
    }

    pub fn whole(block: Arc<Block>) -> Self {
        let span = Span::new(0, block.len());
        Self { block, span }
    }

    pub fn bytes(&self) -> &[u8] {
        self.span.of(&self.block)
    }
}
