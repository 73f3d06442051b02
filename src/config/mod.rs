//! What the operator has asked for, in redis.conf's names, syntax and units.
//!
//! ```text
//!  sources --> users --> loader --+--> settings <-- live (CONFIG), reference (--help, docs)
//!                                 +--> foreign: Redis's other directives, ignored or refused
//! ```
//!
//! Only the loader reads files, and nothing here acts on a setting.

mod arguments;
mod error;
mod foreign;
mod live;
mod loader;
mod reference;
mod settings;
mod sources;
mod types;
mod users;
mod value;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::catalog::Renames;

pub use error::ConfigError;
pub use live::SetError;
pub use loader::Loaded;
pub use reference::help;
pub use settings::access::AccessConfig;
pub use settings::bridge::{BridgeConfig, BridgeUrl};
pub use settings::cluster::{Ack, ClusterConfig};
pub use settings::sentinel::SentinelConfig;
pub use settings::tls::{AuthClients, TlsConfig, TlsVersion};
pub use sources::{Invocation, parse};
pub use types::{BindAddress, Host, LogLevel, MemoryBudget, OutputLimit, OutputLimits};

/// Each field but `file` and `renames` is the setting of the same name, which docs/configuration.md describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The absolute path of the file named on the command line.
    pub file: Option<PathBuf>,
    pub bind: Vec<BindAddress>,
    /// 0 stands for no TCP at all.
    pub port: u16,
    /// `None` stands for one per CPU that the process may use.
    pub shards: Option<NonZero<usize>>,
    /// `None` pins them if they fill the CPUs that the process may use.
    pub pin_shards: Option<bool>,
    pub elastic_threads: bool,
    /// Zero stands for not at all.
    pub busy_poll: Duration,
    pub unixsocket: Option<PathBuf>,
    /// 0 leaves the mode that the umask gives.
    pub unixsocketperm: u32,
    pub tcp_backlog: u32,
    pub proxy_protocol_from: Vec<IpNet>,
    pub daemonize: bool,
    /// What the `rename-command` lines add up to.
    pub renames: Renames,
    pub loglevel: LogLevel,
    pub logfile: Option<PathBuf>,
    pub hide_user_data_from_log: bool,
    /// In microseconds. A negative value stands for never.
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub acllog_max_len: usize,
    pub pidfile: Option<PathBuf>,
    /// Already joined to the other paths, so the process need not change directory.
    pub dir: PathBuf,
    pub protected_mode: bool,
    pub cluster_enabled: bool,
    pub cluster_announce_ip: Option<String>,
    /// 0 stands for `port`.
    pub cluster_announce_port: u16,
    pub databases: u32,
    pub maxclients: usize,
    /// Zero stands for never.
    pub timeout: Duration,
    /// Zero stands for no probes.
    pub tcp_keepalive: Duration,
    pub proto_max_bulk_len: usize,
    pub client_query_buffer_limit: usize,
    pub maxmemory_clients: MemoryBudget,
    pub maxmemory_subscriptions: MemoryBudget,
    pub output_limits: OutputLimits,
    pub shutdown_timeout: Duration,
    /// 0 stands for no metrics.
    pub metrics_port: u16,
    pub metrics_bind: Vec<BindAddress>,
    pub access: AccessConfig,
    pub sentinel: SentinelConfig,
    pub tls: TlsConfig,
    pub bridge: BridgeConfig,
    pub cluster: ClusterConfig,
}

impl Config {
    /// Whether there may be other nodes.
    pub fn is_linked(&self) -> bool {
        !self.cluster.urls.is_empty()
    }

    /// Whether a publish is answered only once NATS has stored it.
    pub fn holds_replies(&self) -> bool {
        self.is_linked() && self.cluster.ack == Ack::Stored
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,
            bind: BindAddress::LOOPBACK.into(),
            port: 6379,
            shards: None,
            pin_shards: None,
            elastic_threads: true,
            busy_poll: Duration::ZERO,
            unixsocket: None,
            unixsocketperm: 0,
            tcp_backlog: 4096,
            proxy_protocol_from: Vec::new(),
            daemonize: false,
            renames: Renames::default(),
            loglevel: LogLevel::Notice,
            logfile: None,
            hide_user_data_from_log: false,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            acllog_max_len: 128,
            pidfile: None,
            dir: PathBuf::new(),
            protected_mode: true,
            cluster_enabled: false,
            cluster_announce_ip: None,
            cluster_announce_port: 0,
            databases: 16,
            maxclients: 1_000_000,
            timeout: Duration::ZERO,
            tcp_keepalive: Duration::from_secs(300),
            proto_max_bulk_len: 512 << 20,
            client_query_buffer_limit: 1 << 30,
            maxmemory_clients: MemoryBudget::Auto,
            maxmemory_subscriptions: MemoryBudget::Auto,
            output_limits: OutputLimits::default(),
            shutdown_timeout: Duration::from_secs(10),
            metrics_port: 0,
            metrics_bind: BindAddress::LOOPBACK.into(),
            access: AccessConfig::default(),
            sentinel: SentinelConfig::default(),
            tls: TlsConfig::default(),
            bridge: BridgeConfig::default(),
            cluster: ClusterConfig::default(),
        }
    }
}
