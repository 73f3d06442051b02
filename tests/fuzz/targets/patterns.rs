//! The glob matcher and the pattern index agree with a naive matcher as patterns come and go.
//!
//! Each line of the input adds a pattern (`+`), removes one (`-`), or is a channel to match.
#![no_main]

#[path = "../../common/naive_glob.rs"]
mod naive_glob;

use std::collections::BTreeMap;

use corecast::routing::{Glob, PatternIndex};

use naive_glob::naive_matches;

const MAX_STEPS: usize = 96;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut index, mut model) = (PatternIndex::default(), BTreeMap::new());
    let lines = data.split(|&byte| byte == b'\n');
    for (step, line) in lines.take(MAX_STEPS).enumerate() {
        match line {
            [b'+', pattern @ ..] => {
                let value = *index.get_or_insert_with(pattern, || step);
                assert_eq!(value, *model.entry(pattern).or_insert(step));
            }
            // Mutation seldom spells a long pattern twice, so one byte picks a known one.
            [b'-', choice] if !model.is_empty() => {
                let known = model.keys().nth(usize::from(*choice) % model.len());
                let pattern = *known.expect("an index below the length");
                assert_eq!(index.remove_if(pattern, |_| true), model.remove(pattern));
            }
            [b'-', pattern @ ..] => {
                assert_eq!(index.remove_if(pattern, |_| true), model.remove(pattern))
            }
            channel => check_matches(&mut index, &model, channel),
        }
        assert_eq!(index.len(), model.len());
    }
    for (pattern, value) in model {
        assert_eq!(index.remove_if(pattern, |_| true), Some(value));
    }
    assert!(index.is_empty());
});

fn check_matches(index: &mut PatternIndex<usize>, model: &BTreeMap<&[u8], usize>, channel: &[u8]) {
    let (mut expected, mut found) = (Vec::new(), Vec::new());
    for (pattern, &value) in model {
        let matches = naive_matches(pattern, channel);
        assert_eq!(Glob::new(pattern).matches(channel), matches);
        expected.extend(matches.then_some(value));
    }
    index.for_each_match(channel, |&value| found.push(value));
    expected.sort_unstable();
    found.sort_unstable();
    assert_eq!(found, expected);
}
