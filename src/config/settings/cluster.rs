//! How this node joins others, and what it tells cluster clients.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "nats")]
use async_nats::ServerAddr;
use itertools::Itertools;

use super::{Setting, URLS_SHAPE};
use crate::config::value::{
    BadValue, host, integer, keyword, memory, path, path_or_empty, port, switch, yes_or_no,
};

/// A build without the link keeps the URLs unchecked, and refuses to start if there is one.
#[cfg(not(feature = "nats"))]
type ServerAddr = String;

const MB: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterConfig {
    /// Empty stands for a node on its own.
    pub urls: Vec<ServerAddr>,
    pub name: String,
    pub domain: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub ca_cert_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// `None` stands for what suits the NATS at hand.
    pub replicas: Option<NonZero<usize>>,
    pub retention_bytes: usize,
    pub buffer_bytes: usize,
    pub ack: Ack,
    pub timeout: Duration,
}

/// When a publish is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Stored,
    Local,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            name: "default".into(),
            domain: None,
            credentials_file: None,
            ca_cert_file: None,
            cert_file: None,
            key_file: None,
            replicas: None,
            retention_bytes: 1024 * MB,
            buffer_bytes: 256 * MB,
            ack: Ack::Stored,
            timeout: Duration::from_secs(15),
        }
    }
}

pub static SETTINGS: &[Setting] = table! {
    /// Joins other nodes through these NATS servers. A URL starts with `nats://` or `tls://`, and
    /// may hold `user:password@` or `token@`, which CONFIG GET leaves out.
    Fixed("nats-url", URLS_SHAPE) => field!(cluster.urls, urls, without_logins),

    /// Keeps clusters apart on one NATS: up to 64 letters, digits, `-` and `_`.
    Fixed("cluster-name", "NAME") => field!(cluster.name, name),

    /// The JetStream domain that holds the stream, as seen from a leaf node. Empty stands for the
    /// JetStream of the server itself.
    Fixed("nats-domain", "NAME") =>
        field!(cluster.domain, domain, |name: &Option<String>| name.clone().unwrap_or_default()),

    /// A `.creds` file with the JWT and the key to log in to NATS with. It is read at each connection.
    Fixed("nats-credentials-file", "PATH") => field!(cluster.credentials_file, path, path_or_empty),

    /// Requires TLS towards NATS, and trusts these authorities instead of the system's.
    Fixed("nats-ca-cert-file", "PATH") => field!(cluster.ca_cert_file, path, path_or_empty),

    /// Requires TLS towards NATS, and shows it this certificate.
    Fixed("nats-cert-file", "PATH") => field!(cluster.cert_file, path, path_or_empty),

    /// The key of `nats-cert-file`.
    Fixed("nats-key-file", "PATH") => field!(cluster.key_file, path, path_or_empty),

    /// Copies of the stream, if this node makes it. 0 stands for 3 on a NATS cluster, and 1 on a
    /// single server.
    Fixed("nats-replicas", "COUNT") =>
        field!(cluster.replicas, replicas, |count: &Option<_>| count.map_or(0, usize::from)),

    /// How much the stream keeps for nodes that are behind, if this node makes it.
    Fixed("nats-retention", "SIZE") =>
        field!(cluster.retention_bytes, |text| memory(text, 4 * MB..=usize::MAX / 2)),

    /// How much this node keeps for the others while the link is down.
    Fixed("nats-buffer", "SIZE") =>
        field!(cluster.buffer_bytes, |text| memory(text, 8 * MB..=usize::MAX / 2)),

    /// `stored` answers a publish once NATS has stored it. `local` answers at once, and the other
    /// nodes miss what this one has not sent when it dies.
    Fixed("nats-ack", "stored/local") => field!(cluster.ack, ack, ack_name),

    /// With `nats-ack stored`, how long NATS may store nothing before waiting replies become errors
    /// and new publishes are refused.
    Live("nats-timeout", "SECONDS") => field!(cluster.timeout, timeout, Duration::as_secs),

    /// Answers cluster clients, with the slots split over the live nodes.
    Fixed("cluster-enabled", "yes/no") => field!(cluster_enabled, switch, yes_or_no),

    /// The address that cluster clients are told to use. Empty stands for the one that they
    /// connected to, and on other nodes for the one from which this one reaches NATS.
    Live("cluster-announce-ip", "HOST") =>
        field!(cluster_announce_ip, host, |host: &Option<String>| host.clone().unwrap_or_default()),

    /// The port that cluster clients are told to use. 0 stands for `port`.
    Live("cluster-announce-port", "PORT") => field!(cluster_announce_port, port),
};

fn urls(text: &str) -> Result<Vec<ServerAddr>, BadValue> {
    let is_usable = |url: &ServerAddr| shown(url).is_some();
    let urls = text.split([',', ' ']).filter(|url| !url.is_empty());
    urls.map(|url| url.parse().ok().filter(is_usable).ok_or(BadValue::NatsUrl))
        .collect()
}

fn without_logins(urls: &[ServerAddr]) -> String {
    urls.iter().flat_map(shown).join(",")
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

fn ack(text: &str) -> Result<Ack, BadValue> {
    keyword(text, &[("stored", Ack::Stored), ("local", Ack::Local)]).ok_or(BadValue::NatsAck)
}

fn ack_name(ack: &Ack) -> &'static str {
    match ack {
        Ack::Stored => "stored",
        Ack::Local => "local",
    }
}

fn timeout(text: &str) -> Result<Duration, BadValue> {
    integer(text, 1..=3600).map(Duration::from_secs)
}

fn replicas(text: &str) -> Result<Option<NonZero<usize>>, BadValue> {
    integer(text, 0..=5).map(NonZero::new)
}

fn domain(text: &str) -> Result<Option<String>, BadValue> {
    (!text.is_empty()).then(|| name(text)).transpose()
}

/// The cluster's name becomes part of a subject and of a stream's name.
fn name(text: &str) -> Result<String, BadValue> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_valid = (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(fits);
    is_valid.then(|| text.into()).ok_or(BadValue::ClusterName)
}
