//! Finds requests in a buffer, in place.
//!
//! The parser is strict about lengths and line ends, so a request that it
//! accepts is in canonical form and can be forwarded byte for byte.

use super::{
    LEAST_LIMIT_BYTES, MAX_LINE_BYTES, SizeLimits, Span, UNAUTHENTICATED_WORDS, parse_integer,
};

/// A request after which the stream cannot be followed any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    InvalidCount,
    #[error("too big mbulk count string")]
    EndlessCount,
    #[error("invalid bulk length")]
    InvalidLength,
    #[error("too big bulk count string")]
    EndlessLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("invalid CRLF in request")]
    InvalidLineEnd,
    #[error("too big inline request")]
    EndlessInline,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("request is larger than client-query-buffer-limit")]
    TooLarge,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
}

/// What stands at the front of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed {
    /// An array of bulk strings, possibly of none, that stops before `end`.
    Array {
        end: usize,
    },
    /// A line for [`transcode_inline`](super::transcode_inline) that stops before `end`.
    Inline {
        end: usize,
    },
    Incomplete,
}

/// Parses the request at `input[start..]`, and puts an array's elements in `arguments`.
#[inline]
pub fn parse(
    input: &[u8],
    start: usize,
    limits: SizeLimits,
    arguments: &mut Vec<Span>,
) -> Result<Parsed, ProtocolError> {
    arguments.clear();
    Progress::at(start).advance(input, limits, |argument| arguments.push(argument))
}

/// Refuses the request at `input[start..]` as soon as it declares more than logging in takes.
#[cold]
pub fn check_unauthenticated(input: &[u8], start: usize) -> Result<(), ProtocolError> {
    if input.get(start) != Some(&b'*') {
        return Ok(());
    }
    if parse_count(input, start)?.is_some_and(|(count, _)| count > UNAUTHENTICATED_WORDS) {
        return Err(ProtocolError::UnauthenticatedCount);
    }
    let mut progress = Progress::at(start);
    match progress.advance(input, SizeLimits::UNAUTHENTICATED, |_| ()) {
        Err(ProtocolError::InvalidLength) => {
            parse_length(input, progress.next, SizeLimits::NONE.bulk_bytes)?;
            Err(ProtocolError::UnauthenticatedLength)
        }
        verdict => verdict.map(drop),
    }
}

/// The starts of the two requests that matter most, in lower case.
pub const PUBLISH_HEAD: &[u8] = b"*3\r\n$7\r\npublish\r\n";
pub const SPUBLISH_HEAD: &[u8] = b"*3\r\n$8\r\nspublish\r\n";

/// A short cut. Gives the channel and the payload, if `input[start..]` starts with a whole,
/// valid request that has this head and is too small for any size limit to refuse.
#[inline(always)]
pub fn parse_publish(head: &'static [u8], input: &[u8], start: usize) -> Option<[Span; 2]> {
    let (word, rest) = input
        .get(start..start + head.len())?
        .split_first_chunk::<16>()?;
    let (wanted, wanted_rest) = head.split_first_chunk::<16>()?;
    // All of this is worked out at compile time, which leaves two comparisons.
    let wanted = u128::from_ne_bytes(*wanted);
    let case_bits = (wanted & u128::from_ne_bytes([0x40; 16])) >> 1;
    if u128::from_ne_bytes(*word) | case_bits != wanted || rest != wanted_rest {
        return None;
    }
    let channel = parse_bulk(input, start + head.len(), LEAST_LIMIT_BYTES / 4).ok()??;
    let payload = parse_bulk(input, channel.end + 2, LEAST_LIMIT_BYTES / 2).ok()??;
    Some([channel, payload])
}

/// How much of a request has been checked, so that a long one is not
/// scanned from its start after every read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    start: usize,
    next: usize,
    /// Unknown until the array's header has arrived.
    missing_arguments: Option<usize>,
}

impl Progress {
    #[inline]
    fn at(start: usize) -> Self {
        Self {
            start,
            next: start,
            missing_arguments: None,
        }
    }

    /// Whether [`parse`] would now reach a verdict on `input`, which may only grow between calls.
    pub fn is_decided(&mut self, input: &[u8], limits: SizeLimits) -> bool {
        self.advance(input, limits, |_| ()) != Ok(Parsed::Incomplete)
    }

    /// The length of the whole request, if all but its last argument have been seen.
    pub fn total_bytes(&self, input: &[u8]) -> Option<usize> {
        let header = parse_length(input, self.next, SizeLimits::NONE.bulk_bytes).ok()?;
        let (length, contents) = header.filter(|_| self.missing_arguments == Some(1))?;
        Some(contents + length + 2)
    }

    #[inline]
    fn advance(
        &mut self,
        input: &[u8],
        limits: SizeLimits,
        mut found: impl FnMut(Span),
    ) -> Result<Parsed, ProtocolError> {
        let missing = match (&mut self.missing_arguments, input.get(self.start)) {
            (Some(missing), _) => missing,
            (_, None) => return Ok(Parsed::Incomplete),
            (unknown, Some(b'*')) => {
                let Some((count, next)) = parse_count(input, self.start)? else {
                    return Ok(Parsed::Incomplete);
                };
                self.next = next;
                unknown.insert(count)
            }
            (_, Some(_)) => {
                let newline = find_in_line(input, self.start, b'\n', ProtocolError::EndlessInline)?;
                return Ok(newline.map_or(Parsed::Incomplete, |at| Parsed::Inline { end: at + 1 }));
            }
        };
        while *missing > 0 {
            let argument = parse_bulk(input, self.next, limits.bulk_bytes)?;
            if argument.map_or(input.len(), |span| span.end) - self.start > limits.request_bytes {
                return Err(ProtocolError::TooLarge);
            }
            let Some(argument) = argument else {
                return Ok(Parsed::Incomplete);
            };
            found(argument);
            self.next = argument.end + 2;
            *missing -= 1;
        }
        Ok(Parsed::Array { end: self.next })
    }
}

/// The contents of the bulk string at `input[start..]`, once all of it has arrived.
#[inline(always)]
pub fn parse_bulk(
    input: &[u8],
    start: usize,
    limit_bytes: usize,
) -> Result<Option<Span>, ProtocolError> {
    let header = match short_header(input, start, b'$') {
        Some(header) => Some(header),
        None => parse_length(input, start, limit_bytes)?,
    };
    let Some((length, contents)) = header else {
        return Ok(None);
    };
    let end = contents + length;
    match input.get(end..end + 2) {
        Some(b"\r\n") => Ok(Some(Span::new(contents, end))),
        Some(_) => Err(ProtocolError::InvalidLineEnd),
        None => Ok(None),
    }
}

/// A number from a header line, and where the next line starts.
type Header<T> = Option<(T, usize)>;

/// Reads the usual header, a number below 10,000, without searching for its end.
#[inline(always)]
fn short_header(input: &[u8], start: usize, marker: u8) -> Header<usize> {
    let digit = |byte: u8| usize::from(byte - b'0');
    let [first, line @ ..] = *input.get(start..)?.first_chunk::<7>()?;
    if first != marker {
        return None;
    }
    match line {
        [a @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a), start + 4)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', rest @ ..] => {
            let tens = digit(a) * 10 + digit(b);
            match rest {
                [b'\r', b'\n', ..] => Some((tens, start + 5)),
                [c @ b'0'..=b'9', b'\r', b'\n', _] => Some((tens * 10 + digit(c), start + 6)),
                [c @ b'0'..=b'9', d @ b'0'..=b'9', b'\r', b'\n'] => {
                    Some((tens * 100 + digit(c) * 10 + digit(d), start + 7))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

#[inline(always)]
fn parse_count(input: &[u8], start: usize) -> Result<Header<usize>, ProtocolError> {
    if let Some(header) = short_header(input, start, b'*') {
        return Ok(Some(header));
    }
    let invalid = ProtocolError::InvalidCount;
    match parse_header(input, start, invalid, ProtocolError::EndlessCount)? {
        Some((count, _)) if count > i64::from(i32::MAX) => Err(invalid),
        // Redis takes a negative count for an empty request.
        header => Ok(header.map(|(count, next)| (count.try_into().unwrap_or(0), next))),
    }
}

#[inline(never)]
fn parse_length(
    input: &[u8],
    start: usize,
    limit_bytes: usize,
) -> Result<Header<usize>, ProtocolError> {
    if let Some(&other) = input.get(start).filter(|&&marker| marker != b'$') {
        return Err(ProtocolError::ExpectedBulk(other));
    }
    let invalid = ProtocolError::InvalidLength;
    let header = parse_header(input, start, invalid, ProtocolError::EndlessLength)?;
    header
        .map(|(length, next)| match usize::try_from(length) {
            Ok(length) if length <= limit_bytes => Ok((length, next)),
            _ => Err(invalid),
        })
        .transpose()
}

fn parse_header(
    input: &[u8],
    start: usize,
    invalid: ProtocolError,
    endless: ProtocolError,
) -> Result<Header<i64>, ProtocolError> {
    let Some(end) = find_in_line(input, start, b'\r', endless)? else {
        return Ok(None);
    };
    let number = parse_integer(&input[start + 1..end]).ok_or(invalid)?;
    match input.get(end + 1) {
        Some(b'\n') => Ok(Some((number, end + 2))),
        Some(_) => Err(ProtocolError::InvalidLineEnd),
        None => Ok(None),
    }
}

/// Looks no further than the line limit, so that the verdict does not depend on how reads split.
fn find_in_line(
    input: &[u8],
    start: usize,
    byte: u8,
    endless: ProtocolError,
) -> Result<Option<usize>, ProtocolError> {
    let line = &input[start..input.len().min(start + MAX_LINE_BYTES + 1)];
    match memchr::memchr(byte, line) {
        None if line.len() > MAX_LINE_BYTES => Err(endless),
        found => Ok(found.map(|at| start + at)),
    }
}
