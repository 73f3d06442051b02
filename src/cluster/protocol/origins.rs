//! Puts the other nodes' frames back together, and notices what is missing or comes twice.
//!
//! A node sends a segment only once the one before is stored. So the stream holds its segments
//! in order, and some of them again after a retry.

use std::collections::HashMap;
use std::time::Duration;

use super::{Gap, NodeId, Receipt, Segment, StreamCursor};
use crate::cluster::shares::WaitingShares;

/// A node that stops inside a frame for this long has most likely died.
const PARTIAL_FRAME_TIMEOUT: Duration = Duration::from_secs(600);

/// Every node whose segments were read since this node last joined the stream.
#[derive(Default)]
pub struct Origins(HashMap<NodeId, Origin>);

#[derive(Default)]
struct Origin {
    last_number: u64,
    heard_at: Duration,
    frames: Frames,
    /// Whether it wrote to a stream that has since been deleted.
    knew_old_stream: bool,
    marks: Marks,
}

/// What an origin's records have said of the frames that are still to come.
#[derive(Default)]
pub struct Marks {
    /// How many of the next bytes are frames from a bridged Redis.
    pub bridged_bytes: usize,
    pub shares: WaitingShares,
}

#[derive(Default)]
enum Frames {
    /// The origin's segments so far were all inside a batch that began before we joined.
    #[default]
    NotEntered,
    /// What has yet to be published here.
    Waiting(Vec<u8>),
    Abandoned,
}

impl Origins {
    /// Forgets all that has been read, but not who wrote it.
    pub fn for_new_stream(self) -> Self {
        let origin = || Origin {
            knew_old_stream: true,
            ..Origin::default()
        };
        Self(self.0.into_keys().map(|id| (id, origin())).collect())
    }

    /// Returns the origin's unpublished bytes, which start with a frame, unless there is nothing
    /// new. The caller [puts back](Self::put_back) the start of an incomplete frame.
    pub fn accept(
        &mut self,
        segment: Segment,
        cursor: &StreamCursor,
        now: Duration,
    ) -> Result<Option<Vec<u8>>, Gap> {
        let origin = self.0.entry(segment.origin).or_default();
        // A segment that was cut for the old stream names a position there.
        let previous = segment.previous_position;
        let follows_old_stream = origin.knew_old_stream && previous >= cursor.position();
        let is_previous_due =
            origin.last_number > 0 || cursor.is_since_joining(previous) && !follows_old_stream;
        if segment.number <= origin.last_number {
            return Ok(None);
        } else if segment.follows_loss {
            return Err(Gap::Dropped(segment.origin));
        } else if is_previous_due && segment.number > origin.last_number + 1 {
            return Err(Gap::Lost(segment.origin, previous));
        }
        (origin.last_number, origin.heard_at) = (segment.number, now);
        Ok(match std::mem::take(&mut origin.frames) {
            Frames::NotEntered => segment.entry.map(|entry| segment.frames[entry..].to_vec()),
            Frames::Waiting(start) if start.is_empty() => Some(segment.frames.into()),
            Frames::Waiting(mut start) => {
                start.extend_from_slice(&segment.frames);
                Some(start)
            }
            Frames::Abandoned => return Err(Gap::Dropped(segment.origin)),
        })
    }

    pub fn put_back(&mut self, origin: NodeId, frame_start: Vec<u8>) {
        self.0.entry(origin).or_default().frames = Frames::Waiting(frame_start);
    }

    pub fn marks(&mut self, origin: NodeId) -> &mut Marks {
        &mut self.0.entry(origin).or_default().marks
    }

    /// Checks the receipt in a node's heartbeat. Without this, the loss of its latest segment shows
    /// only when the node sends another.
    pub fn verify(&self, node: NodeId, receipt: Receipt, cursor: &StreamCursor) -> Result<(), Gap> {
        let Receipt { number, position } = receipt;
        let is_due = cursor.is_since_joining(position) && position <= cursor.position();
        let last_number = self.0.get(&node).map_or(0, |origin| origin.last_number);
        if is_due && last_number < number {
            return Err(Gap::Lost(node, position));
        }
        Ok(())
    }

    pub fn free_stale_frames(&mut self, now: Duration) {
        for origin in self.0.values_mut() {
            if matches!(&origin.frames, Frames::Waiting(start) if !start.is_empty())
                && now - origin.heard_at > PARTIAL_FRAME_TIMEOUT
            {
                origin.frames = Frames::Abandoned;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::cluster::protocol::{Backlog, StoredAt};

    const ORIGIN: NodeId = NodeId([1; 20]);

    /// A receiving node, for which a line is a frame.
    struct Rig {
        origins: Origins,
        cursor: StreamCursor,
        published: Vec<u8>,
    }

    impl Rig {
        fn after(position: u64) -> Self {
            Self {
                origins: Origins::default(),
                cursor: StreamCursor::after(StoredAt(position, 0)),
                published: Vec::new(),
            }
        }

        fn read(&mut self, segment: &Segment) -> Result<(), Gap> {
            let (segment, now) = (segment.clone(), Duration::ZERO);
            if let Some(mut frames) = self.origins.accept(segment, &self.cursor, now)? {
                let whole = memchr::memrchr(b'\n', &frames).map_or(0, |end| end + 1);
                self.published.extend(frames.drain(..whole));
                self.origins.put_back(ORIGIN, frames);
            }
            Ok(())
        }
    }

    /// Each segment's position is its number.
    fn segments(batches: &[impl AsRef<[u8]>], most_bytes: usize) -> Vec<Segment> {
        let (mut backlog, mut segments) = (Backlog::default(), Vec::new());
        for batch in batches {
            backlog.push(std::sync::Arc::new(()), [batch.as_ref()].into_iter());
        }
        while backlog.has_segment() {
            segments.push(backlog.cut(ORIGIN, most_bytes));
            backlog.on_stored(segments.len() as u64);
        }
        segments
    }

    proptest! {
        #[test]
        fn each_batch_since_joining_is_published_once_whatever_comes_again(
            batches in vec("([a-z]{0,30}\n){1,3}", 1..12),
            most_bytes in 1..60_usize,
            joined in 0..6_usize,
            repeats in vec(any::<prop::sample::Index>(), 1..9),
        ) {
            let segments = segments(&batches, most_bytes);
            let mut rig = Rig::after(joined as u64);
            for (last, repeat) in (joined..segments.len()).zip(repeats.iter().cycle()) {
                prop_assert_eq!(rig.read(&segments[last]), Ok(()));
                prop_assert_eq!(rig.read(repeat.get(&segments[..=last])), Ok(()));
            }
            let begins_since = |&first: &usize| batches[..first].concat().len() >= joined * most_bytes;
            let first = (0..batches.len()).find(begins_since).unwrap_or(batches.len());
            prop_assert_eq!(rig.published, batches[first..].concat().into_bytes());
        }
    }

    #[test]
    fn a_missing_segment_is_noticed_and_can_still_be_filled_in() {
        let segments = segments(&["a\n", "b\n", "c\n", "d\n"], 2);
        let mut rig = Rig::after(0);
        for missing in [0, 2] {
            let gap = Gap::Lost(ORIGIN, missing as u64 + 1);
            assert_eq!(rig.read(&segments[missing + 1]), Err(gap));
            rig.read(&segments[missing]).unwrap();
            rig.read(&segments[missing + 1]).unwrap();
        }
        assert_eq!(rig.published, b"a\nb\nc\nd\n");
    }

    #[test]
    fn a_segment_may_follow_one_in_a_deleted_stream() {
        let (segments, mut rig) = (segments(&["a\n", "b\n", "c\n"], 2), Rig::after(0));
        rig.read(&segments[0]).unwrap();
        rig.origins = rig.origins.for_new_stream();
        rig.cursor.reach(StoredAt(1, 1)).unwrap();
        assert_eq!(rig.read(&segments[2]), Ok(()));
        assert_eq!(rig.published, b"a\nc\n");
    }

    #[test]
    fn a_receipt_shows_a_loss_only_between_joining_and_the_cursor() {
        let (origins, number) = (Origins::default(), 1);
        let mut cursor = StreamCursor::after(StoredAt(5, 0));
        cursor.reach(StoredAt(6, 1)).unwrap();
        let verify = |position| origins.verify(ORIGIN, Receipt { number, position }, &cursor);
        let lost = Err(Gap::Lost(ORIGIN, 6));
        assert_eq!([5, 6, 7].map(verify), [Ok(()), lost, Ok(())]);
    }

    #[test]
    fn an_announced_loss_is_a_gap() {
        let mut segment = segments(&["a\n"], 2).remove(0);
        segment.follows_loss = true;
        assert_eq!(Rig::after(0).read(&segment), Err(Gap::Dropped(ORIGIN)));
    }

    #[test]
    fn only_a_partial_frame_goes_stale() {
        for (most_bytes, outcome) in [(3, Ok(())), (2, Err(Gap::Dropped(ORIGIN)))] {
            let (segments, mut rig) = (segments(&["ab\ncd\n"], most_bytes), Rig::after(0));
            rig.read(&segments[0]).unwrap();
            rig.origins.free_stale_frames(2 * PARTIAL_FRAME_TIMEOUT);
            assert_eq!(rig.read(&segments[1]), outcome);
        }
    }
}
