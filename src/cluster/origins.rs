//! Puts the other nodes' frames back together, and notices what is missing or comes twice.
//!
//! A node sends a parcel only once the one before is stored. So the stream holds its parcels
//! in order, and at worst some of them again, when a retry outlives JetStream's de-duplication.

use std::collections::HashMap;
use std::time::Duration;

use super::{Gap, NodeId, Parcel, Receipt};

/// A node that stops inside a frame for this long has most likely died.
const PARTIAL_FRAME_PATIENCE: Duration = Duration::from_secs(600);

/// All since this node last joined the stream.
#[derive(Default)]
pub struct Origins {
    nodes: HashMap<NodeId, Origin>,
    /// The position after which reading began, and the latest read.
    span: Option<(u64, u64)>,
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
    pub fn position(&self) -> Option<u64> {
        self.span.map(|(_, latest)| latest)
    }

    /// Notes that everything up to `position` has been read, or came before we joined.
    pub fn reach(&mut self, position: u64) -> Result<(), Gap> {
        let (_, latest) = self.span.get_or_insert((position, position));
        if position > *latest + 1 {
            return Err(Gap::Expired);
        }
        *latest = position;
        Ok(())
    }

    /// Returns the origin's unpublished bytes, which start with a frame, unless there is nothing
    /// new. The caller [puts back](Self::put_back) the start of an incomplete frame.
    pub fn accept(&mut self, parcel: Parcel, now: Duration) -> Result<Option<Vec<u8>>, Gap> {
        let origin = self.nodes.entry(parcel.origin).or_default();
        if parcel.number <= origin.last_number {
            return Ok(None);
        } else if parcel.follows_loss {
            return Err(Gap::Dropped(parcel.origin));
        } else if origin.last_number > 0 && parcel.number > origin.last_number + 1 {
            return Err(Gap::Lost(parcel.origin));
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
    pub fn verify(&self, origin: NodeId, receipt: Receipt) -> Result<(), Gap> {
        let is_due = self
            .span
            .is_some_and(|(joined, latest)| (joined + 1..=latest).contains(&receipt.position));
        let last_number = self
            .nodes
            .get(&origin)
            .map_or(0, |origin| origin.last_number);
        if is_due && last_number < receipt.number {
            return Err(Gap::Lost(origin));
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
