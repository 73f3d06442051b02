//! Any configuration file loads or is refused by name, and loading it twice over changes nothing.
#![no_main]

use std::path::Path;

use corecast::config::parse;
use corecast::resp::split_words;
use libfuzzer_sys::Corpus;

const NAME: &str = "fuzzed.conf";

libfuzzer_sys::fuzz_target!(|contents: &[u8]| -> Corpus {
    if may_include(contents) {
        return Corpus::Reject;
    }
    let name = Path::new(NAME);
    match parse(contents, name) {
        Err(error) => assert!(error.to_string().contains(NAME), "{error}"),
        // As in Redis, each relative `dir` starts at the one before.
        Ok(loaded) if loaded.config.dir.is_relative() && loaded.config.dir != Path::new("") => {}
        // A command cannot lose its name twice.
        Ok(loaded) if !loaded.config.renames.is_empty() => {}
        Ok(loaded) => {
            let unmarked = contents.strip_prefix("\u{feff}".as_bytes());
            let twice = [contents, b"\n", unmarked.unwrap_or(contents)].concat();
            assert_eq!(parse(&twice, name).expect("it loaded once"), loaded);
        }
    }
    Corpus::Keep
});

/// `include` reads real files, and can be spelled with escapes or in UTF-16.
fn may_include(contents: &[u8]) -> bool {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = contents {
        return true;
    }
    let text = String::from_utf8_lossy(contents);
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let mut words =
        lines.filter_map(|line| split_words(line.trim().as_bytes())?.into_iter().next());
    words.any(|word| word.eq_ignore_ascii_case(b"include"))
}
