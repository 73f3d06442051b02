//! A client's TCP or Unix connection, as the engine uses it.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};

use crate::engine::Socket;

/// Each of a core's sockets holds a clone, so the reference count is the core's load.
pub type Seat = Arc<()>;

pub struct ClientSocket {
    pub stream: socket2::Socket,
    pub _seat: Seat,
}

impl ClientSocket {
    /// Whether closing it can lose nothing that it has taken. Input that arrives after a close
    /// resets the connection, which discards what the peer has not acknowledged.
    #[expect(unsafe_code)]
    pub fn is_acknowledged(&self) -> bool {
        let mut waiting_bytes: libc::c_int = 0;
        // SAFETY: TIOCOUTQ writes one int, to a place that outlives the call.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &mut waiting_bytes) };
        // A broken connection has no peer, and a Unix socket writes straight into its peer's queue.
        waiting_bytes == 0 || !self.stream.peer_addr().is_ok_and(|peer| !peer.is_unix())
    }
}

impl Socket for ClientSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        Ok(recv(&self.stream, spare_capacity(buffer), RecvFlags::empty())?.0)
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let (stream, flags) = (&self.stream, SendFlags::NOSIGNAL);
        let sent = match slices {
            [slice] => send(stream, slice, flags),
            _ => sendmsg(stream, slices, &mut SendAncillaryBuffer::default(), flags),
        };
        // Not every error ends the connection, but a client must never stay on with a gap.
        sent.map_err(io::Error::from).inspect_err(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                _ = stream.shutdown(Shutdown::Both);
            }
        })
    }
}

impl Drop for ClientSocket {
    /// Closing with unread input resets the connection, which discards our last replies.
    fn drop(&mut self) {
        _ = self.stream.recv(&mut [MaybeUninit::uninit(); 64 << 10]);
    }
}
