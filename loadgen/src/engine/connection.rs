//! Drives one connection: a blocking handshake, then non-blocking I/O with no wasted calls.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::tls::RECORD_BYTES;
use super::transport::{HANDSHAKE_TIMEOUT, ResolvedEndpoint, Transport};
use crate::options::{Endpoint, Target};
use crate::protocol::{Protocol, ProtocolError, Request, Subscription};

/// The buffer is large enough to amortise a system call, and small enough for a core's own cache.
pub const RECEIVE_BUFFER_BYTES: usize = 256 * 1024;
/// Payloads are skipped as they arrive, so anything longer than this is not a frame.
const MAX_PARTIAL_BYTES: usize = RECEIVE_BUFFER_BYTES / 4;
/// After this many full reads, the worker moves on to its other connections.
const MAX_READS_PER_EVENT: usize = 8;
/// Requests stay small, so that neither side's socket buffer fills while the other is writing.
const SUBSCRIPTIONS_PER_REQUEST: usize = 500;

/// Why a connection is of no further use.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("the server closed the connection")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
}

impl From<io::Error> for Disconnect {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

/// Opens connections to one of the target's servers.
pub struct Dialer<'a> {
    target: &'a Target,
    endpoint: Endpoint,
    resolved: ResolvedEndpoint,
}

impl<'a> Dialer<'a> {
    pub fn new(target: &'a Target, endpoint: Endpoint) -> Result<Self> {
        let resolved = ResolvedEndpoint::new(&endpoint, &target.tls)?;
        Ok(Self {
            target,
            endpoint,
            resolved,
        })
    }

    /// Returns once the server has confirmed the handshake and every subscription.
    pub fn open(
        &mut self,
        subscriptions: impl IntoIterator<Item = Subscription>,
    ) -> Result<Connection> {
        self.try_open(subscriptions.into_iter())
            .with_context(|| format!("cannot connect to {}", self.endpoint))
    }

    fn try_open(
        &mut self,
        subscriptions: impl Iterator<Item = Subscription>,
    ) -> Result<Connection> {
        let mut transport = self.resolved.open()?;
        let target = self.target;
        let protocol = target.protocol;
        let mut partial = Vec::new();
        let mut ask = |request| exchange(&mut transport, protocol, request, &mut partial);
        ask(protocol.handshake(target.user.as_deref(), target.password.as_deref()))?;
        for some in Vec::from_iter(subscriptions).chunks(SUBSCRIPTIONS_PER_REQUEST) {
            ask(protocol.subscribe(some))?;
        }

        transport.socket.set_nonblocking(true)?;
        partial.shrink_to_fit();
        Ok(Connection { transport, partial })
    }
}

fn exchange(
    transport: &mut Transport,
    protocol: Protocol,
    request: Request,
    input: &mut Vec<u8>,
) -> Result<()> {
    transport.write_all(&request.bytes)?;
    let mut buffer = [0; 2 * RECORD_BYTES];
    let mut answers = 0;
    while answers < request.answers {
        match transport.read(&mut buffer) {
            Ok(received) => input.extend(&buffer[..received.length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("no answer within {HANDSHAKE_TIMEOUT:?}")
            }
            Err(error) => bail!(Disconnect::from(error)),
        }
        let replies = match protocol.parse_replies(input) {
            Err(error @ ProtocolError::Unexpected(_)) => {
                bail!("{error} (is --protocol right, and --prefix used by nobody else?)")
            }
            parsed => parsed?,
        };
        if replies.pinged {
            transport.write_all(protocol.pong())?;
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
    transport: Transport,
    /// The start of a frame that the last read cut short.
    partial: Vec<u8>,
}

impl Connection {
    /// The interest never changes: the poll is edge-triggered, so an idle `WRITABLE` costs nothing.
    const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let descriptor = self.transport.socket.as_raw_fd();
        registry.register(&mut SourceFd(&descriptor), token, Self::INTEREST)
    }

    /// Acts on an event: reads into the thread's `buffer` and offers the bytes to `consume`, which
    /// returns how many it used.
    pub fn receive(
        &mut self,
        event: &Event,
        registry: &Registry,
        buffer: &mut [u8],
        mut consume: impl FnMut(&[u8]) -> Result<usize, ProtocolError>,
    ) -> Result<(), Disconnect> {
        let is_ending = event.is_read_closed() || event.is_error();
        if !event.is_readable() && !is_ending {
            return Ok(());
        }
        for _ in 0..MAX_READS_PER_EVENT {
            let kept = self.partial.len();
            let received = match self.transport.read(&mut buffer[kept..]) {
                Ok(received) => received,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            let filled = kept + received.length;
            buffer[..kept].copy_from_slice(&self.partial);
            let used = consume(&buffer[..filled])?;
            buffer[used..filled].clone_into(&mut self.partial);
            check_partial(&self.partial)?;
            // A short read has emptied the socket, and new bytes raise a new event. Only an end of
            // stream that was reported with this event would not.
            if received.is_drained && !is_ending {
                return Ok(());
            }
        }
        // Registering again raises a new event for what is left.
        let descriptor = self.transport.socket.as_raw_fd();
        Ok(registry.reregister(&mut SourceFd(&descriptor), event.token(), Self::INTEREST)?)
    }

    /// Writes once and returns how much was taken. If that is not all, an event will follow.
    pub fn send(&mut self, bytes: &[u8]) -> Result<usize, Disconnect> {
        match self.transport.write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            outcome => Ok(outcome?),
        }
    }
}
