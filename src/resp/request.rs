//! Finds requests in a buffer, in place.
//!
//! The parser is strict about lengths and line ends, so a request that it
//! accepts is in canonical form and can be forwarded byte for byte.

use super::{
    LEAST_LIMIT_BYTES, MAX_LINE_BYTES, MAX_WORDS, SizeLimits, Span, UNAUTHENTICATED_WORDS,
    parse_integer,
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
    #[error("a request can have at most {MAX_WORDS} words")]
    TooManyWords,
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
    ParseCursor::at(start).advance(input, limits, |argument| arguments.push(argument))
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
    let mut cursor = ParseCursor::at(start);
    match cursor.advance(input, SizeLimits::UNAUTHENTICATED, |_| ()) {
        Err(ProtocolError::InvalidLength) => {
            parse_length(input, cursor.next, SizeLimits::NONE.bulk_bytes)?;
            Err(ProtocolError::UnauthenticatedLength)
        }
        verdict => verdict.map(drop),
    }
}

/// The starts of the two requests that matter most, in lower case.
pub const PUBLISH_HEAD: &[u8] = b"*3\r\n$7\r\npublish\r\n";
pub const SPUBLISH_HEAD: &[u8] = b"*3\r\n$8\r\nspublish\r\n";

pub fn starts_with_publish(input: &[u8]) -> bool {
    let starts_with = |head: &[u8]| {
        let start = input.get(..head.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(head))
    };
    starts_with(PUBLISH_HEAD) || starts_with(SPUBLISH_HEAD)
}

/// The fast path. Gives the channel and the payload, if `input[start..]` starts with a whole,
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
    Some([channel, parse_payload(input, channel.end + 2)?])
}

/// The last argument of a request that takes the fast path.
#[inline(always)]
pub fn parse_payload(input: &[u8], start: usize) -> Option<Span> {
    parse_bulk(input, start, LEAST_LIMIT_BYTES / 2).ok()?
}

/// How much of a request has been checked, so that a long one is not
/// scanned from its start after every read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParseCursor {
    start: usize,
    next: usize,
    /// Unknown until the array's header has arrived.
    missing_arguments: Option<usize>,
    found_arguments: usize,
}

impl ParseCursor {
    #[inline]
    fn at(start: usize) -> Self {
        Self {
            start,
            next: start,
            missing_arguments: None,
            found_arguments: 0,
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
            if self.found_arguments == MAX_WORDS {
                return Err(ProtocolError::TooManyWords);
            }
            self.found_arguments += 1;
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
    if let Some((length, contents)) = short_header(input, start, b'$') {
        return end_bulk(input, contents, length);
    }
    match parse_length(input, start, limit_bytes)? {
        Some((length, contents)) => end_bulk(input, contents, length),
        None => Ok(None),
    }
}

#[inline(always)]
fn end_bulk(input: &[u8], contents: usize, length: usize) -> Result<Option<Span>, ProtocolError> {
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
    let line = input.get(start..)?.first_chunk::<7>()?;
    if line[0] != marker {
        return None;
    }
    let mut number = 0;
    for digits in 1..=4 {
        let digit = usize::from(line[digits]).wrapping_sub(b'0'.into());
        if digit > 9 || (digits == 2 && number == 0) {
            return None;
        }
        number = 10 * number + digit;
        if [line[digits + 1], line[digits + 2]] == *b"\r\n" {
            return Some((number, start + digits + 3));
        }
    }
    None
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
