//! Accepts connections, and chooses a core for each.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::TcpKeepalive;

use super::balance::PACKED_CLIENTS;
use super::listen::Listener;
use super::proxy::ProxyHeaders;
use super::sentinel::Sentinel;
use super::socket::{ClientSocket, ConnectionCount};
use super::tls::Handshakes;
use crate::config::Config;
use crate::engine::Socket;
use crate::log::RateLimiter;
use crate::server::Server;
use crate::session::{Address, Identity};
use crate::sync::Doorbell;

const ACCEPTS_PER_ITERATION: usize = 64;
const QUEUED_SOCKETS: usize = 1024;
/// Refusals that await a TLS handshake use descriptors that `maxclients` does not cover.
const MAX_WAITING_REFUSALS: usize = 16;
/// With no descriptor left, accept fails at once for as long as we keep trying.
const BACK_OFF: Duration = Duration::from_millis(50);
const KEEPALIVE_PROBES: u32 = 3;

const FULL: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED corecast is in protected mode: the default user has no password, \
    so it takes connections only from this machine. Set one with --requirepass, or with CONFIG SET \
    requirepass from this machine. If nobody whom you distrust can reach the port, you can set \
    protected-mode to no instead.\r\n";

/// A connection that has yet to be admitted or refused.
pub struct Incoming {
    pub stream: socket2::Socket,
    /// `None` on the Unix socket.
    pub peer: Option<SocketAddr>,
    /// The client that the peer speaks for, if it is a proxy.
    pub proxied: Option<SocketAddr>,
    listener: usize,
}

pub struct AcceptedSocket {
    pub socket: ClientSocket,
    pub identity: Identity,
}

/// The way by which new connections reach one core.
pub struct AcceptQueue {
    accepted: Sender<AcceptedSocket>,
    doorbell: Arc<Doorbell>,
    connection_count: ConnectionCount,
}

impl AcceptQueue {
    pub fn new(doorbell: Arc<Doorbell>) -> (Self, Receiver<AcceptedSocket>) {
        // `has_room` is the bound, which only the handshakes under way can add to.
        let (accepted, receiver) = crossbeam_channel::unbounded();
        let connection_count = ConnectionCount::default();
        (
            Self {
                accepted,
                doorbell,
                connection_count,
            },
            receiver,
        )
    }

    pub fn connection_count(&self) -> Weak<()> {
        Arc::downgrade(&self.connection_count)
    }

    fn clients(&self) -> usize {
        Arc::strong_count(&self.connection_count) - 1
    }

    fn has_room(&self) -> bool {
        self.accepted.len() < QUEUED_SOCKETS
    }

    fn admit(&self, socket: ClientSocket, identity: Identity) {
        // This fails only if the core is stopping.
        _ = self.accepted.send(AcceptedSocket { socket, identity });
        self.doorbell.ring();
    }
}

pub struct Acceptor {
    server: Arc<Server>,
    listeners: Vec<Listener>,
    queues: Vec<Arc<AcceptQueue>>,
    handshakes: Option<Handshakes>,
    sentinel: Option<Arc<Sentinel>>,
    /// These two are set by `register`.
    first_token: usize,
    proxy_headers: Option<ProxyHeaders>,
    /// Shared by the connections that are being refused, so that they take no client's place.
    refused: ConnectionCount,
    refusal_log: RateLimiter,
    last_id: u64,
    /// For each listener, when to try next, if connections may be waiting.
    due: Vec<Option<Instant>>,
    /// Keeps a lasting failure to one line in the log.
    failing: bool,
}

impl Acceptor {
    pub fn new(
        server: Arc<Server>,
        listeners: Vec<Listener>,
        queues: Vec<AcceptQueue>,
        handshakes: Option<Handshakes>,
        sentinel: Option<Arc<Sentinel>>,
    ) -> Self {
        let due = vec![None; listeners.len()];
        Self {
            server,
            listeners,
            queues: queues.into_iter().map(Arc::new).collect(),
            handshakes,
            sentinel,
            first_token: 0,
            proxy_headers: None,
            refused: ConnectionCount::default(),
            refusal_log: RateLimiter::new(10, Duration::from_secs(5))
                .with_summary(|count| tracing::warn!("refused {count} more connections")),
            last_id: 0,
            due,
            failing: false,
        }
    }

    /// Gives the listeners the tokens from `first_token` on, and waiting connections the rest.
    pub fn register(&mut self, registry: &Registry, first_token: usize) -> io::Result<()> {
        self.first_token = first_token;
        self.proxy_headers = Some(ProxyHeaders::new(
            registry,
            first_token + self.listeners.len(),
        )?);
        self.listeners
            .iter()
            .zip(first_token..)
            .try_for_each(|(listener, token)| {
                let descriptor = listener.socket.as_raw_fd();
                registry.register(&mut SourceFd(&descriptor), Token(token), Interest::READABLE)
            })
    }

    pub fn on_readable(&mut self, token: usize) {
        if let Some(due) = self.due.get_mut(token - self.first_token) {
            due.get_or_insert_with(Instant::now);
        } else if let Some(headers) = &mut self.proxy_headers {
            headers.on_readable(token);
        }
    }

    /// The connections that it has registered besides the listeners.
    pub fn waiting(&self) -> usize {
        self.proxy_headers.as_ref().map_or(0, ProxyHeaders::waiting)
    }

    pub fn due(&self) -> Option<Instant> {
        let headers = self.proxy_headers.as_ref().and_then(ProxyHeaders::due);
        self.due.iter().copied().flatten().chain(headers).min()
    }

    pub fn accept_due(&mut self) {
        while let Some(incoming) = self
            .proxy_headers
            .as_mut()
            .and_then(ProxyHeaders::next_complete)
        {
            // A queue's bound gives way, since the connections that wait have one of their own.
            let queue = Arc::clone(self.choose_core().unwrap_or(&self.queues[0]));
            self.admit(incoming, queue, &self.server.config());
        }
        for listener in 0..self.listeners.len() {
            if self.due[listener].is_some_and(|due| due <= Instant::now()) {
                self.due[listener] = self.accept_from(listener).map(|wait| Instant::now() + wait);
            }
        }
    }

    /// Returns how long to wait before the next try, unless the listener is drained.
    fn accept_from(&mut self, listener: usize) -> Option<Duration> {
        let config = self.server.config();
        for _ in 0..ACCEPTS_PER_ITERATION {
            if self
                .handshakes_for(listener)
                .is_some_and(Handshakes::is_full)
            {
                return Some(BACK_OFF);
            }
            let Some(queue) = self.choose_core().cloned() else {
                return Some(BACK_OFF);
            };
            let (stream, peer) = match self.listeners[listener]
                .socket
                .accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
            {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.failing = false;
                    return None;
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    if !std::mem::replace(&mut self.failing, true) {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    return Some(BACK_OFF);
                }
            };
            let (peer, proxied) = (peer.as_socket(), None);
            let mut incoming = Some(Incoming {
                stream,
                peer,
                proxied,
                listener,
            });
            let proxies = &config.proxy_protocol_from;
            if peer.is_some_and(|peer| proxies.iter().any(|proxy| proxy.contains(&peer.ip()))) {
                let room = config.maxclients.saturating_sub(self.clients());
                let waiting = self.proxy_headers.as_mut().zip(incoming);
                incoming = waiting.and_then(|(headers, incoming)| headers.begin(incoming, room));
            }
            if let Some(incoming) = incoming {
                self.admit(incoming, queue, &config);
            }
        }
        Some(Duration::ZERO)
    }

    /// Refuses a connection, or passes it to `queue` or the sentinel, after any TLS handshake.
    fn admit(&mut self, incoming: Incoming, queue: Arc<AcceptQueue>, config: &Config) {
        let Incoming {
            stream,
            peer,
            proxied,
            listener,
        } = incoming;
        let (client, id) = (proxied.or(peer), self.last_id + 1);
        let (number, listener) = (listener, &self.listeners[listener]);
        let sentinel = self
            .sentinel
            .as_ref()
            .filter(|_| listener.is_sentinel)
            .cloned();
        let refused = match sentinel.as_ref().filter(|s| s.is_full(config)) {
            // The connection takes the place of another, so `maxclients` has no say.
            Some(full) => refusal(config, [peer, proxied], 0)
                .or_else(|| (!full.make_room(config)).then_some(FULL)),
            None => refusal(config, [peer, proxied], self.clients()),
        };
        if let Some(refusal) = refused {
            self.server.count_rejected_connection();
            log_refusal(&mut self.refusal_log, self.server.now(), client, refusal);
            return self.refuse(stream, client, refusal, self.handshakes_for(number));
        }
        let count = sentinel
            .as_ref()
            .map_or(&queue.connection_count, |s| &s.connection_count);
        let socket = ClientSocket::new(stream, count);
        // Setting up fails only for a connection that has been reset already.
        let Ok(identity) = set_up(&socket.stream, client, listener, config, id) else {
            return;
        };
        let client = identity.peer.clone();
        let hand_over = move |socket| match sentinel {
            Some(sentinel) => sentinel.admit(socket, identity),
            None => queue.admit(socket, identity),
        };
        match self.handshakes_for(number) {
            None => hand_over(socket),
            Some(handshakes) => handshakes.begin(socket, client, hand_over),
        }
        self.last_id = id;
    }

    fn handshakes_for(&self, listener: usize) -> Option<&Handshakes> {
        self.handshakes
            .as_ref()
            .filter(|_| self.listeners[listener].is_tls)
    }

    fn clients(&self) -> usize {
        let on_cores: usize = self.queues.iter().map(|queue| queue.clients()).sum();
        on_cores + self.sentinel.as_deref().map_or(0, Sentinel::clients)
    }

    fn choose_core(&self) -> Option<&Arc<AcceptQueue>> {
        let (cores, all) = (self.queues.len(), self.queues.iter());
        let has_one_thread = self.server.active_threads.load(Relaxed) == 1;
        // Each round starts at another core, or clients that open a publisher and a subscriber
        // in turn would put all subscribers on half the cores.
        let round = all.clone().map(|core| core.clients()).sum::<usize>() / cores;
        let in_turn = all.clone().cycle().skip(round % cores).take(cores);
        let packed = all
            .clone()
            .find(|core| has_one_thread && core.clients() < PACKED_CLIENTS);
        packed.or_else(|| {
            in_turn
                .filter(|core| core.has_room())
                .min_by_key(|core| core.clients())
        })
    }

    /// Closes a connection, after telling it why in a way that it can read.
    fn refuse(
        &self,
        stream: socket2::Socket,
        peer: Option<SocketAddr>,
        reason: &'static str,
        handshakes: Option<&Handshakes>,
    ) {
        let has_room = Arc::strong_count(&self.refused) <= MAX_WAITING_REFUSALS;
        let socket = ClientSocket::new(stream, &self.refused);
        let tell = |mut socket: ClientSocket| _ = socket.send(&[IoSlice::new(reason.as_bytes())]);
        match handshakes.zip(peer) {
            None => tell(socket),
            Some((handshakes, peer)) if has_room => {
                handshakes.begin(socket, Address::Tcp(peer), tell)
            }
            Some(_) => {}
        }
    }
}

fn log_refusal(log: &mut RateLimiter, now: Duration, client: Option<SocketAddr>, refusal: &str) {
    if log.allows(now) {
        let address = client.map_or("the Unix socket".into(), |client| client.to_string());
        let setting = if refusal == FULL {
            "maxclients"
        } else {
            "protected-mode"
        };
        tracing::warn!(%address, "refusing a connection because of {setting}");
    }
}

/// `hops` are the peer and the client behind it. Loopback on a proxy's machine is not ours.
fn refusal(config: &Config, hops: [Option<SocketAddr>; 2], clients: usize) -> Option<&'static str> {
    let is_local = hops.iter().flatten().all(|hop| hop.ip().is_loopback());
    let has_no_password = config.access.users.default_user().takes_any_password();
    if config.protected_mode && has_no_password && !is_local {
        Some(PROTECTED)
    } else {
        (clients >= config.maxclients).then_some(FULL)
    }
}

fn set_up(
    stream: &socket2::Socket,
    peer: Option<SocketAddr>,
    listener: &Listener,
    config: &Config,
    id: u64,
) -> io::Result<Identity> {
    let (mut local, mut remote) = (listener.address.clone(), listener.address.clone());
    if let (Address::Tcp(local), Some(peer)) = (&mut local, peer) {
        remote = Address::Tcp(peer);
        if local.ip().is_unspecified() {
            *local = stream.local_addr()?.as_socket().unwrap_or(*local);
        }
        if !config.tcp_keepalive.is_zero() {
            // The kernel takes whole seconds, up to 32,767.
            let idle = config.tcp_keepalive.min(Duration::from_secs(32_767));
            let interval = (idle / KEEPALIVE_PROBES).max(Duration::from_secs(1));
            let keepalive = TcpKeepalive::new().with_time(idle).with_interval(interval);
            stream.set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_PROBES))?;
        }
    }
    Ok(Identity {
        id,
        peer: remote,
        local,
        descriptor: stream.as_raw_fd(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_admits_only_this_machine() {
        let tcp = |address: &str| address.parse::<SocketAddr>().ok();
        let (near, far) = (tcp("127.0.0.2:1"), tcp("192.0.2.1:1"));
        let mut config = Config::default();
        for local in [
            [near, None],
            [tcp("[::1]:1"), None],
            [None, None],
            [near, near],
        ] {
            assert_eq!(refusal(&config, local, 0), None);
        }
        for remote in [[far, None], [near, far], [far, near]] {
            assert_eq!(refusal(&config, remote, 0), Some(PROTECTED));
        }
        let mut locked = config.clone();
        locked.set(&[(b"requirepass", b"secret")]).unwrap();
        assert_eq!(refusal(&locked, [far, None], 0), None);
        config.protected_mode = false;
        assert_eq!(refusal(&config, [far, None], 0), None);
    }
}
