//! Listening, logging, limits and the process.

use std::time::Duration;

use itertools::Itertools;

use super::{Setting, path_or_empty, yes_or_no};
use crate::config::BindAddress;
use crate::config::value::{
    BadValue, MAX_INT, auto_or_switch, integer, memory, mode, path, seconds, shards, switch,
};

const MB: usize = 1 << 20;
const GB: usize = 1 << 30;

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "bind",
        shape: "ADDRESS...",
        live: false,
        help: "IP addresses to listen on. `*` and `::*` stand for all of IPv4 and of IPv6. An \
               address with a leading `-` is skipped if the machine does not have it.",
        set: |config, text| addresses(text).map(|v| config.bind = v),
        get: |config| config.bind.iter().join(" "),
    },
    Setting {
        name: "port",
        shape: "PORT",
        live: false,
        help: "The TCP port to listen on. 0 turns TCP off.",
        set: |config, text| integer(text, 0..=u16::MAX).map(|v| config.port = v),
        get: |config| config.port.to_string(),
    },
    Setting {
        name: "shards",
        shape: "COUNT",
        live: false,
        help: "Threads, each of which owns a share of the channels. `auto` is the \
               number of CPUs that the process may use.",
        set: |config, text| shards(text).map(|v| config.shards = v),
        get: |config| config.shards.map_or("auto".into(), |n| n.to_string()),
    },
    Setting {
        name: "pin-shards",
        shape: "auto/yes/no",
        live: false,
        help: "Whether each shard's thread is tied to one CPU. `auto` pins them only if there is \
               a shard for every CPU in the process's affinity mask.",
        set: |config, text| auto_or_switch(text).map(|v| config.pin_shards = v),
        get: |config| config.pin_shards.map_or("auto".into(), yes_or_no),
    },
    Setting {
        name: "elastic-threads",
        shape: "yes/no",
        live: false,
        help: "Lets one thread drive several shards for as long as that is as fast. With `no`, \
               each shard always runs on its own.",
        set: |config, text| switch(text).map(|v| config.elastic_threads = v),
        get: |config| yes_or_no(config.elastic_threads),
    },
    Setting {
        name: "busy-poll",
        shape: "MICROSECONDS",
        live: false,
        help: "How long a thread that is out of work looks for more before it sleeps, up to \
               10000. It lowers latency, and costs CPU.",
        set: |config, text| {
            integer(text, 0..=10_000).map(|v| config.busy_poll = Duration::from_micros(v))
        },
        get: |config| config.busy_poll.as_micros().to_string(),
    },
    Setting {
        name: "unixsocket",
        shape: "PATH",
        live: false,
        help: "A Unix socket to listen on.",
        set: |config, text| path(text).map(|v| config.unixsocket = v),
        get: |config| path_or_empty(config.unixsocket.as_deref()),
    },
    Setting {
        name: "unixsocketperm",
        shape: "MODE",
        live: false,
        help: "The Unix socket's mode, in octal. 0 leaves it to the umask.",
        set: |config, text| mode(text).map(|v| config.unixsocketperm = v),
        get: |config| format!("{:o}", config.unixsocketperm),
    },
    Setting {
        name: "tcp-backlog",
        shape: "COUNT",
        live: false,
        help: "Connections that may wait to be accepted. The kernel lowers this to \
               `net.core.somaxconn`.",
        set: |config, text| integer(text, 0..=MAX_INT).map(|v| config.tcp_backlog = v),
        get: |config| config.tcp_backlog.to_string(),
    },
    Setting {
        name: "protected-mode",
        shape: "yes/no",
        live: true,
        help: "While the default user has no password, serves only clients on loopback or the \
               Unix socket.",
        set: |config, text| switch(text).map(|v| config.protected_mode = v),
        get: |config| yes_or_no(config.protected_mode),
    },
    Setting {
        name: "loglevel",
        shape: "LEVEL",
        live: true,
        help: "One of `debug`, `verbose`, `notice`, `warning` and `nothing`.",
        set: |config, text| text.parse().map(|v| config.loglevel = v),
        get: |config| config.loglevel.to_string(),
    },
    Setting {
        name: "logfile",
        shape: "PATH",
        live: false,
        help: "The file to append the log to. Empty stands for standard output.",
        set: |config, text| path(text).map(|v| config.logfile = v),
        get: |config| path_or_empty(config.logfile.as_deref()),
    },
    Setting {
        name: "hide-user-data-from-log",
        shape: "yes/no",
        live: false,
        help: "Keeps text that clients chose, such as their names, out of the log.",
        set: |config, text| switch(text).map(|v| config.hide_user_data_from_log = v),
        get: |config| yes_or_no(config.hide_user_data_from_log),
    },
    Setting {
        name: "pidfile",
        shape: "PATH",
        live: false,
        help: "A file to write the process id to.",
        set: |config, text| path(text).map(|v| config.pidfile = v),
        get: |config| path_or_empty(config.pidfile.as_deref()),
    },
    Setting {
        name: "dir",
        shape: "PATH",
        live: false,
        help: "Where relative paths start. Empty stands for the working directory.",
        set: |config, text| path(text).map(|v| config.dir.extend(v)),
        get: |config| config.dir.display().to_string(),
    },
    Setting {
        name: "maxclients",
        shape: "COUNT",
        live: true,
        help: "The most connections at one time.",
        set: |config, text| integer(text, 1..=u32::MAX as usize).map(|v| config.maxclients = v),
        get: |config| config.maxclients.to_string(),
    },
    Setting {
        name: "timeout",
        shape: "SECONDS",
        live: true,
        help: "Closes a connection that has been idle this long, unless it is subscribed. 0 never \
               does.",
        set: |config, text| seconds(text).map(|v| config.timeout = v),
        get: |config| config.timeout.as_secs().to_string(),
    },
    Setting {
        name: "tcp-keepalive",
        shape: "SECONDS",
        live: true,
        help: "The silence after which TCP checks that a peer is still there. 0 never checks.",
        set: |config, text| seconds(text).map(|v| config.tcp_keepalive = v),
        get: |config| config.tcp_keepalive.as_secs().to_string(),
    },
    Setting {
        name: "proto-max-bulk-len",
        shape: "SIZE",
        live: true,
        help: "The longest argument, and so the longest message: from 1mb to 1gb.",
        set: |config, text| memory(text, MB..=GB).map(|v| config.proto_max_bulk_len = v),
        get: |config| config.proto_max_bulk_len.to_string(),
    },
    Setting {
        name: "client-query-buffer-limit",
        shape: "SIZE",
        live: true,
        help: "The longest request, and the most that one MULTI may queue: from 1mb to 4gb.",
        set: |config, text| memory(text, MB..=4 * GB).map(|v| config.client_query_buffer_limit = v),
        get: |config| config.client_query_buffer_limit.to_string(),
    },
    Setting {
        name: "maxmemory-clients",
        shape: "SIZE",
        live: true,
        help: "The memory that all clients together may hold, as a size or as a percentage of \
               what is available to the process. 0 does not lift the limit: it stands for 1gb or \
               25%, whichever is less.",
        set: |config, text| text.parse().map(|v| config.maxmemory_clients = v),
        get: |config| config.maxmemory_clients.to_string(),
    },
    Setting {
        name: "maxmemory-subscriptions",
        shape: "SIZE",
        live: true,
        help: "The memory that all subscriptions together may take, as a size or as a percentage. \
               Past it, subscribing gets an error. 0 stands for 50%.",
        set: |config, text| text.parse().map(|v| config.maxmemory_subscriptions = v),
        get: |config| config.maxmemory_subscriptions.to_string(),
    },
    Setting {
        name: "client-output-buffer-limit",
        shape: "CLASS HARD SOFT SECONDS...",
        live: true,
        help: "Disconnects a `normal` or `pubsub` client whose backlog passes HARD, or stays \
               above SOFT for SECONDS. A size of 0 is no limit. The class `replica`, or `slave`, \
               has no clients.",
        set: |config, text| {
            let limits = config.output_limits.updated(text);
            limits.map(|v| config.output_limits = v)
        },
        get: |config| config.output_limits.to_string(),
    },
    Setting {
        name: "databases",
        shape: "COUNT",
        live: false,
        help: "How many numbers SELECT accepts. Channels are the same in all of them.",
        set: |config, text| integer(text, 1..=MAX_INT).map(|v| config.databases = v),
        get: |config| config.databases.to_string(),
    },
    Setting {
        name: "shutdown-timeout",
        shape: "SECONDS",
        live: true,
        help: "How long a stopping broker waits for subscribers to take their last messages.",
        set: |config, text| seconds(text).map(|v| config.shutdown_timeout = v),
        get: |config| config.shutdown_timeout.as_secs().to_string(),
    },
    Setting {
        name: "metrics-port",
        shape: "PORT",
        live: false,
        help: "Serves `/metrics` and `/healthz` over HTTP on this port. 0 does not.",
        set: |config, text| integer(text, 0..=u16::MAX).map(|v| config.metrics_port = v),
        get: |config| config.metrics_port.to_string(),
    },
    Setting {
        name: "metrics-bind",
        shape: "ADDRESS...",
        live: false,
        help: "Like `bind`, for `metrics-port`, which asks for no password.",
        set: |config, text| addresses(text).map(|v| config.metrics_bind = v),
        get: |config| config.metrics_bind.iter().join(" "),
    },
];

fn addresses(text: &str) -> Result<Vec<BindAddress>, BadValue> {
    text.split_whitespace().map(str::parse).collect()
}
