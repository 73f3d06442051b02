//! One shard's view: the channels that it owns, and its replica of all patterns.

use super::audience::Audience;
use super::{Kind, NameHash, NameTable, PatternIndex, Target};

/// Up to this many channels stay in the cache by themselves.
const CACHED_CHANNELS: usize = 8192;

#[derive(Default)]
pub struct Routes {
    channels: NameTable<Audience>,
    shard_channels: NameTable<Audience>,
    patterns: PatternIndex<Audience>,
}

impl Routes {
    /// Counts one more subscriber in the group `target`.
    pub fn join(&mut self, hash: NameHash, name: &[u8], target: Target) {
        let audience = match self.table_mut(target.kind) {
            Some(table) => {
                let key = table.find_or_insert(hash, name);
                table.value_mut(key)
            }
            None => self.patterns.get_or_insert_with(name, Audience::default),
        };
        audience.add(target);
    }

    /// Undoes one [`join`](Self::join). A name with no subscriber left is forgotten.
    pub fn leave(&mut self, hash: NameHash, name: &[u8], target: Target) {
        const JOINED: &str = "a leave follows its join";
        if let Some(table) = self.table_mut(target.kind) {
            let (key, _) = table.find(hash, name).expect(JOINED);
            let audience = table.value_mut(key);
            audience.remove(target);
            if audience.is_empty() {
                table.remove(hash, key);
            }
        } else {
            let audience = self.patterns.get_mut(name).expect(JOINED);
            audience.remove(target);
            if audience.is_empty() {
                self.patterns.remove(name);
            }
        }
    }

    /// Touches the channels of a whole batch ahead of routing it. The loads do
    /// not depend on each other, so their cache misses overlap.
    pub fn warm(&self, channels: impl Iterator<Item = (Kind, NameHash)>) {
        if self.channels.len() + self.shard_channels.len() > CACHED_CHANNELS {
            channels.for_each(|(kind, hash)| self.table(kind).warm(hash));
        }
    }

    /// Visits the groups that a publish reaches, the channel's before those of
    /// patterns, and returns the number of deliveries.
    #[inline]
    pub fn route(
        &mut self,
        kind: Kind,
        hash: NameHash,
        channel: &[u8],
        mut visit: impl FnMut(Target),
    ) -> u64 {
        let found = self.table(kind).find(hash, channel);
        let mut deliveries = found.map_or(0, |(_, audience)| audience.visit(&mut visit));
        if kind == Kind::Channel && !self.patterns.is_empty() {
            self.patterns
                .for_each_match(channel, |audience| deliveries += audience.visit(&mut visit));
        }
        deliveries
    }

    /// Counts the subscribers to a channel by its name, without those of patterns.
    pub fn subscribers(&self, kind: Kind, hash: NameHash, channel: &[u8]) -> u64 {
        let found = self.table(kind).find(hash, channel);
        found.map_or(0, |(_, audience)| audience.visit(|_| ()))
    }

    pub fn channels(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        self.table(kind).names()
    }

    pub fn pattern_count(&self) -> usize {
        self.patterns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.shard_channels.is_empty() && self.patterns.is_empty()
    }

    #[inline]
    fn table(&self, kind: Kind) -> &NameTable<Audience> {
        match kind {
            Kind::ShardChannel => &self.shard_channels,
            Kind::Channel | Kind::Pattern => &self.channels,
        }
    }

    fn table_mut(&mut self, kind: Kind) -> Option<&mut NameTable<Audience>> {
        match kind {
            Kind::Channel => Some(&mut self.channels),
            Kind::ShardChannel => Some(&mut self.shard_channels),
            Kind::Pattern => None,
        }
    }
}
