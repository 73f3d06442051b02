//! Provides what all subcommands share: the form of their output, and how choices are read.

use std::path::{Path, PathBuf};

/// The names and contents of files to write. The first is also printed.
pub type Output = Vec<(&'static str, String)>;

/// Choosing none means all.
pub fn is_chosen<T: PartialEq>(chosen: &[T], item: T) -> bool {
    chosen.is_empty() || chosen.contains(&item)
}

/// Cargo's `target` folder.
pub fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("")
}
