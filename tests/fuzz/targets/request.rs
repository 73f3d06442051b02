//! The request parser's entry points agree with each other, wherever reads split the input.
#![no_main]

#[path = "../../common/mod.rs"]
mod common;

use corecast::resp::{
    Parsed, Progress, ProtocolError, SizeLimits, parse, parse_publish, split_words,
    transcode_inline,
};

/// The lowest that can be configured.
const LIMITS: SizeLimits = SizeLimits {
    bulk_bytes: 1 << 20,
    request_bytes: 1 << 20,
};

type Words = Vec<Vec<u8>>;
/// A request's words and its end, or `None` while it is incomplete.
type Verdict = Result<Option<(Words, usize)>, ProtocolError>;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&read_bytes, input)) = data.split_first() else {
        return;
    };
    let whole = read_in_pieces(input, input.len());
    assert_eq!(read_in_pieces(input, usize::from(read_bytes) + 1), whole);
    // A read per byte takes quadratic time.
    if input.len() <= 256 {
        assert_eq!(read_in_pieces(input, 1), whole);
    }
});

/// Parses after each read, as a connection does.
fn read_in_pieces(input: &[u8], read_bytes: usize) -> Vec<Verdict> {
    let (mut verdicts, mut progress) = (Vec::new(), Progress::default());
    let (mut start, mut arrived) = (0, 0);
    loop {
        let verdict = next_request(&input[..arrived], start);
        let is_decided = progress.is_decided(&input[start..arrived], LIMITS);
        assert_eq!(is_decided, verdict != Ok(None));
        match verdict {
            Ok(None) if arrived < input.len() => arrived = input.len().min(arrived + read_bytes),
            Ok(Some((_, end))) => {
                assert!(start < end && end <= arrived);
                (start, progress) = (end, Progress::default());
                verdicts.push(verdict);
            }
            Ok(None) | Err(_) => {
                verdicts.push(verdict);
                return verdicts;
            }
        }
    }
}

fn next_request(input: &[u8], start: usize) -> Verdict {
    let mut spans = Vec::new();
    let parsed = parse(input, start, LIMITS, &mut spans);
    let publish = match (parsed, &spans[..]) {
        (Ok(Parsed::Array { .. }), &[name, channel, payload]) => {
            (name.of(input).eq_ignore_ascii_case(b"publish")).then_some([channel, payload])
        }
        _ => None,
    };
    // The short cut may pass over a large request.
    if input.len() < LIMITS.bulk_bytes / 4 {
        assert_eq!(parse_publish(input, start), publish);
    }
    Ok(match parsed? {
        Parsed::Incomplete => None,
        Parsed::Array { end } => {
            let words: Words = spans.iter().map(|span| span.of(input).into()).collect();
            // Requests are forwarded as they came. A negative count also means no words.
            assert!(words.is_empty() || input[start..end] == common::array(&words));
            Some((words, end))
        }
        Parsed::Inline { end } => {
            let line = &input[start..end];
            let request = transcode_inline(line)?;
            let words = split_words(line).expect("balanced quotes");
            let transcoded = next_request(&request, 0);
            assert_eq!(transcoded, Ok(Some((words.clone(), request.len()))));
            Some((words, end))
        }
    })
}
