//! A credentials file gives the same values with other line ends, and with more text after it.
#![no_main]

use corecast::credentials::parse;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let values = parse(&text);
    assert_eq!(parse(&text.replace('\n', "\r\n")), values);
    if values.is_some() {
        assert_eq!(parse(&format!("{text}\n---\nmore\n---\n")), values);
    }
});
