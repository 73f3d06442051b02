//! A segment is one NATS message: the next piece of a node's *row* of frames and records.
//!
//! A segment may begin and end inside a frame, so no message is too large.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{NodeId, OLDEST_SEGMENT_VERSION, Unreadable, decode, encode, room};

/// The limit on a segment's frames, before compression.
pub const MAX_SEGMENT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub origin: NodeId,
    /// Counts the origin's segments from 1.
    pub number: u64,
    /// Where the previous segment was stored, which tells a reader whether it predates its joining.
    pub previous_position: u64,
    /// The origin has dropped messages that belong before this segment, or its bridge missed some.
    pub follows_loss: bool,
    /// Where a reader that has seen no earlier segment can begin.
    pub entry: Option<usize>,
    /// An LZ4 block on the wire.
    pub frames: Bytes,
}

/// Where JetStream has stored a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub number: u64,
    pub position: u64,
}

impl Segment {
    pub fn encode(&self) -> Bytes {
        let frames = lz4_flex::block::compress_prepend_size(&self.frames).into();
        encode(&Self { frames, ..*self }).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let packed: Self = decode(bytes, OLDEST_SEGMENT_VERSION)?;
        let frames = lz4_flex::block::uncompressed_size(&packed.frames)
            .ok()
            .filter(|&(length, _)| length <= MAX_SEGMENT_BYTES)
            .and_then(|(length, block)| lz4_flex::block::decompress(block, length).ok())
            .filter(|frames| packed.entry.is_none_or(|entry| entry <= frames.len()))
            .ok_or(Unreadable::Malformed)?
            .into();
        Ok(Self { frames, ..packed })
    }

    /// The most bytes of frames that a server with this payload limit is sure to take.
    pub fn capacity(max_payload: usize) -> usize {
        room(max_payload).min(MAX_SEGMENT_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::Unreadable::{Malformed, Version};
    use super::*;

    fn segment(frames: Vec<u8>) -> Segment {
        Segment {
            origin: NodeId([7; 20]),
            number: u64::MAX,
            previous_position: u64::MAX,
            follows_loss: true,
            entry: Some(frames.len()),
            frames: frames.into(),
        }
    }

    #[test]
    fn a_full_segment_of_noise_fits_into_the_payload_limit() {
        for max_payload in [300, 1024, 65_536, 1 << 20, 8 << 20] {
            let mut noise = vec![0; Segment::capacity(max_payload)];
            fastrand::Rng::with_seed(1).fill(&mut noise);
            let segment = segment(noise);
            let encoded = segment.encode();
            assert!(encoded.len() <= max_payload);
            assert_eq!(Segment::decode(&encoded), Ok(segment));
        }
    }

    /// A change here needs a new version.
    #[test]
    fn the_format_is_as_documented() {
        let segment = Segment {
            number: 300,
            previous_position: 9,
            ..segment(b"hi".into())
        };
        let rest = b"\xac\x02\x09\x01\x01\x02\x07\x02\0\0\0\x20hi";
        assert_eq!(segment.encode(), [&[2][..], &[7; 20], rest].concat());
        let of_version_1 = [&[1][..], &[7; 20], rest].concat();
        let with_another_field = [&segment.encode()[..], b"more"].concat();
        for encoded in [of_version_1, with_another_field] {
            assert_eq!(Segment::decode(&encoded).as_ref(), Ok(&segment));
        }
    }

    #[test]
    fn what_is_cut_short_too_large_or_of_another_version_is_refused() {
        let mut encoded = segment(b"frames".into()).encode().to_vec();
        for length in 0..encoded.len() {
            assert_eq!(Segment::decode(&encoded[..length]), Err(Malformed));
        }
        let entry_outside = Segment {
            entry: Some(1),
            ..segment(Vec::new())
        };
        for segment in [entry_outside, segment(vec![0; MAX_SEGMENT_BYTES + 1])] {
            assert_eq!(Segment::decode(&segment.encode()), Err(Malformed));
        }
        encoded[0] = 3;
        assert_eq!(Segment::decode(&encoded), Err(Version(3)));
    }
}
