//! Defines and parses what a run is asked to do. The field comments are the command's `--help`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser};
use serde::{Serialize, Serializer};

use crate::protocol::Protocol;

/// The largest bulk string that Redis accepts by default.
const MAX_PAYLOAD: ByteSize = ByteSize::mib(512);
/// Just under 8 MiB, Redis's soft limit on a subscriber's backlog and the lowest among the peers.
const DEFAULT_WINDOW_BYTES: usize = 8_000_000;
/// An allowance for framing, the same for all protocols so that all get the same window.
const FRAMING_BYTES: usize = 64;

/// The server to load.
#[derive(Clone, Parser)]
// As in redis-cli, -h is the host.
#[command(next_help_heading = "Server", disable_help_flag = true)]
pub struct Target {
    /// Host name or address
    #[arg(long, short, default_value = "127.0.0.1")]
    pub host: String,

    /// TCP port [default: 6379, or 4222 for NATS]
    #[arg(long, short)]
    pub port: Option<u16>,

    /// Unix socket, instead of a host and a port
    #[arg(long, short, value_name = "PATH", conflicts_with_all = ["host", "port", "tls"])]
    pub socket: Option<PathBuf>,

    /// Put the subscribers on this server; repeat it to spread them over several
    #[arg(long = "subscriber-address", value_name = "HOST:PORT")]
    pub subscriber_addresses: Vec<Endpoint>,

    /// Wire protocol
    #[arg(long, value_enum, default_value_t = Protocol::Resp2)]
    pub protocol: Protocol,

    /// User to authenticate as
    #[arg(long, requires = "password")]
    pub user: Option<String>,

    /// Password; for NATS without --user, the token
    #[arg(
        long,
        short = 'a',
        alias = "pass",
        env = "LOADGEN_PASSWORD",
        hide_env_values = true
    )]
    pub password: Option<String>,

    /// Report the CPU use of this local process; repeat it for the sum of several
    #[arg(long = "server-pid", value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub server_pids: Vec<i32>,

    #[command(flatten)]
    pub tls: TlsOptions,
}

impl Target {
    /// Where the publishers connect.
    pub(crate) fn endpoint(&self) -> Endpoint {
        match &self.socket {
            Some(path) => Endpoint::Unix(path.clone()),
            None => Endpoint::Tcp {
                host: self.host.clone(),
                port: self.port.unwrap_or(self.protocol.default_port()),
            },
        }
    }

    /// Where the subscribers connect. The list is never empty.
    pub(crate) fn subscriber_endpoints(&self) -> Vec<Endpoint> {
        match &self.subscriber_addresses[..] {
            [] => vec![self.endpoint()],
            addresses => addresses.into(),
        }
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// Connect with TLS
    #[arg(long)]
    pub tls: bool,

    /// Authorities that sign the server's certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls")]
    pub cacert: Option<PathBuf>,

    /// Certificate to show to the server, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls", "key"])]
    pub cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,

    /// Name to ask the server for, and to expect in its certificate [default: its host]
    #[arg(long, value_name = "NAME", requires = "tls")]
    pub sni: Option<String>,

    /// Accept any certificate from the server
    #[arg(long, requires = "tls")]
    pub insecure: bool,
}

/// Where a server listens.
#[derive(Clone)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let endpoint = text.rsplit_once(':').and_then(|(host, port)| {
            let (host, port) = (host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?);
            (!host.is_empty()).then_some(Self::Tcp { host, port })
        });
        endpoint.ok_or("expected a host and a port, such as node-2:6379 or [::1]:6379")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The load, which means the same for every protocol.
#[derive(Clone, Debug, Parser, Serialize)]
#[command(next_help_heading = "Load")]
pub struct Workload {
    /// Publishing connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(100_000))]
    pub publishers: usize,

    /// Subscribing connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1_000_000))]
    pub subscribers: usize,

    /// Channels to publish to [default: 1, or one per pattern]
    #[arg(long, value_name = "N", value_parser = count(10_000_000))]
    pub channels: Option<usize>,

    /// Subscribe to N patterns instead of channels; each publish matches one of them
    #[arg(long, value_name = "N", value_parser = count(10_000_000))]
    pub patterns: Option<usize>,

    /// Subscribers per channel or pattern [default: as few as give everyone a subscription]
    #[arg(long, value_name = "N", value_parser = count(1_000_000))]
    pub fanout: Option<usize>,

    /// Draw each channel's subscribers at random, so that each holds a different mix
    #[arg(long, requires = "fanout")]
    pub mix: bool,

    /// Give each subscriber its own spelling of its patterns, so that a publish matches many
    #[arg(long, requires = "patterns")]
    pub overlap: bool,

    /// Make the subscribers to each channel or pattern a queue group, of which one gets each message
    #[arg(long, conflicts_with_all = ["mix", "overlap", "sharded"])]
    pub group: bool,

    /// Use SPUBLISH and SSUBSCRIBE
    #[arg(long, conflicts_with = "patterns")]
    pub sharded: bool,

    /// Put each write's publishes between MULTI and EXEC
    #[arg(long)]
    pub multi: bool,

    /// Choose channels by Zipf's law with this exponent [default: uniformly]
    #[arg(long, value_name = "EXPONENT", value_parser = parse_exponent)]
    pub zipf: Option<f64>,

    /// Payload size, such as 64, 16KiB or 2MB
    #[arg(long = "payload", value_name = "SIZE", default_value = "64", value_parser = parse_payload)]
    pub payload_bytes: usize,

    /// Fill every payload with fresh random bytes
    #[arg(long)]
    pub incompressible: bool,

    /// Most unanswered publishes per publisher
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count(1_000_000))]
    pub pipeline: usize,

    /// Most messages published but not yet delivered [default: 8 MB of them]
    #[arg(long, value_name = "N", value_parser = count(1_000_000_000))]
    pub window: Option<usize>,

    /// Publishes per second in total [default: as fast as the server delivers]
    #[arg(long, value_name = "N", value_parser = count(1_000_000_000))]
    pub rate: Option<usize>,

    /// How long to measure, such as 10, 1.5 or 500ms
    #[arg(long, short, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    #[serde(rename = "duration_seconds", serialize_with = "as_seconds")]
    pub duration: Duration,

    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    #[serde(rename = "warmup_seconds", serialize_with = "as_seconds")]
    pub warmup: Duration,

    /// At the end, call what is missing lost after this long without a delivery
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    #[serde(rename = "drain_timeout_seconds", serialize_with = "as_seconds")]
    pub drain_timeout: Duration,

    /// Threads to spread the connections over
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1024))]
    pub threads: usize,

    /// Start of every channel name; runs that share a server need different ones
    #[arg(long, value_name = "TEXT", default_value = "load", value_parser = parse_prefix)]
    pub prefix: String,

    /// Seed for every random choice
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

impl Workload {
    pub(crate) fn channel_count(&self) -> usize {
        self.channels.or(self.patterns).unwrap_or(1)
    }

    pub(crate) fn window_messages(&self) -> usize {
        let fitting = DEFAULT_WINDOW_BYTES / (self.payload_bytes + FRAMING_BYTES);
        self.window.unwrap_or(fitting.max(1))
    }
}

/// Reads a number of seconds or a time with a unit, of up to a year.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| *duration <= Duration::from_hours(365 * 24))
        .ok_or_else(|| "expected a time such as 10, 1.5, 500ms or 2m, of up to a year".into())
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn parse_exponent(text: &str) -> Result<f64, &'static str> {
    let exponent = text.parse().ok().filter(|e| (0.0..=10.0).contains(e));
    exponent.ok_or("expected a number from 0 to 10")
}

fn parse_payload(text: &str) -> Result<usize, &'static str> {
    match text.parse::<ByteSize>() {
        Ok(size) if size <= MAX_PAYLOAD => Ok(size.as_u64() as usize),
        _ => Err("expected a size such as 64, 16KiB or 2MB, of up to 512MiB"),
    }
}

/// Admits only what is literal both in a Redis glob and in a NATS subject.
fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let is_literal = |c: char| c.is_ascii_alphanumeric() || "-_:/".contains(c);
    let is_token = |token: &str| !token.is_empty() && token.chars().all(is_literal);
    if text.len() <= 1000 && text.split('.').all(is_token) {
        Ok(text.to_owned())
    } else {
        Err("expected up to 1000 letters, digits and -_:/ with single dots between them")
    }
}

fn as_seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
