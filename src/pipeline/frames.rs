//! Message frames, and when to copy or to share them.
//!
//! `PUBLISH` and `message` have the same length, and so have `SPUBLISH` and
//! `smessage`. With that one word overwritten, a request *is* its RESP2 message,
//! and a pipeline of them can go from the read buffer to the sockets untouched.
//! RESP3 changes each frame's first byte, and a pattern its head.

use std::cell::OnceCell;
use std::ops::Deref;

use bytes::Bytes;

use super::outbox::Outbox;
use crate::resp::{Protocol, Span, Writer, parse_bulk};
use crate::routing::Kind;

/// Below this, a copy is cheaper than a reference count and a slot in a vectored write.
const SHARE_BYTES: usize = 1 << 10;
/// From this size on, frames that differ only in their head share their body.
const SHARE_BODY_BYTES: usize = 8 << 10;

const ARRAY_HEADER: &[u8] = b"*3\r\n";
const MESSAGE_HEAD: &[u8] = b"*3\r\n$7\r\nmessage\r\n";
const SMESSAGE_HEAD: &[u8] = b"*3\r\n$8\r\nsmessage\r\n";

/// Turns the PUBLISH or SPUBLISH request at the start of `request` into its message.
#[inline]
pub fn relabel(request: &mut [u8], kind: Kind) {
    match kind {
        Kind::ShardChannel => request[..SMESSAGE_HEAD.len()].copy_from_slice(SMESSAGE_HEAD),
        _ => request[..MESSAGE_HEAD.len()].copy_from_slice(MESSAGE_HEAD),
    }
}

pub fn pmessage_head(pattern: &[u8]) -> Box<[u8]> {
    let mut head = Vec::with_capacity(pattern.len() + 32);
    let mut writer = Writer::new(&mut head, Protocol::Resp2);
    writer.push(4).bulk("pmessage").bulk(pattern);
    head.into()
}

/// A batch's frozen read buffer.
pub struct Input {
    pub bytes: Bytes,
    /// The memory that a reference to any part of it keeps alive.
    pub pinned_bytes: usize,
}

impl Deref for Input {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Adjacent RESP2 messages to one channel.
pub struct Run<'a> {
    input: &'a Input,
    frames: Span,
    messages: usize,
    /// For backlogs, which must not pin a large buffer for a small part of it.
    compact: OnceCell<Bytes>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(input: &'a Input, frames: Span, messages: usize) -> Self {
        Self {
            input,
            frames,
            messages,
            compact: OnceCell::new(),
        }
    }

    /// Each message as a run of its own.
    pub fn split(&self) -> impl Iterator<Item = Run<'a>> {
        let base = self.frames.start;
        let (input, frames) = (self.input, self.frames());
        frames.map(move |f| Run::new(input, Span::new(base + f.start, base + f.end), 1))
    }

    #[inline]
    fn bytes(&self) -> &'a [u8] {
        self.frames.of(self.input)
    }

    /// The frames, as spans of [`bytes`](Self::bytes).
    #[inline]
    fn frames(&self) -> impl Iterator<Item = Span> + use<'a> {
        let bytes = self.bytes();
        let skip = move |at| match parse_bulk(bytes, at) {
            Ok(Some(contents)) => contents.end + 2,
            _ => unreachable!("the frames have been parsed before"),
        };
        // The last frame ends with the run, so a single message needs no parsing.
        let messages = self.messages;
        let payload_offset = (messages > 1).then(|| skip(skip(ARRAY_HEADER.len())));
        let mut start = 0;
        (1..=messages).map(move |number| {
            let end = match payload_offset {
                Some(offset) if number < messages => skip(start + offset),
                _ => bytes.len(),
            };
            Span::new(std::mem::replace(&mut start, end), end)
        })
    }

    fn share(&self, part: Span, outbox: &mut Outbox) {
        let bytes = self.bytes();
        if outbox.is_behind() && bytes.len() < self.input.pinned_bytes / 2 {
            let compact = self.compact.get_or_init(|| Bytes::copy_from_slice(bytes));
            outbox.share(compact.slice(part.start..part.end));
        } else {
            outbox.share(self.input.bytes.slice_ref(part.of(bytes)));
        }
    }
}

/// A run as one group's members receive it. Whatever must be encoded is encoded once for all.
pub struct Framing<'a> {
    run: &'a Run<'a>,
    pmessage_head: Option<&'a [u8]>,
    /// Indexed by protocol.
    encoded: [OnceCell<Bytes>; 2],
}

impl<'a> Framing<'a> {
    #[inline]
    pub fn new(run: &'a Run<'a>, pmessage_head: Option<&'a [u8]>) -> Self {
        Self {
            run,
            pmessage_head,
            encoded: Default::default(),
        }
    }

    #[inline]
    pub fn append_to(&self, outbox: &mut Outbox) {
        if self.run.bytes().len() < SHARE_BYTES {
            self.encode(outbox.protocol, outbox.tail());
        } else {
            self.share_with(outbox);
        }
    }

    fn share_with(&self, outbox: &mut Outbox) {
        let (run, protocol) = (self.run, outbox.protocol);
        let bytes = run.bytes();
        if self.is_verbatim(protocol) {
            run.share(Span::new(0, bytes.len()), outbox);
        } else if bytes.len() >= SHARE_BODY_BYTES * run.messages {
            for frame in run.frames() {
                let replaced = self.write_head(protocol, outbox.tail());
                run.share(Span::new(frame.start + replaced, frame.end), outbox);
            }
        } else {
            let encoded = self.encoded[protocol as usize].get_or_init(|| {
                let growth = self
                    .pmessage_head
                    .map_or(0, |h| h.len() - MESSAGE_HEAD.len());
                let mut encoded = Vec::with_capacity(bytes.len() + growth * run.messages);
                self.encode(protocol, &mut encoded);
                encoded.into()
            });
            outbox.share(encoded.clone());
        }
    }

    #[inline]
    fn is_verbatim(&self, protocol: Protocol) -> bool {
        protocol == Protocol::Resp2 && self.pmessage_head.is_none()
    }

    #[inline]
    fn encode(&self, protocol: Protocol, out: &mut Vec<u8>) {
        let bytes = self.run.bytes();
        if self.is_verbatim(protocol) {
            return out.extend_from_slice(bytes);
        }
        for frame in self.run.frames() {
            let replaced = self.write_head(protocol, out);
            out.extend_from_slice(&bytes[frame.start + replaced..frame.end]);
        }
    }

    /// Starts a frame, and returns how many bytes of the RESP2 message that replaces.
    #[inline]
    fn write_head(&self, protocol: Protocol, out: &mut Vec<u8>) -> usize {
        out.push(protocol.push_marker());
        self.pmessage_head.map_or(1, |head| {
            out.extend_from_slice(&head[1..]);
            MESSAGE_HEAD.len()
        })
    }
}
