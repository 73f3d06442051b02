//! Recognises the one frame that a healthy server sends, without parsing it.
//!
//! Names have a fixed width, so deliveries differ only in their digits and their payload. The rest
//! is compared with a template under a mask, which compiles to a few vector instructions.

use crate::protocol::{CRLF, Protocol};
use crate::topology::Topology;

/// One block covers a frame's whole head unless names are long.
const BLOCK_BYTES: usize = 64;

pub struct FrameTemplate {
    pub protocol: Protocol,
    pub payload_bytes: usize,
    pub frame_bytes: usize,
    head_bytes: usize,
    first_block: Block,
    later_blocks: Vec<Block>,
}

#[derive(Clone)]
#[repr(align(64))]
struct Block {
    expected: [u8; BLOCK_BYTES],
    mask: [u8; BLOCK_BYTES],
}

impl Block {
    const ANYTHING: Self = Self {
        expected: [0; BLOCK_BYTES],
        mask: [0; BLOCK_BYTES],
    };

    #[inline]
    fn matches(&self, bytes: &[u8; BLOCK_BYTES]) -> bool {
        let difference = |i: usize| (bytes[i] ^ self.expected[i]) & self.mask[i];
        (0..BLOCK_BYTES).fold(0, |any, i| any | difference(i)) == 0
    }
}

impl FrameTemplate {
    pub fn new(protocol: Protocol, topology: &Topology, payload_bytes: usize) -> Self {
        let [zeros, nines] = topology.opposite_names().map(|(subscription, channel)| {
            protocol.delivery_head(&subscription, &channel, payload_bytes)
        });
        let head_bytes = zeros.len();
        let mut blocks = vec![Block::ANYTHING; head_bytes.div_ceil(BLOCK_BYTES)];
        for (offset, (zero, nine)) in zeros.bytes().zip(nines.bytes()).enumerate() {
            let block = &mut blocks[offset / BLOCK_BYTES];
            block.expected[offset % BLOCK_BYTES] = zero;
            block.mask[offset % BLOCK_BYTES] = if zero == nine { 0xff } else { 0xf0 };
        }
        Self {
            protocol,
            payload_bytes,
            frame_bytes: head_bytes + payload_bytes + CRLF.len(),
            head_bytes,
            first_block: blocks.remove(0),
            later_blocks: blocks,
        }
    }

    /// The payload, if `input` starts with a whole frame that matches. A small frame at the very
    /// end of the input may be missed, and is then left to the general parser.
    #[inline]
    pub fn payload<'a>(&self, input: &'a [u8]) -> Option<&'a [u8]> {
        let body = input.get(self.head_bytes..self.frame_bytes)?;
        let (payload, ending) = body.split_last_chunk::<2>()?;
        let (first, later) = input.split_first_chunk()?;
        let matches = ending == CRLF
            && self.first_block.matches(first)
            && (self.later_blocks.is_empty() || self.later_blocks_match(later));
        matches.then_some(payload)
    }

    #[inline(never)]
    fn later_blocks_match(&self, input: &[u8]) -> bool {
        let (chunks, _) = input.as_chunks();
        let mut pairs = self.later_blocks.iter().zip(chunks);
        chunks.len() >= self.later_blocks.len() && pairs.all(|(block, bytes)| block.matches(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::tests::topology;

    #[test]
    fn every_channel_matches_and_no_damaged_frame_does() {
        let long_names = format!("--channels 20 --prefix {}", "n".repeat(70));
        for options in ["--channels 20", "--patterns 12 --channels 200", &long_names] {
            for protocol in [Protocol::Resp2, Protocol::Resp3, Protocol::Nats] {
                let topology = topology(options);
                let template = FrameTemplate::new(protocol, &topology, 64);
                for (channel, subscription) in topology.subscriptions(0).enumerate() {
                    let name = topology.channel_name(channel);
                    let head = protocol.delivery_head(&subscription, &name, 64);
                    let frame = [head.as_bytes(), &[7; 64], CRLF].concat();
                    assert_eq!(template.payload(&frame), Some(&[7; 64][..]));
                    assert_eq!(template.payload(&frame[..frame.len() - 1]), None);
                    for offset in (0..head.len()).chain(frame.len() - 2..frame.len()) {
                        let mut damaged = frame.clone();
                        damaged[offset] ^= 0x40;
                        assert_eq!(template.payload(&damaged), None, "offset {offset}");
                    }
                }
            }
        }
    }
}
