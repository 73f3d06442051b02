//! Encodes the *stamp*, which starts every payload: which message it is, and when it was sent.

pub const STAMP_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The publisher and the audience, as numbered by the topology.
    pub stream: u32,
    /// The low bits of the message's position in its stream.
    pub sequence: u32,
    /// When the message was sent, on the run's clock. At a fixed rate, when it was due.
    pub sent_ns: u64,
}

impl Stamp {
    #[inline]
    pub fn encode(self) -> [u8; STAMP_BYTES] {
        let identity = u64::from(self.sequence) << 32 | u64::from(self.stream);
        (u128::from(self.sent_ns) << 64 | u128::from(identity)).to_le_bytes()
    }

    /// Returns `None` if the payload is too short to hold a stamp.
    #[inline]
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*payload.first_chunk()?);
        Some(Self {
            stream: bits as u32,
            sequence: (bits >> 32) as u32,
            sent_ns: (bits >> 64) as u64,
        })
    }
}
