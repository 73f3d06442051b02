//! The small names that every layer uses for cores, connections, batches and groups of subscribers.

mod core_set;

use std::ops::{Index, IndexMut};

pub use core_set::{CoreSet, MAX_CORES};

/// A connection's slot on its core. It is reused only after the disconnect has been applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub u32);

impl ClientId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A batch's place in the one order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// A core, and also the shard of the channel space that it owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CoreId(pub u16);

impl CoreId {
    /// The origin of the batches from a bridged Redis. It is no core, and none comes back to it.
    pub const BRIDGE: Self = Self(u16::MAX);

    /// Stands for another node in an audience, by that node's index among those that are known.
    pub fn of_node(index: usize) -> Option<Self> {
        let id = u16::try_from(MAX_CORES + index).ok()?;
        Some(Self(id)).filter(|&id| id != Self::BRIDGE)
    }

    /// Undoes [`of_node`](Self::of_node), and gives `None` for a core.
    #[inline]
    pub fn node_index(self) -> Option<usize> {
        self.index().checked_sub(MAX_CORES)
    }

    /// Whether this is a core of this node, and does not stand for another node.
    #[inline]
    pub fn is_local(self) -> bool {
        self.node_index().is_none()
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A *group* is one core's subscribers to one channel or pattern. The id is unique among the groups
/// of that core and [`Kind`].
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
