//! Listening, logging, limits and the process.

use std::fmt::Display;
use std::net::IpAddr;
use std::num::NonZero;
use std::time::Duration;

use ipnet::IpNet;
use itertools::Itertools;

use super::{Accessors, Setting};
use crate::config::BindAddress;
use crate::config::value::{
    BadValue, MAX_INT, auto_or_switch, integer, memory, mode, path, path_or_empty, port, seconds,
    shards, switch, yes_or_no,
};

const MB: usize = 1 << 20;
const GB: usize = 1 << 30;

pub static SETTINGS: &[Setting] = table! {
    /// IP addresses or host names to listen on. `*` and `::*` stand for all of IPv4 and of IPv6. An address with
    /// a leading `-` is skipped if the machine does not have it.
    Fixed("bind", "ADDRESS...") => field!(bind, addresses, spaced),

    /// The TCP port to listen on. 0 turns TCP off.
    Fixed("port", "PORT") => field!(port, port),

    /// The parts among which channels and connections are divided, each of which can run on its own
    /// thread. `auto` is the number of CPUs that the process may use.
    Fixed("shards", "COUNT") => field!(shards, shards, or_auto),

    /// Whether each shard's thread is tied to one CPU. `auto` pins them only if there is a shard
    /// for every CPU in the process's affinity mask.
    Fixed("pin-shards", "auto/yes/no") => field!(pin_shards, auto_or_switch, auto_yes_or_no),

    /// Lets one thread drive several shards for as long as that is as fast. With `no`, each shard
    /// always runs on its own.
    Fixed("elastic-threads", "yes/no") => field!(elastic_threads, switch, yes_or_no),

    /// How long a thread that is out of work looks for more before it sleeps, up to 10000. It
    /// lowers latency, and costs CPU.
    Fixed("busy-poll", "MICROSECONDS") => field!(busy_poll, poll_time, Duration::as_micros),

    /// A Unix socket to listen on.
    Fixed("unixsocket", "PATH") => field!(unixsocket, path, path_or_empty),

    /// The Unix socket's mode, in octal. 0 leaves it to the umask.
    Fixed("unixsocketperm", "MODE") => field!(unixsocketperm, mode, |mode| format!("{mode:o}")),

    /// Connections that may wait to be accepted. The kernel lowers this to `net.core.somaxconn`.
    Fixed("tcp-backlog", "COUNT") => field!(tcp_backlog, |text| integer(text, 0..=MAX_INT)),

    /// The proxies, as IP addresses or networks such as `10.0.0.0/24`, whose connections must begin
    /// with a PROXY protocol header. Nobody else may send one.
    Live("proxy-protocol-from", "NETWORK...") => field!(proxy_protocol_from, networks, spaced),

    /// While the default user has no password, serves only clients on loopback or the Unix socket.
    Live("protected-mode", "yes/no") => field!(protected_mode, switch, yes_or_no),

    /// One of `debug`, `verbose`, `notice`, `warning` and `nothing`.
    Live("loglevel", "LEVEL") => field!(loglevel, str::parse),

    /// The file to append the log to. Empty stands for standard output.
    Fixed("logfile", "PATH") => field!(logfile, path, path_or_empty),

    /// Keeps text that clients chose, such as their names, out of the log.
    Fixed("hide-user-data-from-log", "yes/no") =>
        field!(hide_user_data_from_log, switch, yes_or_no),

    /// SLOWLOG keeps the commands that take at least this long. A negative value keeps none.
    Live("slowlog-log-slower-than", "MICROSECONDS") =>
        field!(slowlog_log_slower_than, |text| integer(text, i64::MIN..=i64::MAX)),

    /// How many entries SLOWLOG keeps. More than 1024 counts as 1024.
    Live("slowlog-max-len", "COUNT") => field!(slowlog_max_len, entries),

    /// How many entries ACL LOG keeps. More than 1024 counts as 1024.
    Live("acllog-max-len", "COUNT") => field!(acllog_max_len, entries),

    /// Goes to the background once the broker listens, except under systemd's `Type=notify` or as a
    /// container's main process.
    Fixed("daemonize", "yes/no") => field!(daemonize, switch, yes_or_no),

    /// A file to write the process id to.
    Fixed("pidfile", "PATH") => field!(pidfile, path, path_or_empty),

    /// Where relative paths start. Empty stands for the working directory.
    Fixed("dir", "PATH") => Accessors {
        set: |config, text| path(text).map(|dir| config.dir.extend(dir)),
        get: |config| config.dir.display().to_string(),
    },

    /// The most connections at one time.
    Live("maxclients", "COUNT") => field!(maxclients, |text| integer(text, 1..=u32::MAX as usize)),

    /// Closes a connection that has been idle this long, unless it is subscribed. 0 never does.
    Live("timeout", "SECONDS") => field!(timeout, seconds, Duration::as_secs),

    /// The silence after which TCP checks that a peer is still there. 0 never checks.
    Live("tcp-keepalive", "SECONDS") => field!(tcp_keepalive, seconds, Duration::as_secs),

    /// The longest argument, and so the longest message: from 1mb to 1gb.
    Live("proto-max-bulk-len", "SIZE") => field!(proto_max_bulk_len, |text| memory(text, MB..=GB)),

    /// The longest request, and the most that one MULTI may queue: from 1mb to 4gb.
    Live("client-query-buffer-limit", "SIZE") =>
        field!(client_query_buffer_limit, |text| memory(text, MB..=4 * GB)),

    /// The memory that all clients together may hold, as a size or as a percentage of what is
    /// available to the process. 0 does not lift the limit: it stands for 1gb or 25%, whichever is
    /// less.
    Live("maxmemory-clients", "SIZE") => field!(maxmemory_clients, str::parse),

    /// The memory that all subscriptions together may take, as a size or as a percentage. Past it,
    /// subscribing gets an error. 0 stands for 50%.
    Live("maxmemory-subscriptions", "SIZE") => field!(maxmemory_subscriptions, str::parse),

    /// Disconnects a `normal` or `pubsub` client whose backlog passes HARD, or stays above SOFT for
    /// SECONDS. A size of 0 is no limit. The class `replica`, or `slave`, has no clients.
    Live("client-output-buffer-limit", "CLASS HARD SOFT SECONDS...") => Accessors {
        set: |config, text| config.output_limits.updated(text).map(|v| config.output_limits = v),
        get: |config| config.output_limits.to_string(),
    },

    /// How many numbers SELECT accepts. Channels are the same in all of them.
    Fixed("databases", "COUNT") => field!(databases, |text| integer(text, 1..=MAX_INT)),

    /// How long a stopping broker waits for subscribers to take their last messages.
    Live("shutdown-timeout", "SECONDS") => field!(shutdown_timeout, seconds, Duration::as_secs),

    /// Serves `/metrics`, `/healthz` and `/readyz` over HTTP on this port. 0 does not.
    Fixed("metrics-port", "PORT") => field!(metrics_port, port),

    /// Like `bind`, for `metrics-port`, which asks for no password.
    Fixed("metrics-bind", "ADDRESS...") => field!(metrics_bind, addresses, spaced),
};

fn addresses(text: &str) -> Result<Vec<BindAddress>, BadValue> {
    text.split_whitespace().map(str::parse).collect()
}

fn networks(text: &str) -> Result<Vec<IpNet>, BadValue> {
    let network = |word: &str| {
        word.parse()
            .or_else(|_| word.parse::<IpAddr>().map(IpNet::from))
    };
    let networks = text.split_whitespace().map(network);
    networks.try_collect().map_err(|_| BadValue::Network)
}

fn spaced(addresses: &[impl Display]) -> String {
    addresses.iter().join(" ")
}

fn or_auto(count: &Option<NonZero<usize>>) -> String {
    count.map_or("auto".into(), |count| count.to_string())
}

fn auto_yes_or_no(choice: &Option<bool>) -> &'static str {
    choice.as_ref().map_or("auto", yes_or_no)
}

fn entries(text: &str) -> Result<usize, BadValue> {
    integer(text, 0..=isize::MAX as usize)
}

fn poll_time(text: &str) -> Result<Duration, BadValue> {
    integer(text, 0..=10_000).map(Duration::from_micros)
}
