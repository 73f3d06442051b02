//! Decides whether the broker can afford new subscriptions, in memory and in matching.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::pattern::PatternQuota;
use super::{OptionPattern, QueueStates};
use crate::ids::Kind;

/// What the tables take at their emptiest: for a member of a group, for a group without its name,
/// and for a pattern's place in the pool that replicas share.
const MEMBER_BYTES: usize = 64;
const GROUP_BYTES: usize = 192;
const POOLED_BYTES: usize = 128;
/// A subscriber with an option has some state of its own in the delivery stage.
const OPTION_MEMBER_BYTES: usize = 320;

/// A pattern adds at most one node to a shard's replica. This covers the node, the probe that leads
/// to it, and its branch. Most nodes are leaves and share their probe, so they take far less.
pub(super) const REPLICA_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Memory,
    CostlyPatterns,
    QueueGroups,
}

/// What all cores' subscriptions take.
#[derive(Default)]
pub struct SubscriptionUsage {
    /// Relaxed is enough, since nothing else is ordered by this.
    bytes: AtomicUsize,
    patterns: PatternQuota,
    pub queue_states: QueueStates,
}

impl SubscriptionUsage {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes() == 0 && self.patterns.is_empty() && self.queue_states.is_empty()
    }
}

/// What subscribing to a name would add.
#[derive(Clone, Copy)]
pub enum Addition {
    Nothing,
    Member,
    Group,
}

/// One core's access to the usage.
pub struct Admission {
    usage: Arc<SubscriptionUsage>,
    shards: usize,
    /// Counted in the usage, but free. BufferPool the shared counter a write for each name.
    spare_bytes: usize,
    pub limit_bytes: usize,
}

impl Admission {
    pub fn new(usage: Arc<SubscriptionUsage>, shards: usize) -> Self {
        Self {
            usage,
            shards,
            spare_bytes: 0,
            limit_bytes: usize::MAX,
        }
    }

    /// Makes room for all of the names or for none. Each must then be given to [`add`](Self::add).
    /// `look_up` is asked only when memory is short.
    pub fn admit<'a>(
        &mut self,
        connection: u64,
        kind: Kind,
        names: impl Iterator<Item = &'a [u8]> + Clone,
        look_up: impl Fn(&[u8]) -> Addition,
    ) -> Result<(), Refusal> {
        let most_bytes = names
            .clone()
            .map(|name| self.bytes(kind, name, Addition::Group));
        if !self.reserve(most_bytes.sum()) {
            let bytes = names
                .clone()
                .map(|name| self.bytes(kind, name, look_up(name)));
            self.reserve(bytes.sum())
                .then_some(())
                .ok_or(Refusal::Memory)?;
        }
        let quota = &self.usage.patterns;
        let refusal = |(index, name)| Some((index, quota.acquire(name, connection).err()?));
        if kind == Kind::Pattern
            && let Some((acquired, refusal)) = names.clone().enumerate().find_map(refusal)
        {
            names.take(acquired).for_each(|name| quota.release(name));
            return Err(refusal);
        }
        Ok(())
    }

    pub fn add(&mut self, kind: Kind, name: &[u8], addition: Addition) {
        self.spare_bytes -= self.bytes(kind, name, addition);
        if let (Kind::Pattern, Addition::Nothing) = (kind, addition) {
            self.usage.patterns.release(name);
        }
    }

    pub fn remove(&mut self, kind: Kind, name: &[u8], addition: Addition) {
        self.spare_bytes += self.bytes(kind, name, addition);
        if kind == Kind::Pattern {
            self.usage.patterns.release(name);
        }
    }

    /// Makes room for new groups of all these names, unless they take more than `most_bytes`.
    pub fn reserve_groups<'a>(
        &mut self,
        names: impl Iterator<Item = (Kind, &'a [u8])>,
        most_bytes: usize,
    ) -> bool {
        let sizes = names.map(|(kind, name)| self.bytes(kind, name, Addition::Group));
        let bytes = sizes.sum();
        bytes <= most_bytes && self.reserve(bytes)
    }

    /// Lets the other cores have what is free.
    pub fn post(&mut self) {
        if self.spare_bytes > 0 {
            self.usage.bytes.fetch_sub(self.spare_bytes, Relaxed);
            self.spare_bytes = 0;
        }
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        let missing = bytes.saturating_sub(self.spare_bytes);
        let add = |used: usize| Some(used + missing).filter(|&used| used <= self.limit_bytes);
        let fits = missing == 0 || self.usage.bytes.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.spare_bytes += if fits { missing } else { 0 };
        fits
    }

    /// A name is kept by its subscribers' core and by its shard. A pattern is kept twice by the
    /// former, and once for all shards. With an option, each shard has a copy too.
    fn bytes(&self, kind: Kind, name: &[u8], addition: Addition) -> usize {
        let pattern_bytes = POOLED_BYTES + name.len() + self.shards * REPLICA_BYTES;
        let (member_bytes, replica_bytes) = match kind {
            Kind::Pattern if OptionPattern::of(name).is_some() => {
                let tables_bytes = (self.shards + 2) * (GROUP_BYTES + name.len());
                (OPTION_MEMBER_BYTES, pattern_bytes + tables_bytes)
            }
            Kind::Pattern => (MEMBER_BYTES, pattern_bytes),
            _ => (MEMBER_BYTES, 0),
        };
        match addition {
            Addition::Nothing => 0,
            Addition::Member => member_bytes,
            Addition::Group => member_bytes + GROUP_BYTES + 2 * name.len() + replica_bytes,
        }
    }
}
