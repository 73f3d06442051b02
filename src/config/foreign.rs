//! The directives of Redis 7 and 8 and Valkey 9 that are not settings here.
//!
//! One is ignored only if its loss changes neither who has access nor who receives a message.
//! In both tables, a name that ends in `*` stands for all that begin that way.

use super::Config;
use super::settings::Setting;

/// What the loader itself acts on.
const DIRECTIVES: [&str; 3] = ["include", "rename-command", "user"];

/// Each topic and its names.
pub static IGNORED: &[(&str, &str)] = &[
    (
        "Keys and scripts",
        "active-defrag-* active-expire-effort activedefrag activerehashing array-* \
         busy-reply-threshold hash-* hll-sparse-max-bytes import-mode key-* lazyexpire-* \
         lazyfree-* lfu-* list-* locale-collate lua-* maxmemory maxmemory-eviction-tenacity \
         maxmemory-policy maxmemory-samples set-max-* stream-* tracking-table-max-keys vset-* \
         zset-*",
    ),
    (
        "Persistence",
        "aof-* appenddirname appendfilename appendfsync appendonly auto-aof-* dbfilename \
         loading-* no-appendfsync-on-rewrite rdb-* rdbchecksum rdbcompression \
         sanitize-dump-payload save shutdown-on-* stop-writes-on-bgsave-error",
    ),
    (
        "Links to other servers",
        "bind-source-addr dual-channel-replication-enabled masterauth masteruser min-replicas-* \
         min-slaves-* primaryauth primaryuser propagation-error-behavior repl-* \
         replica-announce* replica-full-* replica-ignore-* replica-lazy-flush replica-priority \
         replica-read-only replica-serve-stale-data slave-announce-* slave-ignore-maxmemory \
         slave-lazy-flush slave-priority slave-read-only slave-serve-stale-data tls-client-* \
         tls-replication",
    ),
    (
        "Clusters of several nodes",
        "availability-zone cluster-allow-* cluster-announce-bus-port \
         cluster-announce-human-nodename cluster-blacklist-ttl cluster-compatibility-* \
         cluster-config-* cluster-databases cluster-link-* cluster-manual-* cluster-message-* \
         cluster-migration-barrier cluster-node-timeout cluster-ping-interval cluster-port \
         cluster-replica-* cluster-require-full-coverage cluster-slave-* cluster-slot-* \
         slot-migration-*",
    ),
    (
        "The process",
        "always-show-logo aof_rewrite_cpulist bgsave-cpulist bgsave_cpulist bio-cpulist \
         bio_cpulist crash-* disable-thp extended-redis-compatibility ignore-warnings \
         jemalloc-bg-thread oom-score-* proc-title-template server-cpulist server_cpulist \
         set-proc-title supervised",
    ),
    (
        "Tuning",
        "dynamic-hz events-per-io-thread hz io-threads* lookahead max-new-* min-io-threads-* \
         min-string-size-* mptcp prefetch-batch-max-size rdma-bind rdma-completion-vector \
         rdma-rx-size tls-dh-params-file tls-key-file-pass tls-prefer-server-ciphers \
         tls-session-*",
    ),
    (
        "Diagnostics",
        "commandlog-* debug-context enable-debug-assert latency-* log-format \
         log-timestamp-format slowlog-entry-* syslog-* use-exit-on-panic watchdog-period",
    ),
    (
        "Commands that do not exist",
        "enable-debug-command enable-module-command enable-protected-configs",
    ),
];

pub struct Refusal {
    pub names: &'static [&'static str],
    /// Values that ask for nothing that the broker lacks.
    pub harmless: &'static [&'static str],
    /// What must be in use for any value to matter.
    pub needs: Option<Feature>,
    pub reason: &'static str,
}

#[derive(Clone, Copy)]
pub struct Feature {
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "only the manual's table shows it")
    )]
    pub setting: &'static str,
    pub is_on: fn(&Config) -> bool,
}

const TLS: Option<Feature> = Some(Feature {
    setting: "`tls-port`",
    is_on: |config| config.tls.port != 0,
});
const CLUSTER: Option<Feature> = Some(Feature {
    setting: "`cluster-enabled`",
    is_on: |config| config.cluster_enabled,
});
const UNIX_SOCKET: Option<Feature> = Some(Feature {
    setting: "`unixsocket`",
    is_on: |config| config.unixsocket.is_some(),
});

/// The modules that come with Redis 8. They only add kinds of keys.
const KEY_MODULES: [&str; 4] = [
    "redisbloom.so",
    "redisearch.so",
    "redistimeseries.so",
    "rejson.so",
];

pub static REFUSED: &[Refusal] = &[
    Refusal {
        names: &["tls-ciphers", "tls-ciphersuites"],
        harmless: &["", "default"],
        needs: TLS,
        reason: "the ciphers are always AES-GCM and ChaCha20-Poly1305, so one that it rules out \
                 could be used",
    },
    Refusal {
        names: &["tls-auth-clients-user"],
        harmless: &["off"],
        needs: TLS,
        reason: "a certificate does not choose a user, so its client would have other rights",
    },
    Refusal {
        names: &["tls-auto-reload-interval"],
        harmless: &["0"],
        needs: TLS,
        reason: "certificates are read again only on SIGHUP, so a withdrawn one would stay in use",
    },
    Refusal {
        names: &[
            "tls-cluster",
            "cluster-announce-tls-port",
            "cluster-announce-client-tls-port",
        ],
        harmless: &["0", "no"],
        needs: CLUSTER,
        reason: "the cluster has no TLS settings of its own; cluster-announce-port gives the port \
                 that clients are told",
    },
    Refusal {
        names: &["unixsocketgroup"],
        harmless: &[""],
        needs: UNIX_SOCKET,
        reason: "unixsocketperm would give access to the process's group instead",
    },
    Refusal {
        names: &["socket-mark-id"],
        harmless: &["0"],
        needs: None,
        reason: "firewall and routing rules that look for the mark would not apply",
    },
    Refusal {
        names: &["replicaof", "slaveof"],
        harmless: &["", "no one"],
        needs: None,
        reason: "there is no replication, so messages published on the primary would not arrive",
    },
    Refusal {
        names: &["notify-keyspace-events"],
        harmless: &[""],
        needs: None,
        reason: "there are no keys, so subscribers would wait for events that never come",
    },
    Refusal {
        names: &[
            "cluster-announce-hostname",
            "cluster-announce-client-ipv4",
            "cluster-announce-client-ipv6",
            "cluster-announce-client-port",
            "cluster-preferred-endpoint-type",
        ],
        harmless: &["", "0", "ip"],
        needs: CLUSTER,
        reason: "cluster clients are told only cluster-announce-ip and cluster-announce-port",
    },
    Refusal {
        names: &["rdma-port"],
        harmless: &["0"],
        needs: None,
        reason: "there is no RDMA, so its clients could not connect",
    },
    Refusal {
        names: &["loadmodule"],
        harmless: &[],
        needs: None,
        reason: "there are no modules, and one may check access or publish messages",
    },
    Refusal {
        names: &["sentinel"],
        harmless: &[],
        needs: None,
        reason: "the broker watches no other server; sentinel-port answers Sentinel clients",
    },
];

pub enum Verdict {
    Ignored,
    Refused(&'static Refusal),
    Unknown,
}

/// `name` is in lower case.
pub fn judge(name: &str, values: &[String]) -> Verdict {
    let covers = |entry: &str| match entry.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == entry,
    };
    if ignored_names().any(covers) {
        return Verdict::Ignored;
    }
    let Some(refusal) = REFUSED.iter().find(|r| r.names.iter().copied().any(covers)) else {
        return Verdict::Unknown;
    };
    let value = values.join(" ").to_ascii_lowercase();
    let is_harmless = match (name, values) {
        // A missing value is not an empty one: it may be a password that the shell lost.
        (_, []) => false,
        ("loadmodule", [path, ..]) => {
            KEY_MODULES.contains(&path.rsplit('/').next().unwrap_or(path))
        }
        // Without either of these, no class of events is published.
        ("notify-keyspace-events", [classes]) => !classes.contains(['K', 'E']),
        _ => refusal.harmless.contains(&value.as_str()),
    };
    if is_harmless {
        Verdict::Ignored
    } else {
        Verdict::Refused(refusal)
    }
}

/// `name` is in lower case.
pub fn is_known(name: &str) -> bool {
    Setting::named(name).is_some()
        || DIRECTIVES.contains(&name)
        || !matches!(judge(name, &[]), Verdict::Unknown)
}

/// The known name that is most like `name`. Of equals, a setting comes first.
pub fn nearest_name(name: &str) -> &'static str {
    let settings = Setting::all().map(|setting| setting.name);
    let refused = REFUSED.iter().flat_map(|r| r.names.iter().copied());
    let known = settings
        .chain(DIRECTIVES)
        .chain(refused)
        .chain(ignored_names());
    let unlikeness = |known: &str| -strsim::jaro_winkler(name, known);
    let nearest = known.min_by(|a, b| unlikeness(a).total_cmp(&unlikeness(b)));
    nearest.expect("the tables are not empty")
}

fn ignored_names() -> impl Iterator<Item = &'static str> {
    IGNORED.iter().flat_map(|(_, names)| names.split(' '))
}
