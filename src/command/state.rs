//! What the commands of all connections on one core work with.

use std::sync::Arc;
use std::time::Duration;

use super::denials;
use crate::access::Users;
use crate::catalog::Renames;
use crate::config::Config;
use crate::counters::Counters;
use crate::ids::{ClientId, GroupId, Kind};
use crate::log::RateLimiter;
use crate::output::Budget;
use crate::pipeline::{BatchBuilder, Step, Wiring};
use crate::resp::{SizeLimits, Span};
use crate::routing::GroupTable;
use crate::script::Interpreter;
use crate::server::Server;
use crate::session::{Session, Subscriptions};
use crate::sync::Pauses;

/// The engine uses the public parts too. It lends the whole to one connection at a time.
pub struct CommandState {
    pub server: Arc<Server>,
    pub batch: BatchBuilder,
    pub groups: GroupTable,
    pub counters: Counters,
    /// Whether the replies to publishes wait for NATS.
    pub holds_replies: bool,
    /// The version that this core's sessions have.
    pub(super) users: Arc<Users>,
    pub(super) limits: SizeLimits,
    pub(super) renames: Renames,
    /// The parser's scratch space.
    pub(super) words: Vec<Span>,
    pub(super) pauses: Pauses,
    pub(super) budget: Budget,
    /// A command that takes this long goes into the slow log.
    pub(super) slow_time: Duration,
    pub(super) denial_log: RateLimiter,
    pub(super) interpreter: Interpreter,
}

impl CommandState {
    pub fn new(wiring: &Wiring, server: Arc<Server>) -> Self {
        let (sequencer, hasher) = (&wiring.sequencer, || wiring.hasher.clone());
        let shards = wiring.shards();
        Self {
            batch: BatchBuilder::new(sequencer.core, shards, hasher(), wiring.endpoint),
            groups: GroupTable::new(hasher(), Arc::clone(&server.subscriptions), shards),
            counters: Counters::default(),
            holds_replies: server.config().holds_replies(),
            users: Arc::clone(&server.config().access.users),
            limits: SizeLimits::NONE,
            renames: server.config().renames.clone(),
            words: Vec::new(),
            pauses: wiring.pauses.clone(),
            budget: wiring.budget.clone(),
            slow_time: Duration::MAX,
            denial_log: denials::log_limiter(),
            interpreter: Interpreter::default(),
            server,
        }
    }

    /// Returns whether the users have changed.
    pub fn follow_config(&mut self, config: &Config) -> bool {
        self.groups.admission.limit_bytes = self.server.subscription_limit_bytes();
        self.limits.bulk_bytes = config.proto_max_bulk_len;
        self.limits.request_bytes = config.client_query_buffer_limit;
        let slow_microseconds = u64::try_from(config.slowlog_log_slower_than);
        self.slow_time = slow_microseconds.map_or(Duration::MAX, Duration::from_micros);
        let before = std::mem::replace(&mut self.users, Arc::clone(&config.access.users));
        !Arc::ptr_eq(&before, &self.users)
    }

    pub fn tick(&mut self, now: Duration) {
        self.counters.sample(now);
        self.denial_log.tick(now);
    }

    pub fn stop_monitor(&mut self, client: ClientId, session: &mut Session) {
        if session.options.monitor.take().is_some() {
            let offset = self.batch.monitor_lines().len();
            self.batch.step(Step::StopMonitor(client, offset));
        }
    }

    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub fn limits(&self) -> SizeLimits {
        self.limits
    }

    /// Subscribes a client to a name that has been [admitted](GroupTable::admit).
    pub fn join(&mut self, client: ClientId, own: &mut Subscriptions, kind: Kind, name: &[u8]) {
        if let Some(group) = self.groups.join(kind, name, |id| own.insert(kind, id)) {
            self.batch.join(client, group);
        }
    }

    /// Unsubscribes a client from a group that its session has just given up.
    pub fn leave(&mut self, client: ClientId, kind: Kind, id: GroupId) {
        self.groups
            .leave(kind, id, |group| self.batch.leave(client, group));
    }
}
