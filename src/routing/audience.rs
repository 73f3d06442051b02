//! The groups that subscribe to one channel or pattern.

use std::hint::black_box;
use std::mem;
use std::ops::AddAssign;

use smallvec::SmallVec;

use super::Slots;
use crate::ids::{CoreId, GroupId, Kind};

/// A group to which a message must go.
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

/// At most one group per core, each with its number of subscribers.
#[derive(Debug, Default)]
pub(super) struct Audience<const INLINE: usize = 1>(SmallVec<[(Target, u32); INLINE]>);

impl<const INLINE: usize> Audience<INLINE> {
    pub fn add(&mut self, target: Target) {
        match self.0.iter_mut().find(|(known, _)| *known == target) {
            Some((_, subscribers)) => *subscribers += 1,
            None => self.0.push((target, 1)),
        }
    }

    pub fn remove(&mut self, target: Target) {
        self.0.retain(|(known, subscribers)| {
            *subscribers -= u32::from(*known == target);
            *subscribers > 0
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn subscribers(&self) -> u64 {
        self.visit(|_| ())
    }

    /// Visits each group, and returns the number of subscribers in all of them.
    #[inline]
    pub fn visit(&self, mut visit: impl FnMut(Target)) -> u64 {
        let mut total = 0;
        for &(target, subscribers) in &self.0 {
            visit(target);
            total += u64::from(subscribers);
        }
        total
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
    pub fn update(&mut self, packed: &mut PackedAudience, change: impl FnOnce(&mut LargeAudience)) {
        let mut unpacked = LargeAudience::default();
        if let PackedAudience::Large(key) = *packed {
            change(&mut self.0[key]);
            if self.0[key].pack().is_none() {
                return;
            }
            unpacked = mem::take(&mut self.0[key]);
            self.0.remove(key);
        } else {
            unpacked.0.extend(packed.sole_group());
            change(&mut unpacked);
        }
        *packed = unpacked
            .pack()
            .unwrap_or_else(|| PackedAudience::Large(self.0.insert(unpacked)));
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
    pub fn visit(&self, packed: PackedAudience, mut visit: impl FnMut(Target)) -> u64 {
        if let PackedAudience::Large(key) = packed {
            return self.0[key].visit(visit);
        }
        packed.sole_group().map_or(0, |(target, subscribers)| {
            visit(target);
            subscribers.into()
        })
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
