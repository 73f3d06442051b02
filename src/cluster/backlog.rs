//! What this node has published and not yet sent, and how that slows its publishers.

use std::collections::VecDeque;
use std::mem;

use bytes::BytesMut;

use super::{NodeId, Parcel, Receipt};

/// While the link is up and more than this waits, batches keep their credit.
const FREE_BYTES: usize = 4 << 20;

/// `B` is a batch's credit, which is returned when it is dropped.
pub struct Backlog<B> {
    origin: NodeId,
    frames: BytesMut,
    /// The bytes that came before `frames`, from which `entries` count too.
    offset: usize,
    /// Where each batch's frames begin.
    entries: VecDeque<usize>,
    last_number: u64,
    /// Of the parcel that is on its way.
    sending_bytes: usize,
    latest_receipt: Receipt,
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
            sending_bytes: 0,
            latest_receipt: Receipt::default(),
            has_lost: false,
            held: VecDeque::new(),
            allowance_bytes: 0,
        }
    }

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

    pub fn has_parcel(&self) -> bool {
        !self.frames.is_empty() || self.has_lost
    }

    /// `write` appends the batch's frames, each one whole.
    pub fn push(&mut self, batch: B, write: impl FnOnce(&mut BytesMut)) {
        let start = self.frames.len();
        write(&mut self.frames);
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
        self.sending_bytes = frames.len();
        Parcel {
            origin: self.origin,
            number: self.last_number,
            previous_position: self.latest_receipt.position,
            follows_loss: mem::take(&mut self.has_lost),
            entry,
            frames,
        }
    }

    pub fn on_stored(&mut self, position: u64) {
        let (number, bytes) = (self.last_number, mem::take(&mut self.sending_bytes));
        self.latest_receipt = Receipt { number, position };
        self.allowance_bytes = self.allowance_bytes.min(0) + bytes.div_ceil(2).cast_signed();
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
    pub fn give_up(&mut self) -> usize {
        self.held.clear();
        mem::take(&mut self.sending_bytes) + self.drop_frames()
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

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    const MB: usize = 1 << 20;

    /// Each batch that is held shows in the count of `credit`.
    struct Rig {
        backlog: Backlog<Rc<()>>,
        credit: Rc<()>,
    }

    impl Rig {
        fn with_batches(count: usize, bytes: usize) -> Self {
            let (backlog, credit) = (Backlog::new(NodeId::random()), Rc::default());
            let mut rig = Self { backlog, credit };
            (0..count).for_each(|_| rig.push(bytes));
            rig
        }

        fn push(&mut self, bytes: usize) {
            let write = |frames: &mut BytesMut| frames.resize(frames.len() + bytes, 0);
            self.backlog.push(Rc::clone(&self.credit), write);
        }

        fn send(&mut self, bytes: usize) -> Parcel {
            let parcel = self.backlog.cut(bytes);
            self.backlog.on_stored(10 * parcel.number);
            parcel
        }

        fn held(&self) -> usize {
            Rc::strong_count(&self.credit) - 1
        }
    }

    #[test]
    fn parcels_are_numbered_and_say_where_a_batch_begins() {
        let mut rig = Rig::with_batches(2, 25);
        let parcels = [(); 5].map(|()| rig.send(10));
        let entries = parcels.each_ref().map(|parcel| parcel.entry);
        assert_eq!(entries, [Some(0), None, Some(5), None, None]);
        assert_eq!((parcels[4].number, parcels[4].previous_position), (5, 40));
        assert!(!rig.backlog.has_parcel());
    }

    #[test]
    fn a_parcel_is_unsent_until_it_is_stored() {
        let mut backlog = Rig::with_batches(1, 25).backlog;
        backlog.cut(10);
        assert_eq!(backlog.bytes(), 25);
        backlog.on_stored(7);
        assert_eq!(backlog.bytes(), 15);
        assert_eq!(backlog.latest_receipt().position, 7);
    }

    #[test]
    fn a_long_backlog_returns_credit_at_half_the_rate_that_it_is_stored() {
        let mut rig = Rig::with_batches(4, MB);
        assert_eq!(rig.held(), 0);
        (0..20).for_each(|_| rig.push(MB));
        assert_eq!(rig.held(), 20);
        (0..10).for_each(|_| _ = rig.send(MB));
        assert_eq!(rig.held(), 15);
        (0..10).for_each(|_| _ = rig.send(MB));
        assert_eq!(rig.held(), 0);
    }

    #[test]
    fn an_outage_returns_all_credit_and_drops_nothing_within_the_limit() {
        let mut rig = Rig::with_batches(8, MB);
        assert_eq!(rig.backlog.ride_out(8 * MB), 0);
        assert_eq!(rig.held(), 0);
        assert!(!rig.send(MB).follows_loss);
    }

    #[test]
    fn a_loss_is_announced_once_even_if_nothing_follows() {
        let mut overflown = Rig::with_batches(9, 10);
        assert_eq!(overflown.backlog.ride_out(89), 90);
        let mut refused = Rig::with_batches(9, 10);
        refused.backlog.cut(15);
        assert_eq!(refused.backlog.give_up(), 90);

        for mut rig in [overflown, refused] {
            assert!(rig.backlog.has_parcel());
            assert!(rig.send(MB).follows_loss);
            rig.push(10);
            let next = rig.send(MB);
            assert_eq!((next.follows_loss, next.entry), (false, Some(0)));
        }
    }
}
