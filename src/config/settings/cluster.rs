//! How this node joins others, and what it tells cluster clients.

use std::num::NonZero;
use std::path::PathBuf;

#[cfg(feature = "nats")]
use async_nats::ServerAddr;
use itertools::Itertools;

use super::{Setting, URLS_SHAPE, path_or_empty, yes_or_no};
use crate::config::value::{BadValue, host, integer, memory, path, switch};

/// A build without the link keeps the URLs unchecked, and refuses to start if there is one.
#[cfg(not(feature = "nats"))]
type ServerAddr = String;

const MB: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterConfig {
    /// None stands for a node on its own.
    pub urls: Vec<ServerAddr>,
    pub name: String,
    pub credentials_file: Option<PathBuf>,
    pub ca_cert_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// `None` stands for what suits the NATS at hand.
    pub replicas: Option<NonZero<usize>>,
    pub retention_bytes: usize,
    pub buffer_bytes: usize,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            name: "default".into(),
            credentials_file: None,
            ca_cert_file: None,
            cert_file: None,
            key_file: None,
            replicas: None,
            retention_bytes: 1024 * MB,
            buffer_bytes: 256 * MB,
        }
    }
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "nats-url",
        shape: URLS_SHAPE,
        live: false,
        help: "Joins other nodes through these NATS servers. A URL starts with `nats://` or \
               `tls://`, and may hold `user:password@` or `token@`, which CONFIG GET leaves out.",
        set: |config, text| urls(text).map(|v| config.cluster.urls = v),
        get: |config| config.cluster.urls.iter().flat_map(shown).join(","),
    },
    Setting {
        name: "cluster-name",
        shape: "NAME",
        live: false,
        help: "Keeps clusters apart on one NATS: up to 64 letters, digits, `-` and `_`.",
        set: |config, text| name(text).map(|v| config.cluster.name = v),
        get: |config| config.cluster.name.clone(),
    },
    Setting {
        name: "nats-credentials-file",
        shape: "PATH",
        live: false,
        help: "A `.creds` file with the JWT and the key to log in to NATS with.",
        set: |config, text| path(text).map(|v| config.cluster.credentials_file = v),
        get: |config| path_or_empty(config.cluster.credentials_file.as_deref()),
    },
    Setting {
        name: "nats-ca-cert-file",
        shape: "PATH",
        live: false,
        help: "Requires TLS towards NATS, and trusts these authorities instead of the system's.",
        set: |config, text| path(text).map(|v| config.cluster.ca_cert_file = v),
        get: |config| path_or_empty(config.cluster.ca_cert_file.as_deref()),
    },
    Setting {
        name: "nats-cert-file",
        shape: "PATH",
        live: false,
        help: "Requires TLS towards NATS, and shows it this certificate.",
        set: |config, text| path(text).map(|v| config.cluster.cert_file = v),
        get: |config| path_or_empty(config.cluster.cert_file.as_deref()),
    },
    Setting {
        name: "nats-key-file",
        shape: "PATH",
        live: false,
        help: "The key of `nats-cert-file`.",
        set: |config, text| path(text).map(|v| config.cluster.key_file = v),
        get: |config| path_or_empty(config.cluster.key_file.as_deref()),
    },
    Setting {
        name: "nats-replicas",
        shape: "COUNT",
        live: false,
        help: "Copies of the stream, if this node makes it. 0 stands for 3 on a NATS cluster, \
               and 1 on a single server.",
        set: |config, text| integer(text, 0..=5).map(|v| config.cluster.replicas = NonZero::new(v)),
        get: |config| config.cluster.replicas.map_or(0, usize::from).to_string(),
    },
    Setting {
        name: "nats-retention",
        shape: "SIZE",
        live: false,
        help: "How much the stream keeps for nodes that are behind, if this node makes it.",
        set: |config, text| {
            memory(text, 4 * MB..=usize::MAX / 2).map(|v| config.cluster.retention_bytes = v)
        },
        get: |config| config.cluster.retention_bytes.to_string(),
    },
    Setting {
        name: "nats-buffer",
        shape: "SIZE",
        live: false,
        help: "How much this node keeps for the others while the link is down.",
        set: |config, text| {
            memory(text, 8 * MB..=usize::MAX / 2).map(|v| config.cluster.buffer_bytes = v)
        },
        get: |config| config.cluster.buffer_bytes.to_string(),
    },
    Setting {
        name: "cluster-enabled",
        shape: "yes/no",
        live: false,
        help: "Matches cluster clients, with the slots split over the live nodes.",
        set: |config, text| switch(text).map(|v| config.cluster_enabled = v),
        get: |config| yes_or_no(config.cluster_enabled),
    },
    Setting {
        name: "cluster-announce-ip",
        shape: "HOST",
        live: true,
        help: "The address that cluster clients are told to use. Empty stands for the one that \
               they connected to, and on other nodes for the one from which this one reaches NATS.",
        set: |config, text| host(text).map(|v| config.cluster_announce_ip = v),
        get: |config| config.cluster_announce_ip.clone().unwrap_or_default(),
    },
    Setting {
        name: "cluster-announce-port",
        shape: "PORT",
        live: true,
        help: "The port that cluster clients are told to use. 0 stands for `port`.",
        set: |config, text| integer(text, 0..=u16::MAX).map(|v| config.cluster_announce_port = v),
        get: |config| config.cluster_announce_port.to_string(),
    },
];

fn urls(text: &str) -> Result<Vec<ServerAddr>, BadValue> {
    let is_usable = |url: &ServerAddr| shown(url).is_some();
    let urls = text.split([',', ' ']).filter(|url| !url.is_empty());
    urls.map(|url| url.parse().ok().filter(is_usable).ok_or(BadValue::NatsUrl))
        .collect()
}

/// The URL without its login, or `None` if the link cannot use it.
#[cfg(feature = "nats")]
fn shown(address: &ServerAddr) -> Option<String> {
    let mut url = address.clone().into_inner();
    _ = (url.set_username(""), url.set_password(None));
    (!address.is_websocket() && !address.host().is_empty()).then(|| url.into())
}

#[cfg(not(feature = "nats"))]
fn shown(_: &ServerAddr) -> Option<String> {
    Some(String::new())
}

/// It becomes part of a subject and of a stream's name.
fn name(text: &str) -> Result<String, BadValue> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_valid = (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(fits);
    is_valid.then(|| text.into()).ok_or(BadValue::ClusterName)
}
