//! The thread that serves `sentinel-port`. It has no way to a core, and so none to a message.
//!
//! The acceptor applies the limits, the PROXY protocol and TLS, and then hands each connection over.

mod discovery;
mod idle;
mod session;

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, thread};

use futures_lite::FutureExt;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};

use super::socket::{ClientSocket, ConnectionCount};
use crate::config::Config;
use crate::engine::Socket;
use crate::server::Server;
use crate::session::Identity;
use discovery::Discovery;
use idle::IdleOrder;
use session::SentinelSession;

/// Redis's Sentinel has the same default.
const MAX_CONNECTIONS: usize = 10_000;
/// An evicted connection closes a moment after its successor is admitted.
const MAX_CLOSING: usize = 16;
const READ_BYTES: usize = 1024;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Tokio's epoll and wakers.
const RUNTIME_FILES: usize = 4;

/// The descriptors that it holds besides its clients.
pub fn files_needed(config: &Config) -> u64 {
    match config.sentinel.is_on() {
        true => (RUNTIME_FILES + MAX_CLOSING + 2 * config.bind.len()) as u64,
        false => 0,
    }
}

pub struct Sentinel {
    runtime: Handle,
    discovery: Arc<Discovery>,
    idle_order: Arc<IdleOrder>,
    pub connection_count: ConnectionCount,
}

impl Sentinel {
    /// Starts nothing unless one of its ports is set.
    pub fn start(server: &Arc<Server>) -> io::Result<Option<Arc<Self>>> {
        if !server.config().sentinel.is_on() {
            return Ok(None);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let discovery = Arc::new(Discovery::new(Arc::clone(server)));
        runtime.spawn(Arc::clone(&discovery).watch_nodes());
        let sentinel = Self {
            runtime: runtime.handle().clone(),
            discovery,
            idle_order: Arc::default(),
            connection_count: ConnectionCount::default(),
        };
        let thread = thread::Builder::new().name("sentinel".into());
        thread.spawn(move || runtime.block_on(future::pending::<()>()))?;
        Ok(Some(Arc::new(sentinel)))
    }

    pub fn clients(&self) -> usize {
        Arc::strong_count(&self.connection_count) - 1
    }

    pub fn is_full(&self, config: &Config) -> bool {
        self.clients() >= max_clients(config)
    }

    /// Closes the connection that has been idle longest. Returns false if there is still no room.
    pub fn make_room(&self, config: &Config) -> bool {
        self.clients() < max_clients(config) + MAX_CLOSING && self.idle_order.evict_idlest()
    }

    pub fn admit(&self, socket: ClientSocket, identity: Identity) {
        let session =
            SentinelSession::new(Arc::clone(&self.discovery), &identity, socket.tls.is_some());
        let idle_order = Arc::clone(&self.idle_order);
        self.runtime.spawn(async move {
            let eviction = Arc::new(Notify::new());
            // A failure concerns only the peer.
            let served = async { _ = serve(socket, session, &idle_order, &eviction).await };
            eviction.notified().or(served).await;
        });
    }

    /// From here on, clients are sent to other nodes.
    pub fn announce_shutdown(&self) {
        self.discovery.stop();
    }
}

/// These clients never log in, so they must leave room for those that do.
fn max_clients(config: &Config) -> usize {
    config.maxclients.div_ceil(2).min(MAX_CONNECTIONS)
}

impl AsRawFd for ClientSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

/// Reads no more until its replies are written, so a client that takes none holds little.
async fn serve(
    socket: ClientSocket,
    mut session: SentinelSession,
    idle_order: &IdleOrder,
    eviction: &Arc<Notify>,
) -> io::Result<()> {
    #[expect(unsafe_code)]
    // SAFETY: the socket owns its descriptor, and nothing here replaces it.
    let mut socket = unsafe { AsyncFd::register(socket) }?;
    let (mut input, mut departures) = (Vec::new(), session.departures());
    let mut _entry = idle_order.enter(eviction);
    while session.is_open() {
        let mut output = Vec::new();
        let departure = async {
            // The session keeps the sender alive, and a lag loses only older departures.
            Ok(departures.recv().await.ok())
        };
        let request = async { receive(&mut socket, &mut input).await.map(|()| None) };
        match departure.or(request).or(expire(session.deadline())).await? {
            Some(node) => session.handle_departure(&node, &mut output),
            None => {
                _entry = idle_order.enter(eviction);
                session.handle_input(&mut input, &mut output);
            }
        }
        timeout(WRITE_TIMEOUT, send(&mut socket, &output)).await??;
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn expire<T>(deadline: Option<Instant>) -> io::Result<T> {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => future::pending().await,
    }
    Err(ErrorKind::TimedOut.into())
}

async fn receive(socket: &mut AsyncFd<ClientSocket>, input: &mut Vec<u8>) -> io::Result<()> {
    input.reserve_exact(READ_BYTES);
    let mut read = |socket: &mut ClientSocket| match socket.receive(input) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock && socket.has_more_input() => Ok(()),
        outcome => outcome.map(drop),
    };
    // TLS may hold input of which the descriptor knows nothing.
    match socket.get_ref().has_more_input() {
        true => read(socket.get_mut()).or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => Ok(()),
            _ => Err(error),
        }),
        false => socket.async_io_mut(Interest::READABLE, read).await,
    }
}

async fn send(socket: &mut AsyncFd<ClientSocket>, mut output: &[u8]) -> io::Result<()> {
    while !output.is_empty() {
        let write = |socket: &mut ClientSocket| match socket.send(&[IoSlice::new(output)])? {
            // TLS says this when the socket is full.
            0 => Err(ErrorKind::WouldBlock.into()),
            sent => Ok(sent),
        };
        output = &output[socket.async_io_mut(Interest::WRITABLE, write).await?..];
    }
    Ok(())
}
