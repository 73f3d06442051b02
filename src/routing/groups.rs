//! The names of one core's groups, as of the latest command that the core has run.
//!
//! This table hands out the [`GroupId`]s. An id can be reused at once, because every later stage
//! sees the leave before the next join.

use std::sync::Arc;

use super::admission::{Addition, Admission};
use super::{NameHash, NameHasher, NameTable, Refusal, SubscriptionUsage};
use crate::ids::{GroupId, Kind, PerKind};

/// A group that is being joined or left.
pub struct NamedGroup<'a> {
    pub kind: Kind,
    pub id: GroupId,
    pub hash: NameHash,
    pub name: &'a [u8],
}

pub struct GroupTable {
    hasher: NameHasher,
    /// Each group's number of members.
    names: PerKind<NameTable<u32>>,
    pub admission: Admission,
}

impl GroupTable {
    pub fn new(hasher: NameHasher, usage: Arc<SubscriptionUsage>, shards: usize) -> Self {
        let (names, admission) = (PerKind::default(), Admission::new(usage, shards));
        Self {
            hasher,
            names,
            admission,
        }
    }

    /// Makes room for subscriptions to all of the names, which must then be joined, or to none.
    pub fn admit<'a>(
        &mut self,
        session_id: u64,
        kind: Kind,
        names: impl Iterator<Item = &'a [u8]> + Clone,
        is_member: impl Fn(GroupId) -> bool,
    ) -> Result<(), Refusal> {
        let look_up = |name: &[u8]| match self.names[kind].find(self.hasher.hash(name), name) {
            Some(group) if is_member(GroupId(group)) => Addition::Nothing,
            Some(_) => Addition::Member,
            None => Addition::Group,
        };
        self.admission.admit(session_id, kind, names, look_up)
    }

    /// Adds a member, unless `is_new` says that the client is in the name's group already.
    pub fn join<'a>(
        &mut self,
        kind: Kind,
        name: &'a [u8],
        is_new: impl FnOnce(GroupId) -> bool,
    ) -> Option<NamedGroup<'a>> {
        let hash = self.hasher.hash(name);
        let id = GroupId(self.names[kind].find_or_insert(hash, name));
        if !is_new(id) {
            self.admission.add(kind, name, Addition::Nothing);
            return None;
        }
        let members = self.names[kind].value_mut(id.0);
        *members += 1;
        self.admission.add(kind, name, addition_of(*members));
        Some(NamedGroup {
            kind,
            id,
            hash,
            name,
        })
    }

    /// Removes a member. `plan` sees the group while it still has its name.
    pub fn leave(&mut self, kind: Kind, id: GroupId, plan: impl FnOnce(NamedGroup)) {
        let names = &mut self.names[kind];
        let (name, members) = (names.name(id.0), *names.value(id.0));
        let hash = self.hasher.hash(name);
        self.admission.remove(kind, name, addition_of(members));
        plan(NamedGroup {
            kind,
            id,
            hash,
            name,
        });
        match members {
            1 => names.remove(hash, id.0),
            _ => *names.value_mut(id.0) -= 1,
        }
    }

    pub fn hasher(&self) -> &NameHasher {
        &self.hasher
    }

    pub fn find(&self, kind: Kind, name: &[u8]) -> Option<GroupId> {
        let hash = self.hasher.hash(name);
        self.names[kind].find(hash, name).map(GroupId)
    }

    pub fn name(&self, kind: Kind, id: GroupId) -> &[u8] {
        self.names[kind].name(id.0)
    }

    pub fn is_empty(&self) -> bool {
        Kind::ALL.iter().all(|&kind| self.names[kind].is_empty())
    }
}

/// What the member with this number adds to the tables.
fn addition_of(member: u32) -> Addition {
    match member {
        1 => Addition::Group,
        _ => Addition::Member,
    }
}
