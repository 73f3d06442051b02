//! Choosing and disconnecting the clients that hold too much or wait too long.

use std::collections::BinaryHeap;
use std::time::Duration;

use super::{Engine, Socket};
use crate::counters::Eviction;
use crate::ids::ClientId;
use crate::output::{Rank, STALL};

/// Per core and tick. The counters in INFO have them all.
const LOGGED_EVICTIONS: usize = 10;
/// A connection that is closed but for its backlog keeps its place while it takes some this often.
const LINGER: Duration = Duration::from_secs(60);

impl<S: Socket> Engine<S> {
    /// While the budget is exceeded, evicts the client of the highest rank, if that is on this core.
    pub(super) fn enforce_budget(&mut self) {
        let now = self.workspace.server.host.uptime();
        let holders = self.connections.totals.holders.iter().copied();
        let holders = holders.chain(self.delivery.outboxes.slow_consumers());
        let mut ranking: BinaryHeap<_> = holders.map(|it| (self.rank(it, now), it.0)).collect();
        loop {
            let (rank, slot) = ranking.pop().unwrap_or((Rank::Nobody, 0));
            let client = ClientId(slot);
            if rank != Rank::Nobody {
                // It may have taken bytes unseen, or have been evicted for its other entry.
                self.ask_for_progress(client, now);
                let current = self.rank(client, now);
                if current < rank {
                    ranking.extend((current != Rank::Nobody).then_some((current, slot)));
                    continue;
                }
            }
            if !self.delivery.outboxes.budget.must_evict(rank) {
                return;
            }
            self.evict(client, Eviction::Budget);
        }
    }

    fn rank(&self, client: ClientId, now: Duration) -> Rank {
        let (connection, outboxes) = (
            &self.connections.connections[client.index()],
            &self.delivery.outboxes,
        );
        let (consumer, input_bytes) = (
            outboxes.slow_consumer(client),
            connection.counted.charged_bytes,
        );
        let bytes = input_bytes + consumer.map_or(0, |_| outboxes.backlog_bytes(client));
        let not_reading = consumer
            .filter(|it| it.is_stalled(now))
            .map(|it| it.silence(now));
        let not_sending = Some(now.saturating_sub(connection.session.active_at))
            .filter(|&silence| input_bytes > 0 && connection.awaits_peer() && silence >= STALL);
        match not_reading.max(not_sending) {
            _ if bytes == 0 => Rank::Nobody,
            _ if input_bytes > outboxes.budget.limit_bytes() => Rank::Oversized,
            _ if connection.session.login.is_awaited() => Rank::Unauthenticated(bytes),
            Some(silence) => Rank::Stalled(silence),
            None => Rank::Moving(bytes),
        }
    }

    /// A write shows a reader's progress only when a third of its socket's buffer is free.
    fn ask_for_progress(&mut self, client: ClientId, now: Duration) {
        if let Some(consumer) = self.delivery.outboxes.slow_consumer_mut(client)
            && let Some(silence) = self.connections.connections[client.index()]
                .socket
                .silence()
        {
            consumer.on_progress(now.saturating_sub(silence));
        }
    }

    /// Call at each tick.
    pub(super) fn review_slow_consumers(&mut self, now: Duration) {
        for client in Vec::from_iter(self.delivery.outboxes.slow_consumers()) {
            let connection = &self.connections.connections[client.index()];
            let linger = match connection.session.login.is_awaited() {
                true => Duration::ZERO,
                false => LINGER,
            };
            let is_closed = !connection.is_open();
            if is_closed
                || self
                    .delivery
                    .outboxes
                    .slow_consumer(client)
                    .is_some_and(|it| it.has_listing)
            {
                self.ask_for_progress(client, now);
            }
            let consumer = self.delivery.outboxes.slow_consumer(client);
            if is_closed && consumer.is_some_and(|it| it.silence(now) >= linger) {
                self.evict(client, Eviction::Stalled);
            }
        }
        self.delivery.outboxes.tick(now);
    }

    /// TCP sends no keepalive probe while it has data to deliver, so such peers are looked at here:
    /// some at each tick, and each as often as it would be probed.
    pub(super) fn evict_unreachable(&mut self, keepalive: Duration) {
        let slots = self.delivery.outboxes.slots();
        let ticks = (keepalive.as_secs() as usize / 3).max(1);
        for _ in 0..slots.div_ceil(ticks) {
            self.next_to_probe = (self.next_to_probe + 1) % slots;
            if let Some(connection) = self.connections.connections.get(self.next_to_probe)
                && connection.is_open()
                && connection.socket.is_unreachable(2 * keepalive)
            {
                self.evict(ClientId(self.next_to_probe as u32), Eviction::Unreachable);
            }
        }
    }

    fn evict(&mut self, client: ClientId, reason: Eviction) {
        let backlog_bytes = self.delivery.outboxes.backlog_bytes(client);
        self.delivery.outboxes.abandon(client);
        self.disconnect(client, reason, backlog_bytes);
    }

    /// Disconnects a client whose backlog has just been dropped.
    pub(super) fn disconnect(&mut self, client: ClientId, reason: Eviction, backlog_bytes: usize) {
        let connection = &self.connections.connections[client.index()];
        self.workspace.counters.evictions[reason as usize] += 1;
        self.evictions_this_tick += 1;
        if self.evictions_this_tick <= LOGGED_EVICTIONS {
            tracing::warn!(
                id = connection.session.identity.id,
                name = %crate::log::user_data(connection.session.name.as_bytes()),
                address = %connection.session.identity.peer,
                backlog_bytes,
                request_bytes = connection.counted.charged_bytes,
                "disconnecting a client, because {}",
                reason.reason()
            );
        }
        self.connections
            .close(client, None, &mut self.delivery.outboxes.budget);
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
        let idle = self.connections.iter().filter(|(client, connection)| {
            now.saturating_sub(connection.session.active_at) > timeout
                && connection.session.subscriptions.is_empty()
                && outboxes.backlog_bytes(*client) == 0
        });
        for client in idle.map(|(client, _)| client).collect::<Vec<_>>() {
            self.connections.close(client, None, &mut outboxes.budget);
        }
    }
}
