//! Splits a core's share of a queue group's messages among its members there.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::pieces::Piece;
use crate::ids::{ClientId, CoreId, GroupId};
use crate::pipeline::batch::Share;
use crate::routing::{QueueState, QueueStates, Target};

pub struct QueueGroups {
    core: CoreId,
    cores: usize,
    states: QueueStates,
    groups: FxHashMap<GroupId, QueueGroup>,
    members: FxHashMap<ClientId, Member>,
}

struct QueueGroup {
    state: Arc<QueueState>,
    /// Those without a backlog, and those with one.
    members: [IndexSet<ClientId, FxBuildHasher>; 2],
    /// The index of the member whose turn it is.
    next: usize,
}

struct Member {
    groups: BTreeSet<GroupId>,
    is_blocked: bool,
}

impl QueueGroups {
    pub fn new(core: CoreId, cores: usize, states: QueueStates) -> Self {
        Self {
            core,
            cores,
            states,
            groups: FxHashMap::default(),
            members: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn join(&mut self, client: ClientId, id: GroupId, pattern: &[u8], is_blocked: bool) {
        let member = self.members.entry(client).or_insert(Member {
            groups: BTreeSet::new(),
            is_blocked,
        });
        member.groups.insert(id);
        let group = self.groups.entry(id).or_insert_with(|| QueueGroup {
            state: self.states.get(pattern, self.cores),
            members: Default::default(),
            next: 0,
        });
        group.members[usize::from(member.is_blocked)].insert(client);
        group.post(self.core);
    }

    /// Does nothing if the pattern's group is no queue group.
    pub fn leave(&mut self, client: ClientId, id: GroupId) {
        let (Some(group), Some(member)) = (self.groups.get_mut(&id), self.members.get_mut(&client))
        else {
            return;
        };
        member.groups.remove(&id);
        group.members[usize::from(member.is_blocked)].swap_remove(&client);
        group.post(self.core);
        if group.members.iter().all(IndexSet::is_empty) {
            self.groups.remove(&id);
            self.groups.shrink_to(4 * self.groups.len());
        }
        if member.groups.is_empty() {
            self.members.remove(&client);
            self.members.shrink_to(4 * self.members.len());
        }
    }

    pub fn set_blocked(&mut self, client: ClientId, is_blocked: bool) {
        let member = self.members.get_mut(&client);
        let Some(member) = member.filter(|it| it.is_blocked != is_blocked) else {
            return;
        };
        member.is_blocked = is_blocked;
        for id in &member.groups {
            let group = self.groups.get_mut(id).expect("it has this member");
            group.members[usize::from(!is_blocked)].swap_remove(&client);
            group.members[usize::from(is_blocked)].insert(client);
            group.post(self.core);
        }
    }

    /// Gives each member its turns in one piece.
    pub fn split(
        &mut self,
        target: Target,
        mut rest: Share,
        input: &[u8],
        mut give: impl FnMut(Piece),
    ) {
        let group = self.groups.get_mut(&target.group);
        let group = group.expect("a push follows its join");
        let members = &group.members[usize::from(group.members[0].is_empty())];
        let messages = rest.messages as usize;
        let (each, spare) = (messages / members.len(), messages % members.len());
        let first = group.next % members.len();
        group.next = first + spare;
        let turns = (first..members.len()).chain(0..first).take(messages);
        for (turn, index) in turns.enumerate() {
            let messages = each + usize::from(turn < spare);
            give(Piece {
                target,
                member: Some(members[index]),
                share: rest.take_front(messages as u32, input),
            });
        }
    }
}

impl QueueGroup {
    fn post(&self, core: CoreId) {
        self.state.set_blocked_members(core, self.members[1].len());
    }
}
