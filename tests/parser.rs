//! The request parser: what it finds must not depend on where reads split the input.

mod common;
#[path = "common/parsing.rs"]
mod parsing;

use corecast::resp::{MAX_LINE_BYTES, SizeLimits};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use common::array;
use parsing::{Outcome, Words};

const LIMITS: SizeLimits = SizeLimits {
    bulk_bytes: 512 << 20,
    request_bytes: 1 << 30,
};

impl Outcome {
    fn complete(requests: Vec<Words>, input: &[u8]) -> Self {
        Self {
            requests,
            error: None,
            consumed_bytes: input.len(),
        }
    }
}

fn read_in_pieces(input: &[u8], cuts: impl IntoIterator<Item = usize>) -> Outcome {
    parsing::read_in_pieces(input, cuts, LIMITS)
}

/// Checks that one read, the given cuts, and a read per byte all agree.
fn read(input: &[u8], cuts: &[Index]) -> Outcome {
    let whole = read_in_pieces(input, []);
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(input.len() + 1)).collect();
    cuts.sort_unstable();
    assert_eq!(read_in_pieces(input, cuts), whole);
    // Only the ends of a long input, which would take quadratic time.
    let near_an_end = |at: &usize| *at < 200 || input.len() - at < 40;
    let each_byte = (0..input.len()).filter(near_an_end);
    assert_eq!(read_in_pieces(input, each_byte), whole);
    whole
}

fn cuts() -> impl Strategy<Value = Vec<Index>> {
    vec(any::<Index>(), 0..8)
}

fn short_word() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"\r\n*$ \"'\\0ax"[..])];
    vec(byte, 0..12)
}

fn requests() -> impl Strategy<Value = Vec<Words>> {
    // A length's number of digits decides how it is read.
    let lengths = select(&[99, 100, 999, 1000, 9999, 10_000, 12_345][..]);
    let word = prop_oneof![12 => short_word(), 1 => lengths.prop_map(|n| vec![b'\n'; n])];
    vec(
        prop_oneof![6 => vec(word, 0..4), 1 => vec(short_word(), 9..13)],
        1..5,
    )
}

fn pipeline(requests: &[Words]) -> Vec<u8> {
    let encoded: Vec<_> = requests.iter().map(|words| array(words)).collect();
    encoded.concat()
}

/// A word, and one of the ways to type it.
fn typed_word() -> impl Strategy<Value = (Vec<u8>, String)> {
    let in_hex = |word: &[u8]| -> String { word.iter().map(|b| format!("\\x{b:02X}")).collect() };
    prop_oneof![
        "[a-zA-Z0-9$:\\\\]{1,8}".prop_map(|word| (word.clone().into(), word)),
        "[a-z \"']{0,8}".prop_map(|w| (w.clone().into(), format!("'{}'", w.replace('\'', "\\'")))),
        short_word().prop_map(|word| (word.clone(), format!("\"{}\"", word.escape_ascii()))),
        short_word().prop_map(move |word| (word.clone(), format!("\"{}\"", in_hex(&word)))),
    ]
}

fn typed_line() -> impl Strategy<Value = (Words, String)> {
    (vec(typed_word(), 0..5), "[ \t]{1,2}", " ?\r?\n").prop_map(|(words, gap, end)| {
        let (words, typed): (Words, Vec<String>) = words.into_iter().unzip();
        (words, typed.join(&gap) + &end)
    })
}

/// Pieces of protocol in any order, which get further into the parser than random bytes.
fn garbage() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &str = "*|*1\r\n|*2\r\n|$|$1\r\n|$0\r\n|\r\n|\r|\n|-|0|1|9|a|\"|'|\\| |a\r\n";
    let pieces: Vec<Vec<u8>> = PIECES.split('|').map(Vec::from).collect();
    let piece = prop_oneof![9 => select(pieces), 1 => vec(any::<u8>(), 1)];
    vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_pipeline_gives_its_requests_under_any_split(requests in requests(), cuts in cuts()) {
        let input = pipeline(&requests);
        prop_assert_eq!(read(&input, &cuts), Outcome::complete(requests, &input));
    }

    #[test]
    fn inline_lines_give_their_words_under_any_split(
        lines in vec(typed_line(), 1..4),
        cuts in cuts(),
    ) {
        let (requests, input): (Vec<Words>, String) = lines.into_iter().unzip();
        let input = input.as_bytes();
        prop_assert_eq!(read(input, &cuts), Outcome::complete(requests, input));
    }

    #[test]
    fn garbage_fares_alike_under_any_split_and_spares_earlier_requests(
        words in vec(short_word(), 0..3),
        garbage in garbage(),
        cuts in cuts(),
    ) {
        let outcome = read(&[array(&words), garbage].concat(), &cuts);
        prop_assert_eq!(outcome.requests.first(), Some(&words));
    }

    /// Publishes are forwarded as they came, so any slack here would reach subscribers.
    #[test]
    fn a_damaged_array_is_accepted_only_if_it_is_still_canonical(
        words in vec(short_word(), 1..4),
        (place, removed_bytes) in (any::<Index>(), 0..2_usize),
        inserted in vec(select(&b"0129+- \r\n$*"[..]), 0..2),
        cuts in cuts(),
    ) {
        let mut input = array(&words);
        let at = 1 + place.index(input.len() - 1);
        input.splice(at..at + removed_bytes, inserted);
        if let Some(words) = read(&input, &cuts).requests.first().filter(|w| !w.is_empty()) {
            prop_assert!(input.starts_with(&array(words)));
        }
    }
}

fn error_of(input: &str) -> Option<String> {
    let error = read(input.as_bytes(), &[]).error;
    error.map(|error| error.to_string())
}

#[test]
fn malformed_requests_get_their_exact_errors() {
    let (count, length) = ("invalid multibulk length", "invalid bulk length");
    let (line_end, quotes) = ("invalid CRLF in request", "unbalanced quotes in request");
    for (input, error) in [
        ("*\r\n", count),
        ("*x\r\n", count),
        ("*+1\r\n", count),
        ("*01\r\n$1\r\na\r\n", count),
        ("*-0\r\n", count),
        ("*1 \r\n", count),
        ("*2147483648\r\n", count),
        ("*99999999999999999999\r\n", count),
        ("*1\r\n$\r\n", length),
        ("*1\r\n$-1\r\n", length),
        ("*1\r\n$01\r\na\r\n", length),
        ("*1\r\n$1x\r\na\r\n", length),
        ("*1\r\n$536870913\r\n", length),
        ("*1\r\n$18446744073709551617\r\n", length),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*2\r\n$1\r\na\r\n*1\r\n", "expected '$', got '*'"),
        ("*1\rx$1\r\na\r\n", line_end),
        ("*1\r\n$1\rxa\r\n", line_end),
        ("*1\r\n$1\r\nab\r\n", line_end),
        ("*1\r\n$1\r\na\n\r", line_end),
        ("ECHO \"a\r\n", quotes),
        ("ECHO 'a\r\n", quotes),
        ("ECHO \"a\\\"\r\n", quotes),
        ("ECHO \"a\"b\r\n", quotes),
        ("ECHO 'a'b\r\n", quotes),
    ] {
        assert_eq!(error_of(input).as_deref(), Some(error), "{input:?}");
    }
}

#[test]
fn a_line_may_reach_the_limit_but_not_pass_it() {
    for (earlier_lines, marker, error) in [
        ("", 'a', "too big inline request"),
        ("", '*', "too big mbulk count string"),
        ("*1\r\n", '$', "too big bulk count string"),
    ] {
        let longest = format!("{earlier_lines}{marker}{}", "1".repeat(MAX_LINE_BYTES - 1));
        assert_eq!(error_of(&longest), None);
        assert_eq!(error_of(&(longest + "1")).as_deref(), Some(error));
    }
}

#[test]
fn the_largest_count_and_length_wait_for_their_contents() {
    for input in ["*2147483647\r\n", "*1\r\n$536870912\r\n"] {
        assert_eq!(read(input.as_bytes(), &[]), Outcome::default());
    }
}

#[test]
fn blank_lines_and_counts_below_one_are_empty_requests() {
    let input = b"\r\n\n \t\r\n*0\r\n*-1\r\n";
    assert_eq!(read(input, &[]), Outcome::complete(vec![vec![]; 5], input));
}

#[test]
fn the_short_cut_for_publish_agrees_with_the_parser_on_every_near_miss() {
    for name in ["PubLish", "sPubLisH"] {
        let request = array(&[name, "news", "hello, world"]);
        for at in 0..request.len() {
            for byte in 0..=u8::MAX {
                let input = [&request[..at], &[byte], &request[at + 1..]].concat();
                assert_eq!(read_in_pieces(&input, [at]), read_in_pieces(&input, []));
            }
        }
    }
}
