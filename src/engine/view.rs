//! A core's connections, as queries see them.

use std::sync::Arc;

use super::connections::Connections;
use super::{Engine, Socket};
use crate::counters::{CoreReport, Counters, Eviction};
use crate::ids::{ClientId, GroupId, Kind};
use crate::output::Outboxes;
use crate::pipeline::{BatchBuilder, Clients, CoreView, Shard};
use crate::server::Host;
use crate::session::ClientView;
use crate::sync::Pause;

pub struct ConnectionView<'a, S> {
    pub connections: &'a mut Connections<S>,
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

    pub(super) fn split_for_survey(
        &mut self,
    ) -> (&mut Shard, &mut Counters, ConnectionView<'_, S>) {
        let roster = ConnectionView {
            connections: &mut self.connections,
            outboxes: &mut self.delivery.outboxes,
            groups: &self.workspace.batch,
            host: &*self.workspace.server.host,
        };
        (&mut self.shard, &mut self.workspace.counters, roster)
    }
}

impl<S: Socket> Clients for ConnectionView<'_, S> {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_> {
        let now = self.host.uptime();
        let open = self
            .connections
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
        let (totals, outboxes) = (&self.connections.totals, &mut *self.outboxes);
        outboxes.budget.post();
        CoreReport {
            clients: totals.clients,
            subscribers: totals.subscribers,
            subscriptions: totals.subscriptions,
            backlog_bytes: outboxes.blocked_bytes as u64,
            largest_backlog_bytes: outboxes.largest_backlog_bytes as u64,
            largest_request_bytes: totals.largest_request_bytes as u64,
            budget_used_bytes: outboxes.budget.used_bytes() as u64,
            ..CoreReport::default()
        }
    }

    fn evict(&mut self, client: ClientId, reason: Eviction) {
        self.outboxes.evict(client, reason);
    }

    fn await_revoked(&mut self, hold: Arc<Pause>) {
        self.connections.await_revoked(hold);
    }

    fn kill(&mut self, client: ClientId, hold: Arc<Pause>) {
        self.outboxes.abandon(client);
        self.connections
            .close(client, Some(hold), &mut self.outboxes.budget);
    }
}
