//! The text of INFO: Redis's sections and field names, and a section of our own. It only reads.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::{ProcessUsage, REDIS_VERSION, Server};
use crate::cluster::Member;
use crate::counters::{CoreReport, Counters, Eviction};

type Section = fn(&mut Info);

/// Each section's name, whether INFO shows it by default, and its writer.
const SECTIONS: &[(&str, bool, Section)] = &[
    ("Server", true, server),
    ("Clients", true, clients),
    ("Memory", true, memory),
    ("Persistence", true, persistence),
    ("Stats", true, stats),
    ("Replication", true, replication),
    ("CPU", true, cpu),
    ("Commandstats", false, commandstats),
    ("Errorstats", true, errorstats),
    ("Cluster", true, cluster),
    ("Keyspace", true, |_| ()),
    ("Corecast", true, corecast),
    ("Link", true, link),
    ("Bridge", true, bridge),
];

struct Info<'a> {
    server: &'a Server,
    cores: &'a [CoreReport],
    command_names: &'a [&'a str],
    usage: ProcessUsage,
    text: String,
}

/// `wanted` holds INFO's arguments in lower case.
pub fn render(
    server: &Server,
    usage: ProcessUsage,
    cores: &[CoreReport],
    command_names: &[&str],
    wanted: &[Vec<u8>],
) -> String {
    let wants = |name: &str| {
        wanted
            .iter()
            .any(|word| word == name.to_lowercase().as_bytes())
    };
    let mut info = Info {
        server,
        cores,
        command_names,
        usage,
        text: String::new(),
    };
    for &(name, is_default, write) in SECTIONS {
        let by_default = is_default && (wanted.is_empty() || wants("default"));
        if by_default || wants(name) || wants("all") || wants("everything") {
            let gap = if info.text.is_empty() { "" } else { "\r\n" };
            info.text += &format!("{gap}# {name}\r\n");
            write(&mut info);
        }
    }
    info.text
}

impl Info<'_> {
    fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.text, "{name}:{value}\r\n");
    }

    fn sum(&mut self, name: &str, figure: impl Fn(&CoreReport) -> u64) {
        self.field(name, self.cores.iter().map(figure).sum::<u64>());
    }

    fn count(&mut self, name: &str, counter: impl Fn(&Counters) -> u64) {
        self.sum(name, |core| counter(&core.counters));
    }

    fn max(&mut self, name: &str, figure: impl Fn(&CoreReport) -> u64) {
        self.field(name, self.cores.iter().map(figure).max().unwrap_or(0));
    }

    fn bytes(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        let human = match (bytes.checked_ilog2().unwrap_or(0) / 10).min(4) {
            0 => format!("{bytes}B"),
            power => {
                let unit = ["K", "M", "G", "T"][power as usize - 1];
                format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
            }
        };
        self.field(format_args!("{name}_human"), human);
    }
}

fn server(info: &mut Info) {
    let (server, config) = (info.server, info.server.config());
    let uptime_seconds = server.now().as_secs();
    let file = config.file.as_deref().map(|path| path.to_string_lossy());
    info.field("redis_version", REDIS_VERSION);
    info.field("corecast_version", env!("CARGO_PKG_VERSION"));
    info.field("redis_mode", server.mode());
    info.field("os", server.host.operating_system());
    info.field("arch_bits", usize::BITS);
    info.field("multiplexing_api", "epoll");
    info.field("process_id", std::process::id());
    info.field("run_id", server.run_id);
    info.field("tcp_port", config.port);
    info.field("server_time_usec", server.host.unix_time().as_micros());
    info.field("uptime_in_seconds", uptime_seconds);
    info.field("uptime_in_days", uptime_seconds / 86_400);
    info.field(
        "config_file",
        file.unwrap_or_default().replace(['\r', '\n'], " "),
    );
}

fn clients(info: &mut Info) {
    info.sum("connected_clients", |core| core.clients);
    info.field("maxclients", info.server.config().maxclients);
    info.max("client_recent_max_input_buffer", |core| {
        core.largest_request_bytes
    });
    info.max("client_recent_max_output_buffer", |core| {
        core.largest_backlog_bytes
    });
    info.field("blocked_clients", 0);
    info.field(
        "tracking_clients",
        info.server.diagnostics.tracking_clients.get(),
    );
    info.sum("pubsub_clients", |core| core.subscribers);
}

fn memory(info: &mut Info) {
    info.bytes("used_memory", info.usage.anonymous_bytes);
    info.bytes("used_memory_rss", info.usage.resident_bytes);
    info.bytes("used_memory_peak", info.usage.peak_resident_bytes);
    info.bytes("total_system_memory", info.server.memory_bytes as u64);
    info.bytes("maxmemory", 0);
    info.field("maxmemory_policy", "noeviction");
    let ratio = info.usage.resident_bytes as f64 / info.usage.anonymous_bytes.max(1) as f64;
    info.field("mem_fragmentation_ratio", format_args!("{ratio:.2}"));
    info.max("mem_clients_normal", |core| core.budget_used_bytes);
}

/// Clients wait for `loading:0` before they send anything.
fn persistence(info: &mut Info) {
    for name in [
        "loading",
        "rdb_bgsave_in_progress",
        "aof_enabled",
        "aof_rewrite_in_progress",
    ] {
        info.field(name, 0);
    }
}

fn stats(info: &mut Info) {
    info.count("total_connections_received", |c| c.connections);
    info.count("total_commands_processed", |c| c.total_commands());
    info.count("instantaneous_ops_per_sec", |c| c.per_second[0]);
    info.count("total_net_input_bytes", |c| c.input_bytes);
    info.count("total_net_output_bytes", |c| c.output_bytes);
    for (name, index) in [
        ("instantaneous_input_kbps", 1),
        ("instantaneous_output_kbps", 2),
    ] {
        let bytes: u64 = info
            .cores
            .iter()
            .map(|core| core.counters.per_second[index])
            .sum();
        info.field(name, format_args!("{:.2}", bytes as f64 / 1024.0));
    }
    info.field("rejected_connections", info.server.rejected_connections());
    info.count("acl_access_denied_auth", |c| c.denied_logins);
    info.count("acl_access_denied_cmd", |c| c.denied_commands);
    info.field("acl_access_denied_key", 0);
    info.count("acl_access_denied_channel", |c| c.denied_channels);
    info.count("evicted_clients", |c| c.evictions.iter().sum());
    info.sum("pubsub_channels", |core| core.channels);
    info.max("pubsub_patterns", |core| core.patterns);
    info.max("pubsub_groups", |core| core.queue_groups);
    info.max("pubsub_watches", |core| core.watches);
    info.sum("pubsubshard_channels", |core| core.shard_channels);
    info.count("total_error_replies", |c| c.error_replies);
    info.count("client_query_buffer_limit_disconnections", |c| {
        c.oversized_requests
    });
    for (name, reason) in [
        (
            "client_output_buffer_limit_disconnections",
            Eviction::OutputLimit,
        ),
        ("client_budget_disconnections", Eviction::Budget),
        ("client_stall_disconnections", Eviction::Stalled),
        ("client_unreachable_disconnections", Eviction::Unreachable),
        ("client_gap_disconnections", Eviction::Gap),
    ] {
        info.count(name, |c| c.evictions[reason as usize]);
    }
}

fn replication(info: &mut Info) {
    info.field("role", "master");
    info.field("connected_slaves", 0);
    info.field("master_repl_offset", 0);
}

fn cpu(info: &mut Info) {
    let (system, user) = (info.usage.system_time, info.usage.user_time);
    for (name, time) in [("used_cpu_sys", system), ("used_cpu_user", user)] {
        info.field(name, format_args!("{:.6}", time.as_secs_f64()));
    }
}

fn commandstats(info: &mut Info) {
    for (index, name) in info.command_names.iter().enumerate() {
        let (mut calls, mut nanoseconds, mut rejected, mut failed) = (0, 0, 0, 0);
        for command in info
            .cores
            .iter()
            .filter_map(|core| core.counters.commands.get(index))
        {
            calls += command.calls;
            nanoseconds += command.time.as_nanos();
            rejected += command.rejected;
            failed += command.failed;
        }
        if calls + rejected > 0 {
            let (usec, each) = (
                nanoseconds / 1000,
                nanoseconds as f64 / 1e3 / calls.max(1) as f64,
            );
            info.field(
                format_args!("cmdstat_{name}"),
                format_args!(
                    "calls={calls},usec={usec},usec_per_call={each:.2},\
                     rejected_calls={rejected},failed_calls={failed}"
                ),
            );
        }
    }
}

fn errorstats(info: &mut Info) {
    let mut totals = BTreeMap::<_, u64>::new();
    for (code, count) in info.cores.iter().flat_map(|core| &core.counters.errors) {
        *totals.entry(code).or_default() += count;
    }
    for (code, count) in totals {
        info.field(
            format_args!("errorstat_{code}"),
            format_args!("count={count}"),
        );
    }
}

fn cluster(info: &mut Info) {
    info.field(
        "cluster_enabled",
        u8::from(info.server.config().cluster_enabled),
    );
}

fn corecast(info: &mut Info) {
    let threading = info.server.threading.get().copied().unwrap_or_default();
    info.field("shards", info.cores.len());
    info.field("active_threads", info.server.active_threads.load(Relaxed));
    info.count("moved_connections", |c| c.moved_connections);
    info.field("shards_pinned", u8::from(threading.is_pinned));
    let executor = if threading.uses_executor {
        "glommio"
    } else {
        "threads"
    };
    info.field("executor", executor);
    info.field("client_budget", info.server.budget_bytes());
    info.max("client_budget_used", |core| core.budget_used_bytes);
    info.field(
        "subscription_memory",
        info.server.subscription_limit_bytes(),
    );
    info.field(
        "subscription_memory_used",
        info.server.subscriptions.bytes(),
    );
    for (number, core) in info.cores.iter().enumerate() {
        let figures = [
            ("clients", core.clients),
            ("subscriptions", core.subscriptions),
            ("backlog_bytes", core.backlog_bytes),
            ("batches", core.counters.batches),
            ("channels", core.channels + core.shard_channels),
            ("publishes", core.counters.publishes),
            ("deliveries", core.counters.deliveries),
        ];
        let figures = figures.map(|(name, value)| format!("{name}={value}"));
        info.field(format_args!("shard_{number}"), figures.join(","));
    }
}

fn bridge(info: &mut Info) {
    let status = info.server.bridge.status().clone();
    info.field("bridge_state", status.state.name());
    info.field("bridge_error", status.error);
    info.field("bridge_unanswered_bytes", status.unanswered_bytes);
    info.field("bridge_sent_messages", status.sent_messages);
    info.field("bridge_received_messages", status.received_messages);
    info.field("bridge_unconfirmed_messages", status.unconfirmed_messages);
    info.field("bridge_gaps", status.gaps);
}

fn link(info: &mut Info) {
    let Some(status) = info.server.link.get().map(|link| link.status().clone()) else {
        return info.field("link_state", "none");
    };
    info.field("link_state", if status.is_up { "up" } else { "down" });
    info.field("link_cluster_name", &info.server.config().cluster.name);
    info.field("link_unsent_bytes", status.unsent_bytes);
    info.field("link_unread_parcels", status.unread_segments);
    info.field("link_sent_bytes", status.sent_bytes);
    info.field("link_received_bytes", status.received_bytes);
    info.field("link_dropped_bytes", status.dropped_bytes);
    info.field("link_unconfirmed_replies", status.unconfirmed_replies);
    info.field("link_refused_publishes", status.refused_publishes);
    info.field("link_gaps", status.gaps);
    info.field("link_unanswered_queries", status.unanswered_queries);
    info.field("link_peers", status.peers.len());
    for (number, Member { id, host, port, .. }) in status.peers.iter().enumerate() {
        let host = host.escape_default();
        info.field(
            format_args!("link_peer_{number}"),
            format_args!("id={id},host={host},port={port}"),
        );
    }
}
