//! A client's TCP, TLS or Unix connection, as the engine uses it.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};

use super::tls::Session;
use crate::engine::Socket;

/// Each of a core's sockets holds a clone, so the reference count is the core's load.
pub type Seat = Arc<()>;

pub struct ClientSocket {
    pub stream: socket2::Socket,
    pub tls: Option<Box<Session>>,
    _seat: Seat,
}

impl ClientSocket {
    pub fn new(stream: socket2::Socket, seat: &Seat) -> Self {
        Self {
            stream,
            tls: None,
            _seat: Arc::clone(seat),
        }
    }

    /// Shows the peer the end of its stream, and leaves it to hang up.
    pub fn end_output(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.close(&self.stream);
        }
        _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Whether closing it can lose nothing that it has taken. Input that arrives after a close
    /// resets the connection, which discards what the peer has not acknowledged.
    pub fn is_acknowledged(&self) -> bool {
        // A broken connection has no peer, and a Unix socket writes straight into its peer's queue.
        unacknowledged_bytes(&self.stream) == 0
            || !self.stream.peer_addr().is_ok_and(|peer| !peer.is_unix())
    }
}

#[expect(unsafe_code)]
pub fn unacknowledged_bytes(stream: &socket2::Socket) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: TIOCOUTQ writes one int, to a place that outlives the call.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes as usize
}

impl Socket for ClientSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.receive(&self.stream, buffer),
            None => Ok(recv(&self.stream, spare_capacity(buffer), RecvFlags::empty())?.0),
        }
    }

    fn has_more_input(&self) -> bool {
        self.tls.as_deref().is_some_and(Session::has_more_input)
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
