//! One core's whole logic, with no thread, clock or system call of its own.
//!
//! The driver reports which sockets are ready, and calls the five stages in any order that it
//! likes: [`read`](Engine::read), [`sequence`](Engine::sequence), [`match_next`](Engine::match_next),
//! [`apply_next`](Engine::apply_next) and [`flush_next`](Engine::flush_next).
//! Each deals with one batch or one socket, and says whether there was any.

mod connection;
mod connections;
mod cork;
mod drain;
mod evict;
mod fenced;
mod loads;
mod logins;
mod migration;
mod read_buffer;
mod sleep;
mod totals;
mod view;

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::command::CoreState;
use crate::counters::Counters;
use crate::ids::{ClientId, CoreId, CoreSet};
pub use crate::output::Lane;
use crate::output::Notice;
use crate::pipeline::{BatchBuilder, Delivery, Rings, Shard, Stamp, Wiring};
use crate::resp::SizeLimits;
use crate::server::Server;
use crate::session::{Identity, Login, Session};

use connection::{Connection, ReadSize};
use connections::Connections;
use cork::Cork;
pub use drain::{DrainProgress, PeerKind};

/// A non-blocking byte stream, which is closed by dropping it.
pub trait Socket {
    /// Reads into `buffer`'s spare capacity. Not filling it means that nothing more is waiting.
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// Overrules a read that came up short or would block: no event will announce the rest.
    fn has_more_input(&self) -> bool {
        false
    }

    /// Says that the requests in this many more bytes have been run.
    fn consume(&mut self, _bytes: usize) {}

    /// Says that the peer sends requests of which only a few fit in one read.
    fn expect_long_requests(&mut self) {}

    /// The time since the peer last took any bytes, if the kernel can tell.
    fn silence(&self) -> Option<Duration> {
        None
    }

    /// Whether the peer has answered nothing for this long, although it was asked.
    fn is_unreachable(&self, _timeout: Duration) -> bool {
        false
    }

    /// Taking less than everything promises a later [`Engine::on_writable`].
    /// After a failure, reading must come to an end too.
    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize>;
}

pub struct Engine<S> {
    rings: Rings,
    connections: Connections<S>,
    workspace: CoreState,
    shard: Shard,
    delivery: Delivery,
    config_version: Option<u64>,
    evictions_this_tick: usize,
    next_to_probe: usize,
    /// During a shutdown, how far each connection has come, and since when.
    drain_progress_of: FxHashMap<ClientId, (DrainProgress, Duration)>,
    cork: Cork,
    /// The cores for which this one sleeps at the fence.
    watched: CoreSet,
}

impl<S: Socket> Engine<S> {
    pub fn new(port: Wiring, server: Arc<Server>) -> Self {
        let Wiring {
            rings,
            hasher,
            budget,
            pauses,
            endpoint,
        } = port;
        let shards = endpoint.map_or(rings.cores(), CoreId::index);
        let usage = Arc::clone(&server.subscriptions);
        let batch = BatchBuilder::new(rings.core, shards, hasher, endpoint, usage);
        let mut engine = Self {
            connections: Connections::new(),
            workspace: CoreState {
                users: Arc::clone(&server.config().access.users),
                strangers: Default::default(),
                server,
                limits: SizeLimits::NONE,
                words: Vec::new(),
                batch,
                permits: budget.permits(),
                pauses,
                counters: Counters::default(),
            },
            shard: Shard::new(rings.core),
            delivery: Delivery::new(rings.core, budget),
            rings,
            config_version: None,
            evictions_this_tick: 0,
            next_to_probe: 0,
            drain_progress_of: FxHashMap::default(),
            cork: Cork::default(),
            watched: CoreSet::default(),
        };
        engine.follow_config();
        engine
    }

    pub fn connect(&mut self, socket: S, identity: Identity) -> ClientId {
        self.follow_config();
        let now = self.workspace.server.host.uptime();
        let login = Login::without_password(&self.workspace.users, now, true);
        let client = self.connections.insert(
            Connection::new(socket, Session::new(identity, login, now)),
            &mut self.delivery.outboxes.budget,
        );
        let login = &self.connections.connections[client.index()].session.login;
        self.workspace.watch_login(client, login);
        self.delivery.outboxes.open(client);
        self.workspace.counters.connections += 1;
        self.workspace.server.connections.fetch_add(1, Relaxed);
        client
    }

    pub fn socket_mut(&mut self, client: ClientId) -> &mut S {
        &mut self.connections.connections[client.index()].socket
    }

    /// Call before asking the kernel for events, and give the result to [`end_poll`](Self::end_poll).
    pub fn begin_poll(&self) -> Stamp {
        self.rings.fence.now()
    }

    /// Call once every event that was waiting at the beginning has been reported.
    pub fn end_poll(&mut self, begun: Stamp) {
        self.connections.on_polled(begun, &self.rings.fence);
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
        self.delivery.outboxes.on_writable(client);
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

    fn read_as_far_as(&mut self, size: ReadSize) -> bool {
        self.follow_config();
        self.resume_released();
        let can_read = self.can_read();
        if can_read {
            let outboxes = &mut self.delivery.outboxes;
            self.connections
                .read(size, &mut self.workspace, &self.rings, outboxes);
        }
        self.settle();
        can_read
    }

    /// Submits one batch of the requests that have passed the fence.
    pub fn sequence(&mut self) -> bool {
        if self.connections.next_stamp().is_none() {
            return false;
        }
        self.follow_config();
        let outboxes = &mut self.delivery.outboxes;
        let has_run = self
            .connections
            .sequence(&mut self.workspace, &self.rings, outboxes);
        self.settle();
        has_run
    }

    /// Runs this shard's part of the next batch.
    pub fn match_next(&mut self) -> bool {
        let Some(batch) = self.rings.next_to_match() else {
            return false;
        };
        self.follow_config();
        let (shard, counters, mut roster) = self.split_for_survey();
        shard.answer(&batch, counters, &mut roster);
        self.rings.finish(batch);
        self.settle();
        true
    }

    /// Applies the next released batch, or a slice of a huge one, to this core's connections.
    pub fn apply_next(&mut self) -> bool {
        let next_batch = self
            .delivery
            .wants_batch()
            .then(|| self.rings.next_to_apply())
            .flatten();
        if next_batch.is_none() && !self.delivery.is_paused() {
            return false;
        }
        if let Some(batch) = &next_batch {
            self.cork
                .on_batch(batch.input.len(), batch.plan.steps.len());
        }
        // What is published after a reload must not reach those who have lost their rights.
        self.follow_config();
        let applied = self.delivery.apply(next_batch);
        self.settle();
        applied
    }

    /// Writes to the socket that has waited longest in a lane.
    pub fn flush_next(&mut self, lane: Lane) -> bool {
        if self.delivery.outboxes.next_to_flush(lane).is_none() {
            return false;
        }
        let send = |client: ClientId, slices: &[IoSlice]| {
            let connection = &mut self.connections.connections[client.index()];
            let bytes = connection.socket.send(slices)?;
            self.connections
                .loads
                .on_write(client, &mut connection.load, bytes as u64);
            self.workspace.counters.output_bytes += bytes as u64;
            Ok(bytes)
        };
        let now = || self.workspace.server.host.uptime();
        let flushed = self.delivery.outboxes.flush_next(lane, send, now);
        self.settle();
        flushed
    }

    /// Call about once a second, for everything that depends on time.
    pub fn tick(&mut self) {
        let server = &self.workspace.server;
        let (now, config) = (server.host.uptime(), server.config());
        self.workspace.counters.sample(now);
        self.log_remaining_evictions();
        self.connections.tick();
        self.review_slow_consumers(now);
        if !config.tcp_keepalive.is_zero() {
            self.evict_unreachable(config.tcp_keepalive);
        }
        if !config.timeout.is_zero() {
            self.close_idle(now, config.timeout);
        }
        self.close_strangers(now, config.access.auth_timeout);
        // Growth below the budget's slack prompts no review of its own.
        self.delivery.outboxes.budget.post();
        self.delivery.outboxes.budget.request_review();
        self.settle();
    }

    /// Whether any stage has work. If none has, new work comes with a socket
    /// event, a tick, or a ring of this core's doorbell.
    pub fn has_work(&self) -> bool {
        self.has_output()
            || self.can_read()
            || self.connections.awaits_poll()
            || self.connections.can_sequence(&self.rings)
            || self.rings.has_batches_waiting()
            || self.delivery.is_paused()
            || !self.workspace.pauses.released.is_empty()
            || self.delivery.outboxes.budget.is_review_requested()
    }

    pub fn has_output(&self) -> bool {
        self.delivery.outboxes.has_queued()
    }

    /// Read and written, since the counters were last reset.
    pub fn bytes_moved(&self) -> u64 {
        self.workspace.counters.input_bytes + self.workspace.counters.output_bytes
    }

    /// How many batches wait to be matched or applied here.
    pub fn batches_waiting(&self) -> usize {
        self.rings.batches_waiting() + usize::from(self.delivery.is_paused())
    }

    /// Whether this core waits for others to deal with a batch of its own.
    pub fn has_batches_in_flight(&self) -> bool {
        self.rings.has_batches_in_flight()
    }

    pub fn connections(&self) -> usize {
        self.connections.connections.len()
    }

    /// What all cores hold of the budget, as of their latest ticks at least.
    pub fn budget_used_bytes(&self) -> usize {
        self.delivery.outboxes.budget.used_bytes()
    }

    /// Whether no connection, subscription or batch has left a trace.
    pub fn is_empty(&self) -> bool {
        self.connections() == 0
            && self.connections.next_stamp().is_none()
            && !self.workspace.batch.has_groups()
            && self.shard.routes.is_empty()
            && self.workspace.server.subscriptions.is_empty()
            && !self.delivery.has_groups()
            && !self.delivery.outboxes.has_slow_consumers()
            && !self.has_batches_in_flight()
    }

    /// Frees the buffers that are kept for reuse.
    pub fn release_buffers(&mut self) {
        self.connections.release_buffers();
        self.delivery.outboxes.release_buffers();
    }

    fn can_read(&self) -> bool {
        self.connections.can_read(&self.workspace, &self.rings)
            && !self.delivery.outboxes.budget.is_exceeded()
    }

    fn follow_config(&mut self) {
        let server = &self.workspace.server;
        let version = server.config_version();
        if self.config_version.replace(version) == Some(version) {
            return;
        }
        let config = server.config();
        self.delivery.outboxes.limits = config.output_limits;
        self.delivery.set_budget(server.budget_bytes());
        self.workspace.batch.admission.limit_bytes = server.subscription_limit_bytes();
        self.workspace.limits = SizeLimits {
            bulk_bytes: config.proto_max_bulk_len,
            request_bytes: config.client_query_buffer_limit,
        };
        self.follow_users(&config.access.users);
    }

    fn resume_released(&mut self) {
        while !self.workspace.pauses.released.is_empty()
            && let Ok(released) = self.workspace.pauses.released.try_recv()
        {
            if let Some(connection) = self
                .connections
                .connections
                .get_mut(released.client.index())
                && connection.session.identity.id == released.session_id
            {
                connection.release(released.count);
                self.connections.on_readable(released.client);
            }
        }
    }

    /// Acts on what a stage has done to the budget and to the outboxes.
    #[inline]
    fn settle(&mut self) {
        while let Some((made_at, deliveries)) = self.delivery.pop_flushed() {
            let time = self.workspace.server.host.uptime() - made_at;
            self.workspace.counters.transit.record(time, deliveries);
        }
        for (client, notice) in self.delivery.outboxes.take_notices() {
            match notice {
                Notice::Evicted(reason, backlog_bytes) => {
                    self.disconnect(client, reason, backlog_bytes)
                }
                Notice::Broken => self.connections.on_hang_up(client),
                Notice::Finished => {
                    self.connections.connections.remove(client.index());
                    self.workspace.server.connections.fetch_sub(1, Relaxed);
                }
            }
        }
        if self.delivery.outboxes.budget.needs_review() {
            self.enforce_budget();
            self.settle();
        }
    }
}
