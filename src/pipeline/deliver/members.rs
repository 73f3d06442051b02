//! A core's groups as the deliver stage sees them: who is in each, as of the last applied step.

use std::hint::black_box;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::ids::{ClientId, GroupId, Kind, PerKind};
use crate::resp::write_pmessage_head;
use crate::routing::{Slots, Target};

/// Enough for a pattern of 23 bytes.
const INLINE_HEAD_BYTES: usize = 48;

/// Most groups have one member, and then need no allocation.
enum Group {
    One(ClientId),
    /// Dense for fan-out, and hashed so that leaving takes constant time.
    Many(Box<IndexSet<ClientId, FxBuildHasher>>),
}

impl Group {
    fn insert(&mut self, client: ClientId) {
        match self {
            Self::One(first) => {
                *self = Self::Many(Box::new([*first, client].into_iter().collect()))
            }
            Self::Many(clients) => _ = clients.insert(client),
        }
    }

    /// Returns whether any member is left.
    fn remove(&mut self, client: ClientId) -> bool {
        let Self::Many(clients) = self else {
            return false;
        };
        clients.swap_remove(&client);
        if clients.len() == 1 {
            *self = Self::One(clients[0]);
        } else if clients.capacity() > 8 * clients.len() {
            clients.shrink_to_fit();
        }
        true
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

/// The builder's table saw the same groups come and go in the same order, so the keys here
/// are its [`GroupId`]s.
#[derive(Default)]
pub struct GroupMembers {
    members: PerKind<Slots<Group>>,
    /// For each pattern's group, the bytes with which its messages start.
    pmessage_heads: Slots<SmallVec<[u8; INLINE_HEAD_BYTES]>>,
    scratch: Vec<u8>,
    len: usize,
}

impl GroupMembers {
    pub fn join(&mut self, client: ClientId, kind: Kind, group: GroupId, name: &[u8]) {
        let groups = &mut self.members[kind];
        if groups.get(group.0).is_some() {
            return groups[group.0].insert(client);
        }
        assert_eq!(GroupId(groups.insert(Group::One(client))), group);
        self.len += 1;
        if kind == Kind::Pattern {
            self.scratch.clear();
            write_pmessage_head(&mut self.scratch, name);
            self.pmessage_heads
                .insert(SmallVec::from_slice(&self.scratch));
        }
    }

    pub fn leave(&mut self, client: ClientId, kind: Kind, group: GroupId) {
        if !self.members[kind][group.0].remove(client) {
            self.members[kind].remove(group.0);
            self.len -= 1;
            if kind == Kind::Pattern {
                self.pmessage_heads.remove(group.0);
            }
        }
    }

    #[inline]
    pub fn warm(&self, target: Target) {
        if target.kind == Kind::Pattern {
            let head = self.pmessage_heads.get(target.group.0);
            black_box(head.map(SmallVec::spilled));
        }
        black_box(self.members[target.kind].get(target.group.0).is_some());
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn members(&self, target: Target) -> Members<'_> {
        match &self.members[target.kind][target.group.0] {
            Group::One(client) => Members::Few(Some(*client)),
            Group::Many(clients) => Members::Many(clients.iter()),
        }
    }

    #[inline]
    pub fn pmessage_head(&self, target: Target) -> Option<&[u8]> {
        (target.kind == Kind::Pattern).then(|| &*self.pmessage_heads[target.group.0])
    }

    pub fn is_empty(&self) -> bool {
        self.pmessage_heads.is_empty() && Kind::ALL.iter().all(|&k| self.members[k].is_empty())
    }
}
