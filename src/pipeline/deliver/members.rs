//! The members of each of a core's groups, as of the last step that was applied.

use std::hint::black_box;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::ids::{ClientId, GroupId, Kind, PerKind};
use crate::resp::write_pmessage_head;
use crate::routing::{Target, page_and_slot};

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

#[derive(Default)]
pub struct GroupMembers {
    members: PerKind<ByGroup<Group>>,
    /// For each pattern's group, the bytes with which its messages start.
    pmessage_heads: ByGroup<SmallVec<[u8; INLINE_HEAD_BYTES]>>,
    scratch: Vec<u8>,
    len: usize,
}

impl GroupMembers {
    pub fn join(&mut self, client: ClientId, kind: Kind, id: GroupId, name: &[u8]) {
        if let Some(group) = self.members[kind].get_mut(id) {
            return group.insert(client);
        }
        self.members[kind].insert(id, Group::One(client));
        self.len += 1;
        if kind == Kind::Pattern {
            self.scratch.clear();
            write_pmessage_head(&mut self.scratch, name);
            self.pmessage_heads.insert(id, self.scratch[..].into());
        }
    }

    pub fn leave(&mut self, client: ClientId, kind: Kind, id: GroupId) {
        let group = self.members[kind].get_mut(id);
        if !group.expect("a leave follows its join").remove(client) {
            self.members[kind].remove(id);
            self.len -= 1;
            if kind == Kind::Pattern {
                self.pmessage_heads.remove(id);
            }
        }
    }

    #[inline]
    pub fn warm(&self, target: Target) {
        black_box((
            self.pmessage_head(target),
            self.members[target.kind].get(target.group).is_some(),
        ));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn members(&self, target: Target) -> Members<'_> {
        match self.members[target.kind].get(target.group) {
            Some(Group::One(client)) => Members::Few(Some(*client)),
            Some(Group::Many(clients)) => Members::Many(clients.iter()),
            None => unreachable!("a push follows its group's join"),
        }
    }

    #[inline]
    pub fn pmessage_head(&self, target: Target) -> Option<&[u8]> {
        let head = (target.kind == Kind::Pattern).then(|| self.pmessage_heads.get(target.group));
        head.flatten().map(SmallVec::as_slice)
    }
}

/// A value for each group, in pages that are freed as they empty. Each page has its number of values.
struct ByGroup<T>(Vec<(Vec<Option<T>>, usize)>);

impl<T> Default for ByGroup<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByGroup<T> {
    #[inline]
    fn get(&self, id: GroupId) -> Option<&T> {
        let (page, slot) = page_and_slot(id.0);
        self.0.get(page)?.0.get(slot)?.as_ref()
    }

    fn get_mut(&mut self, id: GroupId) -> Option<&mut T> {
        let (page, slot) = page_and_slot(id.0);
        self.0.get_mut(page)?.0.get_mut(slot)?.as_mut()
    }

    fn insert(&mut self, id: GroupId, value: T) {
        let (page, slot) = page_and_slot(id.0);
        self.0
            .resize_with(self.0.len().max(page + 1), Default::default);
        let (values, len) = &mut self.0[page];
        values.resize_with(values.len().max(slot + 1), || None);
        (values[slot], *len) = (Some(value), *len + 1);
    }

    fn remove(&mut self, id: GroupId) {
        let (page, slot) = page_and_slot(id.0);
        match &mut self.0[page] {
            page @ (_, 1) => *page = Default::default(),
            (values, len) => (values[slot], *len) = (None, *len - 1),
        }
    }
}
