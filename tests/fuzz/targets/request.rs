//! The request parser's entry points agree with each other, wherever reads split the input.
#![no_main]

#[path = "../../common/mod.rs"]
mod common;
#[path = "../../common/parsing.rs"]
mod parsing;

use corecast::resp::SizeLimits;

use parsing::read_in_pieces;

/// The lowest that can be configured.
const LIMITS: SizeLimits = SizeLimits {
    bulk_bytes: 1 << 20,
    request_bytes: 1 << 20,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&read_bytes, input)) = data.split_first() else {
        return;
    };
    let read = |read_bytes| read_in_pieces(input, (0..input.len()).step_by(read_bytes), LIMITS);
    let whole = read_in_pieces(input, [], LIMITS);
    assert_eq!(read(usize::from(read_bytes) + 1), whole);
    // A read per byte takes quadratic time.
    if input.len() <= 256 {
        assert_eq!(read(1), whole);
    }
});
