//! The Redis protocol: bytes to requests, and replies to bytes.
//!
//! Nothing here knows what a command means, and nothing allocates per request.

mod inline;
mod message;
mod reply;
mod request;

pub use inline::{split_words, transcode_inline};
pub use message::{MESSAGE_HEAD, kind_of, message_frames, relabel, write_pmessage_head};
pub use reply::{Protocol, Writer};
pub use request::{
    PUBLISH_HEAD, ParseCursor, Parsed, ProtocolError, SPUBLISH_HEAD, check_unauthenticated, parse,
    parse_bulk, parse_payload, parse_publish, starts_with_publish,
};

/// The longest inline request, and the longest line that holds a length.
pub const MAX_LINE_BYTES: usize = 64 << 10;
/// No size limit may be set lower, so a smaller request needs no check.
const LEAST_LIMIT_BYTES: usize = 1 << 20;
/// What Redis allowed until version 7.
const MAX_WORDS: usize = 1 << 20;
const UNAUTHENTICATED_WORDS: usize = 10;

/// The longest argument and the longest request.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimits {
    pub bulk_bytes: usize,
    pub request_bytes: usize,
}

impl SizeLimits {
    pub const NONE: Self = Self {
        bulk_bytes: usize::MAX / 2,
        request_bytes: usize::MAX,
    };
    /// The limits before a client logs in. No request allowed then reaches `request_bytes`.
    pub const UNAUTHENTICATED: Self = Self {
        bulk_bytes: 16 << 10,
        request_bytes: (UNAUTHENTICATED_WORDS + 1) * (16 << 10),
    };
}

/// A range of a buffer or a list. Unlike a slice it can outlive a borrow and cross cores.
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
    pub fn len(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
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
