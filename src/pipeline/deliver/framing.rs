//! Turns a run's RESP2 messages into what one group's members receive, by copying or by sharing.
//! RESP3 changes each frame's first byte, and a pattern changes its head.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::output::{Block, Chunk, Outbox};
use crate::resp::{MESSAGE_HEAD, Protocol, Span, message_frames};

/// Below this, a copy is cheaper than a reference count and a slot in a vectored write.
pub const SHARE_BYTES: usize = 1 << 10;
/// From this size on, frames that differ only in their head share their body.
pub const SHARE_BODY_BYTES: usize = 8 << 10;

/// The bytes of a run: adjacent RESP2 messages to one channel.
pub struct Messages<'a> {
    input: &'a Arc<Block>,
    frames: Span,
    messages: usize,
    /// For backlogs, which must not pin a large buffer for a small part of it.
    compact: OnceCell<Arc<Block>>,
}

impl<'a> Messages<'a> {
    #[inline]
    pub fn new(input: &'a Arc<Block>, frames: Span, messages: usize) -> Self {
        Self {
            input,
            frames,
            messages,
            compact: OnceCell::new(),
        }
    }

    pub fn messages(&self) -> usize {
        self.messages
    }

    /// Each message as a run of its own.
    pub fn split(&self) -> impl Iterator<Item = Messages<'a>> {
        let base = self.frames.start;
        let (input, frames) = (self.input, self.frames());
        frames.map(move |f| Messages::new(input, Span::new(base + f.start, base + f.end), 1))
    }

    #[inline]
    fn bytes(&self) -> &'a [u8] {
        self.frames.of(self.input)
    }

    /// The frames, as spans of [`bytes`](Self::bytes).
    #[inline]
    fn frames(&self) -> impl Iterator<Item = Span> + use<'a> {
        message_frames(self.bytes(), self.messages)
    }

    fn share(&self, part: Span, outbox: &mut Outbox) {
        let (block, base) = if outbox.is_behind() && self.input.dwarfs(self.frames.len()) {
            (
                self.compact
                    .get_or_init(|| self.input.compacted_copy(self.frames)),
                0,
            )
        } else {
            (self.input, self.frames.start)
        };
        outbox.share(Chunk {
            block: Arc::clone(block),
            span: Span::new(base + part.start, base + part.end),
        });
    }
}

/// A run as one group's members receive it.
#[derive(Clone, Copy)]
pub struct Framing<'a> {
    run: &'a Messages<'a>,
    pmessage_head: Option<&'a [u8]>,
}

impl<'a> Framing<'a> {
    #[inline]
    pub fn new(run: &'a Messages<'a>, pmessage_head: Option<&'a [u8]>) -> Self {
        Self { run, pmessage_head }
    }

    /// Whether a copy for each member is cheaper than [`Sharing`].
    #[inline]
    pub fn is_short(&self) -> bool {
        self.run.frames.len() < SHARE_BYTES
    }

    /// About how much one encoding takes, without the bodies that are always shared.
    #[inline]
    pub fn copied_bytes(&self) -> usize {
        let head_bytes = self.pmessage_head.map_or(0, <[u8]>::len) * self.run.messages;
        head_bytes
            + self
                .run
                .frames
                .len()
                .min(SHARE_BODY_BYTES * self.run.messages)
    }

    #[inline(always)]
    pub fn copy_to(&self, outbox: &mut Outbox) {
        self.encode(outbox.protocol, outbox.tail());
    }

    #[inline]
    fn is_verbatim(&self, protocol: Protocol) -> bool {
        protocol == Protocol::Resp2 && self.pmessage_head.is_none()
    }

    #[inline(always)]
    pub fn encode(&self, protocol: Protocol, out: &mut Vec<u8>) {
        let bytes = self.run.bytes();
        if self.is_verbatim(protocol) {
            out.extend_from_slice(bytes);
        } else if self.run.messages == 1 {
            self.reframe(bytes, protocol, out);
        } else {
            self.run
                .frames()
                .for_each(|frame| self.reframe(frame.of(bytes), protocol, out));
        }
    }

    #[inline(always)]
    fn reframe(&self, message: &[u8], protocol: Protocol, out: &mut Vec<u8>) {
        let replaced = self.write_head(protocol, out);
        out.extend_from_slice(&message[replaced..]);
    }

    /// Starts a frame, and returns how many bytes of the RESP2 message that replaces.
    #[inline(always)]
    fn write_head(&self, protocol: Protocol, out: &mut Vec<u8>) -> usize {
        let Some(head) = self.pmessage_head else {
            out.push(protocol.push_marker());
            return 1;
        };
        let start = out.len();
        out.extend_from_slice(head);
        out[start] = protocol.push_marker();
        MESSAGE_HEAD.len()
    }
}

/// Hands a run to a group's members by reference, if it is long or will stay long in their
/// backlog. What must be encoded is encoded once.
pub struct Sharing<'a> {
    framing: Framing<'a>,
    /// Indexed by protocol.
    encoded: [Option<Chunk>; 2],
}

impl<'a> Sharing<'a> {
    pub fn new(framing: Framing<'a>) -> Self {
        let encoded = [None, None];
        Self { framing, encoded }
    }

    pub fn append_to(&mut self, outbox: &mut Outbox) {
        let (framing, protocol) = (self.framing, outbox.protocol);
        let (run, total_bytes) = (framing.run, framing.run.bytes().len());
        if framing.is_short() && !outbox.is_behind() {
            framing.copy_to(outbox);
        } else if framing.is_verbatim(protocol) {
            run.share(Span::new(0, total_bytes), outbox);
        } else if total_bytes >= SHARE_BODY_BYTES * run.messages {
            for frame in run.frames() {
                let replaced = framing.write_head(protocol, outbox.tail());
                run.share(Span::new(frame.start + replaced, frame.end), outbox);
            }
        } else {
            let encoded = self.encoded[protocol as usize].get_or_insert_with(|| {
                let head_bytes = framing.pmessage_head.unwrap_or(MESSAGE_HEAD).len();
                let growth_bytes = (head_bytes - MESSAGE_HEAD.len()) * run.messages;
                let mut encoded = Vec::with_capacity(total_bytes + growth_bytes);
                framing.encode(protocol, &mut encoded);
                Chunk::new(encoded)
            });
            outbox.share(encoded.clone());
        }
    }
}
