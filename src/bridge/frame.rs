//! Finds the server's replies and pushes in a buffer, in place.

use super::Failure;
use crate::resp::{MAX_LINE_BYTES, parse_bulk, parse_integer};

const PMESSAGE: &[u8] = b">4\r\n$8\r\npmessage\r\n";
const PSUBSCRIBE: &[u8] = b">3\r\n$10\r\npsubscribe\r\n";
const PUNSUBSCRIBE: &[u8] = b">3\r\n$12\r\npunsubscribe\r\n";
/// HELLO's reply, with its list of modules, is the only large aggregate.
const MAX_VALUES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Message {
        pattern: &'a [u8],
        channel: &'a [u8],
        /// The channel and the payload as two bulk strings, just as PUBLISH has them.
        body: &'a [u8],
    },
    Subscribed(&'a [u8]),
    Unsubscribed(&'a [u8]),
    Integer,
    Error(&'a [u8]),
    /// Any other value, whole.
    Other(&'a [u8]),
}

/// Gives the frame at the front of `input` and its length, or `None` if it is incomplete.
pub fn parse_frame(
    input: &[u8],
    limit_bytes: usize,
) -> Result<Option<(Frame<'_>, usize)>, Failure> {
    let bulk = |start| parse_bulk(input, start, limit_bytes).map_err(|_| Failure::Malformed);
    if input.starts_with(PMESSAGE) {
        if let Some(pattern) = bulk(PMESSAGE.len())?
            && let Some(channel) = bulk(pattern.end + 2)?
            && let Some(payload) = bulk(channel.end + 2)?
        {
            let frame = Frame::Message {
                body: &input[pattern.end + 2..payload.end + 2],
                pattern: pattern.of(input),
                channel: channel.of(input),
            };
            return Ok(Some((frame, payload.end + 2)));
        }
        return Ok(None);
    }
    let Some(length) = value_length(input, limit_bytes)? else {
        return Ok(None);
    };
    let pattern = |head: &[u8]| Ok::<_, Failure>(bulk(head.len())?.unwrap_or_default().of(input));
    let frame = match input[0] {
        b':' => Frame::Integer,
        b'-' => Frame::Error(&input[1..length - 2]),
        _ if input.starts_with(PSUBSCRIBE) => Frame::Subscribed(pattern(PSUBSCRIBE)?),
        _ if input.starts_with(PUNSUBSCRIBE) => Frame::Unsubscribed(pattern(PUNSUBSCRIBE)?),
        _ => Frame::Other(&input[..length]),
    };
    Ok(Some((frame, length)))
}

/// The length of the value at the front of `input`, with all that is nested in it.
fn value_length(input: &[u8], limit_bytes: usize) -> Result<Option<usize>, Failure> {
    let (mut end, mut seen, mut values) = (0, 0, 1);
    while seen < values {
        let rest = &input[end..input.len().min(end + MAX_LINE_BYTES)];
        let line = match memchr::memchr(b'\n', rest) {
            Some(length) => &rest[..=length],
            None if rest.len() < MAX_LINE_BYTES => return Ok(None),
            None => return Err(Failure::Malformed),
        };
        let [marker, text @ .., b'\r', b'\n'] = line else {
            return Err(Failure::Malformed);
        };
        let count = |most: usize| {
            let count = parse_integer(text).and_then(|count| usize::try_from(count).ok());
            count
                .filter(|&count| count <= most)
                .ok_or(Failure::Malformed)
        };
        match marker {
            b'+' | b'-' | b':' | b'_' | b'#' | b',' | b'(' => {}
            b'$' | b'=' => end += count(limit_bytes.saturating_sub(end))? + 2,
            b'*' | b'>' | b'~' => values += count(MAX_VALUES - values)?,
            b'%' => values += 2 * count((MAX_VALUES - values) / 2)?,
            _ => return Err(Failure::Malformed),
        }
        (end, seen) = (end + line.len(), seen + 1);
        if end > input.len() {
            return Ok(None);
        }
    }
    Ok(Some(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_found_once_it_is_whole() {
        let map = b"%1\r\n$1\r\na\r\n*2\r\n_\r\n=5\r\ntxt:\n\r\n";
        let message = Frame::Message {
            pattern: b"*",
            channel: b"c",
            body: b"$1\r\nc\r\n$0\r\n\r\n",
        };
        for (input, frame) in [
            (&b":12\r\n"[..], Frame::Integer),
            (b"-NO\r\n", Frame::Error(b"NO")),
            (map, Frame::Other(map)),
            (
                &[PSUBSCRIBE, b"$1\r\n*\r\n:1\r\n"].concat(),
                Frame::Subscribed(b"*"),
            ),
            (
                &[PMESSAGE, b"$1\r\n*\r\n$1\r\nc\r\n$0\r\n\r\n"].concat(),
                message,
            ),
        ] {
            assert!((0..input.len()).all(|end| parse_frame(&input[..end], 99).unwrap().is_none()));
            let followed = [input, b"+OK\r\n"].concat();
            assert_eq!(
                parse_frame(&followed, 99).unwrap(),
                Some((frame, input.len()))
            );
        }
    }

    #[test]
    fn what_is_not_resp3_or_is_too_large_is_refused() {
        let endless = "+".repeat(MAX_LINE_BYTES);
        for input in [
            "HTTP/1.1 400\r\n",
            "\n",
            "$100\r\n",
            "$-1\r\n",
            "*5000\r\n",
            &endless,
        ] {
            assert!(parse_frame(input.as_bytes(), 99).is_err());
        }
    }
}
