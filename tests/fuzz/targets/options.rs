//! A pattern with an option means nothing as an ordinary one, and its glob has no option.
//!
//! The input is a pattern, and on a second line a channel.
#![no_main]

use corecast::routing::{Glob, OptionPattern};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.split(|&byte| byte == b'\n');
    let [pattern, channel] = [(); 2].map(|()| lines.next().unwrap_or_default());
    let parsed = OptionPattern::parse(pattern);
    if parsed != Ok(None) {
        assert!(!Glob::new(pattern).matches(channel));
    }
    if let Ok(Some(found)) = parsed {
        assert!(pattern.starts_with(&[found.glob, b"[]"].concat()));
        assert_eq!(OptionPattern::parse(found.glob), Ok(None));
        if found.is_literal() {
            assert_eq!(
                Glob::new(found.glob).matches(channel),
                channel == found.glob
            );
        }
    }
});
