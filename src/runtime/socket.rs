//! A client's TCP, TLS or Unix connection, as the engine uses it.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::{self, MaybeUninit};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};

use super::tcp;
use super::tls::TlsStream;
use crate::engine::Socket;

/// A pipelining client that has woken the thread is waiting for it. Answering the start of a long
/// pipeline early lets both work at once, instead of taking turns.
const FIRST_READ_BYTES: usize = 32 << 10;
const WIDE_WINDOW_BYTES: libc::c_int = 4 << 20;

/// Each of a core's sockets holds a clone, so the reference count is the core's load.
pub type ConnectionCount = Arc<()>;

pub struct ClientSocket {
    pub stream: socket2::Socket,
    pub tls: Option<Box<TlsStream>>,
    is_widened: bool,
    /// Whether the input that waits has ended a sleep of the thread.
    pub follows_sleep: bool,
    /// Whether the latest read has stopped at [`FIRST_READ_BYTES`].
    is_cut_short: bool,
    pub connection_count: ConnectionCount,
}

impl ClientSocket {
    pub fn new(stream: socket2::Socket, connection_count: &ConnectionCount) -> Self {
        Self {
            stream,
            tls: None,
            is_widened: false,
            follows_sleep: false,
            is_cut_short: false,
            connection_count: Arc::clone(connection_count),
        }
    }

    /// Shows the peer the end of its stream, and leaves it to hang up.
    pub fn end_output(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.close(&self.stream);
        }
        _ = self.stream.shutdown(Shutdown::Write);
    }

    /// What closing it could lose. Input that arrives after a close resets the connection, which
    /// discards what the peer has not acknowledged.
    pub fn unacknowledged_bytes(&self) -> usize {
        // A broken connection has no peer, and a Unix socket writes straight into its peer's queue.
        match self.stream.peer_addr() {
            Ok(peer) if !peer.is_unix() => tcp::unacknowledged_bytes(&self.stream),
            _ => 0,
        }
    }
}

impl Socket for ClientSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        if let Some(tls) = &mut self.tls {
            return tls.receive(&self.stream, buffer);
        }
        let is_first = mem::take(&mut self.follows_sleep) && !self.is_widened;
        let most_bytes = if is_first {
            FIRST_READ_BYTES
        } else {
            usize::MAX
        };
        let received = tcp::receive_at_most(&self.stream, buffer, most_bytes);
        self.is_cut_short = matches!(received, Ok(bytes) if bytes == most_bytes);
        received
    }

    fn has_more_input(&self) -> bool {
        self.is_cut_short || self.tls.as_deref().is_some_and(TlsStream::has_more_input)
    }

    /// TCP sizes its window by what is read in one round trip. On a fast link that is less than
    /// a few such requests, and the peer then stands still while this core writes. Raising the
    /// low-water mark for a moment grows the buffer; SO_RCVBUF is capped lower, and ends tuning.
    fn expect_long_requests(&mut self) {
        let set_mark = |bytes| tcp::set_low_water_mark(&self.stream, bytes);
        if !mem::replace(&mut self.is_widened, true) && set_mark(WIDE_WINDOW_BYTES).is_ok() {
            set_mark(1).expect("the option has just been set");
        }
    }

    fn silence(&self) -> Option<Duration> {
        tcp::TcpInfo::of(&self.stream).map(|info| info.silence())
    }

    fn is_unreachable(&self, timeout: Duration) -> bool {
        tcp::TcpInfo::of(&self.stream).is_some_and(|info| info.is_unreachable(timeout))
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let (stream, flags) = (&self.stream, SendFlags::NOSIGNAL);
        let sent = match (&mut self.tls, slices) {
            (Some(tls), _) => tls.send(stream, slices),
            (None, [slice]) => send(stream, slice, flags).map_err(io::Error::from),
            (None, _) => sendmsg(stream, slices, &mut SendAncillaryBuffer::default(), flags)
                .map_err(io::Error::from),
        };
        // Not every error ends the connection, but a client must never stay on with a gap.
        sent.inspect_err(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                _ = stream.shutdown(Shutdown::Both);
            }
        })
    }
}

impl Drop for ClientSocket {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.close(&self.stream);
        }
        // Closing with unread input resets the connection, which discards our last replies.
        _ = self.stream.recv(&mut [MaybeUninit::uninit(); 64 << 10]);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;

    use mio::unix::SourceFd;
    use mio::{Events, Interest, Poll, Token};

    use super::*;

    #[test]
    fn a_widened_socket_still_announces_a_single_byte() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut socket = ClientSocket::new(
            listener.accept().unwrap().0.into(),
            &ConnectionCount::default(),
        );
        let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(1));
        let mut source = SourceFd(&socket.stream.as_raw_fd());
        poll.registry()
            .register(&mut source, Token(0), Interest::READABLE)
            .unwrap();

        socket.expect_long_requests();
        assert!(socket.stream.recv_buffer_size().unwrap() > 1 << 20);
        peer.write_all(b"x").unwrap();
        poll.poll(&mut events, Some(Duration::from_secs(10)))
            .unwrap();
        assert!(!events.is_empty());
    }
}
