//! The Redis protocol: bytes to requests, and replies to bytes.
//!
//! Nothing here knows what a command means, and nothing allocates per request.

mod inline;
mod reply;
mod request;

pub use inline::{split_words, transcode_inline};
pub use reply::{Protocol, Writer};
pub use request::{Parsed, Progress, ProtocolError, parse, parse_bulk, parse_publish};

/// The longest inline request, and the longest line that holds a length.
pub const MAX_LINE_BYTES: usize = 64 << 10;
/// The longest argument.
pub const MAX_BULK_BYTES: usize = 512 << 20;
/// The longest request, and the most that one MULTI may queue.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;

/// A range of a buffer. Unlike a slice it can outlive a borrow and cross cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    #[inline]
    pub fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start..self.end]
    }
}

/// Reads a decimal integer as strictly as Redis: no `+`, no leading zero, no `-0`.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}
