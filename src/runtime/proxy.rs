//! The PROXY protocol: holds a proxy's connections until each has said whom it is for.
//!
//! It runs on the accepting core and never waits. It takes only the header from a socket, so that
//! TLS or RESP finds its own first byte.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use proxy_header::{ParseConfig, ProxyHeader};
use rustix::net::{RecvFlags, recv};

use super::acceptor::Incoming;
use crate::log::RateLimiter;

/// Leaves room for the extensions of version 2, which are skipped.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_WAITING: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(5);
const LOG_PERIOD: Duration = Duration::from_secs(5);
const LINES_PER_PERIOD: usize = 10;

pub struct ProxyHeaders {
    registry: Registry,
    /// Tokens only rise, so the oldest comes first.
    waiting: BTreeMap<usize, (Incoming, Instant)>,
    next_token: usize,
    readable: Vec<usize>,
    limiter: RateLimiter,
    started: Instant,
}

impl ProxyHeaders {
    pub fn new(registry: &Registry, first_token: usize) -> io::Result<Self> {
        Ok(Self {
            registry: registry.try_clone()?,
            waiting: BTreeMap::new(),
            next_token: first_token,
            readable: Vec::new(),
            limiter: RateLimiter::new(LINES_PER_PERIOD, LOG_PERIOD).with_summary(|count| {
                tracing::warn!("{count} more connections had no PROXY header")
            }),
            started: Instant::now(),
        })
    }

    /// Gives the connection back if its header is there already. Otherwise it waits, and the
    /// oldest makes way if `room` are waiting.
    pub fn begin(&mut self, mut incoming: Incoming, room: usize) -> Option<Incoming> {
        if self.read(&mut incoming)? {
            return Some(incoming);
        }
        if self.waiting.len() >= room.min(MAX_WAITING) {
            self.close_oldest("newer connections need the room");
        }
        let (token, descriptor) = (self.next_token, incoming.stream.as_raw_fd());
        self.next_token += 1;
        let source = &mut SourceFd(&descriptor);
        (self
            .registry
            .register(source, Token(token), Interest::READABLE))
        .ok()?;
        self.waiting
            .insert(token, (incoming, Instant::now() + TIMEOUT));
        None
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn on_readable(&mut self, token: usize) {
        self.readable.push(token);
    }

    pub fn due(&self) -> Option<Instant> {
        match self.readable.is_empty() {
            true => self.waiting.first_key_value().map(|(_, (_, due))| *due),
            false => Some(self.started),
        }
    }

    /// The next connection whose header has arrived. Closes those whose time is up.
    pub fn next_complete(&mut self) -> Option<Incoming> {
        while let Some(token) = self.readable.pop() {
            let Some((mut incoming, due)) = self.waiting.remove(&token) else {
                continue;
            };
            match self.read(&mut incoming) {
                Some(true) => {
                    _ = (self.registry).deregister(&mut SourceFd(&incoming.stream.as_raw_fd()));
                    return Some(incoming);
                }
                Some(false) => _ = self.waiting.insert(token, (incoming, due)),
                None => {}
            }
        }
        while self.due().is_some_and(|due| due <= Instant::now()) {
            self.close_oldest("it did not come in time");
        }
        None
    }

    /// Returns whether the header is complete, or `None` if it never will be.
    fn read(&mut self, incoming: &mut Incoming) -> Option<bool> {
        let mut buffer = [0; MAX_HEADER_BYTES];
        let received = match recv(&incoming.stream, &mut buffer, RecvFlags::PEEK) {
            Ok((received @ 1.., _)) => received,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(false),
            // A health check connects and leaves.
            _ => return None,
        };
        let options = ParseConfig {
            include_tlvs: false,
            ..ParseConfig::default()
        };
        let (client, length) = match ProxyHeader::parse(&buffer[..received], options) {
            Ok((header, length)) => (header.proxied_address().map(|a| a.source), length),
            Err(proxy_header::Error::BufferTooShort) if received < MAX_HEADER_BYTES => {
                return Some(false);
            }
            Err(_) => {
                self.log(
                    incoming,
                    "it sent something else, and is in proxy-protocol-from",
                );
                return None;
            }
        };
        recv(&incoming.stream, &mut buffer[..length], RecvFlags::empty()).ok()?;
        incoming.proxied = client.map(|at| SocketAddr::new(at.ip().to_canonical(), at.port()));
        Some(true)
    }

    fn close_oldest(&mut self, reason: &str) {
        if let Some((_, (incoming, _))) = self.waiting.pop_first() {
            self.log(&incoming, reason);
        }
    }

    fn log(&mut self, incoming: &Incoming, reason: &str) {
        let now = self.started.elapsed();
        if let Some(address) = incoming.peer
            && self.limiter.allows(now)
        {
            tracing::warn!(%address, "closing a connection without a PROXY header: {reason}");
        }
    }
}
