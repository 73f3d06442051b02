//! Puts the other nodes' frames back together, and notices what is missing or comes twice.
//!
//! A node sends a parcel only once the one before is stored. So the stream holds its parcels
//! in order, and some of them again after a retry.

use std::collections::HashMap;
use std::time::Duration;

use super::{Bookmark, Gap, NodeId, Parcel, Receipt};

/// A node that stops inside a frame for this long has most likely died.
const PARTIAL_FRAME_PATIENCE: Duration = Duration::from_secs(600);

/// All since this node last joined the stream.
#[derive(Default)]
pub struct Origins {
    nodes: HashMap<NodeId, Origin>,
}

#[derive(Default)]
struct Origin {
    last_number: u64,
    heard_at: Duration,
    frames: Frames,
}

#[derive(Default)]
enum Frames {
    /// Its parcels so far were all inside a batch that began before we joined.
    #[default]
    NotEntered,
    /// What has yet to be published here.
    Waiting(Vec<u8>),
    Abandoned,
}

impl Origins {
    /// Returns the origin's unpublished bytes, which start with a frame, unless there is nothing
    /// new. The caller [puts back](Self::put_back) the start of an incomplete frame.
    pub fn accept(
        &mut self,
        parcel: Parcel,
        bookmark: &Bookmark,
        now: Duration,
    ) -> Result<Option<Vec<u8>>, Gap> {
        let origin = self.nodes.entry(parcel.origin).or_default();
        let is_previous_due =
            origin.last_number > 0 || bookmark.is_since_joining(parcel.previous_position);
        if parcel.number <= origin.last_number {
            return Ok(None);
        } else if parcel.follows_loss {
            return Err(Gap::Dropped(parcel.origin));
        } else if is_previous_due && parcel.number > origin.last_number + 1 {
            return Err(Gap::Lost(parcel.origin, parcel.previous_position));
        }
        (origin.last_number, origin.heard_at) = (parcel.number, now);
        Ok(match std::mem::take(&mut origin.frames) {
            Frames::NotEntered => parcel.entry.map(|entry| parcel.frames[entry..].to_vec()),
            Frames::Waiting(start) if start.is_empty() => Some(parcel.frames.into()),
            Frames::Waiting(mut start) => {
                start.extend_from_slice(&parcel.frames);
                Some(start)
            }
            Frames::Abandoned => return Err(Gap::Dropped(parcel.origin)),
        })
    }

    pub fn put_back(&mut self, origin: NodeId, frame_start: Vec<u8>) {
        self.nodes.entry(origin).or_default().frames = Frames::Waiting(frame_start);
    }

    /// Checks a node's word on its latest parcel. Without this, the loss of that one would show
    /// only when the node sends another.
    pub fn verify(&self, origin: NodeId, receipt: Receipt, bookmark: &Bookmark) -> Result<(), Gap> {
        let Receipt { number, position } = receipt;
        let is_due = bookmark.is_since_joining(position) && position <= bookmark.position();
        let last_number = self
            .nodes
            .get(&origin)
            .map_or(0, |origin| origin.last_number);
        if is_due && last_number < number {
            return Err(Gap::Lost(origin, position));
        }
        Ok(())
    }

    pub fn free_stale_frames(&mut self, now: Duration) {
        for origin in self.nodes.values_mut() {
            if matches!(&origin.frames, Frames::Waiting(start) if !start.is_empty())
                && now - origin.heard_at > PARTIAL_FRAME_PATIENCE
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
    use crate::cluster::{Backlog, Place};

    const ORIGIN: NodeId = NodeId([1; 20]);

    /// Takes lines for frames.
    struct Reader {
        origins: Origins,
        bookmark: Bookmark,
        published: Vec<u8>,
    }

    impl Reader {
        fn after(position: u64) -> Self {
            Self {
                origins: Origins::default(),
                bookmark: Bookmark::after(Place {
                    position,
                    unix_nanos: 0,
                }),
                published: Vec::new(),
            }
        }

        fn read(&mut self, parcel: &Parcel) -> Result<(), Gap> {
            let accepted = self
                .origins
                .accept(parcel.clone(), &self.bookmark, Duration::ZERO)?;
            if let Some(mut frames) = accepted {
                let whole = memchr::memrchr(b'\n', &frames).map_or(0, |end| end + 1);
                self.published.extend(frames.drain(..whole));
                self.origins.put_back(ORIGIN, frames);
            }
            Ok(())
        }
    }

    /// Each one's position is its number.
    fn parcels(batches: &[impl AsRef<[u8]>], most_bytes: usize) -> Vec<Parcel> {
        let (mut backlog, mut parcels) = (Backlog::new(ORIGIN), Vec::new());
        for batch in batches {
            backlog.push((), |frames| frames.extend_from_slice(batch.as_ref()));
        }
        while backlog.has_parcel() {
            parcels.push(backlog.cut(most_bytes));
            backlog.on_stored(parcels.len() as u64);
        }
        parcels
    }

    proptest! {
        #[test]
        fn each_batch_since_joining_is_published_once_whatever_comes_again(
            batches in vec("([a-z]{0,30}\n){1,3}", 1..12),
            most_bytes in 1..60_usize,
            joined in 0..6_usize,
            repeats in vec(any::<prop::sample::Index>(), 1..9),
        ) {
            let parcels = parcels(&batches, most_bytes);
            let mut reader = Reader::after(joined as u64);
            for (last, repeat) in (joined..parcels.len()).zip(repeats.iter().cycle()) {
                prop_assert_eq!(reader.read(&parcels[last]), Ok(()));
                prop_assert_eq!(reader.read(repeat.get(&parcels[..=last])), Ok(()));
            }
            let begins_since = |&first: &usize| batches[..first].concat().len() >= joined * most_bytes;
            let first = (0..batches.len()).find(begins_since).unwrap_or(batches.len());
            prop_assert_eq!(reader.published, batches[first..].concat().into_bytes());
        }
    }

    #[test]
    fn a_missing_parcel_is_noticed_and_can_still_be_filled_in() {
        let parcels = parcels(&["a\n", "b\n", "c\n", "d\n"], 2);
        let mut reader = Reader::after(0);
        for missing in [0, 2] {
            let gap = Gap::Lost(ORIGIN, missing as u64 + 1);
            assert_eq!(reader.read(&parcels[missing + 1]), Err(gap));
            reader.read(&parcels[missing]).unwrap();
            reader.read(&parcels[missing + 1]).unwrap();
        }
        assert_eq!(reader.published, b"a\nb\nc\nd\n");
    }

    #[test]
    fn a_receipt_shows_a_loss_only_between_joining_and_the_bookmark() {
        let Reader {
            origins,
            mut bookmark,
            ..
        } = Reader::after(5);
        bookmark
            .reach(Place {
                position: 6,
                unix_nanos: 1,
            })
            .unwrap();
        let verify = |position| {
            origins.verify(
                ORIGIN,
                Receipt {
                    number: 1,
                    position,
                },
                &bookmark,
            )
        };
        assert_eq!(
            [5, 6, 7].map(verify),
            [Ok(()), Err(Gap::Lost(ORIGIN, 6)), Ok(())]
        );
    }

    #[test]
    fn an_announced_loss_is_a_gap() {
        let mut parcel = parcels(&["a\n"], 2).remove(0);
        parcel.follows_loss = true;
        assert_eq!(Reader::after(0).read(&parcel), Err(Gap::Dropped(ORIGIN)));
    }

    #[test]
    fn only_a_partial_frame_goes_stale() {
        for (most_bytes, outcome) in [(3, Ok(())), (2, Err(Gap::Dropped(ORIGIN)))] {
            let (parcels, mut reader) = (parcels(&["ab\ncd\n"], most_bytes), Reader::after(0));
            reader.read(&parcels[0]).unwrap();
            reader.origins.free_stale_frames(2 * PARTIAL_FRAME_PATIENCE);
            assert_eq!(reader.read(&parcels[1]), outcome);
        }
    }
}
