//! One NATS message: the next piece of the frames that a node's clients have published.
//!
//! A piece may begin and end inside a frame, so no message is too large.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::NodeId;
use super::wire::{self, Unreadable};

/// Before compression.
pub const MAX_PARCEL_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub origin: NodeId,
    /// Counts the origin's parcels from 1.
    pub number: u64,
    /// The origin has dropped messages that belong before this parcel.
    pub follows_loss: bool,
    /// Where a reader that has seen no earlier parcel can begin.
    pub entry: Option<usize>,
    /// An LZ4 block on the wire.
    pub frames: Bytes,
}

/// Where JetStream has stored a parcel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub number: u64,
    pub position: u64,
}

impl Parcel {
    pub fn encode(&self) -> Bytes {
        let frames = lz4_flex::block::compress_prepend_size(&self.frames).into();
        wire::encode(&Self { frames, ..*self }).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let packed: Self = wire::decode(bytes)?;
        let frames = lz4_flex::block::uncompressed_size(&packed.frames)
            .ok()
            .filter(|&(length, _)| length <= MAX_PARCEL_BYTES)
            .and_then(|(length, block)| lz4_flex::block::decompress(block, length).ok())
            .filter(|frames| packed.entry.is_none_or(|entry| entry <= frames.len()))
            .ok_or(Unreadable::Malformed)?
            .into();
        Ok(Self { frames, ..packed })
    }

    /// The most bytes of frames that a server with this payload limit is sure to take.
    pub fn capacity(max_payload: usize) -> usize {
        wire::room(max_payload).min(MAX_PARCEL_BYTES)
    }
}
