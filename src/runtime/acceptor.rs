//! Accepts connections, and chooses a core for each.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::{SockAddr, TcpKeepalive};

use super::balance::PACKED_CLIENTS;
use super::listen::Listener;
use super::socket::{ClientSocket, ConnectionCount};
use super::tls::Handshakes;
use crate::config::Config;
use crate::engine::Socket;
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
    /// Shared by the connections that are being refused, so that they take no client's place.
    refused: ConnectionCount,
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
    ) -> Self {
        let due = vec![None; listeners.len()];
        Self {
            server,
            listeners,
            queues: queues.into_iter().map(Arc::new).collect(),
            handshakes,
            refused: ConnectionCount::default(),
            last_id: 0,
            due,
            failing: false,
        }
    }

    /// Gives the listeners the tokens from `first_token` on.
    pub fn register(&self, registry: &Registry, first_token: usize) -> io::Result<()> {
        self.listeners
            .iter()
            .zip(first_token..)
            .try_for_each(|(listener, token)| {
                let descriptor = listener.socket.as_raw_fd();
                registry.register(&mut SourceFd(&descriptor), Token(token), Interest::READABLE)
            })
    }

    pub fn on_readable(&mut self, listener: usize) {
        self.due[listener].get_or_insert_with(Instant::now);
    }

    pub fn due(&self) -> Option<Instant> {
        self.due.iter().copied().flatten().min()
    }

    pub fn accept_due(&mut self) {
        for listener in 0..self.listeners.len() {
            if self.due[listener].is_some_and(|due| due <= Instant::now()) {
                self.due[listener] = self.accept_from(listener).map(|wait| Instant::now() + wait);
            }
        }
    }

    /// Returns how long to wait before the next try, unless the listener is drained.
    fn accept_from(&mut self, listener: usize) -> Option<Duration> {
        let (config, listener) = (self.server.config(), &self.listeners[listener]);
        let handshakes = self.handshakes.as_ref().filter(|_| listener.is_tls);
        for _ in 0..ACCEPTS_PER_ITERATION {
            if handshakes.is_some_and(Handshakes::is_full) {
                return Some(BACK_OFF);
            }
            let Some(queue) = self.choose_core().cloned() else {
                return Some(BACK_OFF);
            };
            let (stream, peer) = match listener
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
            let clients = self.queues.iter().map(|e| e.clients()).sum();
            if let Some(refusal) = refusal(&config, &peer, clients) {
                self.server.count_rejected_connection();
                self.refuse(stream, &peer, refusal, handshakes);
                continue;
            }
            let socket = ClientSocket::new(stream, &queue.connection_count);
            // Setting up fails only for a connection that has been reset already.
            let Ok(identity) = set_up(&socket.stream, &peer, listener, &config, self.last_id + 1)
            else {
                continue;
            };
            self.last_id = identity.id;
            match handshakes {
                None => queue.admit(socket, identity),
                Some(handshakes) => {
                    let peer = identity.peer.clone();
                    handshakes.begin(socket, peer, move |socket| queue.admit(socket, identity));
                }
            }
        }
        Some(Duration::ZERO)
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
        peer: &SockAddr,
        reason: &'static str,
        handshakes: Option<&Handshakes>,
    ) {
        let has_room = Arc::strong_count(&self.refused) <= MAX_WAITING_REFUSALS;
        let socket = ClientSocket::new(stream, &self.refused);
        let tell = |mut socket: ClientSocket| _ = socket.send(&[IoSlice::new(reason.as_bytes())]);
        match handshakes.zip(peer.as_socket()) {
            None => tell(socket),
            Some((handshakes, peer)) if has_room => {
                handshakes.begin(socket, Address::Tcp(peer), tell)
            }
            Some(_) => {}
        }
    }
}

fn refusal(config: &Config, peer: &SockAddr, clients: usize) -> Option<&'static str> {
    let is_local = peer.as_socket().is_none_or(|peer| peer.ip().is_loopback());
    let has_no_password = config.access.users.default_user().takes_any_password();
    if config.protected_mode && has_no_password && !is_local {
        Some(PROTECTED)
    } else {
        (clients >= config.maxclients).then_some(FULL)
    }
}

fn set_up(
    stream: &socket2::Socket,
    peer: &SockAddr,
    listener: &Listener,
    config: &Config,
    id: u64,
) -> io::Result<Identity> {
    let (mut local, mut remote) = (listener.address.clone(), listener.address.clone());
    if let (Address::Tcp(local), Some(peer)) = (&mut local, peer.as_socket()) {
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
    use std::net::SocketAddr;

    use super::*;

    #[test]
    fn protected_mode_admits_only_this_machine() {
        let tcp = |address: &str| SockAddr::from(address.parse::<SocketAddr>().unwrap());
        let mut config = Config::default();
        for local in [
            tcp("127.0.0.2:1"),
            tcp("[::1]:1"),
            SockAddr::unix("socket").unwrap(),
        ] {
            assert_eq!(refusal(&config, &local, 0), None);
        }
        assert_eq!(refusal(&config, &tcp("192.0.2.1:1"), 0), Some(PROTECTED));
        let mut locked = config.clone();
        locked.set(&[(b"requirepass", b"secret")]).unwrap();
        assert_eq!(refusal(&locked, &tcp("192.0.2.1:1"), 0), None);
        config.protected_mode = false;
        assert_eq!(refusal(&config, &tcp("192.0.2.1:1"), 0), None);
    }
}
