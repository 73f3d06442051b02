//! The values that have a type of their own, each read and spelled as in redis.conf.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::time::Duration;

use super::value::{self, BadValue};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Ip(IpAddr),
    /// The start replaces it with its address.
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    pub host: Host,
    /// Skipped if the machine does not have this address.
    pub optional: bool,
}

impl BindAddress {
    pub(super) const LOOPBACK: [Self; 2] = [
        Self {
            host: Host::Ip(IpAddr::V4(Ipv4Addr::LOCALHOST)),
            optional: false,
        },
        Self {
            host: Host::Ip(IpAddr::V6(Ipv6Addr::LOCALHOST)),
            optional: true,
        },
    ];

    pub fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ip(ip) => Some(ip),
            Host::Name(_) => None,
        }
    }
}

impl FromStr for BindAddress {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let optional = text.starts_with('-');
        let host = match text.strip_prefix('-').unwrap_or(text) {
            "*" => Host::Ip(Ipv4Addr::UNSPECIFIED.into()),
            "::*" => Host::Ip(Ipv6Addr::UNSPECIFIED.into()),
            // This one works without a resolver.
            name if name.eq_ignore_ascii_case("localhost") => Host::Ip(Ipv4Addr::LOCALHOST.into()),
            // A mistyped address has no letter. The resolver would make some address of it.
            name if !name.contains(':') && name.contains(char::is_alphabetic) => {
                value::host(&name.replace('_', "-")).map_err(|_| BadValue::Address)?;
                Host::Name(name.into())
            }
            literal => Host::Ip(literal.parse().map_err(|_| BadValue::Address)?),
        };
        Ok(Self { host, optional })
    }
}

impl Display for BindAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.optional { "-" } else { "" })?;
        match &self.host {
            Host::Ip(ip) => ip.fmt(f),
            Host::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
    Nothing,
}

impl LogLevel {
    const NAMES: [(&str, Self); 5] = [
        ("debug", Self::Debug),
        ("verbose", Self::Verbose),
        ("notice", Self::Notice),
        ("warning", Self::Warning),
        ("nothing", Self::Nothing),
    ];
}

impl FromStr for LogLevel {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        value::keyword(text, &Self::NAMES).ok_or(BadValue::LogLevel)
    }
}

impl Display for LogLevel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// How much memory all clients together may hold. It is never unbounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryBudget {
    #[default]
    Auto,
    Bytes(usize),
    /// From 1 to 100, of the memory available to the process.
    Percent(u8),
}

impl FromStr for MemoryBudget {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if let Some(percent) = text.strip_suffix('%') {
            return match percent.parse::<u64>().map_err(|_| BadValue::Budget)? {
                0 => Ok(Self::Auto),
                percent @ 1..=100 => Ok(Self::Percent(percent as u8)),
                _ => Err(BadValue::Percent),
            };
        }
        match value::bytes(text).ok_or(BadValue::Budget)? {
            0 => Ok(Self::Auto),
            bytes => Ok(Self::Bytes(bytes)),
        }
    }
}

impl Display for MemoryBudget {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("0"),
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// The backlog that one client may have. A size of zero stands for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: usize,
    pub soft_bytes: usize,
    /// How long the backlog may stay above `soft_bytes`.
    pub soft_time: Duration,
}

impl OutputLimit {
    fn parse(hard: &str, soft: &str, seconds: &str) -> Option<Self> {
        Some(Self {
            hard_bytes: value::bytes(hard)?,
            soft_bytes: value::bytes(soft)?,
            soft_time: value::seconds(seconds).ok()?,
        })
    }
}

impl Display for OutputLimit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = self.soft_time.as_secs();
        write!(f, "{} {} {seconds}", self.hard_bytes, self.soft_bytes)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub pubsub: OutputLimit,
}

impl OutputLimits {
    /// Changes the classes that `text` names and keeps the others.
    pub(super) fn updated(mut self, text: &str) -> Result<Self, BadValue> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (classes, []) = words.as_chunks() else {
            return Err(BadValue::LimitCount);
        };
        for [class, hard, soft, seconds] in classes {
            let limit = match class.to_ascii_lowercase().as_str() {
                "normal" => &mut self.normal,
                "pubsub" => &mut self.pubsub,
                // No client is ever a replica.
                "replica" | "slave" => &mut OutputLimit::default(),
                _ => return Err(BadValue::LimitClass),
            };
            *limit = OutputLimit::parse(hard, soft, seconds).ok_or(BadValue::LimitNumber)?;
        }
        Ok(self)
    }
}

impl Display for OutputLimits {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { normal, pubsub } = self;
        write!(f, "normal {normal} slave 0 0 0 pubsub {pubsub}")
    }
}
