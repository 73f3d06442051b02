//! Splits a batch's messages for each queue group among the cores and nodes that have members.
//!
//! The members stand in a ring, and each message is one *turn* on it. A shard takes all of a batch's
//! turns at once from a counter that the shards share, and gives each core its number of messages
//! in one piece. The core then [chooses the members](crate::pipeline::Delivery).

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::ids::Kind;
use crate::pipeline::batch::{Batch, Content, NodeShares, OptionPushes, Share};
use crate::routing::{OptionRoutes, QueueState, QueueStates, Target};

pub struct Splitter {
    states: QueueStates,
    cores: usize,
    /// What has been matched and not yet split.
    pending: Vec<Pending>,
}

#[derive(Clone, Copy)]
struct Pending {
    /// The queue group's key in the routes.
    key: u32,
    step: u32,
    share: Share,
}

/// Each core or node, with a number of members or of messages.
type Amounts = SmallVec<[(Target, u64); 8]>;

impl Splitter {
    pub fn new(states: QueueStates, cores: usize) -> Self {
        let pending = Vec::new();
        Self {
            states,
            cores,
            pending,
        }
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Notes the queue groups that a run reaches, and returns how many of them PUBLISH counts.
    #[inline(never)]
    pub fn add_run(&mut self, routes: &OptionRoutes, batch: &Batch, step: u32) -> u64 {
        let (run, before) = (batch.run_at(step), self.pending.len());
        let whole = Share::whole(run);
        let mut add = |key, share| self.pending.push(Pending { key, step, share });
        if run.kind != Kind::Channel {
            return 0;
        } else if batch.plan.is_remote {
            // The publisher's node has chosen, so what it has not given to this one is another's.
            let given = &batch.plan.given_shares;
            let given = &given[given.partition_point(|it| it.step < step)..];
            for given in given.iter().take_while(|it| it.step == step) {
                if let Some(key) = routes.find(given.hash, &given.pattern) {
                    let mut rest = whole;
                    rest.take_front(given.first, &batch.input);
                    add(key, rest.take_front(given.messages, &batch.input));
                }
            }
        } else {
            routes.for_each_queue_group(run.channel.of(&batch.input), |key| add(key, whole));
        }
        let reached = self.pending[before..].iter();
        reached.filter(|it| routes.is_counted(it.key)).count() as u64
    }

    /// Call before any queue group changes. Returns how many messages stay on this node.
    #[inline(never)]
    pub fn split(
        &mut self,
        routes: &mut OptionRoutes,
        batch: &Batch,
        out: &mut OptionPushes,
    ) -> u64 {
        let mut pending = mem::take(&mut self.pending);
        pending.sort_by_key(|it| it.key);
        let mut local_messages = 0;
        for runs in pending.chunk_by(|a, b| a.key == b.key) {
            let (key, is_remote) = (runs[0].key, batch.plan.is_remote);
            if routes.get(key).queue_state.is_none() {
                let state = self.states.get(routes.name(key), self.cores);
                routes.get_mut(key).queue_state = Some(state);
            }
            let route = routes.get(key);
            let state = route.queue_state.as_ref().expect("it was just set");
            let members = eligible_members(route.groups(), state, is_remote);
            let messages = runs.iter().map(|it| u64::from(it.share.messages)).sum();
            let quotas = quotas(members, state.take_turns(messages, is_remote), messages);
            let (mut rest, mut later) = (runs[0], runs[1..].iter());
            for (target, mut quota) in quotas.into_iter().filter(|&(_, quota)| quota > 0) {
                let is_local = target.core.is_local();
                local_messages += if is_local { quota } else { 0 };
                let mut shares = Vec::new();
                while quota > 0 {
                    if rest.share.messages == 0 {
                        rest = *later.next().expect("the quotas add up to the messages");
                    }
                    let messages = quota.min(rest.share.messages.into());
                    let share = rest.share.take_front(messages as u32, &batch.input);
                    quota -= messages;
                    match is_local {
                        true => out.add(rest.step, target, Content::Share(share)),
                        false => shares.push((rest.step, share)),
                    }
                }
                if !is_local {
                    out.for_nodes.push(NodeShares {
                        node: target.core,
                        pattern: Arc::clone(&state.pattern),
                        shares,
                    });
                }
            }
        }
        local_messages
    }
}

/// The members that have no backlog, or all if every one has.
fn eligible_members(groups: &[(Target, u32)], state: &QueueState, only_local: bool) -> Amounts {
    let groups = groups.iter();
    let groups = groups.filter(|(target, _)| !only_local || target.core.is_local());
    let ready = groups.clone().map(|&(target, members)| {
        let blocked = state.blocked_members(target.core);
        (target, members.saturating_sub(blocked).into())
    });
    let ready = Amounts::from_iter(ready.filter(|&(_, members)| members > 0));
    match ready.is_empty() {
        true => groups.map(|&(it, members)| (it, members.into())).collect(),
        false => ready,
    }
}

/// Replaces each number of members with the number of these turns that are theirs.
fn quotas(mut amounts: Amounts, first_turn: u64, turns: u64) -> Amounts {
    let ring: u64 = amounts.iter().map(|&(_, members)| members).sum();
    let mut place = 0;
    for (_, amount) in &mut amounts {
        let members = *amount;
        let before =
            |turn: u64| turn / ring * members + (turn % ring).saturating_sub(place).min(members);
        *amount = before(first_turn + turns) - before(first_turn);
        place += members;
    }
    amounts
}
