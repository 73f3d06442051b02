//! Who is interested in a channel.
//!
//! These are plain tables that belong to one thread. They know subscribers only
//! as groups: a group is one core's subscribers to one channel or pattern. Only the
//! [`SubscriptionUsage`] by which new subscriptions are admitted, the bytes of long patterns and
//! each queue group's [`QueueState`] are shared.

mod admission;
mod audience;
mod channel_list;
mod groups;
mod name;
mod name_table;
mod option_routes;
mod pattern;
mod queue_state;
mod recent;
mod routes;
mod scan;
mod slots;
mod split_table;

pub use admission::{Refusal, SubscriptionUsage};
pub use audience::{Subscribers, Target, Traffic};
pub use channel_list::ChannelList;
pub(crate) use groups::{GroupTable, NamedGroup};
pub use name::same_name;
pub use name_table::{NameHash, NameHasher, NameTable};
pub use option_routes::OptionRoutes;
pub use pattern::{
    BadOption, Glob, OptionPattern, PatternIndex, PatternOption, QUEUE_GROUPS_PER_GLOB,
};
pub use queue_state::{QueueState, QueueStates};
pub use recent::{RecentTraffic, Sample};
pub use routes::{CACHED_NAMES, Routes};
pub use scan::ScanCursor;
use slots::Slots;
pub(crate) use slots::page_and_slot;

/// The longest channel name and the longest pattern. They bound the cost of one match.
pub const MAX_CHANNEL_BYTES: usize = 64 << 10;
pub const MAX_PATTERN_BYTES: usize = 4 << 10;
