//! No frame from a bridged server depends on what follows it, and none makes the relay panic.
#![no_main]

use corecast::bridge::{Relay, parse_frame};

const LIMIT_BYTES: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut relay, mut input) = (Relay::default(), data);
    relay.set_patterns(&["*".into()]);
    relay.send(&b"*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\np\r\n".repeat(2));
    while let Ok(Some((frame, length))) = parse_frame(input, LIMIT_BYTES) {
        let parse = |end| parse_frame(&input[..end], LIMIT_BYTES).unwrap();
        assert_eq!(parse(length - 1), None);
        assert_eq!(parse(length).unwrap().0, frame);
        if relay.handle(frame).is_err() {
            break;
        }
        input = &input[length..];
    }
});
