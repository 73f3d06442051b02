//! Describes who takes part in a trial, and how a server is set up and reached for it.

use corecast_loadgen::report::text::counted;

use crate::servers::{Kind, Server};

#[derive(Clone)]
pub struct Contender<'a> {
    /// The contender's heading in a table.
    pub name: String,
    /// The subject is the ratio's numerator. The other contenders are its peers.
    pub is_subject: bool,
    pub system: System<'a>,
}

#[derive(Clone, Copy)]
pub enum System<'a> {
    Server(&'a Server, Setup<'a>),
    /// No server, but a sender that gathers this much for each write to a subscriber.
    Bare {
        write_bytes: usize,
    },
}

impl<'a> Contender<'a> {
    pub fn new(server: &'a Server, setup: Setup<'a>) -> Self {
        Self {
            name: server.kind.name().into(),
            is_subject: server.is_corecast(),
            system: System::Server(server, setup),
        }
    }

    /// A contender with a heading of its own, for a server that appears with several setups.
    pub fn named(name: &str, server: &'a Server, setup: Setup<'a>) -> Self {
        Self {
            name: name.into(),
            ..Self::new(server, setup)
        }
    }

    /// corecast with this many shards, and otherwise its default settings.
    pub fn sharded(corecast: &'a Server, shards: u16) -> Self {
        let setup = Setup {
            shards: Some(shards),
            ..Setup::default()
        };
        Self::named(&counted(shards.into(), "shard"), corecast, setup)
    }

    /// Two setups of one server: the subject, and what it is held against.
    pub fn pair(server: &'a Server, sides: [(&str, Setup<'a>); 2]) -> [Self; 2] {
        let mut pair = sides.map(|(name, setup)| Self {
            is_subject: false,
            ..Self::named(name, server, setup)
        });
        pair[0].is_subject = true;
        pair
    }

    pub fn runs(&self, kind: Kind) -> bool {
        matches!(self.system, System::Server(server, _) if server.kind == kind)
    }
}

/// The default is one node with its default settings, reached in RESP2 over TCP.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    pub transport: Transport,
    pub speaks_resp3: bool,
    /// Above 0, clients log in as a user with this many prefix rules. Only the last rule matches.
    pub channel_rules: usize,
    /// The number of corecast's shards, instead of one for each CPU.
    pub shards: Option<u16>,
    /// The `busy-poll` setting of corecast, instead of its default.
    pub busy_poll_us: Option<u32>,
    /// Keeps Redis from disconnecting a subscriber for its backlog.
    pub has_unlimited_backlog: bool,
    pub nodes: Nodes<'a>,
}

impl Setup<'_> {
    /// A setup without a backlog limit, for loads that Redis's default limit was not made for.
    pub fn unlimited() -> Self {
        Self {
            has_unlimited_backlog: true,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Transport {
    #[default]
    Tcp,
    Unix,
    Tls,
}

/// With two nodes, publishers use the first and subscribers the second.
#[derive(Clone, Copy, Default)]
pub enum Nodes<'a> {
    #[default]
    One,
    TwoOverNats {
        nats: &'a Server,
        nats_servers: usize,
        /// The `nats-ack` setting of corecast.
        ack: &'a str,
    },
    TwoInRedisCluster,
    /// One of the two is a Redis, to which corecast has a bridge.
    Bridged {
        redis: &'a Server,
        is_from_redis: bool,
    },
}
