//! What one Sentinel client is told. It turns bytes into bytes, and has no socket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::broadcast;

use super::discovery::Discovery;
use crate::cluster::Member;
use crate::resp::{self, Parsed, Protocol, SizeLimits, Writer};
use crate::server::REDIS_VERSION;
use crate::session::{Address, Identity};

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_SUBSCRIPTIONS: usize = 64;
/// Of a master, a channel or a pattern.
const MAX_NAME_BYTES: usize = 256;
const SWITCH_CHANNEL: &[u8] = b"+switch-master";

const NO_MASTER: &str = "ERR No such master with that name";

pub struct SentinelSession {
    discovery: Arc<Discovery>,
    id: u64,
    /// The address at which the client has reached this node.
    host: String,
    is_tls: bool,
    is_open: bool,
    protocol: Protocol,
    channels: BTreeSet<Vec<u8>>,
    patterns: BTreeSet<Vec<u8>>,
    /// The last name whose address the client has asked for.
    master_name: Option<Vec<u8>>,
    /// When the first request is due, until it has come.
    request_deadline: Option<Instant>,
    /// When that address goes stale. Jedis asks again only once its connection is closed.
    answer_deadline: Option<Instant>,
}

impl SentinelSession {
    pub fn new(discovery: Arc<Discovery>, identity: &Identity, is_tls: bool) -> Self {
        let timeout = discovery.server.config().access.auth_timeout;
        Self {
            discovery,
            id: identity.id,
            host: match &identity.local {
                Address::Tcp(local) => local.ip().to_string(),
                Address::Unix(_) => String::new(),
            },
            is_tls,
            is_open: true,
            protocol: Protocol::default(),
            channels: BTreeSet::new(),
            patterns: BTreeSet::new(),
            master_name: None,
            request_deadline: Instant::now()
                .checked_add(timeout)
                .filter(|_| !timeout.is_zero()),
            answer_deadline: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// When to close the connection.
    pub fn deadline(&self) -> Option<Instant> {
        self.request_deadline.or(self.answer_deadline)
    }

    pub fn departures(&self) -> broadcast::Receiver<Member> {
        self.discovery.departures.subscribe()
    }

    /// Answers the complete requests, and takes them out of `input`.
    pub fn handle_input(&mut self, input: &mut Vec<u8>, output: &mut Vec<u8>) {
        let (mut start, mut spans) = (0, Vec::new());
        while self.is_open {
            let request = match resp::parse(input, start, SizeLimits::UNAUTHENTICATED, &mut spans) {
                Ok(Parsed::Incomplete) if input.len() - start <= MAX_REQUEST_BYTES => break,
                Ok(Parsed::Array { end }) => {
                    Some((end, spans.iter().map(|s| s.of(input).to_vec()).collect()))
                }
                Ok(Parsed::Inline { end }) => {
                    resp::split_words(&input[start..end]).map(|w| (end, w))
                }
                Ok(Parsed::Incomplete) | Err(_) => None,
            };
            let outcome = match request {
                Some((end, words)) => {
                    start = end;
                    self.run(&Vec::from_iter(words.iter().map(Vec::as_slice)), output)
                }
                None => {
                    self.is_open = false;
                    Err("ERR Protocol error: the request is malformed or too long")
                }
            };
            if let Err(error) = outcome {
                Writer::new(output, self.protocol).error(error.as_bytes());
            }
        }
        input.drain(..start);
    }

    /// Jedis asks and subscribes on one connection, and then moves only if it is told to. Lettuce
    /// may listen to `*`. The others ask again by themselves, and ioredis would drop a sound
    /// connection at this message.
    pub fn handle_departure(&self, gone: &Member, output: &mut Vec<u8>) {
        let Some(master) = self.master() else {
            return;
        };
        let [old, new] = [gone, &master].map(|node| format!(" {} {}", node.host, self.port(node)));
        let switch = |name: &[u8]| [name, old.as_bytes(), new.as_bytes()].concat();
        let mut out = Writer::new(output, self.protocol);
        if self.channels.contains(SWITCH_CHANNEL)
            && let Some(name) = &self.master_name
        {
            out.push(3)
                .bulk("message")
                .bulk(SWITCH_CHANNEL)
                .bulk(switch(name));
        }
        if self.patterns.contains(&b"*"[..]) {
            for name in &self.discovery.server.config().sentinel.masters {
                out.push(4).bulk("pmessage").bulk("*").bulk(SWITCH_CHANNEL);
                out.bulk(switch(name.as_bytes()));
            }
        }
    }

    fn run(&mut self, words: &[&[u8]], output: &mut Vec<u8>) -> Result<(), &'static str> {
        let Some((name, arguments)) = words.split_first() else {
            return Ok(());
        };
        self.request_deadline = None;
        let name = name.to_ascii_lowercase();
        if name == b"hello" {
            self.protocol = match arguments.first().copied() {
                None => self.protocol,
                Some(b"2") => Protocol::Resp2,
                Some(b"3") => Protocol::Resp3,
                Some(_) => return Err("NOPROTO unsupported protocol version"),
            };
        }
        let out = &mut Writer::new(output, self.protocol);
        let is_in_subscribed_mode = self.protocol == Protocol::Resp2 && self.subscriptions() > 0;
        match (&name[..], arguments) {
            (b"sentinel", [subcommand, arguments @ ..]) => {
                self.sentinel(&subcommand.to_ascii_lowercase(), arguments, out)?;
            }
            (b"subscribe" | b"psubscribe", [_, ..]) => self.subscribe(&name, arguments, out)?,
            (b"unsubscribe" | b"punsubscribe", _) => self.unsubscribe(&name, arguments, out),
            (b"ping", [] | [_]) if is_in_subscribed_mode => {
                out.array(2).bulk("pong").bulk(arguments.concat());
            }
            (b"ping", []) => _ = out.status("PONG"),
            (b"ping" | b"echo", [text]) => _ = out.bulk(text),
            (b"hello", _) => {
                out.map(6).bulk("server").bulk("redis");
                out.bulk("version").bulk(REDIS_VERSION);
                out.bulk("proto").integer(self.protocol.version());
                out.bulk("id").integer(self.id);
                out.bulk("mode").bulk("sentinel").bulk("modules").array(0);
            }
            (b"client", [word]) if word.eq_ignore_ascii_case(b"id") => _ = out.integer(self.id),
            (b"client", [word, _, ..])
                if matches!(&*word.to_ascii_lowercase(), b"setname" | b"setinfo") =>
            {
                out.status("OK");
            }
            // Nothing here needs a login, and checking one would let anybody try passwords.
            (b"auth", [_] | [_, _]) => _ = out.status("OK"),
            (b"role", []) => {
                let names = &self.discovery.server.config().sentinel.masters;
                out.array(2).bulk("sentinel").array(names.len());
                names.iter().fold(out, |out, name| out.bulk(name));
            }
            (b"info", _) => {
                let masters = self.discovery.server.config().sentinel.masters.len();
                out.verbatim(&format!(
                    "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\r\n\
                     # Sentinel\r\nsentinel_masters:{masters}\r\nsentinel_tilt:0\r\n"
                ));
            }
            (b"quit", _) => {
                self.is_open = false;
                out.status("OK");
            }
            _ => {
                return Err(
                    "ERR unknown command or arguments: this port only tells where to connect",
                );
            }
        }
        Ok(())
    }

    fn sentinel(
        &mut self,
        subcommand: &[u8],
        arguments: &[&[u8]],
        out: &mut Writer,
    ) -> Result<(), &'static str> {
        match (subcommand, arguments) {
            (_, [name]) if name.len() > MAX_NAME_BYTES => return Err(NO_MASTER),
            (b"get-master-addr-by-name" | b"get-primary-addr-by-name", [name]) => {
                self.master_name = Some(name.to_vec());
                self.answer_deadline = self.discovery.remembers_until(Instant::now());
                match self.master() {
                    Some(node) => out
                        .array(2)
                        .bulk(&node.host)
                        .bulk(self.port(&node).to_string()),
                    None => out.null(),
                };
            }
            (b"master" | b"primary", [name]) => {
                self.describe_master(name, &self.master().ok_or(NO_MASTER)?, out);
            }
            (b"masters" | b"primaries", []) => match self.master() {
                Some(node) => {
                    let names = &self.discovery.server.config().sentinel.masters;
                    out.array(names.len());
                    for name in names {
                        self.describe_master(name.as_bytes(), &node, out);
                    }
                }
                None => _ = out.array(0),
            },
            (b"replicas" | b"slaves", [_]) => _ = out.array(0),
            (b"sentinels", [_]) => self.list_sentinels(out),
            (b"myid", []) => _ = out.bulk(self.discovery.server.run_id.to_string()),
            _ => return Err("ERR unknown subcommand or wrong number of arguments for 'sentinel'"),
        }
        Ok(())
    }

    fn master(&self) -> Option<Member> {
        let mut nodes = self
            .discovery
            .candidates(&self.host, Instant::now())
            .into_iter();
        nodes.find(|node| self.port(node) != 0)
    }

    /// Many clients speak plain TCP to a Sentinel and TLS to its master.
    fn port(&self, node: &Member) -> u16 {
        match self.is_tls || node.port == 0 {
            true => node.tls_port,
            false => node.port,
        }
    }

    fn describe_master(&self, name: &[u8], node: &Member, out: &mut Writer) {
        describe(out.map(9), name, node, self.port(node), "master");
        let others = self.discovery.peers().len().to_string();
        out.bulk("num-other-sentinels").bulk(others);
        out.bulk("num-slaves").bulk("0").bulk("quorum").bulk("1");
        out.bulk("role-reported").bulk("master");
    }

    /// Nodes do not tell each other this port, so those on other hosts are taken to use the same.
    fn list_sentinels(&self, out: &mut Writer) {
        let server = &self.discovery.server;
        let (own, settings) = (server.member(self.host.clone()), &server.config().sentinel);
        let port = if self.is_tls {
            settings.tls_port
        } else {
            settings.port
        };
        let mut peers = self.discovery.peers();
        peers.retain(|peer| peer.host != own.host);
        out.array(peers.len());
        for peer in peers {
            describe(
                out.map(5),
                peer.id.to_string().as_bytes(),
                &peer,
                port,
                "sentinel",
            );
        }
    }

    fn subscriptions(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    fn names_for(&mut self, command: &[u8]) -> &mut BTreeSet<Vec<u8>> {
        match command {
            [b'p', ..] => &mut self.patterns,
            _ => &mut self.channels,
        }
    }

    fn subscribe(
        &mut self,
        command: &[u8],
        names: &[&[u8]],
        out: &mut Writer,
    ) -> Result<(), &'static str> {
        for &name in names {
            if name.len() > MAX_NAME_BYTES || self.subscriptions() == MAX_SUBSCRIPTIONS {
                return Err(
                    "ERR not subscribed: too many names, or too long a name, for this port",
                );
            }
            self.names_for(command).insert(name.into());
            out.push(3).bulk(command).bulk(name);
            out.integer(self.subscriptions() as u64);
        }
        Ok(())
    }

    fn unsubscribe(&mut self, command: &[u8], names: &[&[u8]], out: &mut Writer) {
        let names = match names {
            [] => Vec::from_iter(self.names_for(command).iter().cloned()),
            _ => Vec::from_iter(names.iter().map(|name| name.to_vec())),
        };
        if names.is_empty() {
            out.push(3).bulk(command).null();
            out.integer(self.subscriptions() as u64);
        }
        for name in names {
            self.names_for(command).remove(&name);
            out.push(3).bulk(command).bulk(name);
            out.integer(self.subscriptions() as u64);
        }
    }
}

/// Writes the five fields that masters and sentinels share.
fn describe(out: &mut Writer, name: &[u8], node: &Member, port: u16, flags: &str) {
    out.bulk("name").bulk(name).bulk("ip").bulk(&node.host);
    out.bulk("port").bulk(port.to_string());
    out.bulk("runid").bulk(node.id.to_string());
    out.bulk("flags").bulk(flags);
}
