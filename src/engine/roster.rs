//! A core's connections, as surveys see them.

use std::sync::Arc;

use super::intake::Intake;
use super::{Engine, Socket};
use crate::client::{ClientId, ClientView};
use crate::pipeline::{BatchBuilder, Clients, CoreView, Hold, Outboxes, Shard};
use crate::routing::{GroupId, Kind};
use crate::server::Host;
use crate::telemetry::{CoreReport, Counters, Eviction};

pub struct Roster<'a, S> {
    pub intake: &'a mut Intake<S>,
    pub outboxes: &'a mut Outboxes,
    pub groups: &'a BatchBuilder,
    pub host: &'a dyn Host,
}

impl<S: Socket> Engine<S> {
    /// This core's figures as they are now, outside the order of batches.
    pub fn report(&mut self) -> CoreReport {
        let id = self.rings.core;
        let (shard, counters, mut roster) = self.split_for_survey();
        let (routes, clients) = (&shard.routes, &mut roster);
        CoreView {
            id,
            routes,
            counters,
            clients,
        }
        .report()
    }

    pub(super) fn split_for_survey(&mut self) -> (&mut Shard, &mut Counters, Roster<'_, S>) {
        let roster = Roster {
            intake: &mut self.intake,
            outboxes: &mut self.delivery.outboxes,
            groups: &self.workspace.batch,
            host: &*self.workspace.server.host,
        };
        (&mut self.shard, &mut self.workspace.counters, roster)
    }
}

impl<S: Socket> Clients for Roster<'_, S> {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_> {
        let now = self.host.uptime();
        let open = self
            .intake
            .iter()
            .filter(|(_, connection)| connection.is_open());
        Box::new(open.map(move |(client, connection)| {
            let view = ClientView {
                session: &connection.session,
                partial_request_bytes: connection.partial_request_bytes(),
                backlog_bytes: self.outboxes.backlog_bytes(client),
                now,
            };
            (client, view)
        }))
    }

    fn find_group(&self, kind: Kind, name: &[u8]) -> Option<GroupId> {
        self.groups.find_group(kind, name)
    }

    fn report(&mut self) -> CoreReport {
        let (census, outboxes) = (&self.intake.census, &mut *self.outboxes);
        outboxes.budget.post();
        CoreReport {
            clients: census.clients,
            subscribers: census.subscribers,
            subscriptions: census.subscriptions,
            backlog_bytes: outboxes.blocked_bytes as u64,
            largest_backlog_bytes: outboxes.largest_backlog_bytes as u64,
            largest_request_bytes: census.largest_request_bytes as u64,
            budget_used_bytes: outboxes.budget.used_bytes() as u64,
            ..CoreReport::default()
        }
    }

    fn evict(&mut self, client: ClientId, reason: Eviction) {
        self.outboxes.evict(client, reason);
    }

    fn await_revoked(&mut self, hold: Arc<Hold>) {
        self.intake.await_revoked(hold);
    }

    fn kill(&mut self, client: ClientId, hold: Arc<Hold>) {
        self.outboxes.abandon(client);
        self.intake
            .close(client, Some(hold), &mut self.outboxes.budget);
    }
}
