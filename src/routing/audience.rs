//! The groups that subscribe to one channel or pattern.
//!
//! Another node's subscribers form one *remote* group, which is counted and never visited.

use std::hint::black_box;
use std::mem;
use std::ops::AddAssign;

use smallvec::SmallVec;

use super::Slots;
use crate::ids::{CoreId, GroupId, Kind};

/// A group to which a message must go. In a remote group, `core` stands for the node, and `group`
/// is the *generation* of the count, which rises with each snapshot that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub core: CoreId,
    pub kind: Kind,
    pub group: GroupId,
}

/// Published messages, and the bytes of their payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl Traffic {
    #[inline]
    pub fn of_one(payload_bytes: usize) -> Self {
        Self {
            messages: 1,
            bytes: payload_bytes as u64,
        }
    }
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

/// A number of subscribers on this node, and on all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subscribers {
    pub local: u64,
    pub remote: u64,
}

impl Subscribers {
    #[inline]
    pub fn total(self) -> u64 {
        self.local + self.remote
    }

    /// Adds a group, and visits it if it is local.
    #[inline(always)]
    fn add(&mut self, (target, subscribers): (Target, u32), mut visit: impl FnMut(Target)) {
        if target.core.is_local() {
            visit(target);
            self.local += u64::from(subscribers);
        } else {
            self.remote += u64::from(subscribers);
        }
    }

    #[inline(always)]
    pub fn of(groups: &[(Target, u32)], mut visit: impl FnMut(Target)) -> Self {
        let mut sum = Self::default();
        for &group in groups {
            sum.add(group, &mut visit);
        }
        sum
    }
}

impl AddAssign for Subscribers {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.local += other.local;
        self.remote += other.remote;
    }
}

/// A change to one group of an audience.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Join(Target),
    Leave(Target),
    /// Sets a node's number of subscribers, unless that is of a later generation.
    SetRemote(Target, u32),
}

/// At most one group per core and per other node, each with its number of subscribers.
#[derive(Debug, Default)]
pub(super) struct Audience<const INLINE: usize = 1>(SmallVec<[(Target, u32); INLINE]>);

impl<const INLINE: usize> Audience<INLINE> {
    /// Returns the number of local subscribers afterwards.
    #[inline]
    pub fn apply(&mut self, change: Change) -> u64 {
        match change {
            Change::Join(target) => self.add(target),
            Change::Leave(target) => self.remove(target),
            Change::SetRemote(target, subscribers) => self.set_remote(target, subscribers),
        }
        self.visit(|_| ()).local
    }

    fn add(&mut self, target: Target) {
        match self.0.iter_mut().find(|(known, _)| *known == target) {
            Some((_, subscribers)) => *subscribers += 1,
            None => self.0.push((target, 1)),
        }
    }

    fn remove(&mut self, target: Target) {
        self.0.retain(|(known, subscribers)| {
            *subscribers -= u32::from(*known == target);
            *subscribers > 0
        });
    }

    fn set_remote(&mut self, target: Target, subscribers: u32) {
        let known = self.0.iter().position(|(it, _)| it.core == target.core);
        if known.is_none_or(|index| self.0[index].0.group <= target.group) {
            known.map(|index| self.0.remove(index));
            self.0
                .extend((subscribers > 0).then_some((target, subscribers)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn groups(&self) -> &[(Target, u32)] {
        &self.0
    }

    /// Visits each local group, and counts the subscribers in all groups.
    #[inline]
    pub fn visit(&self, visit: impl FnMut(Target)) -> Subscribers {
        Subscribers::of(&self.0, visit)
    }
}

/// A pattern's audience in eight bytes, because every shard keeps one.
#[derive(Clone, Copy, Default)]
pub(super) enum PackedAudience {
    #[default]
    Empty,
    /// One group, and its number of subscribers.
    One(CoreId, GroupId, u8),
    /// A key in [`LargeAudiences`].
    Large(u32),
}

/// The audiences of one shard's patterns that are too large to pack.
#[derive(Default)]
pub(super) struct LargeAudiences(Slots<LargeAudience>);

/// With four groups inline, a slot is as large as a cache line.
type LargeAudience = Audience<4>;

impl LargeAudiences {
    /// Like [`Audience::apply`].
    pub fn apply(&mut self, packed: &mut PackedAudience, change: Change) -> u64 {
        let mut unpacked = LargeAudience::default();
        let local;
        if let PackedAudience::Large(key) = *packed {
            local = self.0[key].apply(change);
            if self.0[key].pack().is_none() {
                return local;
            }
            unpacked = mem::take(&mut self.0[key]);
            self.0.remove(key);
        } else {
            unpacked.0.extend(packed.sole_group());
            local = unpacked.apply(change);
        }
        *packed = unpacked
            .pack()
            .unwrap_or_else(|| PackedAudience::Large(self.0.insert(unpacked)));
        local
    }

    pub fn show_groups(&self, packed: PackedAudience, show: impl FnOnce(&[(Target, u32)])) {
        match packed {
            PackedAudience::Large(key) => show(self.0[key].groups()),
            _ => show(packed.sole_group().as_slice()),
        }
    }

    /// Loads the groups of a large audience.
    #[inline]
    pub fn warm(&self, packed: PackedAudience) {
        if let PackedAudience::Large(key) = packed {
            black_box(self.0[key].0.last().copied());
        }
    }

    /// Like [`Audience::visit`].
    #[inline(always)]
    pub fn visit(&self, packed: PackedAudience, visit: impl FnMut(Target)) -> Subscribers {
        if let PackedAudience::Large(key) = packed {
            return self.0[key].visit(visit);
        }
        let mut sum = Subscribers::default();
        if let Some(group) = packed.sole_group() {
            sum.add(group, visit);
        }
        sum
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl PackedAudience {
    #[inline]
    fn sole_group(self) -> Option<(Target, u32)> {
        let Self::One(core, group, subscribers) = self else {
            return None;
        };
        let kind = Kind::Pattern;
        Some((Target { core, kind, group }, subscribers.into()))
    }
}

impl LargeAudience {
    fn pack(&self) -> Option<PackedAudience> {
        match self.0[..] {
            [] => Some(PackedAudience::Empty),
            [(Target { core, group, .. }, subscribers)] => Some(PackedAudience::One(
                core,
                group,
                subscribers.try_into().ok()?,
            )),
            _ => None,
        }
    }
}
