//! One core's whole logic, with no thread, clock or system call of its own.
//!
//! The driver reports which sockets are ready, and calls the five stages in any order that it
//! likes: [`read`](Engine::read), [`sequence`](Engine::sequence), [`match_next`](Engine::match_next),
//! [`apply_next`](Engine::apply_next) and [`flush_next`](Engine::flush_next).
//! Each deals with one batch or one socket, and says whether there was any.

pub(crate) mod connection;
mod connections;
mod cork;
mod drain;
mod evict;
mod fenced;
mod loads;
mod logins;
mod migration;
mod read_buffer;
mod release;
mod socket;
mod totals;
mod view;

use std::io::IoSlice;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use drain::{DrainProgress, PeerKind};
pub use socket::Socket;

use crate::command::CommandState;
use crate::counters::{CoreReport, Counters};
use crate::ids::{ClientId, CoreSet};
use crate::log::{RateLimiter, user_data};
pub use crate::output::Lane;
use crate::output::{Budget, Notice, Outboxes};
use crate::pipeline::{
    Clients, CloseRequest, CoreQuery, CoreView, Delivery, SequencerHandle, Shard, Stamp, Wiring,
};
use crate::routing::Routes;
use crate::server::Server;
use crate::session::{Identity, Login, Session};
use crate::sync::Pauses;

use connection::{Connection, ReadSize};
use connections::Connections;
use cork::Cork;
use drain::Drain;
use evict::Evictor;
use view::ConnectionView;

/// Owns the parts of one core, and passes work between them. No part knows the engine.
pub struct Engine<S> {
    /// In the order of a message's way.
    connections: Connections<S>,
    commands: CommandState,
    sequencer: SequencerHandle,
    shard: Shard,
    delivery: Delivery,
    outboxes: Outboxes,
    cork: Cork,
    budget: Budget,
    pauses: Pauses,
    drain: Drain,
    eviction_log: RateLimiter,
    config_version: Option<u64>,
    ticks: usize,
    /// The cores for which this one sleeps at the fence.
    watched: CoreSet,
}

impl<S: Socket> Engine<S> {
    pub fn new(wiring: Wiring, server: Arc<Server>) -> Self {
        let (core, shards) = (wiring.sequencer.core, wiring.shards());
        let queue_states = server.subscriptions.queue_states.clone();
        let cluster_enabled = server.config().cluster_enabled;
        let mut engine = Self {
            connections: Connections::new(wiring.budget.clone()),
            commands: CommandState::new(&wiring, server),
            shard: Shard::new(core, shards, queue_states.clone(), cluster_enabled),
            delivery: Delivery::new(core, shards, queue_states),
            sequencer: wiring.sequencer,
            outboxes: Outboxes::new(wiring.budget.clone()),
            cork: Cork::default(),
            budget: wiring.budget,
            pauses: wiring.pauses,
            drain: Drain::default(),
            eviction_log: evict::log_limiter(),
            config_version: None,
            ticks: 0,
            watched: CoreSet::default(),
        };
        if engine.commands.holds_replies {
            let doorbell = Arc::clone(engine.sequencer.doorbell());
            let watcher = engine.commands.server.watermark.watch(doorbell);
            engine.outboxes.hold_replies_for(watcher);
        }
        engine.follow_config();
        engine
    }

    pub fn connect(&mut self, socket: S, identity: Identity) -> ClientId {
        self.follow_config();
        let (now, commands) = (self.commands.server.now(), &mut self.commands);
        let login = Login::without_password(commands.users(), now, true);
        tracing::debug!(id = identity.id, address = %identity.peer, "a client has connected");
        let session = Session::new(identity, login, now);
        let client = self.connections.insert(Connection::new(socket, session));
        self.outboxes.open(client);
        commands.counters.connections += 1;
        commands.server.connections.fetch_add(1, Relaxed);
        client
    }

    pub fn socket_mut(&mut self, client: ClientId) -> &mut S {
        &mut self.connections[client].socket
    }

    /// Call before asking the kernel for events, and give the result to [`end_poll`](Self::end_poll).
    pub fn begin_poll(&self) -> Stamp {
        self.sequencer.fence.now()
    }

    /// Call once every event that was waiting at the beginning has been reported.
    pub fn end_poll(&mut self, begun: Stamp) {
        self.connections.on_polled(begun, &self.sequencer.fence);
    }

    /// Whether requests wait at the fence for this core's own next poll.
    pub fn awaits_poll(&self) -> bool {
        self.connections.awaits_poll()
    }

    pub fn on_readable(&mut self, client: ClientId) {
        self.connections.on_readable(client);
    }

    /// The peer will send no more. What it has sent is still read and answered.
    pub fn on_hang_up(&mut self, client: ClientId) {
        self.connections.on_hang_up(client);
    }

    pub fn on_writable(&mut self, client: ClientId) {
        self.outboxes.on_writable(client);
    }

    /// Reads from ready connections. Their publishes and queries are left to wait at the fence,
    /// and the commands before those are submitted as one batch.
    pub fn read(&mut self) -> bool {
        self.read_as_far_as(ReadSize::Full)
    }

    /// Reads only what the fence needs, and leaves publishers for a later [`read`](Self::read).
    pub fn probe(&mut self) -> bool {
        self.read_as_far_as(ReadSize::Probe)
    }

    /// Submits one batch of the requests that have passed the fence.
    pub fn sequence(&mut self) -> bool {
        if self.connections.next_stamp().is_none() {
            return false;
        }
        self.follow_config();
        let (commands, sequencer) = (&mut self.commands, &self.sequencer);
        let has_run = self
            .connections
            .sequence(commands, sequencer, &self.outboxes);
        self.settle();
        has_run
    }

    /// Runs this shard's part of the next batch.
    pub fn match_next(&mut self) -> bool {
        let Some(batch) = self.sequencer.next_to_match() else {
            return false;
        };
        self.follow_config();
        let CommandState {
            server,
            groups,
            counters,
            ..
        } = &mut self.commands;
        let mut close_requests = Vec::new();
        let mut ask = |query: &dyn CoreQuery, routes: &Routes, counters: &mut Counters| {
            let clients = &ConnectionView(&self.connections, &self.outboxes, server.now());
            let (id, close_requests) = (self.sequencer.core, &mut close_requests);
            query.ask(CoreView {
                id,
                routes,
                groups,
                clients,
                counters,
                close_requests,
            });
        };
        self.shard.run_jobs(&batch, counters, &mut ask);
        for request in close_requests {
            self.carry_out(request);
        }
        self.sequencer.finish(batch);
        self.settle();
        true
    }

    /// Applies the next matched batch, or a slice of a huge one, to this core's outboxes.
    pub fn apply_next(&mut self) -> bool {
        let wants_batch = self.delivery.wants_batch();
        let next_batch = wants_batch
            .then(|| self.sequencer.next_to_apply())
            .flatten();
        match &next_batch {
            Some(batch) => self.cork.on_batch(batch),
            None if self.delivery.is_in_mid_batch() => {}
            None => return false,
        }
        // What is published after a reload must not reach those who have lost their rights.
        self.follow_config();
        let has_applied = self.delivery.apply(next_batch, &mut self.outboxes);
        self.continue_listings();
        self.settle();
        has_applied
    }

    /// Whether to look for more input before pushes are flushed. Ask once in each iteration of the
    /// loop. One that finds no input gets a no, so nothing waits while the core is free.
    pub fn corks_pushes(&mut self) -> bool {
        let client = self.outboxes.next_to_flush(Lane::Pushes);
        let next = client.map(|client| (client, self.outboxes.backlog_bytes(client)));
        let wait = || Some(self.commands.server.now() - self.delivery.unflushed_since()?);
        self.cork.is_corked(
            next,
            |client| &self.connections[client].session.identity.local,
            wait,
        )
    }

    /// Writes to the socket that has waited longest in a lane.
    pub fn flush_next(&mut self, lane: Lane) -> bool {
        let CommandState {
            server, counters, ..
        } = &mut self.commands;
        let send = |client, slices: &[IoSlice]| {
            let bytes = self.connections.send(client, slices)?;
            counters.output_bytes += bytes as u64;
            Ok(bytes)
        };
        let followed =
            (self.delivery.follows_backlogs()).then(|| self.outboxes.next_to_flush(lane));
        let has_flushed = self.outboxes.flush_next(lane, send, || server.now());
        if let Some(Some(client)) = followed {
            self.delivery.on_flushed(client, &self.outboxes);
            self.continue_listings();
        }
        if has_flushed {
            self.settle();
        }
        has_flushed
    }

    /// Call about once a second, for everything that depends on time.
    pub fn tick(&mut self) {
        let (now, config) = (self.commands.server.now(), self.commands.server.config());
        self.commands.tick(now);
        self.connections.tick();
        self.fail_overdue_replies(now.saturating_sub(config.cluster.timeout));
        self.ticks += 1;
        let ticks = self.ticks;
        self.evictor().tick(ticks, &config);
        // Growth below the budget's slack prompts no review of its own.
        self.budget.post();
        self.budget.request_review();
        self.settle();
    }

    /// Whether any stage has work. If none has, new work comes with a socket
    /// event, a tick, or a ring of this core's doorbell.
    pub fn has_work(&self) -> bool {
        self.has_output()
            || self.connections.can_read(&self.commands, &self.sequencer)
            || self.connections.awaits_poll()
            || self.connections.can_sequence(&self.sequencer)
            || self.sequencer.has_batches_waiting()
            || self.delivery.is_in_mid_batch()
            || self.outboxes.can_release()
            || self.pauses.has_ended()
            || self.budget.is_review_requested()
    }

    /// How many sockets wait in a lane.
    pub fn queued(&self, lane: Lane) -> usize {
        self.outboxes.queued(lane)
    }

    pub fn has_output(&self) -> bool {
        self.outboxes.has_queued()
    }

    /// Checks for the resting cores that keep this one's requests at the fence. `find_quiet` says
    /// which of them have no event waiting.
    pub fn peek(&self, find_quiet: impl FnOnce(CoreSet) -> CoreSet) {
        if let Some(stamp) = self.connections.next_stamp() {
            self.sequencer.fence.peek(stamp, find_quiet);
        }
    }

    /// From here on, whoever makes work for this core wakes it. Then [`peek`](Self::peek) and look
    /// for work once more, and only then sleep.
    pub fn arm(&mut self) {
        if let Some(stamp) = self.connections.next_stamp() {
            self.watched = self.sequencer.fence.watch(stamp);
        }
        self.sequencer.doorbell().arm();
    }

    pub fn disarm(&mut self) {
        self.sequencer.doorbell().disarm();
        self.sequencer.fence.unwatch(mem::take(&mut self.watched));
    }

    /// Lets other cores peek at this one's sockets, which must be left alone until
    /// [`resume`](Self::resume).
    pub fn rest(&self) {
        if self.connections.is_checked() {
            self.sequencer.fence.rest();
        }
    }

    pub fn resume(&self) {
        self.sequencer.fence.resume();
    }

    /// Runs no further command. Those that have a ticket are still answered and delivered.
    pub fn stop_reading(&mut self) {
        for (_, connection) in self.connections.iter_mut() {
            connection.stop_reading();
        }
    }

    /// The last step of a shutdown: see [`Drain::close_served`].
    pub fn close_served(&mut self, progress: impl Fn(&mut S, PeerKind, usize) -> DrainProgress) {
        let (connections, now) = (&mut self.connections, self.commands.server.now());
        self.drain
            .close_served(connections, &mut self.outboxes, now, progress);
    }

    /// This core's figures as they are now, outside the order of batches.
    pub fn report(&self) -> CoreReport {
        let clients = ConnectionView(
            &self.connections,
            &self.outboxes,
            self.commands.server.now(),
        );
        clients.report(self.shard.routes(), &self.commands.counters)
    }

    /// The bytes read and written since the counters were last reset.
    pub fn bytes_moved(&self) -> u64 {
        self.commands.counters.input_bytes + self.commands.counters.output_bytes
    }

    /// How many batches wait to be matched or applied here.
    pub fn batches_waiting(&self) -> usize {
        self.sequencer.batches_waiting() + usize::from(self.delivery.is_in_mid_batch())
    }

    /// Whether this core waits for others to deal with a batch of its own.
    pub fn has_batches_in_flight(&self) -> bool {
        self.sequencer.has_batches_in_flight()
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// Whether no connection, subscription or batch has left a trace, as of the latest ticks.
    pub fn is_empty(&self) -> bool {
        self.connections() == 0
            && self.connections.next_stamp().is_none()
            && self.commands.groups.is_empty()
            && self.shard.routes().is_empty()
            && self.commands.server.subscriptions.is_empty()
            && !self.delivery.has_groups()
            && !self.outboxes.has_slow_consumers()
            && !self.has_batches_in_flight()
            && self.budget.used_bytes() == 0
    }

    /// Frees the buffers that are kept for reuse.
    pub fn release_buffers(&mut self) {
        self.connections.release_buffers();
        self.sequencer.release_buffers();
        self.outboxes.release_buffers();
    }

    fn read_as_far_as(&mut self, size: ReadSize) -> bool {
        self.follow_config();
        if self.outboxes.can_release() {
            self.release_replies(Duration::ZERO);
        }
        while let Some(resumption) = self.pauses.next_ended() {
            self.connections.resume(resumption);
        }
        let (commands, sequencer) = (&mut self.commands, &self.sequencer);
        let can_read = self.connections.can_read(commands, sequencer);
        if can_read {
            self.connections
                .read(size, commands, sequencer, &self.outboxes);
        }
        self.settle();
        can_read
    }

    /// The next read submits what this plans.
    #[inline]
    fn continue_listings(&mut self) {
        let awaits_acks = |client| self.connections[client].is_between_slices();
        (self.delivery).continue_listings(&mut self.commands.batch, awaits_acks);
    }

    fn follow_config(&mut self) {
        let version = Some(self.commands.server.config_version());
        if mem::replace(&mut self.config_version, version) == version {
            return;
        }
        let server = &self.commands.server;
        let (config, budget_bytes) = (server.config(), server.budget_bytes());
        self.outboxes.set_limits(config.output_limits);
        self.budget.set_limit(budget_bytes);
        self.delivery.fit_to_budget(budget_bytes);
        if self.commands.follow_config(&config) {
            logins::follow_users(&self.commands, &mut self.connections, &mut self.outboxes);
        }
    }

    fn carry_out(&mut self, request: CloseRequest) {
        match request {
            // An earlier request may have closed the connection.
            CloseRequest::Kill(client, _) if !self.connections[client].is_open() => {}
            CloseRequest::Kill(client, pause) => {
                pause.count_one();
                self.outboxes.abandon(client);
                self.connections.close(client, Some(pause));
            }
            CloseRequest::Evict(client, reason) => self.outboxes.evict(client, reason),
            CloseRequest::AwaitRevoked(pause) => self.connections.await_revoked(pause),
        }
    }

    /// Acts on what a stage has done to the budget and to the outboxes.
    #[inline]
    fn settle(&mut self) {
        while let Some((made_at, deliveries)) = self.delivery.pop_flushed(&self.outboxes) {
            let time = self.commands.server.now() - made_at;
            self.commands.counters.transit.record(time, deliveries);
        }
        for (client, notice) in self.outboxes.take_notices() {
            match notice {
                Notice::Evicted(reason, bytes) => self.evictor().disconnect(client, reason, bytes),
                Notice::Broken => self.connections.on_hang_up(client),
                Notice::Finished => {
                    let session = self.connections.remove(client).session;
                    tracing::debug!(
                        id = session.identity.id,
                        name = %user_data(session.name.as_bytes()),
                        address = %session.identity.peer,
                        last_command = %session.last_command,
                        "a client has disconnected"
                    );
                    self.commands.server.connections.fetch_sub(1, Relaxed);
                }
            }
        }
        if self.budget.needs_review() {
            self.evictor().enforce_budget();
            self.settle();
        }
    }

    fn evictor(&mut self) -> Evictor<'_, S> {
        Evictor {
            now: self.commands.server.now(),
            connections: &mut self.connections,
            outboxes: &mut self.outboxes,
            budget: &self.budget,
            counters: &mut self.commands.counters,
            log: &mut self.eviction_log,
        }
    }
}
