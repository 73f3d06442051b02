//! The groups that subscribe to one channel or pattern.

use std::ops::AddAssign;

use smallvec::SmallVec;

use super::{CoreId, GroupId, Kind};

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
pub(super) struct Audience(SmallVec<[(Target, u32); 1]>);

impl Audience {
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
