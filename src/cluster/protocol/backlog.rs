//! What this node has published and not yet sent, and how that slows its publishers.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;

use super::{NodeId, Receipt, Segment};
use crate::ids::Ticket;

/// While the link is up and more than this waits, batches keep their credit.
const FREE_BYTES: usize = 4 << 20;

/// A batch's credit permit. The backlog only drops it, which returns the credit.
type Permit = Arc<dyn Send + Sync>;

#[derive(Default)]
pub struct Backlog {
    frames: BytesMut,
    /// The bytes that came before `frames`, from which `entries` count too.
    offset: usize,
    /// Where each batch's frames begin, unless that is stored.
    entries: VecDeque<usize>,
    /// Where each batch ends that is not wholly stored, and its ticket.
    ends: VecDeque<(usize, Ticket)>,
    /// One more than the latest batch's ticket.
    next_ticket: Ticket,
    last_number: u64,
    /// The size of the segment that is on its way.
    sending_bytes: usize,
    latest_receipt: Receipt,
    has_lost: bool,
    /// Whether the segment that is on its way announces a loss.
    is_sending_loss: bool,
    /// The permits that are kept back, each with the size of its batch.
    permits: VecDeque<(usize, Permit)>,
    /// Half of what is stored may be published anew. So after an outage the backlog
    /// shrinks, and yet no publisher waits for all of it.
    allowance_bytes: isize,
}

impl Backlog {
    pub fn bytes(&self) -> usize {
        self.frames.len() + self.sending_bytes
    }

    pub fn latest_receipt(&self) -> Receipt {
        self.latest_receipt
    }

    /// A position in the old stream would mislead the readers of the new one.
    pub fn on_new_stream(&mut self) {
        self.latest_receipt = Receipt::default();
    }

    pub fn has_segment(&self) -> bool {
        !self.frames.is_empty() || self.has_lost
    }

    /// Has the next segment give the other nodes a gap.
    pub fn announce_loss(&mut self) {
        self.has_lost = true;
    }

    /// Appends one batch. Each of its runs consists of whole frames.
    pub fn push<'a>(&mut self, permit: Permit, runs: impl Iterator<Item = &'a [u8]>) {
        let start = self.frames.len();
        runs.for_each(|run| self.frames.extend_from_slice(run));
        if self.frames.len() > start {
            self.entries.push_back(self.offset + start);
            self.permits.push_back((self.frames.len() - start, permit));
        }
        self.release();
    }

    /// Call after [`push`](Self::push), with that batch's ticket.
    pub fn end_batch(&mut self, ticket: Ticket) {
        self.ends
            .push_back((self.offset + self.frames.len(), ticket));
        self.next_ticket = Ticket(ticket.0 + 1);
    }

    /// Every batch before this ticket is wholly stored, or dropped.
    pub fn watermark(&self) -> Ticket {
        self.ends.front().map_or(self.next_ticket, |&(_, it)| it)
    }

    /// Whether NATS has every batch, or the news of its loss.
    pub fn is_flushed(&self) -> bool {
        self.ends.is_empty() && !self.has_lost && !self.is_sending_loss
    }

    /// Appends whole records, for which nobody waits.
    pub fn append(&mut self, records: &[u8]) {
        if !records.is_empty() {
            self.entries.push_back(self.uncut().end);
            self.frames.extend_from_slice(records);
        }
    }

    /// The offsets in the row of what is in no segment yet.
    pub fn uncut(&self) -> Range<usize> {
        self.offset..self.offset + self.frames.len()
    }

    pub fn cut(&mut self, origin: NodeId, most_bytes: usize) -> Segment {
        let (start, length) = (self.offset, most_bytes.min(self.frames.len()));
        let frames = self.frames.split_to(length).freeze();
        self.offset += length;
        let entry = self.entries.front().filter(|&&at| at < self.offset);
        let entry = entry.map(|at| at - start);
        if self.frames.is_empty() {
            // Gives back the memory of a burst.
            self.frames = BytesMut::new();
        }
        self.last_number += 1;
        (self.sending_bytes, self.is_sending_loss) = (frames.len(), self.has_lost);
        Segment {
            origin,
            number: self.last_number,
            previous_position: self.latest_receipt.position,
            follows_loss: mem::take(&mut self.has_lost),
            entry,
            frames,
        }
    }

    pub fn on_stored(&mut self, position: u64) {
        let (number, bytes) = (self.last_number, mem::take(&mut self.sending_bytes));
        (self.latest_receipt, self.is_sending_loss) = (Receipt { number, position }, false);
        let stored = self.entries.partition_point(|&entry| entry < self.offset);
        self.entries.drain(..stored);
        self.entries.shrink_to(4 * self.entries.len().max(64));
        let stored = self.ends.partition_point(|&(end, _)| end <= self.offset);
        self.ends.drain(..stored);
        self.ends.shrink_to(4 * self.ends.len().max(64));
        self.allowance_bytes = self.allowance_bytes.min(0) + bytes.div_ceil(2).cast_signed();
        self.release();
    }

    /// Undoes the latest cut, whose segment NATS has surely not stored. Returns false if a loss has
    /// come since, as what followed the segment may be gone.
    pub fn put_back(&mut self, segment: &Segment) -> bool {
        if self.has_lost {
            return false;
        }
        let mut frames = BytesMut::with_capacity(self.bytes());
        frames.extend_from_slice(&segment.frames);
        frames.extend_from_slice(&self.frames);
        self.frames = frames;
        self.offset -= mem::take(&mut self.sending_bytes);
        self.last_number -= 1;
        self.has_lost = mem::take(&mut self.is_sending_loss);
        true
    }

    /// Call while the link is down: it returns all credit, so no publisher waits. Past the limit the
    /// whole backlog goes, since the other nodes' subscribers must be cut off in any case.
    /// Returns the bytes dropped.
    pub fn on_link_down(&mut self, limit_bytes: usize) -> usize {
        self.permits.clear();
        if self.frames.len() <= limit_bytes {
            return 0;
        }
        self.drop_frames()
    }

    /// Drops a segment that can never be stored, and all after it. Returns the bytes dropped.
    pub fn give_up(&mut self) -> usize {
        self.permits.clear();
        mem::take(&mut self.sending_bytes) + self.drop_frames()
    }

    fn drop_frames(&mut self) -> usize {
        self.has_lost = true;
        self.entries.clear();
        self.ends.clear();
        mem::take(&mut self.frames).len()
    }

    fn release(&mut self) {
        if self.frames.len() <= FREE_BYTES {
            self.permits.clear();
            self.allowance_bytes = 0;
        }
        while self.allowance_bytes > 0
            && let Some((bytes, _permit)) = self.permits.pop_front()
        {
            self.allowance_bytes -= bytes.cast_signed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;
    const ORIGIN: NodeId = NodeId([1; 20]);

    /// Each permit that is kept shows in the count of `credit`.
    #[derive(Default)]
    struct Rig {
        backlog: Backlog,
        credit: Arc<()>,
        last_ticket: u64,
    }

    impl Rig {
        fn with_batches(count: usize, bytes: usize) -> Self {
            let mut rig = Self::default();
            (0..count).for_each(|_| rig.push(bytes));
            rig
        }

        fn push(&mut self, bytes: usize) {
            let (permit, run) = (Arc::clone(&self.credit), vec![0; bytes]);
            self.backlog.push(permit, [&*run].into_iter());
            self.last_ticket += 10;
            self.backlog.end_batch(Ticket(self.last_ticket));
        }

        fn send(&mut self, bytes: usize) -> Segment {
            let segment = self.backlog.cut(ORIGIN, bytes);
            self.backlog.on_stored(10 * segment.number);
            segment
        }

        fn permits(&self) -> usize {
            Arc::strong_count(&self.credit) - 1
        }
    }

    #[test]
    fn segments_are_numbered_and_say_where_a_batch_begins() {
        let mut rig = Rig::with_batches(2, 25);
        let segments = [(); 5].map(|()| rig.send(10));
        let entries = segments.each_ref().map(|segment| segment.entry);
        assert_eq!(entries, [Some(0), None, Some(5), None, None]);
        assert_eq!((segments[4].number, segments[4].previous_position), (5, 40));
        assert!(!rig.backlog.has_segment());
    }

    #[test]
    fn a_segment_that_is_put_back_leaves_no_trace() {
        let mut rigs = [(); 2].map(|()| Rig::with_batches(4, 25));
        for rig in &mut rigs {
            rig.send(10);
            rig.backlog.announce_loss();
        }
        let refused = rigs[0].backlog.cut(ORIGIN, 70);
        assert!(rigs[0].backlog.put_back(&refused));
        let [recut, untouched] =
            rigs.map(|mut rig| [(); 9].map(|()| (rig.send(10), rig.backlog.watermark())));
        assert_eq!(recut, untouched);
    }

    #[test]
    fn a_segment_is_not_put_back_before_what_has_been_dropped() {
        let mut backlog = Rig::with_batches(2, 25).backlog;
        let refused = backlog.cut(ORIGIN, 10);
        backlog.on_link_down(0);
        assert!(!backlog.put_back(&refused));
    }

    #[test]
    fn a_segment_is_unsent_until_it_is_stored() {
        let mut backlog = Rig::with_batches(1, 25).backlog;
        backlog.cut(ORIGIN, 10);
        assert_eq!(backlog.bytes(), 25);
        backlog.on_stored(7);
        assert_eq!(backlog.bytes(), 15);
        assert_eq!(backlog.latest_receipt().position, 7);
    }

    #[test]
    fn the_watermark_passes_a_batch_only_once_all_of_it_is_stored() {
        let mut rig = Rig::with_batches(3, 25);
        let watermarks = [24, 1, 49].map(|bytes| {
            rig.send(bytes);
            rig.backlog.watermark()
        });
        assert_eq!(watermarks, [10, 20, 30].map(Ticket));
        rig.backlog.cut(ORIGIN, 1);
        assert_eq!(rig.backlog.watermark(), Ticket(30));
        assert!(!rig.backlog.is_flushed());
        rig.backlog.on_stored(99);
        assert_eq!(rig.backlog.watermark(), Ticket(31));
        assert!(rig.backlog.is_flushed());
    }

    #[test]
    fn a_backlog_that_was_given_up_is_flushed_once_the_loss_is_stored() {
        let mut backlog = Rig::with_batches(3, 25).backlog;
        backlog.cut(ORIGIN, 10);
        backlog.give_up();
        assert_eq!(backlog.watermark(), Ticket(31));
        backlog.cut(ORIGIN, 10);
        assert!(!backlog.is_flushed());
        backlog.on_stored(1);
        assert!(backlog.is_flushed());
    }

    #[test]
    fn a_long_backlog_returns_credit_at_half_the_rate_that_it_is_stored() {
        let mut rig = Rig::with_batches(4, MB);
        assert_eq!(rig.permits(), 0);
        (0..20).for_each(|_| rig.push(MB));
        assert_eq!(rig.permits(), 20);
        (0..10).for_each(|_| _ = rig.send(MB));
        assert_eq!(rig.permits(), 15);
        (0..10).for_each(|_| _ = rig.send(MB));
        assert_eq!(rig.permits(), 0);
    }

    #[test]
    fn an_outage_returns_all_credit_and_drops_nothing_within_the_limit() {
        let mut rig = Rig::with_batches(8, MB);
        assert_eq!(rig.backlog.on_link_down(8 * MB), 0);
        assert_eq!(rig.permits(), 0);
        assert!(!rig.send(MB).follows_loss);
    }

    #[test]
    fn a_loss_is_announced_once_even_if_nothing_follows() {
        let mut overflown = Rig::with_batches(9, 10);
        assert_eq!(overflown.backlog.on_link_down(89), 90);
        let mut refused = Rig::with_batches(9, 10);
        refused.backlog.cut(ORIGIN, 15);
        assert_eq!(refused.backlog.give_up(), 90);

        for mut rig in [overflown, refused] {
            assert!(rig.backlog.has_segment());
            assert!(rig.send(MB).follows_loss);
            rig.push(10);
            let next = rig.send(MB);
            assert_eq!((next.follows_loss, next.entry), (false, Some(0)));
        }
    }
}
