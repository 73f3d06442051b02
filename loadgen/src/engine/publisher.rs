//! Encodes one publisher's stamped publishes, and counts the answers to them. No sockets.
//!
//! The outbox is encoded once. A batch patches names and stamps into its *last* frames, so that
//! whatever must follow a batch is already in place and the whole is one plain write:
//!
//! ```text
//! | frame | frame | frame | frame | receipt request | pong |
//!                 '-------- a batch of two ---------'
//! ```
//!
//! In a transaction, `EXEC` follows the frames, and `MULTI` borrows the bytes before the batch.

use std::collections::VecDeque;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::plan::Plan;
use crate::protocol::{CRLF, EXEC, MULTI, ProtocolError};
use crate::stamp::{STAMP_BYTES, Stamp};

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
    /// Where answers do not pair with publishes, the batches that await theirs.
    open_batches: Option<VecDeque<OpenBatch>>,
    /// What `MULTI` has taken the place of, in the bytes before `batch_start`.
    displaced: Vec<u8>,
    batch_start: usize,
    pinged: bool,
}

struct OpenBatch {
    publishes: usize,
    answers_due: usize,
}

struct Layout {
    frame_bytes: usize,
    /// Where the channel's name lies within a frame.
    name: Range<usize>,
    /// Where the payload lies within a frame.
    payload: Range<usize>,
    batch_frames: usize,
    frames_end: usize,
    pong_offset: usize,
}

impl<'a> Publisher<'a> {
    pub fn new(id: usize, plan: &'a Plan) -> Self {
        let (protocol, workload) = (plan.protocol, &plan.workload);
        let name = plan.channels.name(0);
        let [before, after] = plan.publish_head();
        let head = [before.as_bytes(), name, after.as_bytes()].concat();
        let frame = [&head, &vec![b'x'; workload.payload_bytes], CRLF].concat();
        let batch_frames = (MAX_BATCH_BYTES / frame.len()).clamp(1, workload.pipeline);

        let (opening, closing) = if workload.multi {
            (MULTI, Some(EXEC))
        } else {
            (&[][..], protocol.receipt_request())
        };
        let mut outbox = [opening, &frame.repeat(batch_frames)].concat();
        let frames_end = outbox.len();
        outbox.extend(closing.unwrap_or_default());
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
                frames_end,
                pong_offset,
            },
            unwritten: 0..0,
            unanswered: 0,
            open_batches: closing.map(|_| VecDeque::new()),
            displaced: opening.into(),
            batch_start: opening.len(),
            pinged: false,
        }
    }

    /// The size of the largest batch that the publisher can take now.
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
        self.begin_batch_at(self.layout.frames_end - count * self.layout.frame_bytes);
        let Self { plan, layout, .. } = self;
        let batch = &mut self.outbox[self.batch_start..layout.frames_end];
        if plan.workload.incompressible {
            for frame in batch.chunks_exact_mut(layout.frame_bytes) {
                self.random.fill_bytes(&mut frame[layout.payload.clone()]);
            }
        }
        let frames = batch.chunks_exact_mut(layout.frame_bytes);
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
        self.unwritten = self.batch_start - self.displaced.len()..layout.pong_offset;
        self.unanswered += count;
        if let Some(open_batches) = &mut self.open_batches {
            // MULTI, each queued publish and EXEC are answered. Otherwise one receipt is all.
            let answers_due = if plan.workload.multi { count + 2 } else { 1 };
            open_batches.push_back(OpenBatch {
                publishes: count,
                answers_due,
            });
        }
    }

    /// Moves `MULTI`, if there is one, to just before `start`.
    fn begin_batch_at(&mut self, start: usize) {
        for end in [self.batch_start, start] {
            self.outbox[end - self.displaced.len()..end].swap_with_slice(&mut self.displaced);
        }
        self.batch_start = start;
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

    /// Reads answers, and returns the bytes used. The rest must be offered again, with more.
    pub fn handle_input(&mut self, input: &[u8]) -> Result<usize, ProtocolError> {
        let replies = self.plan.protocol.parse_replies(input)?;
        let answered = match &mut self.open_batches {
            None => Some(replies.answers),
            Some(batches) => close_batches(batches, replies.answers),
        };
        self.unanswered = answered
            .and_then(|answered| self.unanswered.checked_sub(answered))
            .ok_or_else(|| ProtocolError::Unexpected("more answers than requests".into()))?;
        self.pinged |= replies.pinged;
        Ok(replies.length)
    }
}

/// Returns the publishes in the batches that these answers complete, or `None` if any is left over.
fn close_batches(batches: &mut VecDeque<OpenBatch>, mut answers: usize) -> Option<usize> {
    let mut publishes = 0;
    while answers > 0 {
        let oldest = batches.front_mut()?;
        let taken = answers.min(oldest.answers_due);
        answers -= taken;
        oldest.answers_due -= taken;
        if oldest.answers_due == 0 {
            publishes += batches.pop_front()?.publishes;
        }
    }
    Some(publishes)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use clap::Parser;

    use super::*;
    use crate::options::Workload;
    use crate::protocol::Protocol;

    fn plan(options: &str) -> Plan {
        let workload = Workload::parse_from(format!("loadgen {options}").split(' '));
        Plan::new(Protocol::Resp2, &workload).unwrap()
    }

    fn batch(publisher: &mut Publisher, count: usize) -> Vec<u8> {
        let mut written = Vec::new();
        publisher.fill(count, |_| 0);
        publisher
            .flush(|bytes| std::io::Write::write(&mut written, bytes))
            .unwrap();
        written
    }

    #[test]
    fn transactions_of_any_size_are_whole_and_end_with_the_answer_to_exec() {
        let plan = plan("--multi --sharded --payload 1 --pipeline 4");
        let mut publisher = Publisher::new(0, &plan);
        let frame = b"*3\r\n$8\r\nSPUBLISH\r\n$6\r\nload.0\r\n$1\r\nx\r\n";
        for count in [1, 4, 2, 2, 3] {
            let expected = [MULTI, &frame.repeat(count), EXEC].concat();
            assert_eq!(batch(&mut publisher, count), expected);
            let queued = "+OK\r\n".to_owned() + &"+QUEUED\r\n".repeat(count);
            publisher.handle_input(queued.as_bytes()).unwrap();
            assert_eq!(publisher.room(), 4 - count);
            let executed = format!("*{count}\r\n{}", ":1\r\n".repeat(count));
            publisher.handle_input(executed.as_bytes()).unwrap();
            assert_eq!(publisher.room(), 4);
        }
        assert!(publisher.handle_input(b"+OK\r\n").is_err());
    }

    #[test]
    fn incompressible_payloads_never_repeat() {
        let plan = plan("--incompressible --payload 64");
        let mut publisher = Publisher::new(0, &plan);
        let bytes = [batch(&mut publisher, 8), batch(&mut publisher, 8)].concat();
        let Layout {
            frame_bytes,
            payload,
            ..
        } = &publisher.layout;
        let fillers = bytes
            .chunks(*frame_bytes)
            .map(|frame| &frame[payload.clone()][STAMP_BYTES..]);
        let words: HashSet<_> = fillers.flat_map(|filler| filler.chunks(8)).collect();
        assert_eq!(words.len(), 16 * 6);
    }
}
