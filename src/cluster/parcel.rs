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
    /// Where the one before was stored. It tells a reader whether that one came before it joined.
    pub previous_position: u64,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parcel(frames: Vec<u8>) -> Parcel {
        Parcel {
            origin: NodeId([7; 20]),
            number: u64::MAX,
            previous_position: u64::MAX,
            follows_loss: true,
            entry: Some(frames.len()),
            frames: frames.into(),
        }
    }

    #[test]
    fn a_full_parcel_of_noise_fits_into_the_payload_limit() {
        for max_payload in [300, 1024, 65_536, 1 << 20, 8 << 20] {
            let mut noise = vec![0; Parcel::capacity(max_payload)];
            fastrand::Rng::with_seed(1).fill(&mut noise);
            let parcel = parcel(noise);
            let encoded = parcel.encode();
            assert!(encoded.len() <= max_payload);
            assert_eq!(Parcel::decode(&encoded), Ok(parcel));
        }
    }

    /// A change here needs a new version.
    #[test]
    fn the_format_is_as_documented() {
        let parcel = Parcel {
            number: 300,
            previous_position: 9,
            ..parcel(b"hi".into())
        };
        let rest = b"\xac\x02\x09\x01\x01\x02\x07\x02\0\0\0\x20hi";
        assert_eq!(parcel.encode(), [&[1][..], &[7; 20], rest].concat());
    }

    #[test]
    fn what_is_cut_short_too_large_or_of_another_version_is_refused() {
        let mut encoded = parcel(b"frames".into()).encode().to_vec();
        for length in 0..encoded.len() {
            assert_eq!(
                Parcel::decode(&encoded[..length]),
                Err(Unreadable::Malformed)
            );
        }
        let entry_outside = Parcel {
            entry: Some(1),
            ..parcel(Vec::new())
        };
        for parcel in [entry_outside, parcel(vec![0; MAX_PARCEL_BYTES + 1])] {
            assert_eq!(Parcel::decode(&parcel.encode()), Err(Unreadable::Malformed));
        }
        encoded[0] = 2;
        assert_eq!(Parcel::decode(&encoded), Err(Unreadable::Version(2)));
    }
}
