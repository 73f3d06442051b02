//! One socket: a blocking handshake, then non-blocking reads and writes with no wasted calls.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mio::event::Event;
use mio::{Interest, Registry, Token};

use crate::options::Target;
use crate::protocol::{Protocol, ProtocolError, Request};
use crate::topology::Subscription;

/// Large enough to make a call's cost negligible, small enough to stay in a core's own cache.
pub const RECEIVE_BUFFER_BYTES: usize = 256 * 1024;
/// Payloads are skipped as they arrive, so anything longer than this is not a frame.
const MAX_PARTIAL_BYTES: usize = RECEIVE_BUFFER_BYTES / 4;
/// After this many full reads, other connections get a turn.
const MAX_READS_PER_TURN: usize = 8;
/// Few enough that neither side's socket buffer fills while the other is still writing.
const SUBSCRIPTIONS_PER_REQUEST: usize = 500;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a connection is of no further use.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("the server closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
}

/// Opens connections to the target, all at the first of its addresses that accepts one.
pub struct Dialer<'a> {
    target: &'a Target,
    addresses: Vec<SocketAddr>,
}

impl<'a> Dialer<'a> {
    pub fn new(target: &'a Target) -> Result<Self> {
        let addresses = (target.host.as_str(), target.port())
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve {}", target.host))?
            .collect();
        Ok(Self { target, addresses })
    }

    /// Returns once the server has confirmed the greeting and every subscription.
    pub fn open(
        &mut self,
        subscriptions: impl IntoIterator<Item = Subscription>,
    ) -> Result<Connection> {
        self.try_open(subscriptions.into_iter())
            .with_context(|| format!("cannot connect to {}", self.target.address()))
    }

    fn try_open(
        &mut self,
        subscriptions: impl Iterator<Item = Subscription>,
    ) -> Result<Connection> {
        let mut socket = self.connect()?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        socket.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;

        let target = self.target;
        let protocol = target.protocol;
        let mut partial = Vec::new();
        let mut ask = |request| exchange(&mut socket, protocol, request, &mut partial);
        ask(protocol.greeting(target.user.as_deref(), target.password.as_deref()))?;
        for some in Vec::from_iter(subscriptions).chunks(SUBSCRIPTIONS_PER_REQUEST) {
            ask(protocol.subscribe(some))?;
        }

        socket.set_nonblocking(true)?;
        partial.shrink_to_fit();
        Ok(Connection {
            socket: mio::net::TcpStream::from_std(socket),
            partial,
        })
    }

    fn connect(&mut self) -> Result<TcpStream> {
        while let Some(address) = self.addresses.first() {
            match TcpStream::connect_timeout(address, HANDSHAKE_TIMEOUT) {
                Err(_) if self.addresses.len() > 1 => self.addresses.remove(0),
                outcome => return Ok(outcome?),
            };
        }
        bail!("the host has no address")
    }
}

fn exchange(
    socket: &mut TcpStream,
    protocol: Protocol,
    request: Request,
    input: &mut Vec<u8>,
) -> Result<()> {
    socket.write_all(&request.bytes)?;
    let mut buffer = [0; 8192];
    let mut answers = 0;
    while answers < request.answers {
        match socket.read(&mut buffer) {
            Ok(0) => bail!(Hangup::Closed),
            Ok(length) => input.extend(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("no answer within {HANDSHAKE_TIMEOUT:?}")
            }
            Err(error) => bail!(error),
        }
        let replies = match protocol.parse_replies(input) {
            Err(error @ ProtocolError::Unexpected(_)) => {
                bail!("{error} (is --protocol right, and --prefix used by nobody else?)")
            }
            parsed => parsed?,
        };
        if replies.pinged {
            socket.write_all(protocol.pong())?;
        }
        answers += replies.answers;
        input.drain(..replies.length);
        check_partial(input)?;
    }
    Ok(())
}

fn check_partial(partial: &[u8]) -> Result<(), ProtocolError> {
    if partial.len() > MAX_PARTIAL_BYTES {
        return Err(ProtocolError::unexpected(partial));
    }
    Ok(())
}

pub struct Connection {
    socket: mio::net::TcpStream,
    /// The start of a frame that the last read cut short.
    partial: Vec<u8>,
}

impl Connection {
    /// Registers once for good: being edge-triggered, an idle interest in writing costs nothing.
    const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Self::INTEREST)
    }

    /// Acts on an event: reads into the thread's `buffer` and offers the bytes to `consume`, which
    /// returns how many it used.
    pub fn receive(
        &mut self,
        event: &Event,
        registry: &Registry,
        buffer: &mut [u8],
        mut consume: impl FnMut(&[u8]) -> Result<usize, ProtocolError>,
    ) -> Result<(), Hangup> {
        let is_ending = event.is_read_closed() || event.is_error();
        if !event.is_readable() && !is_ending {
            return Ok(());
        }
        for _ in 0..MAX_READS_PER_TURN {
            let kept = self.partial.len();
            let filled = match self.socket.read(&mut buffer[kept..]) {
                Ok(0) => return Err(Hangup::Closed),
                Ok(length) => kept + length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            buffer[..kept].copy_from_slice(&self.partial);
            let used = consume(&buffer[..filled])?;
            buffer[used..filled].clone_into(&mut self.partial);
            check_partial(&self.partial)?;
            // A short read has emptied the socket, and new bytes raise a new event. Only an end of
            // stream that was reported with this event would not.
            if filled < buffer.len() && !is_ending {
                return Ok(());
            }
        }
        // Registering again raises a new event for what is left.
        Ok(registry.reregister(&mut self.socket, event.token(), Self::INTEREST)?)
    }

    /// Writes once and returns how much was taken. If that is not all, an event will follow.
    pub fn send(&mut self, bytes: &[u8]) -> Result<usize, Hangup> {
        match self.socket.write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            outcome => Ok(outcome?),
        }
    }
}
