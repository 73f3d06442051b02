//! The configuration layer as an operator meets it: files, flags, CONFIG and the log.

mod directives;
mod files;
mod flags;
mod includes;
mod live;
mod log;
mod users;

use std::path::Path;

use corecast::config::{self, Loaded};

fn load(contents: impl AsRef<[u8]>) -> Result<Loaded, String> {
    config::parse(contents.as_ref(), Path::new("test.conf")).map_err(|error| error.to_string())
}

/// The value that CONFIG GET gives after loading `contents`.
#[track_caller]
fn value_after(contents: &str, name: &str) -> String {
    let mut matches = load(contents).unwrap().config.get(name.as_bytes());
    assert_eq!(matches.len(), 1, "{name}");
    matches.remove(0).1
}
