//! Limits on the work that patterns cause, since every later batch waits for it.
//!
//! Costs are in bytes of pattern tried, and a mebibyte takes about a millisecond.

use rustc_hash::FxHashMap;

use super::survey::{CoreView, Survey, survey};
use crate::client::ClientId;
use crate::routing::{Kind, Routes};
use crate::telemetry::Eviction;

/// What one message may cost for the sake of one subscriber.
const MAX_SUBSCRIBER_COST: usize = 2 << 20;
/// What one publisher's messages may cost a shard in one batch, on top of so many times the
/// costliest of them. Sampling pauses a pipeline long before this; a transaction cannot pause.
const MAX_PUBLISHER_COST: usize = 512 << 20;
const UNSAMPLED_PUBLISHES: usize = 256;
/// So much comes to about as much memory as the message takes in its batch anyway.
pub const FREE_COST: usize = 1 << 10;
/// A longer name multiplies the cost so much that its publisher answers for it.
const LONG_NAME_BYTES: usize = 1 << 10;
const MAX_LONG_NAME_COST: usize = 16 * MAX_SUBSCRIBER_COST;

/// What the latest publisher in a batch has cost. Each one's jobs are adjacent.
pub struct Tab {
    /// Another node's publishes have been answered already, and cannot be refused.
    is_remote: bool,
    publisher: Option<ClientId>,
    cost: usize,
    costliest: usize,
}

impl Tab {
    pub fn new(is_remote: bool) -> Self {
        Self {
            is_remote,
            publisher: None,
            cost: 0,
            costliest: 0,
        }
    }

    #[inline]
    pub fn may_refuse(&self, channel: &[u8]) -> bool {
        self.cost > MAX_PUBLISHER_COST || channel.len() > LONG_NAME_BYTES
    }

    #[cold]
    pub fn admits(&self, publisher: ClientId, kind: Kind, channel: &[u8], routes: &Routes) -> bool {
        let is_too_long = channel.len() > LONG_NAME_BYTES
            && kind == Kind::Channel
            && !self.is_remote
            && Routes::scale_cost(routes.pattern_cost(channel), channel) > MAX_LONG_NAME_COST;
        !is_too_long && !self.is_overdrawn(publisher)
    }

    #[inline]
    pub fn is_overdrawn(&self, publisher: ClientId) -> bool {
        self.cost > MAX_PUBLISHER_COST + UNSAMPLED_PUBLISHES * self.costliest
            && self.publisher == Some(publisher)
            && !self.is_remote
    }

    /// Returns whether some subscriber may be past its limit.
    #[inline]
    pub fn charge(
        &mut self,
        publisher: ClientId,
        channel: &[u8],
        messages: u64,
        cost: usize,
    ) -> bool {
        if self.publisher.replace(publisher) != Some(publisher) {
            (self.cost, self.costliest) = (0, 0);
        }
        self.cost += Routes::scale_cost(cost, channel).max(cost * messages as usize);
        self.costliest = self.costliest.max(cost);
        cost > MAX_SUBSCRIBER_COST
    }
}

/// Has each core disconnect the subscribers for whose sake this channel costs too much.
pub fn eviction_survey(channel: Box<[u8]>) -> Box<dyn Survey> {
    let evict = move |core: CoreView| {
        let mut costs = FxHashMap::default();
        core.routes
            .for_each_tried_pattern(&channel, |pattern, cost| {
                let group = core.clients.find_group(Kind::Pattern, pattern);
                costs.extend(group.map(|group| (group, cost)));
            });
        let culprits = core.clients.iter().filter(|(_, client)| {
            let groups = client.session.subscriptions.of(Kind::Pattern).iter();
            groups.filter_map(|group| costs.get(group)).sum::<usize>() > MAX_SUBSCRIBER_COST
        });
        for client in culprits.map(|(client, _)| client).collect::<Vec<_>>() {
            core.clients.evict(client, Eviction::Patterns);
        }
    };
    survey(evict, |_, _| {})
}
