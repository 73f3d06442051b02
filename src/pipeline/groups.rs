//! A core's groups as the deliver stage sees them: who is in each, as of the last applied step.

use std::hint::black_box;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::frames::pmessage_head;
use crate::client::ClientId;
use crate::routing::{GroupId, Kind, PerKind, Target, trim};

/// Most groups have one member, and then need no allocation.
#[derive(Default)]
enum Group {
    #[default]
    None,
    One(ClientId),
    /// Dense for fan-out, and hashed so that leaving takes constant time.
    Many(Box<IndexSet<ClientId, FxBuildHasher>>),
}

impl Group {
    fn insert(&mut self, client: ClientId) {
        match self {
            Self::None => *self = Self::One(client),
            Self::One(first) => {
                *self = Self::Many(Box::new([*first, client].into_iter().collect()))
            }
            Self::Many(clients) => _ = clients.insert(client),
        }
    }

    fn remove(&mut self, client: ClientId) {
        let Self::Many(clients) = self else {
            *self = Self::None;
            return;
        };
        clients.swap_remove(&client);
        if clients.len() == 1 {
            *self = Self::One(clients[0]);
        } else if clients.capacity() > 8 * clients.len() {
            clients.shrink_to_fit();
        }
    }
}

pub enum Members<'a> {
    Few(Option<ClientId>),
    Many(indexmap::set::Iter<'a, ClientId>),
}

impl Members<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Few(client) => client.is_some().into(),
            Self::Many(clients) => clients.len(),
        }
    }
}

impl Iterator for Members<'_> {
    type Item = ClientId;

    #[inline]
    fn next(&mut self) -> Option<ClientId> {
        match self {
            Self::Few(client) => client.take(),
            Self::Many(clients) => clients.next().copied(),
        }
    }
}

#[derive(Default)]
pub struct Groups {
    members: PerKind<Vec<Group>>,
    /// For each pattern's group, the bytes with which its messages start.
    pmessage_heads: Vec<Box<[u8]>>,
}

impl Groups {
    pub fn join(&mut self, client: ClientId, kind: Kind, group: GroupId, name: &[u8]) {
        let members = slot(&mut self.members[kind], group);
        if kind == Kind::Pattern && matches!(members, Group::None) {
            *slot(&mut self.pmessage_heads, group) = pmessage_head(name);
        }
        members.insert(client);
    }

    pub fn leave(&mut self, client: ClientId, kind: Kind, group: GroupId) {
        let groups = &mut self.members[kind];
        let members = slot(groups, group);
        members.remove(client);
        if matches!(members, Group::None) {
            trim(groups, |members| matches!(members, Group::None));
            if kind == Kind::Pattern {
                *slot(&mut self.pmessage_heads, group) = Box::default();
                trim(&mut self.pmessage_heads, |head| head.is_empty());
            }
        }
    }

    /// Starts loading a group, so that the cache misses of a whole batch overlap.
    /// Another core's target costs a needless load, which is cheaper than a branch.
    #[inline]
    pub fn warm(&self, target: Target) {
        let group = self.members[target.kind].get(target.group.0 as usize);
        black_box(matches!(group, Some(Group::None)));
        if target.kind == Kind::Pattern {
            black_box(
                self.pmessage_heads
                    .get(target.group.0 as usize)
                    .and_then(|head| head.last().copied()),
            );
        }
    }

    #[inline]
    pub fn members(&self, target: Target) -> Members<'_> {
        match &self.members[target.kind][target.group.0 as usize] {
            Group::None => Members::Few(None),
            Group::One(client) => Members::Few(Some(*client)),
            Group::Many(clients) => Members::Many(clients.iter()),
        }
    }

    #[inline]
    pub fn pmessage_head(&self, target: Target) -> Option<&[u8]> {
        (target.kind == Kind::Pattern).then(|| &*self.pmessage_heads[target.group.0 as usize])
    }

    pub fn is_empty(&self) -> bool {
        self.pmessage_heads.is_empty() && Kind::ALL.iter().all(|&k| self.members[k].is_empty())
    }
}

fn slot<T: Default>(slots: &mut Vec<T>, group: GroupId) -> &mut T {
    let index = group.0 as usize;
    if slots.len() <= index {
        slots.resize_with(index + 1, T::default);
    }
    &mut slots[index]
}
