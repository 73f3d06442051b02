//! Closing the connections that hold too much or wait too long.

use std::time::Duration;

use super::{Engine, Socket};
use crate::client::ClientId;
use crate::telemetry::Eviction;

/// Per core and tick. The counters in INFO have them all.
const LOGGED_EVICTIONS: usize = 10;

impl<S: Socket> Engine<S> {
    /// While the budget is exceeded, evicts whoever holds the most, if that client is on this core.
    pub(super) fn enforce_budget(&mut self) {
        let outboxes = &mut self.delivery.outboxes;
        let requests = self
            .intake
            .iter()
            .map(|(client, connection)| (client, connection.charged_bytes));
        let mut holders: Vec<_> = requests
            .filter(|&(_, bytes)| bytes > 0)
            .chain(outboxes.laggards())
            .collect();
        holders.sort_unstable_by_key(|&(client, bytes)| (bytes, client.0));
        loop {
            let (client, bytes) = holders.pop().unwrap_or((ClientId(0), 0));
            let outboxes = &mut self.delivery.outboxes;
            if !outboxes.ledger.must_evict(bytes) {
                return;
            }
            // A client can be here twice, and then has nothing left the second time.
            if outboxes.backlog_bytes(client)
                + self.intake.connections[client.index()].charged_bytes
                > 0
            {
                let backlog_bytes = outboxes.backlog_bytes(client);
                outboxes.abandon(client);
                self.evict(client, Eviction::Budget, backlog_bytes);
            }
        }
    }

    /// Disconnects a client whose backlog has just been dropped.
    pub(super) fn evict(&mut self, client: ClientId, reason: Eviction, backlog_bytes: usize) {
        let connection = &self.intake.connections[client.index()];
        self.workspace.counters.evictions[reason as usize] += 1;
        self.evictions_this_tick += 1;
        if self.evictions_this_tick <= LOGGED_EVICTIONS {
            tracing::warn!(
                id = connection.session.identity.id,
                name = %connection.session.name,
                address = %connection.session.identity.peer,
                backlog_bytes,
                request_bytes = connection.charged_bytes,
                "disconnecting a client, because {}",
                reason.reason()
            );
        }
        self.intake
            .close(client, None, &mut self.delivery.outboxes.ledger);
    }

    pub(super) fn log_remaining_evictions(&mut self) {
        if let unlogged @ 1.. =
            std::mem::take(&mut self.evictions_this_tick).saturating_sub(LOGGED_EVICTIONS)
        {
            tracing::warn!("disconnected {unlogged} more clients; INFO stats has the reasons");
        }
    }

    /// `timeout` spares subscribers, and clients that are still being written to.
    pub(super) fn close_idle(&mut self, now: Duration, timeout: Duration) {
        let outboxes = &mut self.delivery.outboxes;
        let idle = self.intake.iter().filter(|(client, connection)| {
            now.saturating_sub(connection.session.active_at) > timeout
                && connection.session.subscriptions.is_empty()
                && outboxes.backlog_bytes(*client) == 0
        });
        for client in idle.map(|(client, _)| client).collect::<Vec<_>>() {
            self.intake.close(client, None, &mut outboxes.ledger);
        }
    }
}
