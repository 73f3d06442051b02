//! Who is interested in a channel.
//!
//! These are plain tables that belong to one thread. They know subscribers only
//! as groups: a group is one core's subscribers to one channel or pattern. Only the
//! [`SubscriptionUsage`] by which new subscriptions are admitted, and the bytes of long patterns, are shared.

mod admission;
mod audience;
mod groups;
mod name;
mod name_table;
mod pattern;
mod query;
mod recent;
mod routes;
mod slots;
mod split_table;

pub use admission::{Refusal, SubscriptionUsage};
pub use audience::{Target, Traffic};
pub(crate) use groups::{GroupTable, NamedGroup};
pub use name::same_name;
pub use name_table::{NameHash, NameHasher, NameTable};
pub use pattern::{Glob, PatternIndex};
pub(crate) use query::{PeerQuery, Query, QueryResult};
pub use recent::{RecentTraffic, Sample};
pub use routes::{CACHED_NAMES, Routes};
use slots::Slots;
pub(crate) use slots::page_and_slot;
