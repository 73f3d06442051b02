//! Chooses and disconnects the clients that keep too much memory or wait too long.

use std::collections::BinaryHeap;
use std::time::Duration;

use super::connections::Connections;
use super::socket::Socket;
use crate::config::Config;
use crate::counters::{Counters, Eviction};
use crate::ids::ClientId;
use crate::log::RateLimiter;
use crate::output::{Budget, Outboxes, Rank, STALL};

/// A connection that is closed but for its backlog stays while its peer takes some this often.
const LINGER: Duration = Duration::from_secs(60);

/// Each core logs ten evictions a second. The counters in INFO have them all.
pub fn log_limiter() -> RateLimiter {
    RateLimiter::new(10, Duration::from_secs(1))
}

/// The parts of a core that evicting needs, borrowed for a moment.
pub struct Evictor<'a, S> {
    pub connections: &'a mut Connections<S>,
    pub outboxes: &'a mut Outboxes,
    pub budget: &'a Budget,
    pub counters: &'a mut Counters,
    pub log: &'a mut RateLimiter,
    pub now: Duration,
}

impl<S: Socket> Evictor<'_, S> {
    /// While the budget is exceeded, evicts the client of the highest rank, if that is on this core.
    pub fn enforce_budget(&mut self) {
        let charged = self.connections.totals().charged.iter().copied();
        let charged = charged.chain(self.outboxes.slow_consumers());
        let charged = charged.chain(self.outboxes.held_clients());
        let mut ranking: BinaryHeap<_> = charged.map(|it| (self.rank(it), it.0)).collect();
        loop {
            let (rank, slot) = ranking.pop().unwrap_or((Rank::Nobody, 0));
            let client = ClientId(slot);
            if rank != Rank::Nobody {
                // The client may have taken bytes unseen, or have been evicted for its other entry.
                self.ask_for_progress(client);
                let current = self.rank(client);
                if current < rank {
                    ranking.extend((current != Rank::Nobody).then_some((current, slot)));
                    continue;
                }
            }
            if !self.budget.must_evict(rank) {
                return;
            }
            self.evict(client, Eviction::Budget);
        }
    }

    /// Enforces the limits that depend on time. `ticks` counts the calls.
    pub fn tick(&mut self, ticks: usize, config: &Config) {
        if let unlogged @ 1.. = self.log.tick(self.now) {
            tracing::warn!("disconnected {unlogged} more clients; INFO stats has the reasons");
        }
        self.review_slow_consumers();
        if !config.tcp_keepalive.is_zero() {
            self.evict_unreachable(ticks, config.tcp_keepalive);
        }
        let mut overdue = Vec::new();
        if !config.timeout.is_zero() {
            // Subscribers and monitors are spared, and so are clients that are still being written to.
            let idle = self.connections.iter().filter(|(client, connection)| {
                self.now.saturating_sub(connection.session.active_at) > config.timeout
                    && connection.session.subscriptions.is_empty()
                    && connection.session.options.monitor.is_none()
                    && !self.outboxes.has_unsent(*client)
            });
            overdue.extend(idle.map(|(client, _)| client));
        }
        let timeout = config.access.auth_timeout;
        if !timeout.is_zero() {
            let login = |client: ClientId| &self.connections[client].session.login;
            let awaited = self.connections.totals().unauthenticated.iter();
            overdue.extend(awaited.filter(|&&client| login(client).is_overdue(self.now, timeout)));
        }
        for client in overdue {
            self.connections.close(client, None);
        }
    }

    /// Disconnects a client whose backlog has just been dropped.
    pub fn disconnect(&mut self, client: ClientId, reason: Eviction, backlog_bytes: usize) {
        let connection = &self.connections[client];
        self.counters.evictions[reason as usize] += 1;
        if self.log.allows(self.now) {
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
        self.connections.close(client, None);
    }

    fn rank(&self, client: ClientId) -> Rank {
        let (connection, now) = (&self.connections[client], self.now);
        let consumer = self.outboxes.slow_consumer(client);
        let input_bytes = connection.counted.charged_bytes;
        let blocked_bytes = consumer.map_or(0, |_| self.outboxes.backlog_bytes(client));
        let bytes = input_bytes + blocked_bytes + self.outboxes.held_bytes(client);
        let not_reading = consumer.and_then(|it| it.is_stalled(now).then(|| it.silence(now)));
        let not_sending = Some(now.saturating_sub(connection.session.active_at))
            .filter(|&silence| input_bytes > 0 && connection.awaits_peer() && silence >= STALL);
        match not_reading.max(not_sending) {
            _ if bytes == 0 => Rank::Nobody,
            _ if input_bytes > self.budget.limit_bytes() => Rank::Oversized,
            _ if connection.session.login.is_awaited() => Rank::Unauthenticated(bytes),
            _ if connection.session.options.no_evict => Rank::Protected(bytes),
            Some(silence) => Rank::Stalled(silence),
            None => Rank::Moving(bytes),
        }
    }

    /// A write shows a reader's progress only when a third of its socket's buffer is free.
    fn ask_for_progress(&mut self, client: ClientId) {
        if let Some(consumer) = self.outboxes.slow_consumer_mut(client)
            && let Some(silence) = self.connections[client].socket.silence()
        {
            consumer.on_progress(self.now.saturating_sub(silence));
        }
    }

    fn review_slow_consumers(&mut self) {
        for client in Vec::from_iter(self.outboxes.slow_consumers()) {
            let connection = &self.connections[client];
            let is_closed = !connection.is_open();
            let linger = LINGER * u32::from(!connection.session.login.is_awaited());
            let consumer = self.outboxes.slow_consumer(client);
            if is_closed || consumer.is_some_and(|it| it.has_listing) {
                self.ask_for_progress(client);
            }
            let consumer = self.outboxes.slow_consumer(client);
            if is_closed && consumer.is_some_and(|it| it.silence(self.now) >= linger) {
                self.evict(client, Eviction::Stalled);
            }
        }
        self.outboxes.tick(self.now);
    }

    /// TCP sends no keepalive probe while it has data to deliver, so such peers are looked at here:
    /// some at each tick, and each as often as it would be probed.
    fn evict_unreachable(&mut self, ticks: usize, keepalive: Duration) {
        let period = (keepalive.as_secs() as usize / 3).max(1);
        for slot in (ticks % period..self.outboxes.slots()).step_by(period) {
            let client = ClientId(slot as u32);
            let connection = self.connections.get(client).filter(|it| it.is_open());
            if connection.is_some_and(|it| it.socket.is_unreachable(2 * keepalive)) {
                self.evict(client, Eviction::Unreachable);
            }
        }
    }

    fn evict(&mut self, client: ClientId, reason: Eviction) {
        let backlog_bytes = self.outboxes.backlog_bytes(client) + self.outboxes.held_bytes(client);
        self.outboxes.abandon(client);
        self.disconnect(client, reason, backlog_bytes);
    }
}
