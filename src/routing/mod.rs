//! Who is interested in a channel.
//!
//! These are plain tables that belong to one thread. They know subscribers only
//! as groups: a group is one core's subscribers to one channel or pattern. Only the
//! [`Usage`] by which new subscriptions are admitted, and the bytes of long patterns, are shared.

mod admission;
mod audience;
mod name;
mod name_table;
mod pattern;
mod routes;
mod slots;
mod split_table;

use std::ops::{Index, IndexMut};

pub use admission::{Addition, Admission, Refusal, Usage};
pub use audience::{Target, Traffic};
pub use name::same_name;
pub use name_table::{NameHash, NameHasher, NameTable};
pub use pattern::{Glob, PatternIndex};
pub use routes::{CACHED_NAMES, Routes};
pub(crate) use slots::Slots;

/// A core, and also the shard of the channel space that it owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CoreId(pub u16);

impl CoreId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A group among those of its core and [`Kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u32);

/// The three namespaces that a client can subscribe in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    Channel,
    Pattern,
    /// What SSUBSCRIBE and SPUBLISH use. It has nothing to do with our own shards.
    ShardChannel,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

/// One value for each [`Kind`].
#[derive(Debug, Default)]
pub struct PerKind<T>([T; 3]);

impl<T> Index<Kind> for PerKind<T> {
    type Output = T;

    #[inline]
    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for PerKind<T> {
    #[inline]
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}
