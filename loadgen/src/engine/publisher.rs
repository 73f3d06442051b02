//! A publisher's side of the conversation: stamped publishes out, answers in. No sockets.
//!
//! The outbox is encoded once. A batch patches names and stamps into its *last* frames, so that
//! whatever must follow a batch is already in place and the whole is one plain write:
//!
//! ```text
//! | frame | frame | frame | frame | receipt request | pong |
//!                 '-------- a batch of two ---------'
//! ```

use std::collections::VecDeque;
use std::ops::Range;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::plan::Plan;
use super::stamp::{STAMP_BYTES, Stamp};
use crate::protocol::{CRLF, ProtocolError};

/// A deeper pipeline takes several writes, so that the outbox stays in cache.
const MAX_BATCH_BYTES: usize = 512 * 1024;

pub struct Publisher<'a> {
    pub id: usize,
    /// For each audience, the messages sent to it.
    pub sent: Box<[u64]>,
    plan: &'a Plan,
    random: SmallRng,
    outbox: Vec<u8>,
    layout: Layout,
    unwritten: Range<usize>,
    unanswered: usize,
    /// Where one receipt answers a whole batch, the sizes of those that await theirs.
    batch_sizes: Option<VecDeque<usize>>,
    pinged: bool,
}

struct Layout {
    frame_bytes: usize,
    /// Within a frame.
    name: Range<usize>,
    /// Within a frame.
    payload: Range<usize>,
    batch_frames: usize,
    pong_offset: usize,
}

impl<'a> Publisher<'a> {
    pub fn new(id: usize, plan: &'a Plan) -> Self {
        let (protocol, workload) = (plan.protocol, &plan.workload);
        let name = plan.channels.name(0);
        let [before, after] = protocol.publish_head(name.len(), workload.payload_bytes);
        let head = [before.as_bytes(), name, after.as_bytes()].concat();
        let frame = [&head, &vec![b'x'; workload.payload_bytes], CRLF].concat();
        let batch_frames = (MAX_BATCH_BYTES / frame.len()).clamp(1, workload.pipeline);

        let mut outbox = frame.repeat(batch_frames);
        outbox.extend(protocol.receipt_request().unwrap_or_default());
        let pong_offset = outbox.len();
        outbox.extend(protocol.pong());
        Self {
            id,
            sent: vec![0; plan.topology.audiences].into(),
            plan,
            random: SmallRng::seed_from_u64(workload.seed.rotate_left(32) ^ id as u64),
            outbox,
            layout: Layout {
                frame_bytes: frame.len(),
                name: before.len()..before.len() + name.len(),
                payload: head.len()..head.len() + workload.payload_bytes,
                batch_frames,
                pong_offset,
            },
            unwritten: 0..0,
            unanswered: 0,
            batch_sizes: protocol.receipt_request().map(|_| VecDeque::new()),
            pinged: false,
        }
    }

    /// The size of the largest batch that it can take now.
    pub fn room(&self) -> usize {
        if self.unwritten.is_empty() {
            let pipeline_room = self.plan.workload.pipeline - self.unanswered;
            pipeline_room.min(self.layout.batch_frames)
        } else {
            0
        }
    }

    /// Prepares a batch. `sent_ns` gives the time to stamp at each position in it.
    #[inline(never)]
    pub fn fill(&mut self, count: usize, sent_ns: impl Fn(usize) -> u64) {
        debug_assert!(count <= self.room());
        let Self { plan, layout, .. } = self;
        let end = layout.batch_frames * layout.frame_bytes;
        let start = end - count * layout.frame_bytes;
        let frames = self.outbox[start..end].chunks_exact_mut(layout.frame_bytes);
        for (position, frame) in frames.enumerate() {
            let name = &mut frame[layout.name.clone()];
            let audience = plan.channels.draw(&mut self.random, name);
            let stamp = Stamp {
                stream: plan.topology.stream(audience, self.id),
                sequence: self.sent[audience] as u32,
                sent_ns: sent_ns(position),
            };
            self.sent[audience] += 1;
            if let Some(slot) = frame[layout.payload.clone()].first_chunk_mut::<STAMP_BYTES>() {
                *slot = stamp.encode();
            }
        }
        self.unwritten = start..layout.pong_offset;
        self.unanswered += count;
        if let Some(batch_sizes) = &mut self.batch_sizes {
            batch_sizes.push_back(count);
        }
    }

    /// Offers what there is to send to `write`, which returns how much of it was taken.
    pub fn flush<E>(&mut self, write: impl FnOnce(&[u8]) -> Result<usize, E>) -> Result<(), E> {
        if self.pinged && self.unwritten.is_empty() {
            self.unwritten = self.layout.pong_offset..self.outbox.len();
            self.pinged = false;
        }
        if !self.unwritten.is_empty() {
            self.unwritten.start += write(&self.outbox[self.unwritten.clone()])?;
        }
        Ok(())
    }

    /// Returns how many bytes it used. The rest must be offered again, with more.
    pub fn handle_input(&mut self, input: &[u8]) -> Result<usize, ProtocolError> {
        let replies = self.plan.protocol.parse_replies(input)?;
        let answered = match &mut self.batch_sizes {
            None => Some(replies.answers),
            Some(sizes) => (0..replies.answers).map(|_| sizes.pop_front()).sum(),
        };
        self.unanswered = answered
            .and_then(|answered| self.unanswered.checked_sub(answered))
            .ok_or_else(|| ProtocolError::Unexpected("more answers than requests".into()))?;
        self.pinged |= replies.pinged;
        Ok(replies.length)
    }
}
