//! One shard's view: the channels that it owns, and its replica of all patterns.

use std::hint::black_box;

use super::audience::{Audience, Change, LargeAudiences, PackedAudience};
use super::{
    NameHash, NameTable, OptionPattern, OptionRoutes, PatternIndex, RecentTraffic, Subscribers,
    Target, Traffic,
};
use crate::ids::{Kind, PerKind};

/// Up to this many channels or patterns stay in the cache by themselves.
pub const CACHED_NAMES: usize = 8192;

#[derive(Default)]
pub struct Routes {
    channels: NameTable<Channel>,
    shard_channels: NameTable<Channel>,
    pub(super) patterns: PatternIndex<PackedAudience>,
    pub(super) large_audiences: LargeAudiences,
    pub options: OptionRoutes,
    /// How many names have a subscriber on this node.
    local_names: PerKind<usize>,
    pub recent: RecentTraffic,
}

#[derive(Default)]
pub struct Channel {
    pub(super) audience: Audience,
    /// What has been published since the channel last had no subscriber.
    pub traffic: Traffic,
}

impl Channel {
    pub fn subscribers(&self) -> u64 {
        self.audience.visit(|_| ()).total()
    }
}

impl Routes {
    /// Counts one more subscriber in the group `target`. Returns how many this node then has.
    pub fn join(&mut self, hash: NameHash, name: &[u8], target: Target) -> u64 {
        let local = self.grow(target.kind, hash, name, Change::Join(target));
        self.local_names[target.kind] += usize::from(local == 1);
        local
    }

    /// Undoes one [`join`](Self::join). Returns how many subscribers this node then has.
    pub fn leave(&mut self, hash: NameHash, name: &[u8], target: Target) -> u64 {
        let local = self.shrink(target.kind, hash, name, Change::Leave(target));
        let local = local.expect("a leave follows its join");
        self.local_names[target.kind] -= usize::from(local == 0);
        local
    }

    /// Sets the size of a remote group, unless its node has one of a later generation.
    pub fn set_remote(&mut self, hash: NameHash, name: &[u8], target: Target, subscribers: u32) {
        let change = Change::SetRemote(target, subscribers);
        match subscribers {
            0 => _ = self.shrink(target.kind, hash, name, change),
            _ => _ = self.grow(target.kind, hash, name, change),
        }
    }

    /// Makes a change that leaves the name with a subscriber.
    #[inline]
    fn grow(&mut self, kind: Kind, hash: NameHash, name: &[u8], change: Change) -> u64 {
        if kind == Kind::Pattern {
            if let Some(pattern) = OptionPattern::of(name) {
                return self.options.apply(hash, name, pattern, change);
            }
            let packed = self.patterns.get_or_insert_with(name, Default::default);
            return self.large_audiences.apply(packed, change);
        }
        let table = self.table_mut(kind);
        let key = table.find_or_insert(hash, name);
        table.value_mut(key).audience.apply(change)
    }

    /// Changes a name if it is known, and forgets it if no subscriber is left.
    #[inline]
    fn shrink(&mut self, kind: Kind, hash: NameHash, name: &[u8], change: Change) -> Option<u64> {
        if kind == Kind::Pattern {
            if let Some(pattern) = OptionPattern::of(name) {
                return Some(self.options.apply(hash, name, pattern, change));
            }
            let mut local = None;
            self.patterns.remove_if(name, |packed| {
                local = Some(self.large_audiences.apply(packed, change));
                matches!(packed, PackedAudience::Empty)
            });
            return local;
        }
        let table = self.table_mut(kind);
        let key = table.find(hash, name)?;
        let audience = &mut table.value_mut(key).audience;
        let local = audience.apply(change);
        if audience.is_empty() {
            table.remove(hash, key);
        }
        Some(local)
    }

    /// Touches what a whole batch needs ahead of routing it. The loads do not
    /// depend on each other, so their cache misses overlap.
    pub fn warm<'a>(&self, channels: impl Iterator<Item = (Kind, NameHash, &'a [u8])> + Clone) {
        for kind in [Kind::Channel, Kind::ShardChannel] {
            if self.table(kind).len() > CACHED_NAMES {
                let hashes = channels
                    .clone()
                    .filter_map(|(of, hash, _)| (of == kind).then_some(hash));
                self.table(kind).warm(hashes, |channel| {
                    black_box((channel.traffic.bytes, channel.audience.is_empty()));
                });
            }
        }
        if self.patterns.len() > CACHED_NAMES {
            let touch = |&packed: &_| self.large_audiences.warm(packed);
            self.patterns.warm(channels.map(|(_, _, name)| name), touch);
        }
    }

    /// Visits the local groups that a publish reaches, the channel's before those of
    /// patterns, and returns the number of deliveries for each message.
    #[inline]
    pub fn route(
        &mut self,
        kind: Kind,
        hash: NameHash,
        name: &[u8],
        traffic: Traffic,
        mut visit: impl FnMut(Target),
    ) -> Subscribers {
        let table = self.table_mut(kind);
        let mut deliveries = Subscribers::default();
        if !table.is_empty()
            && let Some(key) = table.find(hash, name)
        {
            let channel = table.value_mut(key);
            channel.traffic += traffic;
            deliveries = channel.audience.visit(&mut visit);
        }
        if kind == Kind::Channel && !self.patterns.is_empty() {
            self.patterns.for_each_match(
                name,
                #[inline(always)]
                |&packed| {
                    deliveries += self.large_audiences.visit(packed, &mut visit);
                },
            );
        }
        deliveries
    }

    /// Counts the subscribers to a channel by its name, without those of patterns.
    pub fn subscribers(&self, kind: Kind, hash: NameHash, name: &[u8]) -> u64 {
        let table = self.table(kind);
        table
            .find(hash, name)
            .map_or(0, |key| table.value(key).subscribers())
    }

    pub fn channel_names(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        self.table(kind).iter().map(|(name, _)| name)
    }

    /// Visits each pattern with its number of subscribers.
    pub fn for_each_pattern<'a>(&'a self, mut visit: impl FnMut(&'a [u8], u64)) {
        self.patterns.for_each(|pattern, &packed| {
            visit(pattern, self.large_audiences.visit(packed, |_| ()).total())
        });
        for (pattern, subscribers) in self.options.counted() {
            visit(pattern, subscribers);
        }
    }

    pub fn pattern_count(&self) -> usize {
        self.patterns.len() + self.options.counted_patterns()
    }

    /// How many names have a subscriber on this node. The other figures cover all nodes.
    pub fn local_names(&self, kind: Kind) -> usize {
        self.local_names[kind]
    }

    pub fn is_empty(&self) -> bool {
        self.channels.is_empty()
            && self.shard_channels.is_empty()
            && self.patterns.is_empty()
            && self.options.table.is_empty()
            && self.large_audiences.is_empty()
    }

    /// The shard channels, or for any other kind the plain ones.
    #[inline]
    pub fn table(&self, kind: Kind) -> &NameTable<Channel> {
        if kind == Kind::ShardChannel {
            &self.shard_channels
        } else {
            &self.channels
        }
    }

    #[inline]
    fn table_mut(&mut self, kind: Kind) -> &mut NameTable<Channel> {
        if kind == Kind::ShardChannel {
            &mut self.shard_channels
        } else {
            &mut self.channels
        }
    }
}
