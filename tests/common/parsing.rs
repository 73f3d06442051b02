//! Reads requests as a connection does, and checks at every step that the parser's entry
//! points agree with each other.

use corecast::resp::{
    PUBLISH_HEAD, ParseCursor, Parsed, ProtocolError, SPUBLISH_HEAD, SizeLimits, parse,
    parse_publish, split_words, transcode_inline,
};

use crate::common::array;

/// The short cut may pass over a longer request.
const SHORT_CUT_BYTES: usize = 256 << 10;

pub type Words = Vec<Vec<u8>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub requests: Vec<Words>,
    pub error: Option<ProtocolError>,
    /// The length of the requests that were complete.
    pub consumed_bytes: usize,
}

/// `cuts` are where reads end, in ascending order.
pub fn read_in_pieces(
    input: &[u8],
    cuts: impl IntoIterator<Item = usize>,
    limits: SizeLimits,
) -> Outcome {
    let (mut outcome, mut progress) = (Outcome::default(), ParseCursor::default());
    let mut foreseen_bytes = None;
    for arrived in cuts.into_iter().chain([input.len()]) {
        loop {
            let verdict = next_request(&input[..arrived], outcome.consumed_bytes, limits);
            let pending = &input[outcome.consumed_bytes..arrived];
            assert_eq!(progress.is_decided(pending, limits), verdict != Ok(None));
            match verdict {
                Ok(None) => {
                    foreseen_bytes = progress.total_bytes(pending);
                    assert!(foreseen_bytes.is_none_or(|bytes| bytes > pending.len()));
                    break;
                }
                Ok(Some((words, end))) => {
                    let length = end - outcome.consumed_bytes;
                    assert_eq!(foreseen_bytes.take().unwrap_or(length), length);
                    outcome.requests.push(words);
                    (outcome.consumed_bytes, progress) = (end, ParseCursor::default());
                }
                Err(error) => {
                    outcome.error = Some(error);
                    return outcome;
                }
            }
        }
    }
    outcome
}

/// A request's words and its end, or `None` while it is incomplete.
fn next_request(
    input: &[u8],
    start: usize,
    limits: SizeLimits,
) -> Result<Option<(Words, usize)>, ProtocolError> {
    let mut spans = Vec::new();
    let parsed = parse(input, start, limits, &mut spans);
    for (head, command) in [(PUBLISH_HEAD, "publish"), (SPUBLISH_HEAD, "spublish")] {
        let expected = match (parsed, &spans[..]) {
            (Ok(Parsed::Array { .. }), &[name, channel, payload]) => {
                let is_command = name.of(input).eq_ignore_ascii_case(command.as_bytes());
                is_command.then_some([channel, payload])
            }
            _ => None,
        };
        let found = parse_publish(head, input, start);
        assert!(found == expected || found.is_none() && input.len() > SHORT_CUT_BYTES);
    }
    Ok(match parsed? {
        Parsed::Incomplete => None,
        Parsed::Array { end } => {
            let words: Words = spans.iter().map(|span| span.of(input).into()).collect();
            // Requests are forwarded as they came. A negative count also means no words.
            assert!(words.is_empty() || input[start..end] == array(&words));
            Some((words, end))
        }
        Parsed::Inline { end } => {
            let request = transcode_inline(&input[start..end])?;
            let words = split_words(&input[start..end]).expect("balanced quotes");
            assert_eq!(request, array(&words));
            Some((words, end))
        }
    })
}
