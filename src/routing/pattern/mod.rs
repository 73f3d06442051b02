//! Redis's glob language, and an index that finds the patterns matching a channel.
//! It knows nothing of sockets or of messages.

mod byte_set;
mod glob;
mod glob_search;
mod glob_syntax;
mod index;
mod key;
mod node;
mod probes;
mod quota;
mod shared_glob;
mod visited;

pub use glob::Glob;
pub use index::PatternIndex;
pub(super) use quota::PatternQuota;
