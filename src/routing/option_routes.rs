//! One shard's replica of the patterns that have an option, and of the index of their globs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::audience::{Audience, Change};
use super::{NameHash, NameTable, OptionPattern, PatternIndex, PatternOption, QueueState, Target};

#[derive(Default)]
pub struct OptionRoutes {
    /// By the whole pattern. The indexes hold keys of this table.
    pub(super) table: NameTable<OptionRoute>,
    queue_groups: PatternIndex<SmallVec<[u32; 2]>>,
    watches: PatternIndex<SmallVec<[u32; 2]>>,
    /// Indexed by [`PatternOption`]: how many patterns have a subscriber on this node.
    local_patterns: [usize; 2],
    /// With `cluster-enabled`, other nodes' members are known, but no answer counts them.
    pub counts_own_node_only: bool,
}

#[derive(Default)]
pub struct OptionRoute {
    pub(super) audience: Audience,
    /// Looked up at a queue group's first message.
    pub queue_state: Option<Arc<QueueState>>,
}

impl OptionRoute {
    /// In the same order in every shard.
    pub fn groups(&self) -> &[(Target, u32)] {
        self.audience.groups()
    }
}

impl OptionRoutes {
    /// Returns the number of local subscribers afterwards.
    pub(super) fn apply(
        &mut self,
        hash: NameHash,
        name: &[u8],
        pattern: OptionPattern,
        change: Change,
    ) -> u64 {
        let key = self.table.find_or_insert(hash, name);
        let audience = &mut self.table.value_mut(key).audience;
        let (was_empty, local_before) = (audience.is_empty(), audience.visit(|_| ()).local);
        let (local, is_empty) = (audience.apply(change), audience.is_empty());
        let patterns = &mut self.local_patterns[pattern.option as usize];
        *patterns = *patterns + usize::from(local > 0) - usize::from(local_before > 0);
        let index = match pattern.option {
            PatternOption::Group => &mut self.queue_groups,
            PatternOption::Watch => &mut self.watches,
        };
        if is_empty {
            self.table.remove(hash, key);
            index.remove_if(pattern.glob, |keys| {
                keys.retain(|other| *other != key);
                keys.is_empty()
            });
        } else if was_empty {
            let keys = index.get_or_insert_with(pattern.glob, SmallVec::new);
            keys.push(key);
        }
        local
    }

    #[inline]
    pub fn has_queue_groups(&self) -> bool {
        !self.queue_groups.is_empty()
    }

    /// Visits the key of each queue group whose glob matches a channel.
    #[inline]
    pub fn for_each_queue_group(&self, channel: &[u8], mut visit: impl FnMut(u32)) {
        let visit_all = |keys: &SmallVec<_>| keys.iter().copied().for_each(&mut visit);
        self.queue_groups.for_each_match(channel, visit_all);
    }

    pub fn has_watches(&self) -> bool {
        !self.watches.is_empty()
    }

    /// Visits the key of each watch whose glob matches a channel. A glob has only one.
    pub fn for_each_watch(&self, channel: &[u8], mut visit: impl FnMut(u32)) {
        self.watches.for_each_match(channel, |keys| visit(keys[0]));
    }

    /// Whether answers count the pattern.
    #[inline]
    pub fn is_counted(&self, key: u32) -> bool {
        !self.counts_own_node_only || self.subscribers(self.get(key)) > 0
    }

    pub(super) fn counted_patterns(&self) -> usize {
        match self.counts_own_node_only {
            true => self.local_patterns.iter().sum(),
            false => self.table.len(),
        }
    }

    /// Each pattern that answers count, with its number of subscribers.
    pub(super) fn counted(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let all = self.table.iter();
        let all = all.map(|(pattern, route)| (pattern, self.subscribers(route)));
        all.filter(|&(_, subscribers)| subscribers > 0)
    }

    fn subscribers(&self, route: &OptionRoute) -> u64 {
        let subscribers = route.audience.visit(|_| ());
        match self.counts_own_node_only {
            true => subscribers.local,
            false => subscribers.total(),
        }
    }

    pub fn find(&self, hash: NameHash, name: &[u8]) -> Option<u32> {
        self.table.find(hash, name)
    }

    pub fn name(&self, key: u32) -> &[u8] {
        self.table.name(key)
    }

    pub fn get(&self, key: u32) -> &OptionRoute {
        self.table.value(key)
    }

    pub fn get_mut(&mut self, key: u32) -> &mut OptionRoute {
        self.table.value_mut(key)
    }

    /// How many patterns with this option have a subscriber on this node.
    pub fn local_patterns(&self, option: PatternOption) -> usize {
        self.local_patterns[option as usize]
    }
}
