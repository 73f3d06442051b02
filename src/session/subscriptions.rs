//! The groups that one connection is in.

use std::collections::BTreeSet;
use std::mem;

use crate::ids::{GroupId, Kind, PerKind};

/// Trees, because a hash set of millions stops its core whenever it doubles.
#[derive(Default)]
pub struct Subscriptions(PerKind<BTreeSet<GroupId>>);

impl Subscriptions {
    /// Returns whether the subscription is new.
    pub fn insert(&mut self, kind: Kind, group: GroupId) -> bool {
        self.0[kind].insert(group)
    }

    /// Returns whether there was such a subscription.
    pub fn remove(&mut self, kind: Kind, group: GroupId) -> bool {
        self.0[kind].remove(&group)
    }

    pub fn of(&self, kind: Kind) -> &BTreeSet<GroupId> {
        &self.0[kind]
    }

    pub fn len(&self) -> usize {
        Kind::ALL.iter().map(|&kind| self.0[kind].len()).sum()
    }

    fn take(&mut self, kind: Kind) -> BTreeSet<GroupId> {
        mem::take(&mut self.0[kind])
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (Kind, GroupId)> + use<> {
        let kinds = Kind::ALL.map(|kind| (kind, self.take(kind))).into_iter();
        kinds.flat_map(|(kind, groups)| groups.into_iter().map(move |group| (kind, group)))
    }

    /// The count in an ack: channels and patterns add up, shard channels count apart.
    pub fn count(&self, kind: Kind) -> usize {
        match kind {
            Kind::Channel | Kind::Pattern => {
                self.0[Kind::Channel].len() + self.0[Kind::Pattern].len()
            }
            Kind::ShardChannel => self.0[kind].len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        Kind::ALL.iter().all(|&kind| self.0[kind].is_empty())
    }
}
