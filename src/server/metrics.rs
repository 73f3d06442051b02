//! The table of metrics. It reads the server and the latest report of each shard, and changes
//! neither.

use std::sync::Arc;

use super::exposition::Metric::{self, Counter, Gauge, Histogram};
use super::exposition::{self, Series};
use super::{ProcessUsage, REDIS_VERSION, Server};
use crate::bridge::{self, State};
use crate::cluster::Status;
use crate::counters::{CoreReport, Counters, Eviction, Transit};

pub use exposition::CONTENT_TYPE;

/// A row is `name: metric`, and the comment above it is the metric's help text.
macro_rules! table {
    ($(#[doc = $help:literal] $name:ident: $metric:expr,)+) => {
        vec![$((stringify!($name), $help.trim_start(), $metric)),+]
    };
}

/// A test checks that docs/monitoring.md lists exactly these.
fn metrics(figures: &Figures) -> Vec<(&'static str, &'static str, Metric)> {
    let server = &figures.server;
    table! {
        /// Always 1; the labels give the versions.
        build_info: Gauge(build_info()),
        /// 1 while the shard responds, 0 while it is stuck.
        shard_up: Gauge(figures.label_shards(|shard| shard.is_responding.into())),
        /// Messages published to the shard's channels.
        publishes_total: Counter(figures.per_shard(|core| core.counters.publishes)),
        /// Copies of those messages, one per subscription.
        deliveries_total: Counter(figures.per_shard(|core| core.counters.deliveries)),
        /// Time that deliveries spent inside the broker.
        transit_seconds: figures.transit(),
        /// Bytes read from clients.
        received_bytes_total: Counter(figures.per_shard(|core| core.counters.input_bytes)),
        /// Bytes written to clients.
        sent_bytes_total: Counter(figures.per_shard(|core| core.counters.output_bytes)),
        /// Commands run.
        commands_total: Counter(figures.per_shard(|core| core.counters.total_commands())),
        /// Requests answered with an error.
        error_replies_total: Counter(figures.per_shard(|core| core.counters.error_replies)),
        /// Logins and commands that the users' rules refused.
        access_denied_total: Counter(figures.denials()),
        /// Open client connections.
        connections: Gauge(figures.per_shard(|core| core.clients)),
        /// The setting maxclients.
        connections_limit: Gauge(single(server.config().maxclients as f64)),
        /// Connections admitted.
        connections_accepted_total: Counter(figures.per_shard(|core| core.counters.connections)),
        /// Connections turned away.
        connections_rejected_total: Counter(single(server.rejected_connections() as f64)),
        /// Connections with a subscription.
        subscribers: Gauge(figures.per_shard(|core| core.subscribers)),
        /// Subscriptions to channels and patterns.
        subscriptions: Gauge(figures.per_shard(|core| core.subscriptions)),
        /// The shard's channels that have a subscriber.
        channels: Gauge(figures.per_shard(|core| core.channels + core.shard_channels)),
        /// Distinct patterns that have a subscriber.
        patterns: Gauge(figures.broker_wide(|core| core.patterns)),
        /// Queue groups that have a member on this node.
        groups: Gauge(figures.broker_wide(|core| core.queue_groups)),
        /// Distinct globs that have a watcher on this node.
        watches: Gauge(figures.broker_wide(|core| core.watches)),
        /// Output that waits for clients to read it.
        backlog_bytes: Gauge(figures.per_shard(|core| core.backlog_bytes)),
        /// The backlog of the client furthest behind.
        largest_backlog_bytes: Gauge(figures.per_shard(|core| core.largest_backlog_bytes)),
        /// Memory that backlog and unfinished requests hold.
        budget_used_bytes: Gauge(figures.broker_wide(|core| core.budget_used_bytes)),
        /// The setting maxmemory-clients.
        budget_bytes: Gauge(single(server.budget_bytes() as f64)),
        /// Memory that subscriptions are charged for.
        subscription_memory_used_bytes: Gauge(single(server.subscriptions.bytes() as f64)),
        /// The setting maxmemory-subscriptions.
        subscription_memory_bytes: Gauge(single(server.subscription_limit_bytes() as f64)),
        /// Clients disconnected for falling behind.
        evictions_total: Counter(figures.evictions()),
        /// Clients disconnected for too large a request.
        oversized_requests_total:
            Counter(figures.per_shard(|core| core.counters.oversized_requests)),
        /// 1 while messages pass to and from NATS.
        link_up: Gauge(figures.of_link(|status| status.is_up.into())),
        /// Other live nodes.
        link_peers: Gauge(figures.of_link(|status| status.peers.len() as u64)),
        /// Messages that wait to be sent to NATS.
        link_unsent_bytes: Gauge(figures.of_link(|status| status.unsent_bytes)),
        /// Segments in NATS that this node has yet to read.
        link_unread_parcels: Gauge(figures.of_link(|status| status.unread_segments)),
        /// Messages stored in NATS.
        link_sent_bytes_total: Counter(figures.of_link(|status| status.sent_bytes)),
        /// Messages read from other nodes.
        link_received_bytes_total: Counter(figures.of_link(|status| status.received_bytes)),
        /// Messages for other nodes that could not be kept.
        link_dropped_bytes_total: Counter(figures.of_link(|status| status.dropped_bytes)),
        /// Replies that became errors, because NATS had not stored their messages.
        link_unconfirmed_replies_total: Counter(figures.of_link(|status| status.unconfirmed_replies)),
        /// Publishes refused while the link was down.
        link_refused_publishes_total: Counter(figures.of_link(|status| status.refused_publishes)),
        /// Times that this node missed messages and disconnected its subscribers.
        link_gaps_total: Counter(figures.of_link(|status| status.gaps)),
        /// PUBSUB queries that could not cover all nodes.
        link_unanswered_queries_total: Counter(figures.of_link(|status| status.unanswered_queries)),
        /// 1 while this node carries the bridge or stands by for it.
        bridge_up: Gauge(figures.of_bridge(|status| (status.state != State::Down).into())),
        /// 1 while messages cross the bridge on this node.
        bridge_carrier: Gauge(figures.of_bridge(|status| (status.state == State::Up).into())),
        /// Messages that the bridged server has yet to confirm.
        bridge_unanswered_bytes: Gauge(figures.of_bridge(|status| status.unanswered_bytes)),
        /// Messages published on the bridged server.
        bridge_sent_messages_total: Counter(figures.of_bridge(|status| status.sent_messages)),
        /// Messages taken from the bridged server.
        bridge_received_messages_total:
            Counter(figures.of_bridge(|status| status.received_messages)),
        /// Messages that had been sent and not confirmed when the bridge was lost.
        bridge_unconfirmed_messages_total:
            Counter(figures.of_bridge(|status| status.unconfirmed_messages)),
        /// Times that the bridge missed messages and subscribers were disconnected.
        bridge_gaps_total: Counter(figures.of_bridge(|status| status.gaps)),
        /// Lines lost because the log could not keep up.
        log_dropped_lines_total: Counter(single(crate::log::dropped_lines() as f64)),
        /// Time since the start.
        process_uptime_seconds: Gauge(single(server.now().as_secs_f64())),
        /// Resident memory.
        process_resident_memory_bytes: Gauge(single(figures.usage.resident_bytes as f64)),
        /// CPU time of all threads.
        process_cpu_seconds_total: Counter(figures.cpu_seconds()),
    }
}

/// What the metrics are read from.
pub struct Figures {
    server: Arc<Server>,
    shards: Vec<ShardFigures>,
    usage: ProcessUsage,
}

#[derive(Default)]
struct ShardFigures {
    /// A stuck shard keeps its last report: a counter that fell would read as a restart.
    report: CoreReport,
    is_responding: bool,
}

impl Figures {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            shards: Vec::new(),
            usage: ProcessUsage::default(),
        }
    }

    /// Takes each shard's report, or `None` from one that is stuck.
    pub fn update(&mut self, reports: Vec<Option<CoreReport>>) {
        self.usage = self.server.host.usage();
        self.shards
            .resize_with(reports.len(), ShardFigures::default);
        for (shard, report) in self.shards.iter_mut().zip(reports) {
            shard.is_responding = report.is_some();
            if let Some(report) = report {
                shard.report = report;
            }
        }
    }

    pub fn stuck_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.shards.len()).filter(|&number| !self.shards[number].is_responding)
    }

    /// Call after an [`update`](Self::update).
    pub fn render(&self) -> String {
        exposition::render(metrics(self))
    }

    fn reports(&self) -> impl Iterator<Item = &CoreReport> {
        self.shards.iter().map(|shard| &shard.report)
    }

    fn total(&self, count: impl Fn(&Counters) -> u64) -> Series {
        let counts = self.reports().map(|core| count(&core.counters));
        Series::new(counts.sum::<u64>() as f64)
    }

    fn transit(&self) -> Metric {
        let transit: Transit = self.reports().map(|core| &core.counters.transit).sum();
        Histogram(transit.buckets().collect(), transit.total_seconds)
    }

    fn denials(&self) -> Vec<Series> {
        let series =
            |reason, count: fn(&Counters) -> u64| self.total(count).labelled("reason", reason);
        vec![
            series("login", |counters| counters.denied_logins),
            series("command", |counters| counters.denied_commands),
            series("channel", |counters| counters.denied_channels),
        ]
    }

    fn evictions(&self) -> Vec<Series> {
        let series = |reason: Eviction| {
            let total = self.total(|counters| counters.evictions[reason as usize]);
            total.labelled("reason", reason.label())
        };
        Eviction::ALL.map(series).into()
    }

    fn cpu_seconds(&self) -> Vec<Series> {
        vec![
            Series::new(self.usage.user_time.as_secs_f64()).labelled("mode", "user"),
            Series::new(self.usage.system_time.as_secs_f64()).labelled("mode", "system"),
        ]
    }

    fn per_shard(&self, figure: fn(&CoreReport) -> u64) -> Vec<Series> {
        self.label_shards(|shard| figure(&shard.report))
    }

    /// A node on its own has no such metric.
    fn of_link(&self, figure: fn(&Status) -> u64) -> Vec<Series> {
        self.server
            .link
            .get()
            .map_or_else(Vec::new, |link| single(figure(&link.status()) as f64))
    }

    /// Nor has a node without a bridge.
    fn of_bridge(&self, figure: fn(&bridge::Status) -> u64) -> Vec<Series> {
        let status = self.server.bridge.status();
        match status.state {
            State::None => Vec::new(),
            _ => single(figure(&status) as f64),
        }
    }

    fn label_shards(&self, figure: impl Fn(&ShardFigures) -> u64) -> Vec<Series> {
        let series = |(number, shard)| Series::new(figure(shard) as f64).labelled("shard", number);
        self.shards.iter().enumerate().map(series).collect()
    }

    /// For a broker-wide figure that every shard reports. A responding shard's figure wins.
    fn broker_wide(&self, figure: fn(&CoreReport) -> u64) -> Vec<Series> {
        let views = self
            .shards
            .iter()
            .map(|shard| (shard.is_responding, figure(&shard.report)));
        let (_, value) = views.max().unwrap_or_default();
        single(value as f64)
    }
}

fn build_info() -> Vec<Series> {
    let info = Series::new(1.0).labelled("version", env!("CARGO_PKG_VERSION"));
    vec![info.labelled("redis_version", REDIS_VERSION)]
}

fn single(value: f64) -> Vec<Series> {
    vec![Series::new(value)]
}
