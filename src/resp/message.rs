//! The frames in which subscribers receive messages.
//!
//! `PUBLISH` and `message` have the same length, and so have `SPUBLISH` and
//! `smessage`. With that one word overwritten, a request *is* its RESP2 message,
//! and a pipeline of them can go from the read buffer to the sockets untouched.

use super::{Protocol, Span, Writer, parse_bulk};
use crate::ids::Kind;

pub const MESSAGE_HEAD: &[u8] = b"*3\r\n$7\r\nmessage\r\n";
const ARRAY_HEADER: &[u8] = b"*3\r\n";
const PMESSAGE_HEAD: &[u8] = b"*4\r\n$8\r\npmessage\r\n";
const SMESSAGE_HEAD: &[u8] = b"*3\r\n$8\r\nsmessage\r\n";

/// Turns the PUBLISH or SPUBLISH request at the start of `request` into its message.
#[inline]
pub fn relabel(request: &mut [u8], kind: Kind) {
    match kind {
        Kind::ShardChannel => request[..SMESSAGE_HEAD.len()].copy_from_slice(SMESSAGE_HEAD),
        _ => request[..MESSAGE_HEAD.len()].copy_from_slice(MESSAGE_HEAD),
    }
}

/// The kind of subscription that receives a frame made by [`relabel`].
pub fn kind_of(frame: &[u8]) -> Option<Kind> {
    let heads = [
        (MESSAGE_HEAD, Kind::Channel),
        (SMESSAGE_HEAD, Kind::ShardChannel),
    ];
    heads
        .into_iter()
        .find_map(|(head, kind)| frame.starts_with(head).then_some(kind))
}

/// The first frames of a run of messages to one channel, as spans of `run`.
#[inline]
pub fn message_frames(run: &[u8], messages: usize) -> impl Iterator<Item = Span> {
    let skip = move |at| match parse_bulk(run, at, usize::MAX) {
        Ok(Some(contents)) => contents.end + 2,
        _ => unreachable!("the frames have been parsed before"),
    };
    let payload_offset = skip(skip(ARRAY_HEADER.len()));
    let mut start = 0;
    (0..messages).map(move |_| {
        let end = skip(start + payload_offset);
        Span::new(std::mem::replace(&mut start, end), end)
    })
}

pub fn write_pmessage_head(out: &mut Vec<u8>, pattern: &[u8]) {
    Writer::new(out, Protocol::Resp2)
        .encoded(PMESSAGE_HEAD)
        .bulk(pattern);
}
