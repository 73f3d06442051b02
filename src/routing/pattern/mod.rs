//! Redis's glob language, and an index that finds the patterns matching a channel.
//! It knows nothing of sockets or of messages.

mod byte_set;
mod glob;
mod glob_search;
mod glob_syntax;
mod index;
mod key;
mod node;
mod options;
mod probes;
mod quota;
mod shared_glob;
mod visited;

pub use glob::Glob;
pub use index::PatternIndex;
pub use options::{BadOption, OptionPattern, PatternOption};
pub(super) use quota::PatternQuota;
pub use quota::QUEUE_GROUPS_PER_GLOB;
