//! Who is interested in a channel.

mod byte_set;
mod glob;
mod glob_search;
mod glob_syntax;
mod pattern_index;
mod pattern_key;
mod pattern_node;
mod pattern_probes;

pub use glob::Glob;
pub use pattern_index::PatternIndex;
