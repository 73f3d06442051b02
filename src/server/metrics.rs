//! The metrics: one table, read from the latest that is known of each shard.

use std::sync::Arc;

use super::exposition::{self, Metric, Sample, counter, gauge, histogram};
use super::{REDIS_VERSION, Server, Usage};
use crate::cluster::Status;
use crate::counters::{CoreReport, Counters, Eviction, Transit};

pub use exposition::CONTENT_TYPE;

/// docs/monitoring.md lists these, and a test holds it to that.
const METRICS: &[Metric<Figures>] = &[
    gauge(
        "build_info",
        "Always 1; the labels give the versions.",
        |_| {
            let info = Sample::number(1.0).labelled("version", env!("CARGO_PKG_VERSION"));
            vec![info.labelled("redis_version", REDIS_VERSION)]
        },
    ),
    gauge(
        "shard_up",
        "1 while the shard turns, 0 while it is stuck.",
        |figures| figures.label_shards(|shard| shard.is_turning.into()),
    ),
    counter(
        "publishes_total",
        "Messages published to the shard's channels.",
        |figures| figures.per_shard(|core| core.counters.publishes),
    ),
    counter(
        "deliveries_total",
        "Copies of those messages, one per subscription.",
        |figures| figures.per_shard(|core| core.counters.deliveries),
    ),
    histogram(
        "transit_seconds",
        "Time that deliveries spent inside the broker.",
        |figures| {
            let transit: Transit = figures.reports().map(|core| &core.counters.transit).sum();
            vec![Sample::distribution(
                transit.buckets(),
                transit.total_seconds,
            )]
        },
    ),
    counter(
        "received_bytes_total",
        "Bytes read from clients.",
        |figures| figures.per_shard(|core| core.counters.input_bytes),
    ),
    counter("sent_bytes_total", "Bytes written to clients.", |figures| {
        figures.per_shard(|core| core.counters.output_bytes)
    }),
    counter("commands_total", "Commands run.", |figures| {
        figures.per_shard(|core| core.counters.total_commands())
    }),
    counter(
        "error_replies_total",
        "Requests answered with an error.",
        |figures| figures.per_shard(|core| core.counters.error_replies),
    ),
    counter(
        "access_denied_total",
        "Logins and commands that the users' rules refused.",
        |figures| {
            let sample = |reason, count: fn(&Counters) -> u64| {
                figures.total(count).labelled("reason", reason)
            };
            vec![
                sample("login", |counters| counters.denied_logins),
                sample("command", |counters| counters.denied_commands),
                sample("channel", |counters| counters.denied_channels),
            ]
        },
    ),
    gauge("connections", "Open client connections.", |figures| {
        figures.per_shard(|core| core.clients)
    }),
    gauge("connections_limit", "The setting maxclients.", |figures| {
        single(figures.server.config().maxclients as f64)
    }),
    counter(
        "connections_accepted_total",
        "Connections admitted.",
        |figures| figures.per_shard(|core| core.counters.connections),
    ),
    counter(
        "connections_rejected_total",
        "Connections turned away.",
        |figures| single(figures.server.rejected_connections() as f64),
    ),
    gauge(
        "subscribers",
        "Connections with a subscription.",
        |figures| figures.per_shard(|core| core.subscribers),
    ),
    gauge(
        "subscriptions",
        "Subscriptions to channels and patterns.",
        |figures| figures.per_shard(|core| core.subscriptions),
    ),
    gauge(
        "channels",
        "The shard's channels that have a subscriber.",
        |figures| figures.per_shard(|core| core.channels + core.shard_channels),
    ),
    gauge(
        "patterns",
        "Distinct patterns that have a subscriber.",
        |figures| figures.broker_wide(|core| core.patterns),
    ),
    gauge(
        "backlog_bytes",
        "Output that waits for clients to read it.",
        |figures| figures.per_shard(|core| core.backlog_bytes),
    ),
    gauge(
        "largest_backlog_bytes",
        "The backlog of the client furthest behind.",
        |figures| figures.per_shard(|core| core.largest_backlog_bytes),
    ),
    gauge(
        "budget_used_bytes",
        "Memory that backlog and unfinished requests hold.",
        |figures| figures.broker_wide(|core| core.budget_used_bytes),
    ),
    gauge(
        "budget_bytes",
        "The setting maxmemory-clients.",
        |figures| single(figures.server.budget_bytes() as f64),
    ),
    gauge(
        "subscription_memory_used_bytes",
        "Memory that subscriptions are charged for.",
        |figures| single(figures.server.subscriptions.bytes() as f64),
    ),
    gauge(
        "subscription_memory_bytes",
        "The setting maxmemory-subscriptions.",
        |figures| single(figures.server.subscription_limit_bytes() as f64),
    ),
    counter(
        "evictions_total",
        "Clients disconnected for falling behind.",
        |figures| {
            let sample = |reason: Eviction| {
                let total = figures.total(|counters| counters.evictions[reason as usize]);
                total.labelled("reason", reason.label())
            };
            Eviction::ALL.map(sample).into()
        },
    ),
    counter(
        "oversized_requests_total",
        "Clients disconnected for too large a request.",
        |figures| figures.per_shard(|core| core.counters.oversized_requests),
    ),
    gauge(
        "link_up",
        "1 while messages pass to and from NATS.",
        |figures| figures.of_link(|status| status.is_up.into()),
    ),
    gauge("link_peers", "Other live nodes.", |figures| {
        figures.of_link(|status| status.peers.len() as u64)
    }),
    gauge(
        "link_unsent_bytes",
        "Messages that wait to be sent to NATS.",
        |figures| figures.of_link(|status| status.unsent_bytes),
    ),
    gauge(
        "link_unread_parcels",
        "Segments in NATS that this node has yet to read.",
        |figures| figures.of_link(|status| status.unread_segments),
    ),
    counter(
        "link_sent_bytes_total",
        "Messages stored in NATS.",
        |figures| figures.of_link(|status| status.sent_bytes),
    ),
    counter(
        "link_received_bytes_total",
        "Messages read from other nodes.",
        |figures| figures.of_link(|status| status.received_bytes),
    ),
    counter(
        "link_dropped_bytes_total",
        "Messages for other nodes that could not be kept.",
        |figures| figures.of_link(|status| status.dropped_bytes),
    ),
    counter(
        "link_gaps_total",
        "Times that this node missed messages and disconnected its subscribers.",
        |figures| figures.of_link(|status| status.gaps),
    ),
    counter(
        "link_unanswered_queries_total",
        "PUBSUB answers that left out a node.",
        |figures| figures.of_link(|status| status.unanswered_queries),
    ),
    counter(
        "log_dropped_lines_total",
        "Lines lost because the log could not keep up.",
        |_| single(crate::log::dropped_lines() as f64),
    ),
    gauge(
        "process_uptime_seconds",
        "Time since the start.",
        |figures| single(figures.server.host.uptime().as_secs_f64()),
    ),
    gauge(
        "process_resident_memory_bytes",
        "Resident memory.",
        |figures| single(figures.usage.resident_bytes as f64),
    ),
    counter(
        "process_cpu_seconds_total",
        "CPU time of all threads.",
        |figures| {
            let usage = figures.usage;
            let modes = [("user", usage.user_time), ("system", usage.system_time)];
            modes
                .map(|(mode, time)| Sample::number(time.as_secs_f64()).labelled("mode", mode))
                .into()
        },
    ),
];

pub struct Figures {
    server: Arc<Server>,
    shards: Vec<ShardFigures>,
    usage: Usage,
}

#[derive(Default)]
struct ShardFigures {
    /// A stuck shard keeps its last one: a counter that fell would read as a restart.
    report: CoreReport,
    is_turning: bool,
}

impl Figures {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            shards: Vec::new(),
            usage: Usage::default(),
        }
    }

    /// Takes each shard's report, or `None` from one that is stuck.
    pub fn update(&mut self, reports: Vec<Option<CoreReport>>) {
        self.usage = self.server.host.usage();
        self.shards
            .resize_with(reports.len(), ShardFigures::default);
        for (shard, report) in self.shards.iter_mut().zip(reports) {
            shard.is_turning = report.is_some();
            if let Some(report) = report {
                shard.report = report;
            }
        }
    }

    pub fn stuck_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.shards.len()).filter(|&number| !self.shards[number].is_turning)
    }

    /// Call after an [`update`](Self::update).
    pub fn render(&self) -> String {
        exposition::render(METRICS, self)
    }

    fn reports(&self) -> impl Iterator<Item = &CoreReport> {
        self.shards.iter().map(|shard| &shard.report)
    }

    fn total(&self, count: impl Fn(&Counters) -> u64) -> Sample {
        let counts = self.reports().map(|core| count(&core.counters));
        Sample::number(counts.sum::<u64>() as f64)
    }

    fn per_shard(&self, figure: fn(&CoreReport) -> u64) -> Vec<Sample> {
        self.label_shards(|shard| figure(&shard.report))
    }

    /// A node on its own has no such metric.
    fn of_link(&self, figure: fn(&Status) -> u64) -> Vec<Sample> {
        self.server
            .link
            .get()
            .map_or_else(Vec::new, |link| single(figure(&link.status()) as f64))
    }

    fn label_shards(&self, figure: impl Fn(&ShardFigures) -> u64) -> Vec<Sample> {
        let sample =
            |(number, shard)| Sample::number(figure(shard) as f64).labelled("shard", number);
        self.shards.iter().enumerate().map(sample).collect()
    }

    /// For what every shard knows of the whole broker. One that turns knows best.
    fn broker_wide(&self, figure: fn(&CoreReport) -> u64) -> Vec<Sample> {
        let views = self
            .shards
            .iter()
            .map(|shard| (shard.is_turning, figure(&shard.report)));
        let (_, value) = views.max().unwrap_or_default();
        single(value as f64)
    }
}

fn single(value: f64) -> Vec<Sample> {
    vec![Sample::number(value)]
}
