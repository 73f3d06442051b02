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
/// What one publisher's messages may cost a shard in one batch. A pipeline is paused long
/// before this; a transaction cannot be.
const MAX_PUBLISHER_COST: usize = 512 << 20;
/// So much comes to about as much memory as the message takes in its batch anyway.
const FREE_COST: usize = 1 << 10;

/// What the latest publisher in a batch has cost. Each one's jobs are adjacent.
pub struct Tab {
    limit: usize,
    publisher: Option<ClientId>,
    cost: usize,
}

impl Tab {
    /// Another node's publishes have been answered already.
    pub fn new(is_remote: bool) -> Self {
        Self {
            limit: if is_remote {
                usize::MAX
            } else {
                MAX_PUBLISHER_COST
            },
            publisher: None,
            cost: 0,
        }
    }

    #[inline]
    pub fn refuses(&self, publisher: ClientId) -> bool {
        self.cost > self.limit && self.publisher == Some(publisher)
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
        if cost <= FREE_COST {
            return false;
        }
        if self.publisher.replace(publisher) != Some(publisher) {
            self.cost = 0;
        }
        self.cost += Routes::scale_cost(cost, channel).max(cost * messages as usize);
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
